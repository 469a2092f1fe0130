//! Rounds a layer's weights again, one input after the other, each so as to make up for the errors before it.
//!
//! Inputs move together, so errors of opposite signs cancel in the sum. This is the method of GPTQ (Frantar and
//! others, 2022), where the relation of two inputs is taken to be that of their channels times that of their taps.

use super::moments::BLOCK;
use super::seen::Seen;
use crate::kernels::narrow::{MOST_LOAD, Rounding, Weights};

/// The errors of so many columns of a block stay in the first-level cache.
const COLUMNS: usize = 64;

/// `values` have a row for each channel of each tap, and there is a gain for each channel. A depthwise filter has one.
pub fn compensate(weights: &mut Weights, values: &[f32], rounding: Rounding, gains: &[f32], input: &Seen) {
    let (columns, channels) = (weights.scales.len(), gains.len());
    let depth = values.len() / columns;
    let (taps, likeness) = (depth / channels, input.likeness_of_taps());
    let mut fours = vec![[depth; 4]; depth + 1];
    rounding.fours(depth).into_iter().for_each(|four| four.into_iter().for_each(|row| fours[row] = four));
    let per_unit: Vec<f32> = weights.scales.iter().map(|it| if it.is_normal() { it.recip() } else { 0.0 }).collect();

    for (first, gains) in (0..).step_by(BLOCK).zip(gains.chunks(BLOCK)) {
        let shares = (input.moments.channels() == channels).then(|| input.moments.shares(first, gains)).flatten();
        for (start, per_unit) in (0..).step_by(COLUMNS).zip(per_unit.chunks(COLUMNS)) {
            // For each channel, in codes: what the earlier taps pass on, and the error in this one.
            let (mut passed, mut errors) = (vec![[0.0; COLUMNS]; gains.len()], vec![[0.0; COLUMNS]; gains.len()]);
            for (tap, channel) in (0..taps).flat_map(|tap| (0..gains.len()).map(move |channel| (tap, channel))) {
                let row = tap * channels + first + channel;
                let made_up = weighted_sum(&errors, shares.as_ref().map_or(&[], |shares| &shares[channel]));
                let [lowest, highest] = room(weights, row, &fours[row], start..start + per_unit.len());
                // Each of the later taps takes this share.
                let onward = likeness / (1.0 + (taps - tap).saturating_sub(2) as f32 * likeness);
                let own = values[row * columns + start..].iter().zip(&mut weights.codes[row * columns + start..]);
                for (column, ((value, code), per_unit)) in own.zip(per_unit).enumerate() {
                    let exact = value * per_unit + passed[channel][column];
                    let wanted = (exact + made_up[column]).clamp(lowest[column].into(), highest[column].into());
                    *code = (wanted + 0.5f32.copysign(wanted)) as i8;
                    errors[channel][column] = exact - f32::from(*code);
                    passed[channel][column] += onward * errors[channel][column];
                }
            }
        }
    }
}

fn weighted_sum(rows: &[[f32; COLUMNS]], shares: &[f32]) -> [f32; COLUMNS] {
    let mut sums = [0.0; COLUMNS];
    for (row, share) in rows.iter().zip(shares) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += share * value);
    }
    sums
}

/// The lowest and the highest codes that the others of its four leave a row.
fn room(weights: &Weights, row: usize, four: &[usize; 4], columns: std::ops::Range<usize>) -> [[i16; COLUMNS]; 2] {
    let [mut lowest, mut highest] = [[-MOST_LOAD as i16; COLUMNS], [MOST_LOAD as i16; COLUMNS]];
    let others = four.iter().filter(|&&other| other != row);
    for codes in others.filter_map(|&other| weights.codes.chunks_exact(weights.scales.len()).nth(other)) {
        for ((lowest, highest), &code) in lowest.iter_mut().zip(&mut highest).zip(&codes[columns.clone()]) {
            *lowest -= i16::from(code.min(0));
            *highest -= i16::from(code.max(0));
        }
    }
    [lowest, highest]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The squared errors of plain and of compensated weights, on inputs that calibration did not see.
    fn errors(taps: usize, channels: usize, mut draw: impl FnMut(&mut fastrand::Rng) -> Vec<f32>) -> [f32; 2] {
        let (mut random, depth, columns) = (fastrand::Rng::with_seed(1), taps * channels, 70);
        let mut seen = Seen::default();
        for _ in 0..600 {
            let window = draw(&mut random);
            seen.add(&window, channels);
            seen.moments.add(&window[..channels]);
        }
        let values: Vec<f32> = (0..depth * columns).map(|_| random.f32() - 0.5).collect();
        let rounding = Rounding::Light { run_len: depth };
        let plain = Weights::new(&values, columns, rounding, false);
        let mut compensated = plain.clone();
        compensate(&mut compensated, &values, rounding, &vec![1.0; channels], &seen);
        for (four, column) in rounding.fours(depth).iter().flat_map(|four| (0..columns).map(move |it| (four, it))) {
            let codes = four.map(|row| compensated.codes.get(row * columns + column).map_or(0, |&code| code.into()));
            let load = |sign: i32| codes.iter().map(|code: &i32| (sign * code).max(0)).sum::<i32>();
            assert!(load(1).max(load(-1)) <= MOST_LOAD, "{codes:?}");
        }
        let windows: Vec<Vec<f32>> = (0..50).map(|_| draw(&mut random)).collect();
        [plain, compensated].map(|Weights { codes, scales }| {
            let error = |window: &[f32], column: usize| {
                let miss = |at: usize| values[at] - f32::from(codes[at]) * scales[column];
                (0..depth).map(|row| window[row] * miss(row * columns + column)).sum::<f32>().powi(2)
            };
            windows.iter().flat_map(|window| (0..columns).map(|column| error(window, column))).sum()
        })
    }

    #[test]
    fn errors_cancel_where_inputs_move_together_and_do_not_grow_where_they_do_not() {
        let noise = |random: &mut fastrand::Rng, len: usize| Vec::from_iter((0..len).map(|_| random.f32() - 0.5));
        let [plain, compensated] = errors(1, 150, |random| noise(random, 5).repeat(30));
        assert!(compensated < 0.25 * plain, "channels: {compensated} against {plain}");
        let [plain, compensated] = errors(9, 3, |random| noise(random, 3).repeat(9));
        assert!(compensated < 0.35 * plain, "taps: {compensated} against {plain}");
        let [plain, compensated] = errors(3, 20, |random| noise(random, 60));
        assert!(compensated < 1.1 * plain, "noise: {compensated} against {plain}");
    }
}
