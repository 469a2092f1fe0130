//! Property tests on random graphs: for every target, the optimized graph gives the original's results and errors,
//! survives saving and loading, and optimizes to itself.
//!
//! `GRAPHS` sets how many graphs are tried and `SEED` where they start. `EXPORT` names a folder that receives each graph
//! with its feeds and results, for `tools/graphs_against_tensorflow.py`.

mod compose;
mod disturb;
mod enclose;
mod property;
mod requests;

use std::collections::BTreeSet;

use compose::{Recipe, Shapes};
use graphfuse::OptimizeOptions;
use graphfuse::internal::format::{Style, to_text};
use graphfuse::internal::optimize::Catalog;

const MOST_FAILURES: usize = 8;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn optimizing_keeps_the_answers_of_random_graphs() {
    let shapes = Shapes::load();
    let (wanted, first) = (setting("GRAPHS").unwrap_or(3 * shapes.len() as u64), setting("SEED").unwrap_or(0));
    let (mut fired, mut failures, mut valid, mut seed) = (BTreeSet::new(), 0, 0, first);
    while valid < wanted && failures < MOST_FAILURES {
        let recipe = Recipe::new(seed, &shapes);
        match property::check(&recipe, &shapes) {
            Ok(Some(rules)) => {
                fired.extend(rules);
                valid += 1;
            }
            Ok(None) => {}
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
    eprintln!("{valid} valid graphs, from the seeds {first} to {seed}");
    assert_eq!(failures, 0);
    if valid >= 2 * shapes.len() as u64 && first == 0 {
        let catalog = Catalog::load(&OptimizeOptions::default()).unwrap();
        let idle: Vec<&str> = catalog.names().filter(|name| !fired.contains(*name)).collect();
        assert!(idle.is_empty(), "no graph fired {idle:?}");
    }
}

/// Leaves out parts of the recipe for as long as it still fails.
fn shrink(mut recipe: Recipe, mut failure: String, shapes: &Shapes) -> (Recipe, String) {
    let still_fails = |smaller: Recipe| property::check(&smaller, shapes).err().map(|failure| (smaller, failure));
    while let Some(smaller) = recipe.smaller().into_iter().find_map(still_fails) {
        (recipe, failure) = smaller;
    }
    (recipe, failure)
}
