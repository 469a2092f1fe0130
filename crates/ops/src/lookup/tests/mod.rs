mod oracle;
mod random;

use std::sync::Arc;

use super::GROUP;
use super::group::{Group, Output, TableSpec};
use super::single::{BAG, GATHER, POOLED, SAFE, SPARSE};
use crate::kernels::simd::Isa;
use crate::tensor::{DType, Tensor};
use crate::testing::run;
use crate::{Attrs, Environment, Fact, Setup, Site, Value, Variable, attrs, find};
use oracle::Oracle;
use random::{Draw, TABLE_ROWS};

const SEEDS: u64 = 250;

fn table_attrs(draw: &mut Draw) -> Attrs {
    let width = draw.pick([1, 3, 8, 20]);
    let TableSpec { shards, div_rows, max_norm, .. } = draw.table(width);
    attrs! { N: shards.len(), width: width, div_rows: div_rows as i64, max_norm: max_norm }
}

/// Checks an op on random inputs, of which some must work and some must fail.
fn agrees_with_its_expansion(op: &str, draw_node: fn(&mut Draw) -> Attrs) {
    let mut oracle = Oracle::new();
    for seed in 0..SEEDS {
        let mut draw = Draw::new(seed);
        let attrs = draw_node(&mut draw);
        oracle.check(op, &attrs, &draw.inputs);
    }
    assert!(oracle.results > SEEDS as usize / 2 && oracle.errors > 5, "{} and {}", oracle.results, oracle.errors);
}

#[test]
fn gather() {
    agrees_with_its_expansion(GATHER, |draw| {
        let shape = [draw.batch, 2, 3];
        let rank = draw.rng.usize(..=3);
        draw.ids(&shape[..rank], 0);
        table_attrs(draw)
    });
}

fn sparse_node(draw: &mut Draw, is_safe: bool) -> Attrs {
    let (_, count) = draw.indices();
    let lengths = [draw.length(count), draw.length(count)];
    draw.ids(&lengths[..1], if is_safe { -2 } else { 0 });
    is_safe.then(|| draw.dense_shape());
    let weights = draw.rng.bool().then(|| draw.floats(&lengths[1..]));
    table_attrs(draw).with("W", weights.iter().len()).with("combiner", draw.pick(["sum", "mean", "sqrtn"]))
}

#[test]
fn sparse_lookup() {
    agrees_with_its_expansion(SPARSE, |draw| sparse_node(draw, false));
}

#[test]
fn safe_lookup() {
    agrees_with_its_expansion(SAFE, |draw| {
        let attrs = sparse_node(draw, true).with("default_id", if draw.fault() { TABLE_ROWS } else { 3 });
        attrs.with("zero_empty_rows", draw.rng.bool()).with("needs_rows", draw.rng.bool())
    });
}

#[test]
fn pooled_lookup() {
    agrees_with_its_expansion(POOLED, |draw| {
        let shape = [draw.batch, draw.pick([0, 1, 4])];
        draw.ids(&shape, 0);
        let mask = draw.rng.bool().then(|| draw.mask(&shape));
        let attrs = table_attrs(draw).with("M", mask.iter().len()).with("combiner", draw.pick(["sum", "mean"]));
        attrs.with("multiply", draw.rng.bool()).with("epsilon", draw.pick([0.0_f32, 0.5]))
    });
}

#[test]
fn bag_lookup() {
    agrees_with_its_expansion(BAG, |draw| {
        let [id_rows, weight_rows] = draw.pick([[draw.batch; 2], [draw.batch.max(1), 1], [1, draw.batch.max(1)]]);
        let attrs = match draw.rng.usize(..3) {
            0 => {
                draw.ids(&[id_rows, 4], 0);
                attrs! { S: 0, W: 0, distinct: true }
            }
            1 => {
                draw.ids(&[id_rows, 4], 0);
                draw.floats(&[weight_rows, 4]);
                attrs! { S: 0, W: 1 }
            }
            _ => {
                let count = draw.splits().1;
                let shape = [draw.length(count)];
                draw.ids(&shape, 0);
                draw.inputs.swap(0, 1);
                attrs! { S: 1, W: 0 }
            }
        };
        let combiner = draw.pick(["sum", "mean", "sqrtn"]);
        let is_weighted = attrs.get("W") == Some(&1.into());
        let attrs = attrs
            .with("combiner", combiner)
            .with("divides_by_zero", combiner == "mean" && !is_weighted && draw.rng.bool());
        table_attrs(draw).iter().fold(attrs, |attrs, (name, value)| attrs.with(name.clone(), value.clone()))
    });
}

/// A concatenation, and at times a second result that shares its first columns.
fn group_node(draw: &mut Draw) -> Attrs {
    let (mut group, width) = (Group::default(), draw.pick([1, 2, 8, 32, 34]));
    let columns: Vec<usize> = (0..draw.rng.usize(1..4)).map(|_| draw.column(&mut group, width)).collect();
    group.results.push(Output { columns: columns.clone(), sum: false, shape: vec![columns.len(), width] });
    if draw.rng.bool() {
        let (mut columns, sum) = (columns, draw.rng.bool());
        columns.truncate(2);
        columns.push(draw.column(&mut group, width));
        group.results.push(Output { shape: vec![width * if sum { 1 } else { columns.len() }], columns, sum });
    }
    group.attrs()
}

