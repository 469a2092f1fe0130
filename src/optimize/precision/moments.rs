//! How the channels of a layer's input move together, in blocks of neighbouring channels.

/// Rounding a weight takes half this many multiply-adds.
pub const BLOCK: usize = 128;
/// The share of the mean that is left out. The bias takes back the shift of a mean input, but means differ between requests.
const CENTRING: f64 = 0.9;
/// The share of a channel's power that is taken to be its own, however many vectors were seen.
const LEAST_DAMPING: f64 = 0.02;
/// Few vectors show relations by chance, so the damping grows by this times the channels for each vector.
const DAMPING_FOR_CHANCE: f64 = 0.2;

#[derive(Clone, Debug, Default)]
pub struct Moments {
    vectors: usize,
    sums: Vec<f64>,
    /// For each channel, its products with the [`BLOCK`] channels of its block, up to itself.
    products: Vec<f32>,
}

impl Moments {
    pub fn add(&mut self, vector: &[f32]) {
        self.sums.resize(vector.len(), 0.0);
        self.products.resize(vector.len() * BLOCK, 0.0);
        for (channel, (&value, products)) in vector.iter().zip(self.products.chunks_exact_mut(BLOCK)).enumerate() {
            if value != 0.0 {
                self.sums[channel] += f64::from(value);
                let others = &vector[channel / BLOCK * BLOCK..=channel];
                products.iter_mut().zip(others).for_each(|(product, other)| *product += value * other);
            }
        }
        self.vectors += 1;
    }

    pub fn channels(&self) -> usize {
        self.sums.len()
    }

    /// For the block from `first` on, whose channels are multiplied by `gains`: row `i` says how much of the error in
    /// each earlier channel's weight the weight of `i` should make up for. There is none if the moments are not finite.
    pub fn shares(&self, first: usize, gains: &[f32]) -> Option<Vec<Vec<f32>>> {
        let (len, count) = (gains.len(), self.vectors as f64);
        let moment = |i: usize, j: usize| {
            let means = self.sums[first + i] * self.sums[first + j] / count;
            let product = f64::from(self.products[(first + i) * BLOCK + j]);
            (product - CENTRING * means) * f64::from(gains[i]) * f64::from(gains[j])
        };
        let mut matrix: Vec<Vec<f64>> = (0..len).map(|i| (0..=i).map(|j| moment(i, j)).collect()).collect();
        let power = (0..len).map(|i| matrix[i][i]).sum::<f64>() / len as f64;
        (0..len).for_each(|i| matrix[i][i] += power * (LEAST_DAMPING + DAMPING_FOR_CHANCE * len as f64 / count));

        // Eliminating from the last channel back leaves the part of each that the later ones cannot stand in for.
        let mut shares = vec![Vec::new(); len];
        while let Some(row) = matrix.pop() {
            let (&pivot, row) = row.split_last().filter(|(pivot, _)| pivot.is_normal() && **pivot > 0.0)?;
            for (earlier, moment) in matrix.iter_mut().zip(row) {
                earlier.iter_mut().zip(row).for_each(|(own, other)| *own -= moment / pivot * other);
            }
            shares[row.len()] = row.iter().map(|moment| (moment / pivot) as f32).collect();
        }
        Some(shares)
    }
}
