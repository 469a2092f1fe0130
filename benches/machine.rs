//! Measures what bounds every model on this machine: the FMA units, and reading memory in order or by table rows.
//!
//! Run it with `cargo bench --bench machine`. Each figure is the best of several short runs, for all threads together.

use std::hint::black_box;
use std::time::Instant;

use graphfuse::internal::kernels::memory::AlignedBuffer;
use graphfuse::internal::kernels::simd::{Isa, Simd, prefetch};

const RUNS: usize = 7;
/// Enough independent sums to hide the latency of an FMA, and few enough for sixteen registers.
const SUMS: usize = 12;
const TABLE_BYTES: usize = 320 << 20;
const ROW_FLOATS: usize = 32;
const ROWS_READ: usize = 1 << 20;
const ROWS_AHEAD: usize = 32;

/// The most units of work in a second, where `work` does some on one thread and says how many.
fn best_rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let run = |_| {
        let (start, work) = (Instant::now(), &work);
        let done: usize = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
            workers.into_iter().map(|worker| worker.join().expect("the loop does not panic")).sum()
        });
        done as f64 / start.elapsed().as_secs_f64()
    };
    (0..RUNS).map(run).fold(0.0, f64::max)
}

/// Returns the floating-point operations.
#[inline(always)]
fn multiply_add<S: Simd>(s: S) -> usize {
    const TURNS: usize = 10_000_000;
    let (factor, term) = (s.splat(black_box(0.999)), s.splat(black_box(0.001)));
    let mut sums = black_box([term; SUMS]);
    for _ in 0..TURNS {
        for sum in &mut sums {
            *sum = s.mul_add(*sum, factor, term);
        }
    }
    black_box(sums);
    TURNS * SUMS * S::LANES * 2
}

/// Returns the bytes read.
#[inline(always)]
fn stream<S: Simd>(s: S, values: &[f32]) -> usize {
    let (passes, mut sums) = ((512 << 20) / size_of_val(values), [s.zero(); 8]);
    for _ in 0..passes {
        for block in black_box(values).chunks_exact(sums.len() * S::LANES) {
            for (sum, vector) in sums.iter_mut().zip(block.chunks_exact(S::LANES)) {
                *sum = s.add(*sum, s.load(vector));
            }
        }
    }
    black_box(sums);
    passes * size_of_val(values)
}

/// Returns the rows read.
#[inline(always)]
fn gather<S: Simd>(s: S, table: &[f32], starts: &[usize]) -> usize {
    let mut sum = s.zero();
    for (&start, &later) in starts.iter().zip(&starts[ROWS_AHEAD..]) {
        table[later..][..ROW_FLOATS].iter().step_by(16).for_each(|line| prefetch(line));
        let mut row = s.zero();
        for vector in table[start..][..ROW_FLOATS].chunks_exact(S::LANES) {
            row = s.add(row, s.load(vector));
        }
        sum = s.add(sum, row);
    }
    black_box(sum);
    starts.len() - ROWS_AHEAD
}

fn measure<S: Simd>(s: S, threads: usize, table: &[f32]) {
    println!("\nthreads: {threads}");
    let flops = best_rate(threads, |_| {
        s.enter(
            #[inline(always)]
            || multiply_add(s),
        )
    });
    println!("{:>8.1} GFLOP/s  float32 multiply-add", flops / 1e9);
    for bytes in [16 << 10, 256 << 10, 4 << 20, TABLE_BYTES / threads] {
        let part = |index: usize| &table[index * (table.len() / threads / ROW_FLOATS * ROW_FLOATS)..];
        let own = |index: usize| &part(index)[..(bytes / size_of::<f32>()).min(part(index).len())];
        let rate = best_rate(threads, |index| {
            s.enter(
                #[inline(always)]
                || stream(s, own(index)),
            )
        });
        println!("{:>8.1} GB/s     reading {} KiB a thread, again and again", rate / 1e9, bytes >> 10);
    }
    for bytes in [8 << 20, TABLE_BYTES] {
        let mut random = fastrand::Rng::with_seed(1);
        let mut start = |_| random.usize(..bytes / size_of::<f32>() / ROW_FLOATS) * ROW_FLOATS;
        let starts: Vec<Vec<usize>> = (0..threads).map(|_| (0..ROWS_READ).map(&mut start).collect()).collect();
        let rate = best_rate(threads, |index| {
            s.enter(
                #[inline(always)]
                || gather(s, table, &starts[index]),
            )
        });
        println!("{:>8.2} ns/row   random rows of 128 bytes from {} MiB", 1e9 / rate, bytes >> 20);
    }
}

fn main() {
    let (isa, cores) = (Isa::current(), std::thread::available_parallelism().map_or(1, usize::from));
    println!("instruction set: {}", isa.name());
    let mut table = AlignedBuffer::zeroed(TABLE_BYTES / size_of::<f32>());
    // Pages that were never written all map to one.
    table.fill(1.0);
    for threads in std::collections::BTreeSet::from([1, cores]) {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(s) => measure(s, threads, &table),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(s) => measure(s, threads, &table),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(s) => measure(s, threads, &table),
            Isa::Portable(s) => measure(s, threads, &table),
        }
    }
}
