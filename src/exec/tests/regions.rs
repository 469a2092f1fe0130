//! Regions give what their steps give one by one: on random graphs of row-wise ops, and where they must decline.

use fastrand::Rng;

use super::*;

/// A value of a random graph, with its shape in a batch of [`ROWS`].
#[derive(Clone)]
struct Drawn {
    port: Port,
    shape: Vec<usize>,
}

/// A prime, so that a size which is a multiple of it holds the rows.
const ROWS: usize = 101;

struct Drawing<'a> {
    graph: &'a mut Graph,
    random: Rng,
    values: Vec<Drawn>,
}

pub fn floats(random: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, &Vec::from_iter((0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0))).unwrap()
}

impl Drawing<'_> {
    fn ints(&mut self, values: impl IntoIterator<Item = usize>) -> Port {
        self.graph.literal(Tensor::vector(&Vec::from_iter(values.into_iter().map(|value| value as i32))))
    }

    fn weights(&mut self, shape: &[usize]) -> Port {
        self.graph.literal(floats(&mut self.random, shape))
    }

    /// A value whose shape broadcasts to this one, or is the same.
    fn partner(&mut self, of: &Drawn, is_same: bool) -> Port {
        let suits = |other: &&Drawn| {
            let stretches = other.shape.iter().zip(&of.shape).all(|(&own, &size)| own == size || own == 1);
            other.shape == of.shape || (!is_same && stretches && other.shape.len() == of.shape.len())
        };
        self.random.choice(self.values.iter().filter(suits).collect::<Vec<_>>()).unwrap().port
    }

    /// Applies an op to a recent value, along any axis. Some such ops mix the rows, and some cannot be built.
    fn step(&mut self) -> Option<Drawn> {
        let x = self.values[self.values.len().saturating_sub(1 + self.random.usize(..3))].clone();
        let (rank, mut shape) = (x.shape.len(), x.shape.clone());
        let axis = self.random.usize(..rank);
        let (axis_port, last) = (self.graph.int(axis as i32), shape[rank - 1]);
        let size = [1, 2, 3, 8, 13, 20][self.random.usize(..6)];
        let is_fixed = |size: usize| !size.is_multiple_of(ROWS);
        let (op, inputs, attrs) = match self.random.usize(..17) {
            0 => (*self.random.choice(&["Tanh", "Softmax", "OnesLike", "ZerosLike", "Neg"])?, vec![x.port], attrs! {}),
            1 | 2 => {
                (*self.random.choice(&["AddV2", "Mul", "Maximum"])?, vec![self.partner(&x, false), x.port], attrs! {})
            }
            3 if is_fixed(last) => ("Sub", vec![x.port, self.weights(&[last])], attrs! {}),
            4 => {
                let mut order: Vec<usize> = (0..rank).collect();
                self.random.shuffle(&mut order);
                shape = order.iter().map(|&from| x.shape[from]).collect();
                ("Transpose", vec![x.port, self.ints(order)], attrs! {})
            }
            5 => {
                shape[axis] *= 2;
                ("ConcatV2", vec![x.port, self.partner(&x, true), axis_port], attrs! {})
            }
            6 if rank < 4 => {
                shape.insert(axis, 2);
                ("Pack", vec![self.partner(&x, true), x.port], attrs! { axis: axis })
            }
            7 if shape[axis].is_multiple_of(2) => {
                shape[axis] /= 2;
                let split = self.graph.named("Split", "Split", &[axis_port, x.port], attrs! { num_split: 2 });
                return Some(Drawn { port: split.node.port(self.random.usize(..2)), shape });
            }
            8 => {
                shape[axis] = 1;
                (*self.random.choice(&["Sum", "Mean", "Max"])?, vec![x.port, axis_port], attrs! { keep_dims: true })
            }
            9 if axis > 0 && shape.iter().filter(|&&size| !is_fixed(size)).count() == 1 => {
                shape[axis - 1] *= shape.remove(axis);
                shape.insert(self.random.usize(..rank), 1);
                let sizes: Vec<i32> = shape.iter().map(|&size| if is_fixed(size) { size as i32 } else { -1 }).collect();
                ("Reshape", vec![x.port, self.graph.literal(Tensor::vector(&sizes))], attrs! {})
            }
            10 if is_fixed(last) => {
                shape[rank - 1] = size;
                let epilogue = vec!["BiasAdd", "Tanh", "Mul"];
                let inputs = vec![x.port, self.weights(&[last, size]), self.weights(&[size]), self.weights(&[1, size])];
                ("GraphfuseDense", inputs, attrs! { epilogue: epilogue })
            }
            11 => {
                let is_first = self.random.bool();
                let kept = shape[rank - 2 + usize::from(is_first)];
                shape[rank - 2..].fill(kept);
                ("BatchMatMulV2", vec![x.port, self.partner(&x, true)], attrs! { adj_x: is_first, adj_y: !is_first })
            }
            12 if is_fixed(shape[axis]) => {
                let (own, mut kept) = (&"abcd"[..rank], "abcd"[..rank].to_owned());
                kept.replace_range(axis..=axis, "z");
                let weights = self.weights(&[size, shape[axis]]);
                shape[axis] = size;
                ("Einsum", vec![weights, x.port], attrs! { equation: format!("z{},{own}->{kept}", &own[axis..=axis]) })
            }
            13 if is_fixed(shape[axis]) => {
                let picked: Vec<usize> = (0..size).map(|_| self.random.usize(..shape[axis])).collect();
                shape[axis] = size;
                ("GatherV2", vec![x.port, self.ints(picked), axis_port], attrs! {})
            }
            14 => {
                shape[axis] *= 3;
                ("Tile", vec![x.port, self.ints((0..rank).map(|at| if at == axis { 3 } else { 1 }))], attrs! {})
            }
            15 => ("ReverseV2", vec![x.port, self.ints([axis])], attrs! {}),
            16 if is_fixed(shape[axis]) => {
                shape[axis] += 2;
                let margins: Vec<i32> = (0..2 * rank).map(|at| i32::from(at / 2 == axis)).collect();
                ("Pad", vec![x.port, self.graph.literal(Tensor::new(&[rank, 2], &margins).unwrap())], attrs! {})
            }
            _ => return None,
        };
        (shape.iter().product::<usize>() < 1500 * ROWS)
            .then(|| Drawn { port: self.graph.named(op, op, &inputs, attrs), shape })
    }
}

