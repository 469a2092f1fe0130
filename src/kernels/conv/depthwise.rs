//! Depthwise convolution, with the vectors along the channels.

use std::ops::Range;

use super::follower::Follower;
use super::{Call, Filter};
use crate::kernels::epilogue::{Bounds, Epilogue, Step, Target};
use crate::kernels::memory::{AlignedBuffer, with_scratch};
use crate::kernels::simd::{Isa, MAX_LANES, Simd, repeat, with_simd};
use crate::kernels::split::Split;
use crate::kernels::walk::{self, Fold};
use crate::kernels::window::{Axis, Geometry, Grid, Region, offset, rows_of, strides};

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
            follower.run(&produce, self.filter.outputs, MAX_LANES, out, call.threads)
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
        let (width, lanes) = (&geometry.axes[2], self.isa.lanes());
        assert!(channels.start.is_multiple_of(lanes));
        let whole = channels.start..channels.end - channels.len() % lanes;
        macro_rules! in_strips {
            ($size:literal, $stride:literal) => {{
                with_simd!(self.isa, |s| strips::<_, $size, $stride>(s, &sum, geometry, from, to, region, &whole));
                whole.end
            }};
        }
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let done = match (geometry.axes[0].size == 1 && suits_strips(width, &region[3]), width.size, width.stride) {
                (true, 3, 1) => in_strips!(3, 1),
                (true, 3, 2) => in_strips!(3, 2),
                (true, 5, 1) => in_strips!(5, 1),
                (true, 5, 2) => in_strips!(5, 2),
                (true, 7, 1) => in_strips!(7, 1),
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

/// The pixels in a strip: enough sums to hide the latency of an addition, and a divisor of the most common image sizes.
const LONG_STRIP: usize = 7;
const SHORT_STRIP: usize = 4;

/// Strips look for padding in the outer half of their first and last window alone.
fn suits_strips(width: &Axis, outputs: &Range<usize>) -> bool {
    let has_middle = |output| width.position(output, width.size / 2) < width.input;
    width.dilation == 1 && outputs.len() >= SHORT_STRIP && has_middle(outputs.start) && has_middle(outputs.end - 1)
}

/// Computes neighbouring pixels together, so that each column of the input is read once for all the windows that hold
/// it. The taps are summed in the same order as in [`walk`], so that it does not matter which of the two has a pixel.
#[inline(always)]
unsafe fn strips<S: Simd, const SIZE: usize, const STRIDE: usize>(
    s: S,
    sum: &WeightedSum,
    geometry: &Geometry,
    from: Grid,
    to: Grid,
    region: &Region,
    channels: &Range<usize>,
) {
    let ([depth, height, width], len) = (&geometry.axes, region[3].len());
    let first_column = width.position(region[3].start, 0);
    for pixel @ [image, z, y, _] in rows_of(region) {
        let rows = if depth.taps(z).is_empty() { 0..0 } else { height.taps(y) };
        let first = from.at([image, depth.position(z, 0), height.position(y, rows.start), first_column], 0);
        let out = to.at(pixel, 0);
        let mut channel = channels.start;
        while channel < channels.end {
            let row = Row::<S> {
                input: first.wrapping_add(channel),
                steps: [from.strides[2].wrapping_mul(height.dilation), from.strides[3]],
                first_column,
                input_columns: width.input,
                weights: &sum.weights[channel * sum.taps..][rows.start * SIZE * S::LANES..rows.end * SIZE * S::LANES],
                bias: sum.start(s, channel),
                bounds: sum.bounds,
                out: out.wrapping_add(channel),
                out_step: to.strides[3],
            };
            // SAFETY: each strip lies in the region. The last one may go back over pixels that are done.
            unsafe {
                let mut x = 0;
                while len >= LONG_STRIP && x + SHORT_STRIP < len {
                    row.strip::<SIZE, STRIDE, LONG_STRIP>(s, x.min(len - LONG_STRIP));
                    x += LONG_STRIP;
                }
                while x < len {
                    row.strip::<SIZE, STRIDE, SHORT_STRIP>(s, x.min(len - SHORT_STRIP));
                    x += SHORT_STRIP;
                }
            }
            channel += S::LANES;
        }
    }
}

/// One vector of channels along one row of the output.
struct Row<'a, S: Simd> {
    /// The first column, even if it is padding, of the first row that is not.
    input: *const f32,
    /// To the next row and the next column.
    steps: [usize; 2],
    first_column: usize,
    input_columns: usize,
    /// Those of the rows that are not padding.
    weights: &'a [f32],
    bias: S::Vector,
    bounds: Bounds,
    out: *mut f32,
    out_step: usize,
}

/// Like [`repeat!`], for a body that is too long for the optimizer to unroll.
macro_rules! unroll {
    ($index:ident < $count:expr => $body:expr) => {
        unroll!($index < $count => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16; 17)
    };
    ($index:ident < $count:expr => $body:expr; $($number:literal)*; $most:literal) => {{
        const { assert!($count <= $most) };
        $(if const { $number < $count } {
            let $index: usize = $number;
            $body
        })*
    }};
}

impl<S: Simd> Row<'_, S> {
    #[inline(always)]
    unsafe fn strip<const SIZE: usize, const STRIDE: usize, const LEN: usize>(&self, s: S, x: usize) {
        let (mut sums, mut weights) = ([self.bias; LEN], [s.zero(); SIZE]);
        let (mut row, first_column) =
            (self.input.wrapping_add(x * STRIDE * self.steps[1]), self.first_column.wrapping_add(x * STRIDE));
        for taps in self.weights.chunks_exact(SIZE * S::LANES) {
            repeat!(tap < SIZE => weights[tap] = s.load(&taps[tap * S::LANES..]));
            unroll!(column < (LEN - 1) * STRIDE + SIZE => {
                let is_inner = (SIZE / 2..=(LEN - 1) * STRIDE + SIZE / 2).contains(&column);
                if is_inner || first_column.wrapping_add(column) < self.input_columns {
                    // SAFETY: the row and the column are inside the input, and the caller vouches for the channels.
                    let value = unsafe { s.read(row.wrapping_add(column * self.steps[1])) };
                    repeat!(tap < SIZE => if column >= tap && (column - tap) % STRIDE == 0 && (column - tap) / STRIDE < LEN {
                        let output = (column - tap) / STRIDE;
                        sums[output] = s.mul_add(value, weights[tap], sums[output]);
                    });
                }
            });
            row = row.wrapping_add(self.steps[0]);
        }
        let mut out = self.out.wrapping_add(x * self.out_step);

        repeat!(output < LEN => {
            // SAFETY: the caller vouches for the strip's outputs.
            unsafe { s.write(out, self.bounds.clip(s, sums[output])) };

            out = out.wrapping_add(self.out_step);
        });
    }
}
