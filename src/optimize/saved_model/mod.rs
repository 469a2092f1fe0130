//! Takes a model's container through the optimizer.

use super::{Boundary, Optimizer};
use crate::error::Result;
use crate::model::{Model, reachable_functions};

pub fn rewrite(model: &mut Model, optimizer: &mut Optimizer) -> Result<()> {
    let interface = model.interface(&optimizer.options.selection)?;
    let mut boundary = Boundary::of([&interface]);
    boundary.targets.clone_from(&model.initializers);
    boundary.optional_feeds.extend(model.assets.iter().map(|(tensor, _)| tensor.clone()));
    optimizer.main_graph(&mut model.graph, &boundary, &mut model.functions)?;
    let reachable = reachable_functions([&model.graph], &model.functions);
    model.functions.retain(|name, _| reachable.contains(name));
    Ok(())
}