/// A graph from `a` and `b`, which have rows of the given shape, to `y`.
fn random_graph(seed: u64) -> (Model, [usize; 2]) {
    let mut model = Model::default();
    let mut random = Rng::with_seed(seed);
    let row = [random.usize(1..7), random.usize(1..20)];
    let mut input = |name| {
        let port = model.graph.input(name, DType::F32, &[-1, row[0] as i64, row[1] as i64]);
        Drawn { port, shape: vec![ROWS, row[0], row[1]] }
    };
    let values = vec![input("a"), input("b")];
    let mut drawing = Drawing { graph: &mut model.graph, random, values };
    for _ in 0..14 {
        let drawn = drawing.step();
        drawing.values.extend(drawn);
    }
    let last = drawing.values[drawing.values.len() - 1].port;
    model.graph.finish(last);
    (model, row)
}

pub fn session(model: &Model, regions: bool, threads: usize) -> Session {
    Session::unoptimized(model, &SessionOptions { regions, threads, ..options() }).unwrap()
}

pub fn steps_in_regions(session: &Session) -> usize {
    session.describe().steps.iter().map(|step| step.parts.len()).sum()
}

pub fn assert_agree(found: &Result<Vec<Tensor>>, expected: &Result<Vec<Tensor>>, case: &str) {
    let (Ok(found), Ok(expected)) = (found, expected) else {
        return assert_eq!(found.is_ok(), expected.is_ok(), "{case}");
    };
    assert_eq!(found[0].shape(), expected[0].shape(), "{case}");
    let [found, expected] = [found, expected].map(|outputs| outputs[0].values::<f32>().unwrap());
    let scale = expected.iter().fold(1.0f32, |largest, value| largest.max(value.abs()));
    assert!(
        found.iter().zip(expected).all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 2e-4 * scale),
        "{case}"
    );
}

#[test]
fn random_graphs_give_the_same_answers_in_regions() {
    let count = std::env::var("GRAPHS").map_or(250, |count| count.parse().unwrap());
    let (mut gathered, mut independent) = (0, 0);
    for seed in 0..count {
        let (model, [lines, width]) = random_graph(seed);
        let [apart, together, shared] =
            [(false, 1), (true, 1), (true, 3)].map(|(regions, threads)| session(&model, regions, threads));
        gathered += steps_in_regions(&together) as u64;
        let random = &mut Rng::with_seed(seed);
        for batches in [[1, 1], [5, 5], [ROWS, ROWS], [0, 0], [1, 4], [2, 3]] {
            let case = format!("seed {seed}, batches {batches:?}");
            let feeds: Vec<Tensor> =
                batches[..apart.inputs().len()].iter().map(|&rows| floats(random, &[rows, lines, width])).collect();
            let found = together.call(&feeds);
            assert_agree(&found, &apart.call(&feeds), &case);
            assert_eq!(found.as_ref().ok(), shared.call(&feeds).as_ref().ok(), "{case}");
            if batches == [5, 5] && together.rows_are_independent() {
                let row = |tensor: &Tensor| {
                    tensor.view(3 * tensor.len() / 5, &[&[1], &tensor.shape()[1..]].concat()).unwrap()
                };
                let alone = apart.call(&feeds.iter().map(row).collect::<Vec<_>>());
                assert_agree(&found.map(|outputs| vec![row(&outputs[0])]), &alone, &case);
                independent += 1;
            }
        }
    }
    assert!(gathered > 2 * count && independent > count / 10, "{gathered} steps in regions, {independent} independent");
}

