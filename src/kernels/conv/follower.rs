//! Feeds a convolution's output to a pooling or a depthwise convolution, one cache-sized piece at a time.

use std::ops::Range;

use crate::kernels::memory::with_scratch;
use crate::kernels::split::{Needs, Split};
use crate::kernels::threads::Threads;
use crate::kernels::window::{Geometry, Grid, Region, extent_of, volume};

/// The size of a piece: a part of the second-level cache.
const PIECE_VALUES: usize = 48 << 10;

pub(super) struct Follower<'a> {
    pub geometry: &'a Geometry,
    /// Takes the grids of its input and output, and the region and channels of the output to compute.
    pub run_region: &'a (dyn Fn(Grid, Grid, &Region, Range<usize>) + Sync),
}

impl Follower<'_> {
    /// Has `produce` fill a grid with the region and channels that each task reads. Returns false, with nothing done,
    /// if the windows overlap so much, or are so few, that running one step after the other is faster.
    pub fn run(
        &self,
        produce: &(dyn Fn(Grid, &Region, Range<usize>) + Sync),
        channels: usize,
        needs: Needs,
        out: &mut [f32],
        threads: &Threads,
    ) -> bool {
        let (geometry, axes) = (self.geometry, self.geometry.all_axes());
        let computed_pixels =
            |extent: [usize; 4]| volume(std::array::from_fn(|at| axes[at].span(extent[at]).min(axes[at].input)));
        let needs =
            Needs { computed_pixels: &computed_pixels, max_pixels: usize::MAX, max_values: PIECE_VALUES, ..needs };
        let split = Split::new(geometry.output_extent(), channels, &needs, threads);
        let computed = computed_pixels(split.regions.largest()).saturating_mul(split.regions.count());
        if split.tasks() < threads.count() || computed / 3 > geometry.input_pixels() / 2 {
            return false;
        }
        let to = Grid::writing(out, geometry.output_extent(), channels);
        threads.run(split.tasks(), &|task| {
            let (region, channels) = split.task(task);
            let source = geometry.inputs(&region);
            with_scratch(volume(extent_of(&source)) * channels.len(), |piece| {
                let from = Grid::of_part(piece, &source, &channels);
                if !source.iter().any(Range::is_empty) {
                    produce(from, &source, channels.clone());
                }
                (self.run_region)(from, to, &region, channels);
            });
        });
        true
    }
}
