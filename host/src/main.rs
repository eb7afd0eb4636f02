//! The `waspnest` binary.

fn main() -> std::process::ExitCode {
    waspnest::cli::main()
}
