//! The `fpaudit` command.

fn main() -> std::process::ExitCode {
    fpaudit::cli::main()
}
