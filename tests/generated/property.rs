//! What must hold for each generated graph.

use graphfuse::internal::format::{Feed, from_bytes, to_bytes};
use graphfuse::internal::ops::Attr;
use graphfuse::internal::optimize::{Purpose, optimize};
use graphfuse::internal::tensor::Constant;
use graphfuse::internal::verify::compare;
use graphfuse::{Model, Session, Target};

use crate::compose::{Recipe, Shapes};
use crate::requests::{self, session_options};
use crate::trial::{Reach, TOLERANCE, Trial, Verdict, agree, all_nodes, failed, skips, step_by_step, within};
use crate::{export, narrow, saved_model};

/// Returns whether answers were compared. They are not if the graph answers no request, or has no one right answer.
pub fn check(recipe: &Recipe, shapes: &Shapes, reach: &mut Reach) -> Verdict<bool> {
    let Some(case) = &recipe.build(shapes) else { return Ok(false) };
    let options = step_by_step(session_options(&case.selection));
    let Ok(original) = Session::unoptimized(&case.model, &options) else { return Ok(false) };
    let mut requests = requests::draw(case, &original, recipe.seed).unwrap_or_default();
    let expected = Vec::from_iter(requests.iter().map(|request| original.run(request.clone())));
    let is_golden = recipe.seed < shapes.len() as u64;
    let is_comparable = requests.iter().zip(&expected).any(|(request, result)| result.is_ok() && !skips(request))
        && !case.model.graph.nodes().any(|(_, node)| node.op().starts_with("Random"))
        && (is_golden || !may_overflow(&case.model));
    if !is_comparable && !is_golden {
        return Ok(false);
    }
    requests.retain(|_| is_comparable);
    let trial = &Trial { case, seed: recipe.seed, requests, expected, is_unsteady: false.into() };

    for &target in Target::ALL {
        check_written(trial, target, reach).map_err(within(target))?;
    }
    if is_comparable {
        let as_written = trial.hold(&case.model, &trial.two_threads()).map_err(within("as written"))?;
        check_rows(trial, &as_written, reach).map_err(within("as written"))?;
        check_in_memory(trial, reach).map_err(within("in memory"))?;
        if recipe.seed.is_multiple_of(8) {
            saved_model::check(trial, reach).map_err(within("as a SavedModel"))?;
        }
        if recipe.is_widened() {
            narrow::check(trial, reach)?;
        }
    }
    Ok(is_comparable && !trial.is_unsteady.get())
}

/// Near the largest float, the order of a sum decides whether it overflows, so rounding can change any digit.
fn may_overflow(model: &Model) -> bool {
    let constants = all_nodes(model).filter_map(|node| node.attr::<&Constant>("value").ok()?.tensor().ok());
    let mut values = constants.filter_map(|tensor| tensor.values::<f32>().ok()).flatten();
    values.any(|value| value.is_finite() && value.abs() > 1e36)
}

/// The result survives saving and loading, optimizes to itself, and keeps the answers.
fn check_written(trial: &Trial, target: Target, reach: &mut Reach) -> Verdict {
    let rewrites = trial.rewrites(target);
    let (optimized, report) = trial.case.model.clone().optimize(&rewrites).map_err(failed("optimizing"))?;
    let rules = Vec::from_iter(report.rewrites().map(|(rule, _)| rule.to_owned()));
    let bytes = to_bytes(&optimized).map_err(failed("saving"))?;
    let loaded = from_bytes(bytes.clone()).map_err(failed("loading"))?;
    let (again, second) = loaded.clone().optimize(&rewrites).map_err(failed("optimizing again"))?;
    if to_bytes(&again).map_err(failed("saving again"))? != bytes {
        return Err(format!("optimizing again changes the graph, by {:?}", Vec::from_iter(second.rewrites())));
    }
    reach.rules.extend(rules.iter().cloned());
    if trial.requests.is_empty() {
        return Ok(());
    }
    let after = within(format!("after {}", rules.join(" ")));
    // Only the model in memory knows which nodes each fusion came from.
    reach.add_kernels(&trial.hold(&optimized, &trial.one_thread()).map_err(&after)?);
    trial.hold(&loaded, &trial.two_threads()).map_err(&after)?;
    if target == Target::Tensorflow {
        check_other_shapes(trial, &loaded, reach).map_err(within("with feeds of other shapes")).map_err(&after)?;
        export::write(trial, &bytes).map_err(failed("exporting"))?;
    }
    Ok(())
}

