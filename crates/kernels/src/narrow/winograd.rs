//! Winograd's F(4×4, 3×3) in integers, for x86. It takes a quarter of the products, and gives the very same sums.
//!
//! With whole numbers in every transform, both operands fit 16 bits, and a result is 576 times the sum, modulo 2^32.
//! Nine has an inverse there, and the factor 64 leaves 26 bits for the sum.

use std::ops::Range;

use bytemuck::Pod;

use super::finish::{Finish, Panel};
use super::packed::Packed;
use super::tile::{Ahead, Job};
use super::unit::{Integers, MAX_PANEL, Unit, with_integers};
use crate::conv::Filter;
use crate::epilogue::Epilogue;
use crate::memory::{AlignedBuffer, CACHE_LINE, with_scratch};
use crate::simd::{Avx2, Avx512, repeat};
use crate::split::{Needs, Split};
use crate::threads::Threads;
use crate::window::{Axis, Geometry};

/// The outputs along each side of a tile, and the inputs that they read.
const TILE: usize = 4;
const SPAN: usize = 6;
const POINTS: usize = SPAN * SPAN;
const INVERSE_OF_NINE: i32 = 954_437_177;
const MOST_SUM: i32 = 1 << 25;
const MOST_TILES: usize = 56;

/// Vectors taken as 16-bit words. One holds as many as a panel has columns.
pub(super) trait Words: Integers<Ints: Pod> {
    /// With fewer, reading the larger weights takes longer than the products that they save.
    const LEAST_TILES: usize;
    const WIDTH: usize = 2 * Self::LANES;
    /// The columns that are multiplied together.
    const STRIP: usize = Self::TILE_PANELS * Self::WIDTH;

    fn add_words(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn sub_words(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn fourfold_words(self, a: Self::Ints) -> Self::Ints;
    fn sub_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn fourfold_ints(self, a: Self::Ints) -> Self::Ints;
    fn sixty_fourth(self, a: Self::Ints) -> Self::Ints;
    /// Adds to each lane of `sums` the two products of its words in `a` and `b`.
    fn add_word_pairs(self, a: Self::Ints, b: Self::Ints, sums: Self::Ints) -> Self::Ints;

    /// # Safety
    /// [`Self::WIDTH`] codes must be readable at `codes`.
    unsafe fn read_words(self, codes: *const u8) -> Self::Ints;
}

/// The sums of one tile in a strip, or its weights for one pair of inputs.
type Row<S, const P: usize> = [[<S as Integers>::Ints; 2]; P];

/// For each strip of panels, each point and each two input channels, a pair of 16-bit weights for each column.
#[derive(Debug)]
pub(super) struct Winograd(AlignedBuffer);

/// Whether it is faster than the direct way.
pub(super) fn pays(unit: Unit, filter: &Filter, geometry: &Geometry) -> bool {
    let least_tiles = match unit {
        Unit::Vnni(_) => Avx512::LEAST_TILES,
        Unit::Avx2(_) => Avx2::LEAST_TILES,
        Unit::Portable(_) => return false,
    };
    let [panel, strip] = unit.widths();
    let [depth, height, width] = geometry.axes;
    let is_plain = |axis: Axis| axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
    let tiles = geometry.batch * height.output.div_ceil(TILE) * width.output.div_ceil(TILE);
    (depth == Axis::UNIT && is_plain(height) && is_plain(width) && filter.groups == 1)
        && (filter.inputs.is_multiple_of(panel) && filter.inputs >= 2 * panel && filter.outputs >= 2 * panel)
        && 2 * filter.outputs.next_multiple_of(strip) <= 3 * filter.outputs
        && (tiles >= least_tiles && tiles * TILE * TILE <= 2 * geometry.output_pixels())
}

impl Winograd {
    /// There is none if a sum might not fit.
    pub fn new(weights: &Packed, inputs: usize) -> Option<Self> {
        let transform = |[a, b, c]: [i16; 3]| {
            [6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 6 * c]
        };
        let [width, strip] = weights.unit.widths();
        let mut values = AlignedBuffer::zeroed(weights.columns.div_ceil(strip) * POINTS * inputs * strip / 2);
        for first in (0..weights.columns).step_by(width) {
            let own = first / strip * POINTS * inputs * strip + 2 * (first % strip);
            let panel = &mut bytemuck::cast_slice_mut::<_, i16>(&mut values)[own..];
            let fours: &[[i8; 4]] = bytemuck::cast_slice(weights.panel(first));
            let mut magnitudes = [0; MAX_PANEL];
            for (input, column) in (0..inputs).flat_map(|input| (0..width).map(move |column| (input, column))) {
                let code = |tap: usize| i16::from(fours[(tap * inputs + input) / 4 * width + column][input % 4]);
                magnitudes[column] += (0..9).map(|tap| i32::from(code(tap).abs())).sum::<i32>();
                let lines = [0, 3, 6].map(|first| transform([code(first), code(first + 1), code(first + 2)]));
                for x in 0..SPAN {
                    for (y, weight) in transform(lines.map(|line| line[x])).into_iter().enumerate() {
                        panel[((y * SPAN + x) * inputs + input / 2 * 2) * strip + 2 * column + input % 2] = weight;
                    }
                }
            }
            // The larger of the positive and the negative total.
            let load = |(magnitude, total): (&i32, &i32)| (magnitude + total.abs()) / 2;
            let mut loads = magnitudes[..width].iter().zip(&weights.totals[first..]).map(load);
            loads.all(|load| load < MOST_SUM / 255).then_some(())?;
        }
        Some(Self(values))
    }

    /// # Safety
    /// The sizes must be those that [`pays`] accepts and that the input has, and the output must hold the result.
    pub unsafe fn run(&self, call: &Call, threads: &Threads) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match call.weights.unit {
                Unit::Vnni(s) => self.run_on::<_, { Avx512::TILE_PANELS }>(s, call, threads),
                Unit::Avx2(s) => self.run_on::<_, { Avx2::TILE_PANELS }>(s, call, threads),
                Unit::Portable(_) => unreachable!("it does not pay in plain loops"),
            }
        }
    }

