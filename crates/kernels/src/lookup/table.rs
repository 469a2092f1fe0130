//! An embedding table, whole or in shards, and the way from an id to its row.

use super::element::Element;

/// How ids are dealt to shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partition {
    /// Id `i` is row `i / shards` of shard `i % shards`.
    Mod,
    /// `total` ids in consecutive runs, of which the first `total % shards` are one longer.
    Div { total: u64 },
}

/// An id that has no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadId(pub i64);

/// Division by a number that is known ahead, as a multiplication.
#[derive(Clone, Copy, Debug)]
pub(super) struct Divisor {
    value: u64,
    /// Just under `2^64 / value`, which makes a quotient too small by at most one.
    reciprocal: u64,
}

impl Divisor {
    pub fn new(value: u64) -> Self {
        let value = value.max(1);
        Self { value, reciprocal: u64::MAX / value }
    }

    #[inline(always)]
    pub fn divide(self, x: u64) -> (u64, u64) {
        let quotient = ((u128::from(self.reciprocal) * u128::from(x)) >> 64) as u64;
        let remainder = x - quotient * self.value;
        let is_short = remainder >= self.value;
        let remainder = std::hint::select_unpredictable(is_short, remainder.wrapping_sub(self.value), remainder);
        (quotient + u64::from(is_short), remainder)
    }
}

#[derive(Clone, Copy, Debug)]
enum Route {
    Whole,
    Mod(Divisor),
    Div { long: Divisor, short: Divisor, long_shards: u64 },
}

/// All that is known of a table before its values are.
#[derive(Clone, Copy, Debug)]
pub struct TableLayout {
    route: Route,
    width: usize,
    max_norm: Option<f32>,
}

impl TableLayout {
    /// A row whose length exceeds `max_norm` is scaled down to it.
    pub fn new(shards: usize, partition: Partition, width: usize, max_norm: Option<f32>) -> Self {
        let count = shards as u64;
        let route = match partition {
            _ if shards <= 1 => Route::Whole,
            Partition::Mod => Route::Mod(Divisor::new(count)),
            Partition::Div { total } => Route::Div {
                long: Divisor::new(total / count + 1),
                short: Divisor::new(total / count),
                long_shards: total % count,
            },
        };
        Self { route, width, max_norm }
    }

    pub fn width(&self) -> usize {
        self.width
    }
}

/// Each shard holds whole rows of the layout's width, each followed by its trailer.
#[derive(Clone, Copy)]
pub struct Table<'a, E = f32> {
    pub layout: &'a TableLayout,
    pub shards: &'a [&'a [E]],
}

impl<'a, E: Element> Table<'a, E> {
    #[inline(always)]
    pub fn width(self) -> usize {
        self.layout.width
    }

    /// How far apart rows are.
    #[inline(always)]
    pub fn stride(self) -> usize {
        self.layout.width + E::TRAILER
    }

    /// The values, if there is one shard and its rows are not clipped.
    #[inline(always)]
    pub(super) fn plain(self) -> Option<&'a [E]> {
        match (self.shards, self.layout.max_norm) {
            ([whole], None) => Some(whole),
            _ => None,
        }
    }

    /// A row with its trailer.
    #[inline(always)]
    pub(super) fn row(self, id: i64) -> Result<&'a [E], BadId> {
        let position = u64::try_from(id).map_err(|_| BadId(id))?;
        let (shard, row) = match self.layout.route {
            Route::Whole => (0, position),
            Route::Mod(shards) => {
                let (row, shard) = shards.divide(position);
                (shard, row)
            }
            Route::Div { long, short, long_shards } => match long.divide(position) {
                found if found.0 < long_shards => found,
                _ => short.divide(position - long_shards),
            },
        };
        let shard = usize::try_from(shard).ok().and_then(|shard| self.shards.get(shard));
        shard.and_then(|shard| row_of(shard, self.stride(), row)).ok_or(BadId(id))
    }

    /// What `row` is multiplied by.
    #[inline(always)]
    pub(super) fn scale(self, row: &[E]) -> f32 {
        let (values, own) = (&row[..self.width()], E::scale(row));
        self.layout.max_norm.map_or(own, |limit| own * clipping_scale(values, own, limit))
    }
}

#[inline(always)]
pub(super) fn row_of<E>(values: &[E], stride: usize, row: u64) -> Option<&[E]> {
    let start = usize::try_from(row).ok()?.checked_mul(stride)?;
    values.get(start..)?.get(..stride)
}

#[inline(never)]
fn clipping_scale<E: Element>(row: &[E], scale: f32, limit: f32) -> f32 {
    let norm = row.iter().map(|x| x.widen() * scale).map(|x| x * x).sum::<f32>().sqrt();
    // A NaN fails the test and spreads over the row, as it does through TensorFlow's Maximum.
    if norm <= limit { 1.0 } else { limit / norm }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_agrees_with_dividing() {
        let edges = [
            0,
            1,
            2,
            3,
            7,
            12,
            50_001,
            (1 << 31) - 1,
            1 << 31,
            (1 << 32) - 1,
            1 << 32,
            u64::MAX >> 1,
            u64::MAX - 1,
            u64::MAX,
        ];
        for value in edges.into_iter().skip(1) {
            for x in edges {
                assert_eq!(Divisor::new(value).divide(x), (x / value, x % value), "{x} / {value}");
            }
        }
    }

    #[test]
    fn shards_hold_the_ids_that_their_partition_deals_them() {
        let by_mod: [&[f32]; 3] = [&[0., 3., 6.], &[1., 4., 7.], &[2., 5.]];
        let by_div: [&[f32]; 3] = [&[0., 1., 2.], &[3., 4., 5.], &[6., 7.]];
        for (partition, shards) in [(Partition::Mod, by_mod), (Partition::Div { total: 8 }, by_div)] {
            let table = Table { layout: &TableLayout::new(3, partition, 1, None), shards: &shards };
            for id in 0..8 {
                assert_eq!(table.row(id), Ok(&[id as f32][..]));
            }
            for id in [-1, 8, 9, i64::MIN, i64::MAX] {
                assert_eq!(table.row(id), Err(BadId(id)));
            }
        }
    }
}
