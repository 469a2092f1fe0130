//! What a session does to the heap once it is warm. The counts span the process, so these tests run one at a time.
//!
//! `STRESS_CALLS=1000000 cargo test --release --test steady_state` runs the stress test at full size.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use graphfuse::internal::format::read_arrays;
use graphfuse::{Model, Session, SessionOptions, Tensor};
use libtest_mimic::{Arguments, Trial};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller vouches for the layout.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the memory came from `alloc` with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

fn open(model: &str, threads: usize) -> Session {
    let mut options = SessionOptions::default();
    options.threads = threads;
    Session::new(&Model::load(model).unwrap(), &options).unwrap()
}

fn ranker(threads: usize) -> Session {
    open("testdata/ranker/versions", threads)
}

/// One in five feeds has an item that the table lacks.
fn ranker_feed(session: &Session, batch: usize, seed: usize) -> Vec<Option<Tensor>> {
    let word = |at: usize| if at % 4 == 3 { String::new() } else { format!("word{}", at * 31 + seed) };
    let item = |row: usize| if seed % 5 == 4 && row == batch / 2 { 50 } else { (row * 7 + seed) as i64 % 50 };
    let feeds = [
        ("query", Tensor::from_strings(&[batch, 3], (0..batch * 3).map(word))),
        ("item", Tensor::new(&[batch], &(0..batch).map(item).collect::<Vec<_>>())),
        ("price", Tensor::new(&[batch, 1], &(0..batch).map(|row| (row + seed) as f32 / 64.0).collect::<Vec<_>>())),
    ];
    session.in_order(feeds.map(|(name, tensor)| (name, tensor.unwrap()))).unwrap()
}

fn call(session: &Session, feed: &[Option<Tensor>]) -> graphfuse::Result<Vec<Tensor>> {
    session.call(feed.iter().map(Option::as_ref))
}

/// A result is a block and its count of owners, and all results come in one list.
fn assert_allocates_only_results(session: &Session, feed: &[Option<Tensor>]) {
    let count = |_| {
        let before = ALLOCATIONS.load(Relaxed);
        call(session, feed).unwrap();
        ALLOCATIONS.load(Relaxed) - before
    };
    // A worker allocates its scratch whenever it first happens to win a task, so single calls may count more.
    let mut counts: Vec<usize> = (0..11).map(count).skip(2).collect();
    counts.sort();
    let allowed = 1 + 2 * session.outputs().len();
    assert!(counts[counts.len() / 2] <= allowed, "calls made {counts:?} allocations, and the results take {allowed}");
}

fn a_recommender_allocates_only_its_results() {
    for (threads, batch) in [(1, 1), (1, 64), (2, 1), (2, 2048)] {
        let session = ranker(threads);
        assert_allocates_only_results(&session, &ranker_feed(&session, batch, 0));
    }
}

fn a_cnn_allocates_only_its_results() {
    let feed = read_arrays(Path::new("testdata/cnn/feed.npz"), &Default::default()).unwrap();
    for threads in [1, 2] {
        let session = open("testdata/cnn/model.pb", threads);
        assert_allocates_only_results(&session, &session.in_order(feed.clone()).unwrap());
    }
}

fn eight_threads_get_the_one_thread_answers_in_flat_memory() {
    const CLIENTS: usize = 8;
    const ROUNDS: usize = 4;
    /// All that the workspaces of eight clients can grow to.
    const SLACK_BYTES: usize = 4 << 20;
    let calls = std::env::var("STRESS_CALLS").map_or(1600, |calls| calls.parse().unwrap());
    let (alone, shared) = (ranker(1), ranker(2));
    let feeds = [1, 2, 0, 7, 1, 33, 64, 3, 1, 256, 5]
        .into_iter()
        .enumerate()
        .map(|(seed, batch)| ranker_feed(&alone, batch, seed));
    let cases: Vec<_> = feeds.map(|feed| (call(&alone, &feed), feed)).collect();
    assert_eq!(cases.iter().filter(|case| case.0.is_err()).count(), 2);

    let (round_ends, wrong) = (Barrier::new(CLIENTS), AtomicUsize::new(0));
    let client = |index: usize| {
        let mut turns = cases.iter().cycle().skip(index);
        [(); ROUNDS].map(|()| {
            let turns = turns.by_ref().take(calls / CLIENTS / ROUNDS);
            wrong.fetch_add(turns.filter(|(expected, feed)| call(&shared, feed) != *expected).count(), Relaxed);
            round_ends.wait();
            let live = LIVE_BYTES.load(Relaxed);
            round_ends.wait();
            live
        })
    };
    let live = std::thread::scope(|scope| {
        (1..CLIENTS).for_each(|index| drop(scope.spawn(move || client(index))));
        client(0)
    });
    println!("{calls} calls; live bytes after each quarter: {live:?}");
    assert_eq!(wrong.into_inner(), 0);
    assert!(live[ROUNDS - 1] <= live[0] + SLACK_BYTES, "memory grew: {live:?}");
}

/// On one thread nothing depends on timing, so even a leak of one byte shows.
fn good_and_failed_calls_leak_nothing() {
    let session = ranker(1);
    let feeds: Vec<_> = (0..10).map(|seed| ranker_feed(&session, 1 + seed * 5, seed)).collect();
    let live = [(); 12].map(|()| {
        feeds.iter().for_each(|feed| drop(call(&session, feed)));
        LIVE_BYTES.load(Relaxed)
    });
    assert!(live[4..].iter().all(|&bytes| bytes == live[4]), "memory grew: {live:?}");
}

fn main() {
    macro_rules! trials {
        ($($test:ident),*) => {
            vec![$(Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })),*]
        };
    }
    let trials = trials![
        a_recommender_allocates_only_its_results,
        a_cnn_allocates_only_its_results,
        good_and_failed_calls_leak_nothing,
        eight_threads_get_the_one_thread_answers_in_flat_memory
    ];
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit();
}