    unsafe fn run_on<S: Words, const P: usize>(&self, s: S, call: &Call, threads: &Threads) {
        let [_, height, width] = call.geometry.axes;
        let tiles = call.geometry.batch * height.output.div_ceil(TILE) * width.output.div_ceil(TILE);
        let needs = Needs {
            max_pixels: MOST_TILES,
            pixel_overhead: S::WIDTH,
            channel_overhead: S::LEAST_TILES / 3,
            ..Needs::of_product(S::STRIP)
        };
        let split = Split::new([1, 1, 1, tiles], call.weights.columns, &needs, threads);
        threads.run(split.tasks(), &|task| {
            let ([.., tiles], columns) = split.task(task);
            // A line between the points keeps them out of one another's cache sets.
            let pitch = tiles.len() * call.padding.len() / S::WIDTH + CACHE_LINE / size_of::<S::Ints>();
            with_scratch(POINTS * pitch, |inputs: &mut [S::Ints]| {
                with_scratch(POINTS * (tiles.len() + 1) * P, |sums: &mut [[S::Ints; 2]]| {
                    let (sums, _) = sums.as_chunks_mut::<P>();
                    // SAFETY: the caller's promise is passed on, and the tasks write disjoint parts.
                    with_integers!(@enter s, unsafe { self.run_task(s, call, tiles, columns, inputs, sums) });
                });
            });
        });
    }

    #[inline(always)]
    unsafe fn run_task<S: Words, const P: usize>(
        &self,
        s: S,
        call: &Call,
        tiles: Range<usize>,
        columns: Range<usize>,
        inputs: &mut [S::Ints],
        sums: &mut [Row<S, P>],
    ) {
        let channels = call.padding.len();
        let (input_pitch, sum_pitch) = (inputs.len() / POINTS, sums.len() / POINTS);
        for (index, tile) in tiles.clone().enumerate() {
            transform_input(s, call, tile, &mut inputs[index * channels / S::WIDTH..], input_pitch);
        }
        let job = Job { weights: call.weights, codes: &[], starts: &[], runs: &[], first_row: 0, finish: call.finish };
        let (weights, _) = bytemuck::cast_slice::<_, [S::Ints; 2]>(&self.0).as_chunks::<P>();
        for strip in columns.clone().step_by(S::STRIP) {
            for point in 0..POINTS {
                let weights = &weights[(strip / S::STRIP * POINTS + point) * channels / 2..][..channels / 2];
                let pairs: &[i32] = bytemuck::cast_slice(&inputs[point * input_pitch..]);
                multiply(s, pairs, weights, &mut sums[point * sum_pitch..][..tiles.len()]);
            }
            for (place, column) in (strip..columns.end).step_by(S::WIDTH).take(P).enumerate() {
                let panel = Panel::new(s, &job, column..columns.end, 0);
                for (index, tile) in tiles.clone().enumerate() {
                    let lines = transform_output(s, &sums.as_flattened()[index * P + place..], sum_pitch * P);
                    for (line, pixels) in lines.iter().zip(call.lines_of(tile)) {
                        // SAFETY: these pixels and columns are this task's.
                        unsafe { finish_line(s, &job, &panel, pixels, line) };
                    }
                }
            }
        }
        for pixels in tiles.flat_map(|tile| call.lines_of(tile)).filter(|_| !call.epilogue.rest.is_empty()) {
            // SAFETY: these pixels and columns have just been written.
            unsafe { call.finish.apply_rest(call.epilogue, pixels, columns.clone()) };
        }
    }
}

