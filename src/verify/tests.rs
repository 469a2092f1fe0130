use super::*;
use crate::ops::{Attr, Attrs, Builder, attrs};
use crate::{DType, Model, Tensor};

/// `y = activation(table[ids])`, with the inner nodes named after `scope`.
fn model(scope: &str, activation: &str, first_weight: f32) -> Model {
    let mut model = Model::default();
    let graph = &mut model.graph;
    let ids =
        graph.add("ids", "Placeholder", &[], attrs! { dtype: DType::I64, shape: Attr::Shape(Some(vec![-1])) }).unwrap();
    let weights: Vec<f32> = (0..96).map(|at| if at < 32 { first_weight } else { at as f32 - 64.0 }).collect();
    let table = graph.constant(Tensor::new(&[3, 32], &weights).unwrap()).unwrap();
    let axis = graph.constant(Tensor::scalar(0)).unwrap();
    let rows = graph.add(&format!("{scope}/rows"), "GatherV2", &[table, ids.port(0), axis], Attrs::new()).unwrap();
    graph.add("y", activation, &[rows.port(0)], Attrs::new()).unwrap();
    model
}

#[test]
fn generated_ids_stay_inside_their_table() {
    let verification = model("a", "Relu", 1.0).verify(&model("b", "Relu", 1.0), &VerifyOptions::default()).unwrap();
    assert_eq!((verification.answered, verification.refused, verification.check()), (4, 0, Ok(())));
}

#[test]
fn a_changed_answer_is_a_mismatch() {
    let verification = model("a", "Relu", 1.0).verify(&model("a", "Abs", 1.0), &VerifyOptions::default()).unwrap();
    assert_eq!(verification.outputs[0].largest, 32.0);
    assert_eq!(verification.check().unwrap_err().kind(), crate::ErrorKind::Mismatch);
}

#[test]
fn failing_alike_proves_nothing() {
    let options =
        VerifyOptions { requests: vec![vec![("ids".into(), Tensor::vector(&[3i64]))]], ..VerifyOptions::default() };
    let verification = model("a", "Relu", 1.0).verify(&model("a", "Abs", 1.0), &options).unwrap();
    assert!(verification.check().unwrap_err().message().starts_with("nothing is proved"));
}

#[test]
fn floats_have_a_tolerance_and_nothing_else_has() {
    let passes =
        |a: Tensor, b: Tensor| compare(&a, &b, Tolerance { rtol: 1e-4, atol: None }).unwrap().mismatch.is_none();
    assert!(passes(Tensor::vector(&[1.0f32, f32::NAN, 0.0]), Tensor::vector(&[1.00001f32, -f32::NAN, 1e-6])));
    assert!(!passes(Tensor::scalar(1.0f32), Tensor::scalar(1.001f32)));
    assert!(!passes(Tensor::scalar(f32::INFINITY), Tensor::scalar(1e30f32)));
    assert!(!passes(Tensor::scalar(1i64 << 60), Tensor::scalar((1i64 << 60) + 1)));
    assert!(!passes(Tensor::scalar(1.0f32), Tensor::vector(&[1.0f32])));
}

#[test]
fn diff_sees_structure_and_weights_but_not_inner_names() {
    let (original, exact, loose) =
        (model("a", "Relu", 1.0), DiffOptions::default(), DiffOptions { ignore_weights: true });
    assert_same_graph(&original, &model("b", "Relu", 1.0), &exact);
    assert_same_graph(&original, &model("a", "Relu", 2.0), &loose);
    assert_eq!(original.diff(&model("a", "Relu", 2.0), &exact), ["~ `Const` (Const): other elements in value"]);
    assert_eq!(original.diff(&model("a", "Abs", 1.0), &loose), ["~ `y` (Relu): now Abs"]);
}
