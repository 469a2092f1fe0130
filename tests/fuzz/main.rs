//! Gives each fuzz target its seeds, and damaged copies of them. `.fuzz/run` goes on from there, guided by coverage.

#![cfg(unix)]

mod targets;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use targets::TARGETS;

const COPIES: u64 = 400;
const AWKWARD: [&[u8]; 6] = [b"\0", b"\x7f", b"\xff\xff\xff\xff\x0f", b"-1", b"99999999999", b"\xf0\x9f"];

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.usize(..=bytes.len());
    let end = rng.usize(start..=bytes.len().min(start + 24));
    let awkward = *rng.choice(&AWKWARD).unwrap();
    match rng.u8(..8) {
        0 => bytes.truncate(start),
        1 => _ = bytes.drain(start..end),
        2 => _ = bytes.splice(start..start, bytes[start..end].to_vec()),
        3 => _ = bytes.splice(start..start, awkward.iter().copied()),
        4 | 5 => bytes[start..].iter_mut().zip(awkward).for_each(|(byte, &new)| *byte = new),
        _ => bytes.get_mut(start).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

#[test]
fn no_damaged_input_panics() {
    // The executor and the server turn a panic into an error, so only a hook sees them all.
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.fetch_add(1, SeqCst);
        report(panic);
    }));
    for target in TARGETS {
        let seeds = (target.seeds)();
        let damaged = (0..COPIES).map(|copy| {
            let mut rng = Rng::with_seed(copy);
            let mut bytes = rng.choice(&seeds).unwrap().clone();
            (0..rng.usize(1..=3)).for_each(|_| damage(&mut bytes, &mut rng));
            bytes
        });
        for bytes in seeds.iter().cloned().chain(damaged) {
            (target.run)(&bytes);
            assert_eq!(PANICS.load(SeqCst), 0, "`{}` on b\"{}\"", target.name, bytes.escape_ascii());
        }
    }
}
