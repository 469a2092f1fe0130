//! The sizes of this processor's caches, by which blocks are cut. No result depends on them, to the last bit.

use std::sync::LazyLock;

#[cfg(test)]
thread_local! {
    static PRETENDED: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) };
}

/// The bytes of one core's second-level cache.
pub fn second_level() -> usize {
    #[cfg(test)]
    if let Some(bytes) = PRETENDED.get() {
        return bytes;
    }
    static BYTES: LazyLock<usize> = LazyLock::new(|| reported().unwrap_or(512 << 10).clamp(256 << 10, 4 << 20));
    *BYTES
}

/// How many floats it holds.
pub fn second_level_floats() -> usize {
    second_level() / size_of::<f32>()
}

/// Runs `body` as if this thread were on another processor.
#[cfg(test)]
pub(crate) fn with_second_level(bytes: usize, body: impl FnOnce()) {
    let before = PRETENDED.replace(Some(bytes));
    body();
    PRETENDED.set(before);
}

#[cfg(target_arch = "x86_64")]
fn reported() -> Option<usize> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    /// Intel's, which describes each cache in turn. AMD leaves it empty.
    const GEOMETRY_LEAF: u32 = 4;
    /// AMD's. Intel's server processors say 256 KiB here, whatever they have.
    const SIZE_LEAF: u32 = 0x8000_0006;
    let described = (0..8).filter(|_| __cpuid(0).eax >= GEOMETRY_LEAF).map(|cache| __cpuid_count(GEOMETRY_LEAF, cache));
    if let Some(cache) = described.take_while(|cache| cache.eax & 31 != 0).find(|cache| cache.eax >> 5 & 7 == 2) {
        let (ways, partitions, line, sets) = (cache.ebx >> 22, cache.ebx >> 12 & 1023, cache.ebx & 4095, cache.ecx);
        return [ways, partitions, line, sets]
            .iter()
            .try_fold(1_usize, |bytes, &last| bytes.checked_mul(last as usize + 1));
    }
    let kibibytes = (__cpuid(0x8000_0000).eax >= SIZE_LEAF).then(|| __cpuid(SIZE_LEAF).ecx >> 16)?;
    (kibibytes > 0).then_some((kibibytes as usize) << 10)
}

/// Arm tells only the kernel.
#[cfg(not(target_arch = "x86_64"))]
fn reported() -> Option<usize> {
    let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok()?;
    text.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1 << 10)
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
#[test]
fn the_size_is_the_one_that_linux_reads() {
    // The cores of one processor may differ, and a sandbox may show none.
    let cores = std::fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    let sizes =
        Vec::from_iter(cores.filter_map(|core| std::fs::read_to_string(core.path().join("cache/index2/size")).ok()));
    let own = format!("{}K\n", reported().unwrap_or(0) >> 10);
    assert!(sizes.is_empty() || sizes.contains(&own), "{own} is not among {sizes:?}");
}
