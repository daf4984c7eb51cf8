//! The standalone agent, as a small program of its own.

fn main() -> std::process::ExitCode {
    gputrace_standalone::main()
}
