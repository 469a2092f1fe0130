use super::*;

fn message(session: &Session, feeds: &[(&str, Tensor)]) -> String {
    session.run(feeds.iter().cloned()).unwrap_err().to_string()
}

#[test]
fn a_wrong_feed_is_named_with_what_was_expected() {
    let mut model = Model::default();
    let ids = model.graph.input("ids", DType::I64, &[-1, 2]);
    model.graph.input("unused", DType::F32, &[]);
    model.graph.finish(ids);
    let (session, good) = (plan(&model), Tensor::new(&[1, 2], &[1i64, 2]).unwrap());
    assert_eq!(session.inputs().iter().map(TensorInfo::is_required).collect::<Vec<_>>(), [true, false]);
    assert_eq!(message(&session, &[]), "the input `ids: int64[?, 2]` was not fed");
    assert_eq!(message(&session, &[("idz", good.clone())]), "the model has no input `idz`; did you mean `ids`?");
    assert_eq!(message(&session, &[("ids", good.clone()), ("ids:0", good.clone())]), "the input `ids:0` is fed twice");
    assert_eq!(
        message(&session, &[("ids", Tensor::scalar(1))]),
        "the input `ids` must have the type int64, but was fed int32"
    );
    assert_eq!(
        message(&session, &[("ids", Tensor::vector(&[1i64, 2]))]),
        "the input `ids` must have the shape [?, 2], but was fed [2]"
    );
    assert_eq!(session.run([("ids:0", &good)]).unwrap().get("y"), Some(&good));
}

#[test]
fn a_default_is_used_or_computed_only_when_its_input_is_left_out() {
    let mut model = Model::default();
    let graph = &mut model.graph;
    let (x, seven) = (graph.input("x", DType::I32, &[]), graph.int(7));
    let scalar = || attrs! { shape: Attr::Shape(Some(vec![])) };
    let negated = graph.apply("Neg", &[x]);
    let computed = graph.named("computed", "PlaceholderWithDefault", &[negated], scalar());
    let constant = graph.named("constant", "PlaceholderWithDefault", &[seven], scalar());
    let product = graph.apply("Mul", &[computed, constant]);
    graph.finish(product);
    let session = plan(&model);
    let run = |feeds: &[(&str, i32)]| {
        session.run(feeds.iter().map(|&(name, value)| (name, Tensor::scalar(value))))?.into_tensors()[0].item::<i32>()
    };
    assert_eq!(run(&[("x", 2)]), Ok(-14));
    assert_eq!(run(&[("computed", 3)]), Ok(21));
    assert_eq!(run(&[("x", 2), ("constant", 5)]), Ok(-10));
    assert_eq!(run(&[]).unwrap_err().message(), "the input `x: int32[]` was not fed");
}

#[test]
fn a_fed_tensor_cuts_off_what_computes_it() {
    let mut model = Model::default();
    let graph = &mut model.graph;
    let batch = graph.named("next", "IteratorGetNext", &[], Attrs::new()).node.port(1);
    let negated = graph.named("Neg", "Neg", &[batch], attrs! { T: DType::I32 });
    graph.finish(negated);
    let mut options = options();
    options.selection.inputs = vec!["next:1".into()];
    let session = Session::unoptimized(&model, &options).unwrap();
    assert_eq!(call(&session, &[4]), Ok(-4));
    assert!(session.inputs()[0].is_required());
    assert!(call(&session, &[]).unwrap_err().message().ends_with("was not fed"));
}

#[test]
fn a_feed_is_never_overwritten() {
    let mut model = Model::default();
    let x = model.graph.input("x", DType::F32, &[2]);
    let negated = model.graph.apply("Neg", &[x]);
    model.graph.finish(negated);
    let feed = Tensor::vector(&[1.0f32, 2.0]);
    assert_eq!(plan(&model).call([&feed]).unwrap(), [Tensor::vector(&[-1.0f32, -2.0])]);
    assert_eq!(feed, Tensor::vector(&[1.0f32, 2.0]));
}
