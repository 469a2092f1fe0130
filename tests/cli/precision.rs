//! `--precision`: what becomes narrow, the error that is printed, and the budget.

use graphfuse::internal::graph::Port;
use graphfuse::internal::ops::{Attr, Attrs, attrs};
use graphfuse::{DType, Model, Tensor};

use super::*;

/// Builds a float32 model from seeded weights, and a feed for it.
struct Maker {
    model: Model,
    random: fastrand::Rng,
    feed: Vec<(String, Tensor)>,
}

impl Maker {
    fn new() -> Self {
        Self { model: Model::default(), random: fastrand::Rng::with_seed(1), feed: Vec::new() }
    }

    fn add(&mut self, name: &str, op: &str, inputs: &[Port], attrs: Attrs) -> Port {
        self.model.graph.add(name, op, inputs, attrs).unwrap().port(0)
    }

    fn constant(&mut self, name: &str, value: Tensor) -> Port {
        self.add(name, "Const", &[], attrs! { dtype: value.dtype(), value: value })
    }

    fn drawn(&mut self, shape: &[usize]) -> Tensor {
        Tensor::new(shape, &Vec::from_iter((0..shape.iter().product::<usize>()).map(|_| self.random.f32() - 0.5)))
            .unwrap()
    }

    fn weights(&mut self, name: &str, shape: &[usize]) -> Port {
        let value = self.drawn(shape);
        self.constant(name, value)
    }

    fn input(&mut self, name: &str, value: Tensor) -> Port {
        let sizes = [-1].into_iter().chain(value.shape()[1..].iter().map(|&size| size as i64)).collect();
        let port = self.add(name, "Placeholder", &[], attrs! { dtype: value.dtype(), shape: Attr::Shape(Some(sizes)) });
        self.feed.push((name.into(), value));
        port
    }

    fn dense(&mut self, name: &str, input: Port, shape: [usize; 2]) -> Port {
        let weights = self.weights("weights", &shape);
        let product = self.add("product", "MatMul", &[input, weights], Attrs::new());
        self.add(name, "Relu", &[product], Attrs::new())
    }

    fn convolution(&mut self, op: &str, input: Port, weights: Port) -> Port {
        self.add("convolved", op, &[input, weights], attrs! { strides: [1, 1, 1, 1], padding: "SAME" })
    }

    /// Writes `model.pb` and `feed.npz`.
    fn finish(self) -> Shell {
        let shell = Shell::new();
        self.model.save(shell.path("model.pb")).unwrap();
        graphfuse::internal::format::write_results(&shell.path("feed.npz"), &self.feed).unwrap();
        shell
    }
}

/// A table and two dense layers, on 64 rows.
fn recommender() -> Shell {
    let mut maker = Maker::new();
    let ids = maker.input("ids", Tensor::vector(&Vec::from_iter((0..64i64).map(|id| id * 7 % 500))));
    let (table, axis) = (maker.weights("table", &[500, 64]), maker.constant("axis", Tensor::scalar(0)));
    let rows = maker.add("rows", "GatherV2", &[table, ids, axis], Attrs::new());
    let hidden = maker.dense("hidden", rows, [64, 64]);
    maker.dense("y", hidden, [64, 48]);
    maker.finish()
}

/// A convolution, a depthwise one, and a third that adds the result of the first.
fn network() -> Shell {
    let mut maker = Maker::new();
    let image = maker.drawn(&[2, 6, 6, 24]);
    let image = maker.input("image", image);
    let weights = [[3, 3, 24, 16], [3, 3, 16, 1], [1, 1, 16, 16]].map(|shape| maker.weights("weights", &shape));
    let first = maker.convolution("Conv2D", image, weights[0]);
    let first = maker.add("first", "Relu", &[first], Attrs::new());
    let second = maker.convolution("DepthwiseConv2dNative", first, weights[1]);
    let third = maker.convolution("Conv2D", second, weights[2]);
    maker.add("y", "AddV2", &[third, first], Attrs::new());
    maker.finish()
}

impl Shell {
    /// Writes `narrow.pb`, and gives the report.
    #[track_caller]
    fn narrow(&self, flags: &str) -> Value {
        self.succeeds(&format!("optimize model.pb -o narrow.pb --outputs y --report report.json {flags}"));
        self.read_json("report.json")
    }

    /// The error of `narrow.pb` over the rows of `y` that `is_counted` picks, found from what `run` gives.
    fn error(&self, is_counted: fn(usize) -> bool) -> f64 {
        let [wide, narrow] = ["model.pb", "narrow.pb"].map(|model| {
            self.succeeds(&format!("run {model} --feed feed.npz --outputs y -o y.npz"));
            graphfuse::internal::format::read_arrays(&self.path("y.npz"), &Default::default()).unwrap().remove(0).1
        });
        let row_len = wide.len() / wide.shape()[0];
        let [wide, narrow] = [&wide, &narrow].map(|output| output.values::<f32>().unwrap());
        let mean = |values: Vec<f32>| values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64;
        let centre = mean(wide.to_vec()) as f32;
        let counted = (0..wide.len()).filter(|at| is_counted(at / row_len));
        let squared = mean(counted.map(|at| (wide[at] - narrow[at]).powi(2)).collect());
        (squared / mean(wide.iter().map(|value| (value - centre).powi(2)).collect())).sqrt()
    }

