//! Property tests on random graphs: however a graph is optimized, planned or saved, it gives the original's results and
//! errors.
//!
//! `GRAPHS` sets how many graphs are tried and `SEED` where they start. `EXPORT` names a folder that receives each graph
//! with its feeds and results, for `tools/graphs_against_tensorflow.py`.

mod compose;
mod disturb;
mod enclose;
mod export;
mod narrow;
mod property;
mod requests;
mod saved_model;
mod trial;

use compose::{Recipe, Shapes};
use graphfuse::internal::format::{Style, to_text};
use graphfuse::internal::ops;
use graphfuse::internal::optimize::Catalog;
use graphfuse::{OptimizeOptions, Runtime, Target};
use trial::Reach;

const MOST_FAILURES: usize = 20;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn optimizing_keeps_the_answers_of_random_graphs() {
    // Else each session would start a worker anew.
    let _pool = Runtime::shared(2);
    let shapes = Shapes::load();
    let usual = 3 * shapes.len() as u64;
    let (wanted, first) = (setting("GRAPHS").unwrap_or(usual), setting("SEED").unwrap_or(0));
    let (mut reach, mut failures, mut compared, mut seed) = (Reach::default(), 0, 0, first);
    while compared < wanted && failures < MOST_FAILURES {
        let recipe = Recipe::new(seed, &shapes);
        match property::check(&recipe, &shapes, &mut reach) {
            Ok(was_compared) => compared += u64::from(was_compared),
            Err(failure) => {
                let (recipe, failure) = shrink(recipe, failure, &shapes);
                let case = recipe.build(&shapes).unwrap();
                let text = to_text(&case.model, Style::Compact).unwrap();
                eprintln!("SEED={seed}: {failure}\n# {}\n# {:?}\n{text}", recipe.describe(&shapes), case.selection);
                failures += 1;
            }
        }
        seed += 1;
    }
    eprintln!("{compared} graphs compared, from the seeds {first} to {seed}: {:?}", reach.ways);
    assert_eq!(failures, 0);
    if compared >= usual && first == 0 {
        let catalog = Catalog::load(&OptimizeOptions::default()).unwrap();
        let idle = Vec::from_iter(catalog.names().filter(|name| !reach.rules.contains(*name)));
        assert!(idle.is_empty(), "no graph fired {idle:?}");
        let fused = ops::all().into_iter().filter(|def| def.target != Target::Tensorflow).map(|def| def.name);
        let idle = Vec::from_iter(fused.chain(["region"]).filter(|op| !reach.kernels.contains(*op)));
        assert!(idle.is_empty(), "no graph ran {idle:?}");
        let ways = ["as a SavedModel", "in other shapes", "narrowed", "row by row"];
        assert_eq!(Vec::from_iter(reach.ways.into_keys()), ways);
    }
}

/// Leaves out parts of the recipe for as long as it still fails.
fn shrink(mut recipe: Recipe, mut failure: String, shapes: &Shapes) -> (Recipe, String) {
    let still_fails = |smaller: Recipe| {
        property::check(&smaller, shapes, &mut Reach::default()).err().map(|failure| (smaller, failure))
    };
    while let Some(smaller) = recipe.smaller().into_iter().find_map(still_fails) {
        (recipe, failure) = smaller;
    }
    (recipe, failure)
}
