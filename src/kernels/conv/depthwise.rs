//! Depthwise convolution, with the vectors along the channels.

use std::ops::Range;

use super::follower::Follower;
use super::{Call, Filter};
use crate::kernels::epilogue::{Bounds, Epilogue, Step, Target};
use crate::kernels::memory::{AlignedBuffer, with_scratch};
use crate::kernels::simd::{Isa, MAX_LANES, Simd, repeat, with_simd};
use crate::kernels::split::{Needs, Split};
use crate::kernels::walk::{self, Fold};
use crate::kernels::window::{Geometry, Grid, Region, offset, rows_of, strides};

#[derive(Debug)]
pub(super) struct Depthwise {
    isa: Isa,
    filter: Filter,
    /// For each vector of channels, one tap after the other.
    weights: AlignedBuffer,
}

impl Depthwise {
    /// With a large multiplier, the groups are wide enough for the direct method.
    pub fn suits(isa: Isa, filter: &Filter) -> bool {
        filter.groups > 1 && filter.group_inputs() == 1 && (1..isa.lanes()).contains(&filter.group_outputs())
    }

    pub fn new(isa: Isa, filter: Filter, weights: &[f32]) -> Self {
        let (lanes, taps) = (isa.lanes(), filter.taps());
        let mut packed = AlignedBuffer::zeroed(taps * filter.outputs.next_multiple_of(lanes));
        for (tap, weights) in weights.chunks_exact(filter.outputs).enumerate() {
            for (vector, weights) in weights.chunks(lanes).enumerate() {
                packed[(vector * taps + tap) * lanes..][..weights.len()].copy_from_slice(weights);
            }
        }
        Self { isa, filter, weights: packed }
    }

    pub fn epilogue<'a>(&self, steps: &'a [Step], geometry: &Geometry) -> Epilogue<'a> {
        Epilogue::unfused(self.isa, steps, geometry.output_pixels(), self.filter.outputs).fuse_bias().fuse_bounds()
    }

    pub fn run(&self, call: Call, out: &mut [f32]) {
        let (extent, epilogue) = (call.geometry.output_extent(), self.epilogue(call.steps, call.geometry));
        let split = Split::of_channelwise(extent, self.filter.outputs, call.threads);
        let to = Grid::writing(out, extent, self.filter.outputs);
        self.with_input(call, |from| {
            call.threads.run(split.tasks(), &|task| {
                let (region, channels) = split.task(task);
                // SAFETY: the grids are whole tensors, and the tasks write disjoint parts.
                unsafe { self.run_region(call.geometry, &epilogue, from, to, &region, channels) };
            });
        });
    }

    pub fn run_into(&self, call: Call, follower: &Follower, out: &mut [f32]) -> bool {
        let epilogue = self.epilogue(call.steps, call.geometry);
        self.with_input(call, |from| {
            // SAFETY: `from` is the whole input, and `to` holds the region for this task alone.
            let produce = |to, region: &Region, channels| unsafe {
                self.run_region(call.geometry, &epilogue, from, to, region, channels);
            };
            follower.run(&produce, self.filter.outputs, Needs::of_product(MAX_LANES), out, call.threads)
        })
    }

    /// Repeats each channel of the input as often as the multiplier says.
    fn with_input<R>(&self, call: Call, body: impl FnOnce(Grid) -> R) -> R {
        let grid = |values: &[f32]| Grid::reading(values, call.geometry.input_extent(), self.filter.outputs);
        match self.filter.group_outputs() {
            1 => body(grid(call.input)),
            multiplier => with_scratch(call.input.len() * multiplier, |repeated| {
                const CHUNK: usize = 4096;
                call.threads.for_chunks(repeated, CHUNK * multiplier, |chunk, repeated| {
                    let copies = repeated.chunks_exact_mut(multiplier);
                    copies.zip(&call.input[chunk * CHUNK..]).for_each(|(copies, &value)| copies.fill(value));
                });
                body(grid(repeated))
            }),
        }
    }

    /// # Safety
    /// `from` must hold what the region reads, and `to` the region, which nothing else may use meanwhile.
    pub unsafe fn run_region(
        &self,
        geometry: &Geometry,
        epilogue: &Epilogue,
        from: Grid,
        to: Grid,
        region: &Region,
        channels: Range<usize>,
    ) {
        let sum = WeightedSum {
            weights: &self.weights,
            taps: self.filter.taps(),
            bias: epilogue.bias,
            bounds: epilogue.bounds,
        };
        let [depth, height, width] = &geometry.axes;
        let (lanes, slides) = (self.isa.lanes(), depth.size == 1 && height.size == width.size && width.dilation == 1);
        // The channels of a last, partial vector go the general way, whichever task has them.
        assert!(channels.start.is_multiple_of(lanes));
        let whole = channels.start..channels.end - channels.len() % lanes;
        macro_rules! slide {
            ($size:literal, $stride:literal) => {
                with_simd!(self.isa, |s| {
                    slide_rows::<_, $size, $stride>(s, &sum, geometry, from, to, region, whole.clone());
                    whole.end
                })
            };
        }
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let done = match (slides, width.size, width.stride) {
                (true, 3, 1) => slide!(3, 1),
                (true, 3, 2) => slide!(3, 2),
                (true, 5, 1) => slide!(5, 1),
                (true, 5, 2) => slide!(5, 2),
                (true, 7, 1) => slide!(7, 1),
                _ => channels.start,
            };
            if done < channels.end {
                with_simd!(self.isa, |s| walk::windows(s, &sum, geometry, from, to, region, done..channels.end));
            }
            for row in rows_of(region).take_while(|_| !epilogue.rest.is_empty()) {
                let first_row = offset(row, strides(geometry.output_extent(), 1));
                let target = Target { start: to.at(row, channels.start), stride: to.strides[3], first_row };
                epilogue.finish(target, region[3].len(), channels.clone());
            }
        }
    }
}

