//! The `fpaudit` command.

// The Python extension brings an allocator of its own.
#[cfg(not(feature = "python"))]
#[global_allocator]
static ALLOCATOR: fpaudit::cli::Allocator = fpaudit::cli::Allocator::EXITING;

fn main() -> std::process::ExitCode {
    fpaudit::cli::execute(std::env::args_os().collect()).into()
}
