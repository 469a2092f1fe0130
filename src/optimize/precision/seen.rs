//! What calibration saw of a float32 value, and the levels that suit it.

use super::moments::Moments;
use crate::kernels::narrow::Levels;

/// Values are counted by their sign, their exponent and the first five bits of their mantissa.
const DROPPED_BITS: u32 = 18;

#[derive(Clone, Debug, Default)]
pub struct Seen {
    min: f32,
    max: f32,
    counts: Vec<u64>,
    /// How many vectors along the last axis there were, and each channel's sum and largest magnitude.
    pub vectors: usize,
    pub sums: Vec<f64>,
    pub peaks: Vec<f32>,
    /// Of a sample of the vectors, and only where a layer mixes their channels.
    pub moments: Moments,
    /// Over each two vectors that follow one another: their squares, and the squares of their differences.
    squares: f64,
    changes: f64,
}

impl Seen {
    pub fn add(&mut self, values: &[f32], channels: usize) {
        self.counts.resize(1 << (u32::BITS - DROPPED_BITS), 0);
        self.sums.resize(channels, 0.0);
        self.peaks.resize(channels, 0.0);
        for vector in values.chunks_exact(channels) {
            for ((&value, sum), peak) in vector.iter().zip(&mut self.sums).zip(&mut self.peaks) {
                *sum += f64::from(value);
                *peak = peak.max(value.abs());
                self.min = self.min.min(value);
                self.max = self.max.max(value);
                self.counts[(value.to_bits() >> DROPPED_BITS) as usize] += u64::from(value != 0.0);
            }
            self.vectors += 1;
        }
        for (&earlier, &later) in values.iter().zip(values.iter().skip(channels)) {
            self.squares += f64::from(earlier * earlier + later * later);
            self.changes += f64::from((later - earlier).powi(2));
        }
    }

    /// The correlation of two pixels of a window, which are about two apart.
    pub fn likeness_of_taps(&self) -> f32 {
        let of_neighbours = 1.0 - self.changes / self.squares;
        if of_neighbours > 0.0 { of_neighbours.min(0.9).powi(2) as f32 } else { 0.0 }
    }

    pub fn is_finite(&self) -> bool {
        self.sums.iter().all(|sum| sum.is_finite())
    }

    /// Those with the least squared error, where a finer step means clamping the rarest extremes.
    pub fn levels(&self) -> Option<Levels> {
        let middle = |bin: usize| f32::from_bits((2 * bin as u32 + 1) << (DROPPED_BITS - 1)).clamp(self.min, self.max);
        let filled = self.counts.iter().enumerate().filter(|(_, count)| **count > 0);
        let bins: Vec<(f32, f64)> = filled.map(|(bin, &count)| (middle(bin), count as f64)).collect();
        let count: f64 = bins.iter().map(|(_, count)| count).sum();
        // Each end of the range, from the whole of it down to about half, with the error of clamping there.
        let ends = |extreme: f32| -> Vec<(f32, f64)> {
            let beyond = |end: f32, value: f32| f64::from(((value - end) * extreme.signum()).max(0.0));
            let cost = |end: f32| bins.iter().map(|&(value, count)| count * beyond(end, value).powi(2)).sum();
            let shares = (0..if extreme == 0.0 { 0 } else { 24 }).map(|cut| 1.0 - (cut + 1) as f32 / 50.0);
            [(extreme, 0.0)].into_iter().chain(shares.map(|share| (share * extreme, cost(share * extreme)))).collect()
        };
        let [lows, highs] = [ends(self.min), ends(self.max)];
        let choices =
            lows.iter().flat_map(|low| highs.iter().map(move |high| (Levels::spanning(low.0, high.0), low.1 + high.1)));
        let error = |(levels, clamping): &(Levels, f64)| clamping + count * f64::from(levels.step).powi(2) / 12.0;
        choices.min_by(|a, b| error(a).total_cmp(&error(b))).map(|(levels, _)| levels).filter(|_| self.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extreme_is_clamped_only_if_it_is_rare_enough() {
        let step = |others: usize| {
            let mut seen = Seen::default();
            seen.add(&[vec![-1.0; others], vec![254.0]].concat(), 1);
            seen.levels().unwrap().step
        };
        assert!((step(10) - 1.0).abs() < 1e-6 && step(500_000) < 0.7);
        let mut spoiled = Seen::default();
        spoiled.add(&[1.0, f32::NAN], 2);
        assert_eq!(spoiled.levels(), None);
    }
}
