//! Turns float weights into codes, with a scale for each output channel.

use super::unit::{FOURS, MOST_LOAD, STEP};

/// How the codes of a channel are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// The largest weight gets the largest code.
    Full,
    /// Keeps the weights that AVX2 sums in 16 bits small enough for that, which costs almost a bit and makes it twice as
    /// fast. The depth consists of runs of this length, as [`Int8Conv::run_len`](super::Int8Conv::run_len) gives it.
    Light { run_len: usize },
}

impl Rounding {
    /// The positions of the weights that keep within [`MOST_LOAD`] together. Those past the end of a run are `depth`.
    pub fn fours(self, depth: usize) -> Vec<[usize; 4]> {
        let Self::Light { run_len } = self else { return Vec::new() };
        let steps = (0..depth).step_by(run_len).flat_map(|run| (0..run_len).step_by(STEP).map(move |step| (run, step)));
        let of_step =
            |(run, step)| FOURS.map(|four| four.map(|k| if step + k < run_len { run + step + k } else { depth }));
        steps.flat_map(of_step).collect()
    }
}

/// A matrix of `depth × columns` codes, which stand for themselves times the scale of their column.
#[derive(Clone, Debug)]
pub struct Weights {
    pub codes: Vec<i8>,
    pub scales: Vec<f32>,
}

impl Weights {
    /// The values must be finite. With `keeps_grids`, a column whose values are multiples of one step keeps them exactly.
    pub fn new(values: &[f32], columns: usize, rounding: Rounding, keeps_grids: bool) -> Self {
        let depth = values.len() / columns;
        let fours = rounding.fours(depth);
        let mut weights = Self { codes: vec![0; values.len()], scales: Vec::with_capacity(columns) };
        // Both end in a zero, at which the fours of a short step point.
        let (mut column, mut codes) = (vec![0.0; depth + 1], vec![0; depth + 1]);
        for index in 0..columns {
            column.iter_mut().zip(values[index..].iter().step_by(columns)).for_each(|(own, value)| *own = *value);
            let largest = column.iter().fold(0.0, |largest, value| value.abs().max(largest));
            let grid = keeps_grids.then(|| grid_step(&column, largest)).flatten();
            let scale =
                grid.unwrap_or_else(|| if fours.is_empty() { largest / 127.0 } else { light_step(&column, &fours) });
            let per_unit = if scale.is_normal() { scale.recip() } else { 0.0 };
            column.iter_mut().for_each(|value| *value *= per_unit);
            codes.iter_mut().zip(&column).for_each(|(code, value)| *code = (value + 0.5f32.copysign(*value)) as i32);
            fours.iter().filter(|_| grid.is_none()).for_each(|four| lighten(four, &column, &mut codes));
            weights.codes[index..].iter_mut().step_by(columns).zip(&codes).for_each(|(own, code)| *own = *code as i8);
            weights.scales.push(scale);
        }
        weights
    }
}

/// The step of weights that were trained on a grid. Its largest value need not occur.
fn grid_step(column: &[f32], largest: f32) -> Option<f32> {
    let fits = |step: &f32| {
        column.iter().map(|value| value / step).all(|code| (code - code.round()).abs() < 1e-3 && code < 127.5)
    };
    (1..=128).map(|code| largest / code as f32).find(fits)
}

/// The step with the least squared error, where a finer one means cutting down the heaviest fours.
fn light_step(column: &[f32], fours: &[[usize; 4]]) -> f32 {
    let side = |four: &[usize; 4], sign: f32| four.iter().map(|&at| (sign * column[at]).max(0.0)).sum::<f32>();
    let mut loads: Vec<f32> = fours.iter().flat_map(|four| [side(four, 1.0), side(four, -1.0)]).collect();
    let heaviest = loads.iter().fold(0.0, |heaviest, load| load.max(heaviest));
    loads.retain(|&load| load > 0.75 * heaviest);
    let error = |share: f32| {
        let cut: f32 = loads.iter().map(|load| (load / heaviest - share).max(0.0).powi(2)).sum();
        column.len() as f32 * (share / MOST_LOAD as f32).powi(2) / 12.0 + cut / 2.0
    };
    let shares = (0..25).map(|percent| 1.0 - percent as f32 / 100.0);
    let best = shares.map(|share| (error(share), share)).min_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or(1.0, |best| best.1) * heaviest / MOST_LOAD as f32
}

/// Brings a four within the limit, always at the code that is furthest above its exact value.
fn lighten(four: &[usize; 4], exact: &[f32], codes: &mut [i32]) {
    for sign in [1, -1] {
        let load: i32 = four.iter().map(|&at| (sign * codes[at]).max(0)).sum();
        for _ in MOST_LOAD..load {
            let excess = |at: usize| sign as f32 * (codes[at] as f32 - exact[at]);
            let on_this_side = four.iter().copied().filter(|&at| sign * codes[at] > 0);
            if let Some(at) = on_this_side.max_by(|&a, &b| excess(a).total_cmp(&excess(b))) {
                codes[at] -= sign;
            }
        }
    }
}
