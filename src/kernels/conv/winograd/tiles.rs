//! Runs a Winograd convolution: each task transforms some tiles, multiplies them point by point, and transforms back.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{CHANNEL_BLOCK, Chosen, block_layout, transforms};
use crate::kernels::conv::Call;
use crate::kernels::epilogue::{Epilogue, Target};
use crate::kernels::gemm::block::{self, Rows, Starts};
use crate::kernels::gemm::panels::Panels;
use crate::kernels::memory::with_scratch;
use crate::kernels::simd::{MAX_LANES, Simd, repeat, with_simd};
use crate::kernels::split::{Needs, Split};
use crate::kernels::window::{Grid, Region, corner_of, offset, rows_of, strides};

/// The most planes of a volume that are stacked. They share the transforms of the planes that they read.
const MAX_STACK: usize = 16;

const LARGE_WEIGHTS: usize = 1 << 20;
const FEW_TILES: usize = 24;
const MANY_TILES: usize = 64;

struct Run<'a> {
    chosen: &'a Chosen<'a>,
    call: Call<'a>,
    epilogue: Epilogue<'a>,
    to: Grid,
    /// The unit of work is a stack: one tile's place in several planes. These count the stacks along each axis.
    stacks: [usize; 4],
    stack_planes: usize,
    /// How many planes of the input a stack reads.
    read_planes: usize,
    /// The input channels, in whole vectors.
    row_len: usize,
}

/// Values for each point of a tile.
struct Points<'a> {
    values: &'a mut [f32],
    stride: usize,
}

impl Points<'_> {
    fn with_scratch<R>(points: usize, len: usize, body: impl FnOnce(Points) -> R) -> R {
        // An odd number of cache lines apart, so that the points fall into different sets of the cache.
        let stride = (len.div_ceil(MAX_LANES) | 1) * MAX_LANES;
        with_scratch(points * stride, |values| body(Points { values, stride }))
    }
}

impl Chosen<'_> {
    /// Whether `run` applies the pooling that was given when this was chosen.
    pub fn pools(&self) -> bool {
        self.pool.is_some()
    }

    /// Returns false, with `out` spoilt, if a value was not finite.
    pub fn run(&self, call: Call, out: &mut [f32]) -> bool {
        let (filter, isa, extent) = (&self.direct.filter, self.direct.layout.isa, self.extent);
        let pooled_planes = self.pool.map_or(1, |pool| pool.geometry.axes[0].size);
        let max_stack = if filter.size[0] == 1 { 1 } else { MAX_STACK };
        let stack_planes = extent[1].div_ceil(extent[1].div_ceil(max_stack)).next_multiple_of(pooled_planes);
        let out_extent = self.pool.map_or(call.geometry, |pool| &pool.geometry).output_extent();
        let run = Run {
            chosen: self,
            call,
            epilogue: call.epilogue(isa, filter.outputs),
            to: Grid::writing(out, out_extent, filter.outputs),
            stacks: [
                extent[0],
                extent[1].div_ceil(stack_planes),
                extent[2].div_ceil(self.tile),
                extent[3].div_ceil(self.tile),
            ],
            stack_planes,
            read_planes: stack_planes + filter.size[0] - 1,
            row_len: filter.inputs.next_multiple_of(isa.lanes()),
        };
        let (split, finite) = (run.split(), AtomicBool::new(true));
        call.threads.run(split.tasks(), &|task| {
            let ([.., stacks], channels) = split.task(task);
            if finite.load(Relaxed) && !run.task(stacks, channels) {
                finite.store(false, Relaxed);
            }
        });
        finite.into_inner()
    }
}

