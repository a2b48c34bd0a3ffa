//! `make stress` runs the tests of faults and limits at full size, and has each print its figures.

use std::fmt::Display;
use std::io::Write;

/// Whether the tests run under `make stress`.
pub fn is_on() -> bool {
    std::env::var_os("CUSPY_STRESS").is_some()
}

/// `full` under `make stress`, and otherwise `quick`.
pub fn size<T>(quick: T, full: T) -> T {
    if is_on() { full } else { quick }
}

/// Under `make stress`, prints a line past the harness's capture of output.
pub fn figures(line: impl Display) {
    if is_on() {
        let thread = std::thread::current();
        let test = thread.name().unwrap_or_default().trim_start_matches("faults::");
        // The line begins over the dot that the harness has printed for the test before.
        std::io::stderr().write_all(format!("\r{test:<68} {line}\n").as_bytes()).unwrap();
    }
}
