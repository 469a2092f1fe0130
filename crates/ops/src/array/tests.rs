//! Inference on symbols, and the paths that only large or odd inputs take. Ordinary calls are replayed in `ops::recorded`.

use crate::Dim::{Known, Multiple, Symbol, Unknown};
use crate::tensor::{DType, Tensor};
use crate::testing::{counting, run, run_on_threads};
use crate::{Attrs, Dim, Fact, Site, attrs, find};

const BATCH: Dim = Symbol(1);
const TIME: Dim = Symbol(2);

fn floats(dims: &[Dim]) -> Fact {
    Fact { shape: Some(dims.into()), ..Fact::of_type(DType::F32) }
}

fn ints(elements: &[Dim]) -> Fact {
    let mut fact = Fact::of_type(DType::I32);
    fact.set_shape([elements.len().into()]);
    fact.set_elements(elements);
    fact
}

fn int(element: Dim) -> Fact {
    Fact { shape: Some(Default::default()), ..ints(&[element]) }
}

fn infer(op: &str, mut attrs: Attrs, inputs: &[Fact]) -> Fact {
    let def = find(op).unwrap();
    def.derive(&mut attrs, &inputs.iter().map(|input| input.dtype).collect::<Vec<_>>()).unwrap();
    let site = Site { def, attrs: &attrs, inputs: &inputs.iter().collect::<Vec<_>>() };
    let mut outputs = vec![Fact::UNKNOWN; site.output_count().unwrap()];
    site.infer(&mut outputs);
    outputs.swap_remove(0)
}

fn dims(op: &str, inputs: &[Fact]) -> Vec<Dim> {
    infer(op, Attrs::new(), inputs).dims().unwrap().to_vec()
}

fn assert_elements(tensor: &Tensor, expected: impl Fn(usize) -> usize) {
    let wrong = tensor.values::<i32>().unwrap().iter().enumerate().find(|&(at, &value)| value as usize != expected(at));
    assert_eq!(wrong, None);
}

#[test]
fn a_size_survives_its_way_through_a_shape_tensor() {
    let x = floats(&[BATCH, Known(4), Known(6)]);
    let shape = infer("Shape", Attrs::new(), std::slice::from_ref(&x));
    let [begin, end, strides] = [0, 1, 1].map(|bound| ints(&[Known(bound)]));
    let batch = infer("StridedSlice", attrs! { shrink_axis_mask: 1 }, &[shape, begin, end, strides]);
    let wide = infer("Cast", attrs! { DstT: DType::I64 }, std::slice::from_ref(&batch));
    assert_eq!(wide.elements().unwrap()[..], [BATCH]);
    assert_eq!(dims("Range", &[int(Known(0)), batch.clone(), int(Known(1))]), [BATCH]);
    let sizes = infer("Pack", Attrs::new(), &[batch, infer("Mul", Attrs::new(), &[int(Known(1)), int(Known(-1))])]);
    assert_eq!(dims("Reshape", &[x, sizes]), [BATCH, Known(24)]);
}

#[test]
fn a_multiple_of_a_size_survives_arithmetic_and_joining() {
    let rows = infer("Prod", Attrs::new(), &[ints(&[BATCH, Known(6)]), ints(&[Known(0)])]);
    assert_eq!(rows.elements().unwrap()[0].multiple(), Some((1, 6)));
    let back = |parts| infer("FloorDiv", Attrs::new(), &[rows.clone(), int(Known(parts))]).elements().unwrap()[0];
    assert_eq!([back(6), back(2), back(4), back(-6)], [BATCH, Multiple(1, 3), Unknown, Unknown]);
    let x = floats(&[BATCH, Known(4)]);
    let heads = infer("ConcatV2", Attrs::new(), &[x.clone(), x.clone(), x.clone(), int(Known(0))]);
    assert_eq!(heads.dim(0), Multiple(1, 3));
    assert!(infer("Split", attrs! { num_split: 3 }, &[int(Known(0)), heads]).same_shape(&x));
}

#[test]
fn an_open_size_is_named_only_if_that_holds_for_empty_tensors_too() {
    let reshaped = |old: &[Dim], new: &[Dim]| dims("Reshape", &[floats(old), ints(new)]);
    assert_eq!(reshaped(&[BATCH, Known(2), Known(4)], &[Known(-1), Known(8)]), [BATCH, Known(8)]);
    assert_eq!(reshaped(&[BATCH, Known(8)], &[Known(-1), Known(4)]), [Multiple(1, 2), Known(4)]);
    assert_eq!(reshaped(&[Multiple(1, 6), Known(4)], &[Known(-1), Known(3), Known(8)]), [BATCH, Known(3), Known(8)]);
    assert_eq!(reshaped(&[BATCH, Known(6)], &[Known(-1), Known(4)]), [Unknown, Known(4)]);
    // With an empty batch, -1 becomes 1 and not 5.
    assert_eq!(reshaped(&[Multiple(1, 5), Known(8)], &[BATCH, Known(-1), Known(8)]), [BATCH, Unknown, Known(8)]);
    // With both symbols zero, -1 becomes 1.
    assert_eq!(reshaped(&[BATCH, TIME], &[BATCH, Known(-1)]), [BATCH, Unknown]);
    let empty = Tensor::zeros(DType::F32, &[0, 0]).unwrap();
    assert_eq!(run("Reshape", Attrs::new(), &[empty, Tensor::vector(&[0, -1])]).unwrap()[0].shape(), [0, 1]);
    // With an empty batch, any size fits.
    assert_eq!(reshaped(&[BATCH, Known(8)], &[BATCH, Unknown]), [BATCH, Unknown]);
}