pub(super) struct Call<'a> {
    pub weights: &'a Packed,
    pub input: &'a [u8],
    /// A pixel whose codes all stand for zero.
    pub padding: &'a [u8],
    pub geometry: &'a Geometry,
    pub finish: &'a Finish<'a>,
    pub epilogue: &'a Epilogue<'a>,
}

impl Call<'_> {
    /// The image of a tile, and its first output along the height and the width.
    #[inline(always)]
    fn corner(&self, tile: usize) -> [usize; 3] {
        let [_, down, across] = self.geometry.axes.map(|axis| axis.output.div_ceil(TILE));
        [tile / across / down, tile / across % down * TILE, tile % across * TILE]
    }

    /// The pixels of the output in each line of a tile.
    #[inline(always)]
    fn lines_of(&self, tile: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let ([image, top, left], [_, height, width]) = (self.corner(tile), self.geometry.axes.map(|axis| axis.output));
        let starts = (top..height.min(top + TILE)).map(move |y| (image * height + y) * width + left);
        starts.map(move |start| start..start + TILE.min(width - left))
    }
}

/// The transform of the inputs, along one axis.
#[inline(always)]
fn spread<S: Words>(s: S, d: [S::Ints; SPAN]) -> [S::Ints; SPAN] {
    let [far, near] = [s.sub_words(d[4], d[2]), s.sub_words(d[3], d[1])];
    let [even, odd] = [s.sub_words(d[4], s.fourfold_words(d[2])), s.sub_words(d[3], s.fourfold_words(d[1]))];
    let doubled = s.add_words(near, near);
    [
        s.add_words(s.fourfold_words(s.sub_words(d[0], d[2])), far),
        s.add_words(even, odd),
        s.sub_words(even, odd),
        s.add_words(far, doubled),
        s.sub_words(far, doubled),
        s.sub_words(s.sub_words(d[5], d[3]), s.fourfold_words(near)),
    ]
}

/// The transform of the sums, along one axis.
#[inline(always)]
fn gather<S: Words>(s: S, m: [S::Ints; SPAN]) -> [S::Ints; TILE] {
    let [inner_sum, inner_gap] = [s.add_ints(m[1], m[2]), s.sub_ints(m[1], m[2])];
    let [outer_sum, outer_gap] = [s.add_ints(m[3], m[4]), s.sub_ints(m[3], m[4])];
    let doubled = s.add_ints(outer_gap, outer_gap);
    [
        s.add_ints(s.add_ints(m[0], inner_sum), outer_sum),
        s.add_ints(inner_gap, doubled),
        s.add_ints(inner_sum, s.fourfold_ints(outer_sum)),
        s.add_ints(inner_gap, s.fourfold_ints(s.add_ints(doubled, m[5]))),
    ]
}

/// Writes the channels of each point of a tile, `pitch` vectors after those of the point before.
#[inline(always)]
fn transform_input<S: Words>(s: S, call: &Call, tile: usize, out: &mut [S::Ints], pitch: usize) {
    let ([image, top, left], [_, height, width], channels) =
        (call.corner(tile), call.geometry.axes, call.padding.len());
    let mut pixels = [[call.padding.as_ptr(); SPAN]; SPAN];
    repeat!(down < SPAN => repeat!(across < SPAN => {
        let (y, x) = (height.position(top, down), width.position(left, across));
        if y < height.input && x < width.input {
            let pixel = (image * height.input + y) * width.input + x;
            pixels[down][across] = call.input[pixel * channels..][..channels].as_ptr();
        }
    }));
    for chunk in 0..channels / S::WIDTH {
        let mut lines = [[s.splat_int(0); SPAN]; SPAN];
        repeat!(y < SPAN => {
            // SAFETY: each pixel has all the channels.
            repeat!(x < SPAN => lines[y][x] = unsafe { s.read_words(pixels[y][x].add(chunk * S::WIDTH)) });
            lines[y] = spread(s, lines[y]);
        });
        repeat!(x < SPAN => {
            let column = spread(s, column_of(&lines, x));
            repeat!(y < SPAN => out[(y * SPAN + x) * pitch + chunk] = column[y]);
        });
    }
}

