//! Broadcasting in blocks, and the fused op. Ordinary calls are replayed in `ops::recorded`.

use crate::error::ErrorKind;
use crate::support::View;
use crate::tensor::{DType, Tensor};
use crate::testing::{counting, run, run_on_threads};
use crate::{Attrs, attrs};

fn one(op: &str, inputs: &[&Tensor]) -> Tensor {
    run_on_threads(op, Attrs::new(), &inputs.iter().copied().cloned().collect::<Vec<_>>())
}

fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::new(shape, &(0..shape.iter().product()).map(|_| random.f32() * 8.0 - 4.0).collect::<Vec<_>>()).unwrap()
}

#[test]
fn every_way_to_broadcast_meets_the_right_elements() {
    for whole in [[3, 5, 7], [2, 3, 1500], [40, 70, 25], [1, 1, 1]] {
        for (left, right) in
            (0..8).flat_map(|left| (0..8).map(move |right| (left, right))).filter(|pair| pair.0 | pair.1 == 7)
        {
            let [x, y] = [left, right]
                .map(|kept| counting(&[0, 1, 2].map(|axis| if kept >> axis & 1 == 1 { whole[axis] } else { 1 })));
            let [from_x, from_y] = [&x, &y].map(|operand| View::stretched(operand.shape(), &whole));
            let expected: Vec<i32> =
                from_x.positions().zip(from_y.positions()).map(|(a, b)| a as i32 - b as i32).collect();
            assert!(one("Sub", &[&x, &y]).values::<i32>().unwrap() == expected, "{:?} and {:?}", x.shape(), y.shape());
        }
    }
}

#[test]
fn a_fused_program_gives_the_bits_of_its_steps() {
    let (x, bias, scale) = (random(&[70, 3, 50], 1), random(&[50], 2), random(&[70, 1, 1], 3));
    let (sum, factor) = (one("AddV2", &[&x, &bias]), one("Exp", &[&scale]));
    let swish = run_on_threads("GraphfuseActivation", attrs! { activation: "Swish" }, std::slice::from_ref(&sum));
    let chosen = one("SelectV2", &[&one("Less", &[&x, &scale]), &one("Mul", &[&swish, &factor]), &sum]);
    let leaky = run_on_threads("LeakyRelu", attrs! { alpha: 0.3f32 }, &[chosen]);
    let expected = run_on_threads("Cast", attrs! { DstT: DType::F64 }, &[leaky]);

    let steps = [
        "AddV2 0 1",
        "Exp 2",
        "GraphfuseActivation 3 Swish",
        "Mul 5 4",
        "Less 0 2",
        "SelectV2 7 6 3",
        "LeakyRelu 8",
        "Cast 9 float64",
    ];
    let attrs = attrs! { Tout: DType::F64, steps: steps, parameters: [0.3f32] };
    assert_eq!(run_on_threads("GraphfuseElementwise", attrs, &[x, bias, scale]), expected);
}

#[test]
fn a_malformed_program_is_refused() {
    let inputs = [counting(&[2]), counting(&[2])];
    let programs: [&[&str]; 8] =
        [&[], &["Neg 0"], &["Mul 0 2"], &["Mul 0 1 1"], &["Mul 0"], &["FloorDiv 0 1"], &["Less 0 1"], &["Tile 0 1"]];
    let result =
        |steps: &[&str]| run("GraphfuseElementwise", attrs! { Tout: DType::I32, steps: steps.to_vec() }, &inputs);
    programs.iter().for_each(|steps| assert!(result(steps).is_err(), "{steps:?}"));
    assert_eq!(result(&["Frobnicate 0 1"]).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(result(&["Mul 0 1"]).unwrap()[0], inputs[0]);
}

#[test]
fn integers_wrap_around() {
    let (lowest, minus_one) = (Tensor::scalar(i64::MIN), Tensor::scalar(-1i64));
    for op in ["Div", "FloorDiv", "Mul"] {
        assert_eq!(one(op, &[&lowest, &minus_one]), lowest);
    }
    assert_eq!(one("FloorMod", &[&lowest, &minus_one]), Tensor::scalar(0i64));
    assert_eq!(one("AddV2", &[&Tensor::scalar(200u8), &Tensor::scalar(100u8)]), Tensor::scalar(44u8));
    assert_eq!(one("Mean", &[&Tensor::vector(&[i32::MAX; 3]), &Tensor::scalar(0)]), Tensor::scalar(i32::MAX));
}

#[test]
fn a_long_sum_stays_accurate() {
    let count = 300_001;
    let sum = one("Sum", &[&Tensor::vector(&vec![0.1f32; count]), &Tensor::scalar(0)]).item::<f32>().unwrap();
    assert!((sum - 30_000.1).abs() < 0.1, "{sum}");
}

#[test]
fn a_denormal_exponent_counts_as_zero() {
    assert_eq!(one("Pow", &[&Tensor::vector(&[-0.5f32, 3.0]), &Tensor::scalar(1e-40f32)]), Tensor::vector(&[1f32; 2]));
}
