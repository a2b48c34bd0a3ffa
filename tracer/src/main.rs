//! The `cuspy` command.

mod cli;

use std::process::ExitCode;

fn main() -> ExitCode {
    let status = cli::run().unwrap_or_else(|error| {
        // A reader that closed the pipe, such as `head`, has all that it wanted.
        if error.chain().filter_map(|cause| cause.downcast_ref()).any(cli::is_closed_pipe) {
            return 0;
        }
        cli::say(format_args!("error: {error:#}"));
        1
    });
    cli::supervisor::report_exit(status);
    ExitCode::from(status)
}