    fn size(&self, name: &str) -> f64 {
        std::fs::metadata(self.path(name)).unwrap().len() as f64
    }
}

fn error_in(report: &Value) -> f64 {
    report["narrowing"]["outputs"][0]["error"].as_f64().unwrap()
}

#[test]
fn the_error_is_that_of_the_written_model_on_rows_that_calibration_did_not_see() {
    let shell = recommender();
    let report = shell.narrow("--precision int8 --calibrate feed.npz");
    assert_eq!(report["ops_after"]["GraphfuseInt8Dense"], 2);
    assert_eq!(report["narrowing"]["measured_rows"], 16);
    let error = shell.error(|row| row % 4 == 3);
    assert!((1e-3..0.03).contains(&error) && (error_in(&report) / error - 1.0).abs() < 1e-3, "{error} {report}");
    assert!(shell.size("narrow.pb") < 0.3 * shell.size("model.pb"));
    assert!(report["narrowing"]["parts"][1]["time_us"][1].as_f64() > Some(0.0));

    let printed =
        shell.succeeds("optimize model.pb -o again.pb --precision int8 --calibrate feed.npz --report page.html");
    assert!(printed.contains("1 table and 2 layers") && printed.contains("of the top 10"), "{printed}");
    assert_eq!(std::fs::read(shell.path("again.pb")).unwrap(), std::fs::read(shell.path("narrow.pb")).unwrap());
    assert!(std::fs::read_to_string(shell.path("page.html")).unwrap().contains("error by itself"));
}

#[test]
fn a_budget_keeps_the_most_sensitive_parts_wide_or_writes_nothing() {
    let shell = recommender();
    let flags = "--precision int8 --calibrate feed.npz --max-error";
    let most = 0.9 * error_in(&shell.narrow(&format!("{flags} 1")));
    let report = shell.narrow(&format!("{flags} {most}"));
    assert!(shell.error(|row| row % 4 == 3) <= most);
    let parts = report["narrowing"]["parts"].as_array().unwrap();
    let errors = |is_narrow: bool| {
        parts.iter().filter(move |part| part["is_narrow"] == is_narrow).map(|part| part["error"].as_f64())
    };
    assert_eq!([errors(true).count(), errors(false).count()], [2, 1]);
    assert!(errors(true).all(|narrow| errors(false).all(|wide| narrow < wide)));
    shell.fails(&format!("optimize model.pb -o none.pb {flags} 1e-9"), 1, &["no table or layer can be in int8"]);
}

#[test]
fn other_targets_and_bfloat16_get_narrow_tables_alone() {
    let shell = recommender();
    for (flags, needs, most_size) in [
        ("bf16", "graphfuse", 0.61),
        ("bf16 --target tensorflow", "tensorflow", 0.61),
        ("int8 --target tensorflow", "tensorflow", 0.42),
    ] {
        let report = shell.narrow(&format!("--precision {flags}"));
        assert_eq!((&report["needs"], &report["ops_after"]["GraphfuseInt8Dense"]), (&needs.into(), &Value::Null));
        assert!(shell.size("narrow.pb") < most_size * shell.size("model.pb"), "{flags}");
        assert!((1e-4..0.01).contains(&shell.error(|_| true)), "{flags}");
    }
}

#[test]
fn convolutions_need_calibration_and_hand_on_codes() {
    let shell = network();
    let report = shell.narrow("--precision int8");
    assert!(report["notes"].to_string().contains("3 layers stay in float32, since they need calibration"), "{report}");
    assert!(shell.error(|_| true) < 1e-5);

    let types = |flags: &str| {
        shell.narrow(&format!("--precision int8 --calibrate feed.npz {flags}"));
        assert!((1e-3..0.04).contains(&shell.error(|_| true)));
        let model = Model::load(shell.path("narrow.pb")).unwrap();
        let nodes = model.graph.nodes().filter(|(_, node)| node.op() == "GraphfuseInt8Conv");
        Vec::from_iter(
            nodes.map(|(_, node)| (node.attr::<DType>("Tout").unwrap(), node.attr::<usize>("num_residuals").unwrap())),
        )
    };
    assert_eq!(types(""), [(DType::U8, 0), (DType::U8, 0), (DType::F32, 1)]);
    assert_eq!(types("--outputs first"), [(DType::F32, 0), (DType::U8, 0), (DType::F32, 0)]);
}

#[test]
fn a_first_layer_stays_wide_with_the_depthwise_one_behind_it() {
    let mut maker = Maker::new();
    let image = maker.drawn(&[2, 6, 6, 3]);
    let mut value = maker.input("image", image);
    let depthwise = ("DepthwiseConv2dNative", [3, 3, 16, 1]);
    for (op, shape) in [("Conv2D", [3, 3, 3, 16]), depthwise, ("Conv2D", [1, 1, 16, 16]), depthwise] {
        let weights = maker.weights("weights", &shape);
        value = maker.convolution(op, value, weights);
    }
    maker.add("y", "Relu", &[value], Attrs::new());
    let shell = maker.finish();
    let ops = &shell.narrow("--precision int8 --calibrate feed.npz")["ops_after"];
    assert_eq!(ops["GraphfuseInt8Conv"], 2, "{ops}");
    assert!((1e-3..0.03).contains(&shell.error(|_| true)));
}

