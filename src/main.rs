//! The `graphfuse` command.

fn main() -> std::process::ExitCode {
    graphfuse::internal::cli::main(std::env::args_os()).into()
}