#[test]
fn lookup_group() {
    agrees_with_its_expansion(GROUP, group_node);
}

#[test]
fn groups_on_every_instruction_set() {
    let mut oracle = Oracle::new();
    Isa::for_each(|_| {
        for mut draw in (1000..1040).map(Draw::new) {
            let attrs = group_node(&mut draw);
            oracle.check(GROUP, &attrs, &draw.inputs);
        }
    });
    assert!(oracle.results > 20);
}

#[test]
fn interactions() {
    let mut oracle = Oracle::new();
    for mut draw in (0..60).map(Draw::new) {
        let shape = [draw.batch, draw.pick([1, 5]), draw.pick([0, 1, 9, 16])];
        draw.floats(&shape);
        let attrs = attrs! { scale: 0.5_f32, keep_dims: draw.rng.bool(), total: draw.rng.bool() };
        oracle.check("GraphfuseFactorization", &attrs, &draw.inputs);

        let prefix = [draw.length(draw.batch), 3];
        let prefix = draw.rng.bool().then(|| draw.floats(&prefix));
        let pairs: Vec<usize> = (0..shape[1] * shape[1]).step_by(2).collect();
        let attrs = attrs! { P: prefix.iter().len(), count: shape[1], pairs: pairs };
        oracle.check("GraphfuseDotInteraction", &attrs, &draw.inputs);
    }
    assert!(oracle.results > 100);
}

/// Written by hand, since the spelling must stay readable for good.
fn saved_group(table: &str) -> Attrs {
    let lookup = format!(r#"{{"name":"city","is":{{"rows":{{"feature":0,"table":{table},"count":1}}}}}}"#);
    attrs! {
        N: 1,
        features: [r#"{"from":{"dense":{"values":0}},"steps":[{"wrap":{"size":2}}]}"#],
        columns: [lookup.as_str(), r#"{"is":{"copy":{"values":2,"width":1}}}"#],
        results: [r#"{"columns":[1,0],"shape":[3]}"#],
    }
}

fn saved_inputs(id: i64) -> [Tensor; 3] {
    let table = Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0]).unwrap();
    [Tensor::vector(&[id]), table, Tensor::new(&[1, 1], &[9.0_f32]).unwrap()]
}

#[test]
fn a_saved_group_runs_and_its_errors_name_the_column() {
    let attrs = saved_group(r#"{"shards":[1],"width":2}"#);
    assert_eq!(
        run(GROUP, attrs.clone(), &saved_inputs(-1)),
        Ok(vec![Tensor::new(&[1, 3], &[9.0_f32, 3.0, 4.0]).unwrap()])
    );
    let error = run(GROUP, attrs, &saved_inputs(2)).unwrap_err();
    assert_eq!(error.message(), "the column `city`: the id 2 is out of range for a table of 2 rows");
}

#[test]
fn a_malformed_group_is_refused() {
    for (table, cause) in [
        (r#"{"shards":[1],"width":2,"bits":8}"#, "unknown field `bits`"),
        (r#"{"shards":[1],"width":"#, "is not understood"),
        (r#"{"shards":[],"width":2}"#, "no shards"),
        (r#"{"shards":[7],"width":2}"#, "the input 7 is missing"),
        (r#"{"shards":[0],"width":2}"#, "must have rank 2"),
        (r#"{"shards":[1],"width":0}"#, "has no width"),
        (r#"{"shards":[1],"width":18446744073709551615}"#, "but its shape is [3]"),
        (r#"{"shards":[1,1],"width":2,"div_rows":1}"#, "cannot be dealt"),
        (r#"{"shards":[1],"width":2,"stored":"compact_int8"}"#, "must be at least 8 wide"),
    ] {
        let error = run(GROUP, saved_group(table), &saved_inputs(0)).unwrap_err();
        assert!(error.message().contains(cause), "{table}: {error}");
    }
}

#[test]
fn a_table_may_be_a_variable() {
    let [ids, table, _] = saved_inputs(1);
    let variable = Value::Resource(Arc::new(Variable::new("table".into(), Some(table.into()))));
    let attrs = attrs! { Tids: DType::I64, N: 1, Ttable: DType::Resource, width: 2 };
    let inputs = [&Fact::of_type(DType::I64), &Fact::of_type(DType::Resource)];
    let site = Site { def: find(GATHER).unwrap(), attrs: &attrs, inputs: &inputs };
    let setup = Setup { site, name: "lookup", environment: &Environment::default(), outputs_read: &[] };
    let outputs = setup.evaluate(&[ids.into(), variable]).unwrap();
    assert_eq!(outputs[0].tensor().unwrap().values::<f32>().unwrap(), [3.0, 4.0]);
}
