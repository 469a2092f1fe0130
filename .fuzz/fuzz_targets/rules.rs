//! Any text as rules, which are then applied to a graph and explained.
#![no_main]

use std::sync::LazyLock;

use graphfuse::internal::graph::Graph;
use graphfuse::internal::rewrite::{Journal, Rewriter, RuleFile, near_misses, parse_rules};
use graphfuse::{Model, Target};

static GRAPH: LazyLock<Graph> =
    LazyLock::new(|| Model::from_bytes(include_str!("../../testdata/kept/constructs.pbtxt")).unwrap().graph);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(rules) = parse_rules(&[RuleFile::new("fuzz.rules", text)], &graphfuse_fuzz::limits()) else { return };
    let (mut graph, mut journal) = (GRAPH.clone(), Journal::default());
    graph.analyze().unwrap();
    let mut rewriter = Rewriter::new(&mut graph, &mut journal, Target::Graphfuse);
    rules.iter().for_each(|rule| _ = near_misses(&mut rewriter, rule));
    graph.analyze().expect("no patch makes a cycle");
});