impl Run<'_> {
    fn points(&self) -> usize {
        (self.chosen.tile + 2) * (self.chosen.tile + 2)
    }

    fn split(&self) -> Split {
        let outputs = self.chosen.direct.filter.outputs;
        // Small weights are read again for every few tiles, which then stay in cache. Large ones are read seldom.
        let weights = self.chosen.weights.len();
        let rows = if weights > LARGE_WEIGHTS { MANY_TILES } else { FEW_TILES };
        let needs = Needs {
            max_pixels: rows.div_ceil(self.stack_planes) * self.stack_planes,
            computed_pixels: &|extent| extent[3] * self.stack_planes,
            tasks_per_thread: 1,
            ..Needs::of_product(CHANNEL_BLOCK)
        };
        Split::new([1, 1, 1, self.stacks.iter().product()], outputs, &needs, self.call.threads)
    }

    /// The outputs of a stack.
    fn region(&self, mut stack: usize) -> Region {
        let steps = [1, self.stack_planes, self.chosen.tile, self.chosen.tile];
        let mut region = [0..0, 0..0, 0..0, 0..0];
        for axis in (0..4).rev() {
            let start = stack % self.stacks[axis] * steps[axis];
            region[axis] = start..self.chosen.extent[axis].min(start + steps[axis]);
            stack /= self.stacks[axis];
        }
        region
    }

    fn task(&self, stacks: Range<usize>, channels: Range<usize>) -> bool {
        let (direct, rows) = (self.chosen.direct, stacks.len() * self.stack_planes);
        Points::with_scratch(self.points(), stacks.len() * self.read_planes * self.row_len, |mut inputs| {
            self.transform_inputs(stacks.clone(), &mut inputs);
            let width = CHANNEL_BLOCK.min(direct.filter.outputs.next_multiple_of(MAX_LANES));
            Points::with_scratch(self.points(), rows * width, |mut products| {
                channels.step_by(CHANNEL_BLOCK).all(|first| {
                    self.multiply(&inputs, stacks.len(), first, &mut products, width);
                    let channels = first..direct.filter.outputs.min(first + CHANNEL_BLOCK);
                    self.transform_outputs(stacks.clone(), channels, &products, width)
                })
            })
        })
    }

    fn transform_inputs(&self, stacks: Range<usize>, inputs: &mut Points) {
        let (geometry, channels) = (self.call.geometry, self.chosen.direct.filter.inputs);
        let ([depth, height, width], side) = (&geometry.axes, self.chosen.tile + 2);
        let from = Grid::reading(self.call.input, geometry.input_extent(), channels);
        with_scratch(channels, |zeros: &mut [f32]| {
            zeros.fill(0.0);
            for (index, stack) in stacks.enumerate() {
                let [image, z, y, x] = corner_of(&self.region(stack));
                for plane in 0..self.read_planes {
                    let out = &mut inputs.values[(index * self.read_planes + plane) * self.row_len..];
                    let z = depth.position(z, plane);
                    if z >= depth.input {
                        out.chunks_mut(inputs.stride).for_each(|point| point[..self.row_len].fill(0.0));
                        continue;
                    }
                    let mut pixels = [[zeros.as_ptr(); 6]; 6];
                    repeat!(r < side => repeat!(c < side => {
                        let (y, x) = (height.position(y, r), width.position(x, c));
                        if y < height.input && x < width.input {
                            pixels[r][c] = from.at([image, z, y, x], 0);
                        }
                    }));
                    let (isa, out, stride) = (self.epilogue.isa, out.as_mut_ptr(), inputs.stride);
                    // SAFETY: each pixel has `channels` values, and each point has room for this row.
                    unsafe {
                        match side {
                            4 => with_simd!(isa, |s| transform_input::<_, 4>(s, &pixels, channels, out, stride)),
                            _ => with_simd!(isa, |s| transform_input::<_, 6>(s, &pixels, channels, out, stride)),
                        }
                    }
                }
            }
        });
    }

    /// One product for each point, whose rows are the planes of the stacks.
    fn multiply(&self, inputs: &Points, stacks: usize, first: usize, products: &mut Points, width: usize) {
        let (filter, layout) = (&self.chosen.direct.filter, block_layout(self.chosen.direct, first));
        let weights = &self.chosen.weights[self.points() * layout.depth * first..];
        let count = stacks * self.stack_planes;
        let epilogue = Epilogue::new(layout.isa, &[], count, layout.columns);
        with_scratch(filter.size[0] + count, |table: &mut [usize]| {
            let (segments, starts) = table.split_at_mut(filter.size[0]);
            segments.iter_mut().enumerate().for_each(|(plane, offset)| *offset = plane * self.row_len);
            for (stack, starts) in starts.chunks_exact_mut(self.stack_planes).enumerate() {
                starts.iter_mut().zip(stack * self.read_planes..).for_each(|(start, row)| *start = row * self.row_len);
            }
            let (segments, segment_len) = if filter.inputs == self.row_len {
                (&segments[..1], layout.depth)
            } else {
                (&*segments, filter.inputs)
            };
            for point in 0..self.points() {
                let values = &inputs.values[point * inputs.stride..];
                let left = Rows { values, count, starts: Starts::At(starts), segments, segment_len };
                let right = Panels::new(layout, &weights[point * layout.floats()..], 0);
                let start = products.values[point * products.stride..][..count * width].as_mut_ptr();
                // SAFETY: a row reads planes of its own stack, and the target is this point's products.
                unsafe {
                    block::multiply(
                        &left,
                        &right,
                        0..layout.columns,
                        &epilogue,
                        Target { start, stride: width, first_row: 0 },
                    )
                };
            }
        });
    }

    fn transform_outputs(&self, stacks: Range<usize>, channels: Range<usize>, products: &Points, width: usize) -> bool {
        let (isa, pool) = (self.epilogue.isa, self.chosen.pool);
        let pooled_planes = pool.map_or(1, |pool| pool.geometry.axes[0].size);
        with_scratch(pooled_planes * self.points() * channels.len(), |unpooled| {
            let mut finite = true;
            for (index, stack) in stacks.enumerate() {
                let whole = self.region(stack);
                for z in whole[1].clone().step_by(pooled_planes) {
                    let region = [whole[0].clone(), z..z + pooled_planes, whole[2].clone(), whole[3].clone()];
                    let to = if pool.is_some() { Grid::of_part(unpooled, &region, &channels) } else { self.to };
                    let row = index * self.stack_planes + z - whole[1].start;
                    // SAFETY: these outputs belong to this task alone, and the pooling's windows lie within the region.
                    unsafe {
                        finite &= self.write_region(
                            &products.values[row * width..],
                            products.stride,
                            width,
                            to,
                            &region,
                            &channels,
                        );
                        if let Some(pool) = pool {
                            let axes = pool.geometry.all_axes();
                            let pooled = std::array::from_fn(|at| {
                                region[at].start / axes[at].size..region[at].end / axes[at].size
                            });
                            pool.run_region(isa, to, self.to, &pooled, channels.clone());
                        }
                    }
                }
            }
            finite
        })
    }

    /// Writes one tile in each plane of the region, and tells whether all was finite.
    unsafe fn write_region(
        &self,
        products: &[f32],
        point_stride: usize,
        width: usize,
        to: Grid,
        region: &Region,
        channels: &Range<usize>,
    ) -> bool {
        let (epilogue, pixel_strides) = (&self.epilogue, strides(self.call.geometry.output_extent(), 1));
        let mut finite = true;
        for (plane, z) in region[1].clone().enumerate() {
            let corner = [region[0].start, z, region[2].start, region[3].start];
            let tile = OutputTile {
                products: &products[plane * width..],
                point_stride,
                out: to.at(corner, channels.start),
                out_strides: [to.strides[2], to.strides[3]],
                extent: [region[2].len(), region[3].len()],
                first_pixel: offset(corner, pixel_strides),
                row_pixels: pixel_strides[2],
            };
            // SAFETY: the caller vouches for the region of `to`.
            finite &= unsafe {
                match self.chosen.tile {
                    2 => with_simd!(epilogue.isa, |s| tile.write::<_, 4>(s, epilogue, channels)),
                    _ => with_simd!(epilogue.isa, |s| tile.write::<_, 6>(s, epilogue, channels)),
                }
            };
        }
        for row in rows_of(region).take_while(|_| !epilogue.rest.is_empty()) {
            let target = Target {
                start: to.at(row, channels.start),
                stride: to.strides[3],
                first_row: offset(row, pixel_strides),
            };
            // SAFETY: the caller vouches for the region of `to`.
            unsafe { epilogue.finish(target, region[3].len(), channels.clone()) };
        }
        finite
    }
}