#[inline(always)]
fn column_of<T: Copy, const N: usize>(lines: &[[T; N]; SPAN], x: usize) -> [T; SPAN] {
    [lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]]
}

/// The sums of each pixel of a tile, from those of its points, which lie `pitch` apart.
#[inline(always)]
fn transform_output<S: Words>(s: S, points: &[[S::Ints; 2]], pitch: usize) -> [[[S::Ints; 2]; TILE]; TILE] {
    let (none, ninth) = (s.splat_int(0), s.splat_int(INVERSE_OF_NINE));
    let mut sums = [[[none; 2]; TILE]; TILE];
    repeat!(v < 2 => {
        let mut lines = [[none; TILE]; SPAN];
        repeat!(y < SPAN => {
            let mut line = [none; SPAN];
            repeat!(x < SPAN => line[x] = points[(y * SPAN + x) * pitch][v]);
            lines[y] = gather(s, line);
        });
        repeat!(x < TILE => {
            let column = gather(s, column_of(&lines, x));
            repeat!(y < TILE => sums[y][x][v] = s.sixty_fourth(s.mul_add_ints(column[y], ninth, none)));
        });
    });
    sums
}

/// # Safety
/// The output must hold these pixels for this thread alone.
#[inline(always)]
unsafe fn finish_line<S: Words>(s: S, job: &Job, panel: &Panel<S>, pixels: Range<usize>, line: &[[S::Ints; 2]; TILE]) {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if pixels.len() == TILE {
            return panel.finish(s, job, pixels.start, *line);
        }
        for (pixel, sums) in pixels.zip(line) {
            panel.finish(s, job, pixel, [*sums]);
        }
    }
}

/// One point's product: a row of `pairs` for each of `out`.
#[inline(always)]
fn multiply<S: Words, const P: usize>(s: S, pairs: &[i32], weights: &[Row<S, P>], out: &mut [Row<S, P>]) {
    // The blocks share the work of asking for the next point's weights.
    let step = size_of::<Row<S, P>>().div_ceil((out.len() / if P == 2 { 6 } else { 4 }).max(1));
    let mut ahead = Ahead { next: weights.as_ptr_range().end.cast(), step };
    let mut done = 0;
    if const { P == 2 } {
        // Some blocks of five leave no single rows, which would wait for their own sums.
        let fives = Some(5 * (out.len().next_multiple_of(6) - out.len())).filter(|&rows| rows <= out.len());
        done = multiply_blocks::<S, 5, P>(s, pairs, weights, &mut out[..fives.unwrap_or(0)], done, &mut ahead);
        done = multiply_blocks::<S, 6, P>(s, pairs, weights, out, done, &mut ahead);
    }
    done = multiply_blocks::<S, 4, P>(s, pairs, weights, out, done, &mut ahead);
    multiply_blocks::<S, 1, P>(s, pairs, weights, out, done, &mut ahead);
}

/// Computes the rows from `first` on in blocks of `N`, and gives the first that is left.
#[inline(always)]
fn multiply_blocks<S: Words, const N: usize, const P: usize>(
    s: S,
    pairs: &[i32],
    weights: &[Row<S, P>],
    out: &mut [Row<S, P>],
    first: usize,
    ahead: &mut Ahead,
) -> usize {
    let (blocks, _) = out[first..].as_chunks_mut::<N>();
    for (out, pairs) in blocks.iter_mut().zip(pairs[first * weights.len()..].chunks_exact(N * weights.len())) {
        let mut sums = [[[s.splat_int(0); 2]; P]; N];
        for (at, two) in weights.as_chunks::<2>().0.iter().enumerate() {
            repeat!(k < 2 => {
                repeat!(r < N => {
                    // SAFETY: there is a pair in each row for each of the weights.
                    let pair = s.splat_int(unsafe { *pairs.get_unchecked(r * weights.len() + 2 * at + k) });
                    repeat!(p < P => repeat!(v < 2 => sums[r][p][v] = s.add_word_pairs(pair, two[k][p][v], sums[r][p][v])));
                });
                if N > 1 {
                    ahead.ask();
                }
            });
        }
        *out = sums;
    }
    first + blocks.len() * N
}
