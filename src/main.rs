//! The `fpaudit` command.

#[global_allocator]
static ALLOCATOR: fpaudit::cli::Allocator = fpaudit::cli::Allocator;

fn main() -> std::process::ExitCode {
    fpaudit::cli::main()
}