struct WeightedSum<'a> {
    weights: &'a [f32],
    taps: usize,
    bias: Option<&'a [f32]>,
    bounds: Bounds,
}

impl WeightedSum<'_> {
    #[inline(always)]
    fn weight<S: Simd>(&self, s: S, tap: usize, channel: usize) -> S::Vector {
        s.load(&self.weights[channel * self.taps + tap * S::LANES..][..S::LANES])
    }
}

impl Fold for WeightedSum<'_> {
    #[inline(always)]
    fn start<S: Simd>(&self, s: S, channel: usize) -> S::Vector {
        match self.bias {
            Some(bias) => s.load(&bias[channel..]),
            None => s.zero(),
        }
    }

    #[inline(always)]
    fn add<S: Simd>(&self, s: S, sum: S::Vector, value: S::Vector, tap: usize, channel: usize) -> S::Vector {
        s.mul_add(value, self.weight(s, tap, channel), sum)
    }

    #[inline(always)]
    fn end<S: Simd>(&self, s: S, sum: S::Vector, _: usize) -> S::Vector {
        self.bounds.clip(s, sum)
    }
}

/// Slides a square window along each row, for whole vectors of channels. The weights stay in registers, and each column
/// of the input is read once and added to all the sums that are open.
#[inline(always)]
unsafe fn slide_rows<S: Simd, const SIZE: usize, const STRIDE: usize>(
    s: S,
    sum: &WeightedSum,
    geometry: &Geometry,
    from: Grid,
    to: Grid,
    region: &Region,
    channels: Range<usize>,
) {
    static ZEROS: [f32; MAX_LANES] = [0.0; MAX_LANES];
    let ([depth, height, width], open) = (&geometry.axes, const { SIZE.div_ceil(STRIDE) });
    let (inside, bounds) = (width.inputs(&region[3]), sum.bounds);
    for pixel @ [image, z, y, x] in rows_of(region) {
        let (plane, first_column) = (depth.position(z, 0), width.position(x, 0).wrapping_sub(inside.start));
        // A row in the padding reads the same zeros at every step.
        let (mut starts, mut steps) = ([ZEROS.as_ptr(); SIZE], [0; SIZE]);
        repeat!(r < SIZE => if plane < depth.input && height.position(y, r) < height.input {
            starts[r] = from.at([image, plane, height.position(y, r), inside.start], channels.start);
            steps[r] = from.strides[3];
        });
        for channel in channels.clone().step_by(S::LANES) {
            let mut weights = [[s.zero(); SIZE]; SIZE];
            repeat!(r < SIZE => repeat!(c < SIZE => weights[r][c] = sum.weight(s, r * SIZE + c, channel)));
            let bias = sum.start(s, channel);
            let (mut sums, mut rows, mut column, mut out) = ([bias; SIZE], starts, first_column, to.at(pixel, channel));
            for step in 1..region[3].len() + open {
                repeat!(phase < STRIDE => {
                    if column < inside.len() {
                        repeat!(r < SIZE => {
                            // SAFETY: the rows have advanced once for each earlier column inside, so this is that column.
                            let value = unsafe { s.read(rows[r]) };
                            rows[r] = rows[r].wrapping_add(steps[r]);
                            repeat!(age < open => if age * STRIDE + phase < SIZE {
                                sums[age] = s.mul_add(value, weights[r][age * STRIDE + phase], sums[age]);
                            });
                        });
                    }
                    column = column.wrapping_add(1);
                });
                if step >= open {
                    // SAFETY: this happens once for each pixel of the region's row.
                    unsafe { s.write(out, bounds.clip(s, sums[open - 1])) };
                    out = out.wrapping_add(to.strides[3]);
                }
                let younger = sums;
                repeat!(age < SIZE => sums[age] = if age == 0 { bias } else { younger[age - 1] });
            }
            repeat!(r < SIZE => starts[r] = starts[r].wrapping_add(steps[r].min(S::LANES)));
        }
    }
}
