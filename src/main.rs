//! The `graphfuse` command.

/// Optimizing a large graph is mostly small allocations, which this one serves faster and from huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    graphfuse::internal::cli::main(std::env::args_os()).into()
}