/// Writes whole vectors of channels for each point, `stride` apart.
#[inline(always)]
unsafe fn transform_input<S: Simd, const N: usize>(
    s: S,
    pixels: &[[*const f32; 6]; 6],
    channels: usize,
    out: *mut f32,
    stride: usize,
) {
    let mut channel = 0;
    // SAFETY: the caller vouches for the pixels and the points.
    unsafe {
        while channel + S::LANES <= channels {
            transform_input_vector::<S, N>(s, pixels, channel, S::LANES, out, stride);
            channel += S::LANES;
        }
        if channel < channels {
            transform_input_vector::<S, N>(s, pixels, channel, channels - channel, out, stride);
        }
    }
}

#[inline(always)]
unsafe fn transform_input_vector<S: Simd, const N: usize>(
    s: S,
    pixels: &[[*const f32; 6]; 6],
    channel: usize,
    lanes: usize,
    out: *mut f32,
    stride: usize,
) {
    let (mut rows, mut line) = ([[s.zero(); N]; N], [s.zero(); N]);
    repeat!(r < N => {
        // SAFETY: the caller vouches for these lanes of each pixel.
        repeat!(c < N => line[c] = unsafe { s.read_up_to(pixels[r][c].add(channel), lanes) });
        rows[r] = transforms::input(s, line);
    });
    repeat!(c < N => {
        repeat!(r < N => line[r] = rows[r][c]);
        line = transforms::input(s, line);
        // SAFETY: the caller vouches for the points.
        repeat!(r < N => unsafe { s.write(out.add((r * N + c) * stride + channel), line[r]) });
    });
}