#[test]
fn a_large_image_goes_through_a_region_pixel_by_pixel() {
    let (mut model, random) = (Model::default(), &mut Rng::with_seed(1));
    let graph = &mut model.graph;
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DType::F32, &[-1, 40, 42, 40]));
    let [axis, filter] = [graph.int(3), graph.literal(floats(random, &[1, 1, 80, 3]))];
    let joined = graph.apply("ConcatV2", &[a, b, axis]);
    let activated = graph.apply("Relu", &[joined]);
    let window = attrs! { strides: vec![1, 1], padding: "SAME" };
    let mixed = graph.named("mixed", "GraphfuseConv", &[activated, filter], window);
    graph.finish(mixed);
    let [apart, together] = [false, true].map(|regions| session(&model, regions, 2));
    assert_eq!(steps_in_regions(&together), 3);
    for batches in [[2, 2], [0, 0], [1, 2]] {
        let feeds = batches.map(|images| floats(random, &[images, 40, 42, 40]));
        assert_agree(&together.call(&feeds), &apart.call(&feeds), &format!("{batches:?}"));
    }
}

/// `y = -(table[ids] * scale)`
fn scaled_lookup() -> Model {
    let mut model = Model::default();
    let graph = &mut model.graph;
    let table = graph.literal(Tensor::new(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap());
    let inputs = [table, graph.input("ids", DType::I32, &[-1]), graph.int(0)];
    let factors = [graph.named("rows", "GatherV2", &inputs, Attrs::new()), graph.input("scale", DType::F32, &[-1, 1])];
    let product = graph.named("product", "Mul", &factors, Attrs::new());
    let negated = graph.apply("Neg", &[product]);
    graph.finish(negated);
    model
}

#[test]
fn a_region_that_declines_gives_its_steps_answers_and_errors() {
    let session = session(&scaled_lookup(), true, 1);
    assert_eq!(steps_in_regions(&session), 3);
    let run = |ids: &[i32], scale: &[f32]| {
        let feeds = [("ids", Tensor::vector(ids)), ("scale", Tensor::new(&[scale.len(), 1], scale).unwrap())];
        session.run(feeds).map(|outputs| outputs.into_tensors()[0].values::<f32>().unwrap().to_vec())
    };
    assert_eq!(run(&[1, 0], &[1.0, 2.0]).unwrap(), [-3.0, -4.0, -2.0, -4.0]);
    assert_eq!(run(&[1], &[1.0, 2.0]).unwrap(), [-3.0, -4.0, -6.0, -8.0]);
    assert_eq!(run(&[1, 2], &[1.0, 2.0]).unwrap_err().node(), Some("rows"));
    assert_eq!(run(&[1, 0], &[1.0, 2.0, 3.0]).unwrap_err().node(), Some("product"));
}

#[test]
fn a_shape_has_no_rows_for_being_copied_along_with_some() {
    let mut model = Model::default();
    let graph = &mut model.graph;
    let x = graph.input("x", DType::I32, &[-1, 2]);
    let shape = graph.apply("Shape", &[x]);
    let copies = graph.apply("IdentityN", &[x, shape]);
    graph.finish(copies.node.port(1));
    assert!(!plan(&model).rows_are_independent());
}

#[test]
fn the_rows_of_an_input_that_is_also_a_table_are_not_independent() {
    let mut model = Model::default();
    let graph = &mut model.graph;
    let inputs = [graph.input("x", DType::F32, &[-1, 2]), graph.input("ids", DType::I32, &[-1])];
    let features = [r#"{"from":{"dense":{"values":1}}}"#];
    let columns = [
        r#"{"name":"rows","is":{"rows":{"feature":0,"table":{"shards":[0],"width":2},"count":1}}}"#,
        r#"{"name":"x","is":{"copy":{"values":0,"width":2}}}"#,
    ];
    let results = [r#"{"columns":[0,1],"shape":[4]}"#];
    let attrs = Attrs::new().with("features", features).with("columns", columns).with("results", results).with("N", 1);
    let joined = graph.named("joined", "GraphfuseLookupGroup", &inputs, attrs);
    graph.finish(joined);
    assert!(!plan(&model).rows_are_independent());
}

#[test]
fn rows_that_see_the_batch_are_not_independent() {
    assert!(session(&scaled_lookup(), true, 1).rows_are_independent());
    for op in ["Size", "Sum"] {
        let mut model = Model::default();
        let graph = &mut model.graph;
        let inputs = [graph.input("x", DType::I32, &[-1, 2]), graph.int(0)];
        let of_batch = graph.apply(op, &inputs[..if op == "Sum" { 2 } else { 1 }]);
        let sum = graph.apply("AddV2", &[inputs[0], of_batch]);
        graph.finish(sum);
        assert!(!plan(&model).rows_are_independent(), "{op}");
    }
}