#[test]
fn ranges_and_weights_from_training_are_kept_as_they_are() {
    let mut maker = Maker::new();
    let image = maker.drawn(&[2, 4, 4, 3]);
    let mut value = maker.input("image", image);
    for (shape, max) in [([2, 2, 3, 8], 0.4f32), ([1, 1, 8, 8], 0.7)] {
        let weights = maker.weights("weights", &shape);
        let op = "FakeQuantWithMinMaxArgs";
        let weights = maker.add("rounded", op, &[weights], attrs! { min: -0.5f32, max: 0.5f32, narrow_range: true });
        let input = maker.add("rounded", op, &[value], attrs! { min: -0.3f32, max: max });
        value = maker.convolution("Conv2D", input, weights);
    }
    maker.add("y", "Identity", &[value], Attrs::new());
    let shell = maker.finish();
    let ops = &shell.narrow("--precision int8")["ops_after"];
    assert_eq!((&ops["GraphfuseInt8Conv"], &ops["FakeQuantWithMinMaxArgs"]), (&2.into(), &Value::Null));
    assert!(shell.error(|_| true) < 1e-5);
}

#[test]
fn a_large_table_of_a_saved_model_goes_into_its_checkpoint() {
    let model = Model::load(format!("{}/testdata/ranker/versions/1", manual::ROOT)).unwrap();
    let (mut maker, shell) = (Maker { model, ..Maker::new() }, Shell::new());
    let ids = maker.constant("some_ids", Tensor::vector(&[3i64, 19_999]));
    let ids = maker.add("fed_ids", "PlaceholderWithDefault", &[ids], attrs! { shape: Attr::Shape(Some(vec![-1])) });
    let (table, axis) = (maker.weights("large_table", &[20_000, 64]), maker.constant("first_axis", Tensor::scalar(0)));
    maker.add("large_rows", "GatherV2", &[table, ids, axis], Attrs::new());
    maker.model.save(shell.path("wide")).unwrap();
    shell.succeeds("optimize wide -o narrow --precision int8 --outputs large_rows");
    assert!(shell.size("narrow/saved_model.pb") < 1e5);
    assert!((1.28e6..1.32e6).contains(&shell.size("narrow/variables/variables.data-00000-of-00001")));
    shell.succeeds("run wide --outputs large_rows -o rows.npz");
    shell.succeeds("verify narrow rows.npz --outputs large_rows --atol 0.0045");
    shell.succeeds("verify wide narrow --feed @ranker/request.json --atol 0.01");
}

#[test]
fn flags_that_contradict_a_precision_are_refused() {
    let shell = recommender();
    for (flags, cause) in [
        ("--calibrate feed.npz", "this is f32"),
        ("--precision int4", "not a precision"),
        ("--precision int8 --max-error 0.1", "there are none"),
        ("--precision int8 --calibrate feed.npz --max-error nan", "a number from 0 up"),
        ("--precision bf16 --keep-variables", "cannot keep its variables"),
        ("--precision int8 --verify", "does not give the original's answers"),
    ] {
        shell.fails(&format!("optimize model.pb -o out.pb --outputs y {flags}"), 2, &[cause]);
    }
}

#[test]
fn a_narrow_table_keeps_the_check_that_its_gather_waited_for() {
    let mut maker = Maker::new();
    let ids = maker.input("ids", Tensor::vector(&[3i64]));
    let is_allowed = maker.add("is_allowed", "Placeholder", &[], attrs! { dtype: DType::Bool });
    maker.feed.push(("is_allowed".into(), Tensor::scalar(false)));
    let check = maker.model.graph.add("check", "Assert", &[is_allowed, ids], Attrs::new()).unwrap();
    let (table, axis) = (maker.weights("table", &[500, 64]), maker.constant("axis", Tensor::scalar(0)));
    maker.model.graph.add_control(axis.node, check);
    maker.add("y", "GatherV2", &[table, ids, axis], Attrs::new());
    let shell = maker.finish();
    assert!(shell.narrow("--precision bf16").to_string().contains("GraphfuseGather"));
    shell.fails("run narrow.pb --feed feed.npz --outputs y", 1, &["an assertion failed"]);
}

#[test]
fn an_int8_convolution_in_stock_ops_gives_nan_the_lowest_level_too() {
    let shell = network();
    shell.narrow("--precision int8 --calibrate feed.npz");
    shell.succeeds("optimize narrow.pb -o stock.pb --target tensorflow");
    let image = Tensor::new(&[1, 6, 6, 24], &[f32::NAN; 6 * 6 * 24]).unwrap();
    graphfuse::internal::format::write_results(&shell.path("nan.npz"), &[("image".into(), image)]).unwrap();
    shell.succeeds("verify narrow.pb stock.pb --feed nan.npz");
}