/// A model that is about to run takes rewrites that a written one does not.
fn check_in_memory(trial: &Trial, reach: &mut Reach) -> Verdict {
    let rewrites = trial.rewrites(Target::Graphfuse);
    let (optimized, _) = optimize(trial.case.model.clone(), &rewrites, Purpose::Run).map_err(failed("optimizing"))?;
    let session = trial.hold(&optimized, &trial.two_threads())?;
    reach.add_kernels(&session);
    check_rows(trial, &session, reach)
}

/// What the facts promise of the outputs: their sizes, and for the server's batches, that each row stands alone.
fn check_rows(trial: &Trial, session: &Session, reach: &mut Reach) -> Verdict {
    let is_joinable = session.rows_are_independent();
    // As in TensorFlow, a variable is taken to keep its declared shape, and a disturbance may have it assigned another.
    let has_variables = all_nodes(&trial.case.model).any(|node| node.op() == "AssignVariableOp");
    if is_joinable {
        reach.count("row by row");
    }
    for (request, outputs) in trial.requests.iter().zip(&trial.expected) {
        let Ok(outputs) = outputs else { continue };
        for (info, (name, output)) in session.outputs().iter().zip(outputs.iter()) {
            let fits = |sizes: &[Option<usize>]| {
                sizes.len() == output.rank()
                    && sizes.iter().zip(output.shape()).all(|(size, &real)| size.is_none_or(|size| size == real))
            };
            if !info.shape().is_none_or(fits) && !has_variables {
                return Err(format!("`{name}` has the shape {:?}, and the facts say {info}", output.shape()));
            }
        }
        let Some(last) = requests::last_row(request).filter(|_| is_joinable) else { continue };
        let alone = session.run(last).map_err(failed("one row alone"))?;
        for ((name, together), (_, alone)) in outputs.iter().zip(alone.iter()) {
            let expected = requests::last_row_of(together).ok_or(format!("`{name}` has no rows"))?;
            if let Some(mismatch) = compare(&expected, alone, TOLERANCE).unwrap().mismatch {
                let failure = format!("one row alone: in `{name}`, {mismatch}\n# for {request:?}");
                trial.unless_rounding(request, Err(failure))?;
            }
        }
    }
    Ok(())
}

/// TensorFlow Serving holds no feed to its declared shape. The result may refuse such a feed, if it has a check for that.
fn check_other_shapes(trial: &Trial, optimized: &Model, reach: &mut Reach) -> Verdict {
    let plan = |model: &Model| {
        let mut model = model.clone();
        for id in model.graph.ids() {
            if model.graph[id].op() == "Placeholder" {
                model.graph[id].attrs.set("shape", Attr::Shape(None));
            }
        }
        Session::unoptimized(&model, &step_by_step(trial.one_thread()))
    };
    if !trial.case.selection.inputs.is_empty() {
        return Ok(());
    }
    let Ok(original) = plan(&trial.case.model) else { return Ok(()) };
    let answers = requests::in_other_shapes(&trial.requests[0], trial.seed).into_iter().map(|request| {
        let answer = original.run(request.clone());
        (request, answer)
    });
    let answered: Vec<(Feed, _)> = answers.filter(|(_, answer)| answer.is_ok()).collect();
    if answered.is_empty() {
        return Ok(());
    }
    reach.count("in other shapes");
    let session = plan(optimized).map_err(failed("planning"))?;
    for (request, expected) in answered {
        let found = session.run(request.clone());
        if !found.as_ref().is_err_and(|error| error.node().is_some_and(|node| node.ends_with("/declared_shape"))) {
            agree(&request, &expected, &found, optimized, TOLERANCE)?;
        }
    }
    Ok(())
}