struct OutputTile<'a> {
    /// Whole vectors of channels for each point.
    products: &'a [f32],
    point_stride: usize,
    out: *mut f32,
    out_strides: [usize; 2],
    /// Less than a whole tile at the edges of the output.
    extent: [usize; 2],
    first_pixel: usize,
    row_pixels: usize,
}

impl OutputTile<'_> {
    #[inline(always)]
    unsafe fn write<S: Simd, const N: usize>(&self, s: S, epilogue: &Epilogue, channels: &Range<usize>) -> bool {
        assert!((N * N - 1) * self.point_stride + channels.len().next_multiple_of(S::LANES) <= self.products.len());
        // Stays zero until it meets an infinity or a NaN.
        let mut probe = s.zero();
        let mut column = 0;
        while column < channels.len() {
            let (channel, lanes) = (channels.start + column, channels.len() - column);
            // SAFETY: the caller vouches for the tile. The first call has constant sizes, which spares it all branches.
            let total = unsafe {
                if lanes >= S::LANES && self.extent == [N - 2; 2] && epilogue.residual.is_none() {
                    self.write_vector::<S, N>(
                        s,
                        &Epilogue { residual: None, ..*epilogue },
                        column,
                        channel,
                        S::LANES,
                        [N - 2; 2],
                    )
                } else {
                    self.write_vector::<S, N>(s, epilogue, column, channel, lanes, self.extent)
                }
            };
            probe = s.mul_add(total, s.zero(), probe);
            column += S::LANES;
        }
        s.sum(probe) == 0.0
    }

    /// Returns the sum of the outputs before the epilogue.
    #[inline(always)]
    unsafe fn write_vector<S: Simd, const N: usize>(
        &self,
        s: S,
        epilogue: &Epilogue,
        column: usize,
        channel: usize,
        lanes: usize,
        extent: [usize; 2],
    ) -> S::Vector {
        let (mut columns, mut line, mut total) = ([[s.zero(); N]; N], [s.zero(); N], s.zero());
        let bias = match epilogue.bias {
            Some(bias) => s.load(&bias[channel..]),
            None => s.zero(),
        };
        // SAFETY: `write` has checked the products, and its caller vouches for `extent` outputs, and so for their residuals.
        unsafe {
            repeat!(c < N => {
                repeat!(r < N => line[r] = s.read_up_to(self.products.as_ptr().add((r * N + c) * self.point_stride + column), lanes));
                columns[c] = transforms::output(s, line);
            });
            repeat!(y < N - 2 => if y < extent[0] {
                repeat!(c < N => line[c] = columns[c][y]);
                line = transforms::output(s, line);
                let mut row_total = line[0];
                repeat!(x < N - 3 => row_total = s.add(row_total, line[x + 1]));
                total = s.add(total, row_total);
                repeat!(x < N - 2 => if x < extent[1] {
                    let mut value = s.add(line[x], bias);
                    if let Some(residual) = epilogue.residual {
                        let pixel = self.first_pixel + y * self.row_pixels + x;
                        value = s.add(value, s.read_up_to(residual.as_ptr().add(pixel * epilogue.channels + channel), lanes));
                    }
                    let out = self.out.add(y * self.out_strides[0] + x * self.out_strides[1] + column);
                    s.write_up_to(out, lanes, epilogue.bounds.clip(s, value));
                });
            });
        }
        total
    }
}