#[test]
fn a_clamped_range_of_an_unknown_size_stays_unknown() {
    let sliced = |end| dims("StridedSlice", &[floats(&[TIME]), ints(&[Known(0)]), ints(&[end]), ints(&[Known(1)])]);
    assert_eq!([sliced(TIME), sliced(Known(1)), sliced(BATCH)], [[TIME], [Unknown], [Unknown]]);
}

#[test]
fn tracked_elements_wrap_as_the_kernels_do() {
    let big = int(Known(1 << 30));
    assert_eq!(infer("Mul", Attrs::new(), &[big, int(Known(6))]).int(), Some(i32::MIN.into()));
    assert_eq!(infer("FloorDiv", Attrs::new(), &[int(Known(1)), int(Known(0))]).int(), None);
    assert_eq!(infer("Size", Attrs::new(), &[floats(&[Known(1 << 40)])]).int(), None);
}

#[test]
fn large_tensors_are_moved_in_parts() {
    let (rows, columns) = (301, 259);
    let x = || counting(&[rows, columns]);
    let moved = |op, inputs: &[Tensor]| run_on_threads(op, Attrs::new(), inputs);
    assert_elements(&moved("Transpose", &[x(), Tensor::vector(&[1, 0])]), |at| at % rows * columns + at / rows);
    assert_elements(&moved("ConcatV2", &[x(), x(), Tensor::scalar(1)]), |at| {
        at / (2 * columns) * columns + at % columns
    });
    let backward = Tensor::vector(&(0..columns as i64).rev().collect::<Vec<_>>());
    let mirrored = |at| at / columns * columns + columns - 1 - at % columns;
    assert_elements(&moved("GatherV2", &[x(), backward, Tensor::scalar(1)]), mirrored);
    assert_elements(&moved("ReverseV2", &[x(), Tensor::vector(&[1])]), mirrored);
}

#[test]
fn a_run_of_elements_is_not_copied() {
    let x = counting(&[4, 3]);
    let rows = run("Slice", Attrs::new(), &[x.clone(), Tensor::vector(&[1, 0]), Tensor::vector(&[2, -1])]).unwrap();
    assert_eq!(rows[0].bytes().as_ptr(), x.bytes()[12..].as_ptr());
}

#[test]
fn top_k_keeps_the_first_of_equal_values_in_a_long_row() {
    let values: Vec<f32> = (0..1000).map(|at| (at % 400) as f32).collect();
    let top = run("TopKV2", Attrs::new(), &[Tensor::vector(&values), Tensor::scalar(3)]).unwrap();
    assert_eq!(top[1], Tensor::vector(&[399, 799, 398]));
}

#[test]
fn gathers_take_int16_indices() {
    let rows = run("GatherNd", Attrs::new(), &[counting(&[3]), Tensor::new(&[2, 1], &[2i16, 0]).unwrap()]).unwrap();
    assert_eq!(rows[0], Tensor::vector(&[2, 0]));
}

#[test]
fn absurd_sizes_are_errors() {
    let (x, huge) = (|| counting(&[2, 2]), || Tensor::vector(&[i64::MAX, i64::MAX]));
    let margins = || Tensor::new(&[2, 2], &[i64::MAX; 4]).unwrap();
    let calls = [
        ("Tile", vec![x(), huge()]),
        ("Reshape", vec![x(), huge()]),
        ("BroadcastTo", vec![counting(&[]), huge()]),
        ("Fill", vec![huge(), counting(&[])]),
        ("Pad", vec![x(), margins()]),
        ("Slice", vec![x(), huge(), huge()]),
        ("Range", [i64::MIN, i64::MAX, 1].map(Tensor::scalar).to_vec()),
        ("SpaceToBatchND", vec![counting(&[1, 2, 2]), huge(), margins()]),
        ("BatchToSpaceND", vec![counting(&[1, 2, 2]), Tensor::vector(&[1, 1]), margins()]),
        ("DynamicStitch", vec![Tensor::vector(&[i32::MAX]), counting(&[1, 2])]),
    ];
    for (op, inputs) in calls {
        assert!(run(op, Attrs::new(), &inputs).is_err(), "{op}");
    }
}

#[test]
fn scattered_strings_that_meet_are_joined() {
    use crate::support::literals::tensors;
    let inputs = tensors(r#"[[2], [0], [2]]; [["a", "b"], ["c", "d"], ["e", "f"]]; [3, 2]"#);
    assert_eq!(run("ScatterNd", attrs! {}, &inputs), Ok(tensors(r#"[["c", "d"], ["", ""], ["ae", "bf"]]"#)));
}
