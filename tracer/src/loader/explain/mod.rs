//! Puts a [`Setup`], and what was seen to fail, into plain words.
//!
//! CUDA's errors are ambiguous: 35 means both "no driver" and "driver too old", and 100 covers every way of having
//! no GPU. The facts choose among the readings.

pub(crate) mod describe;
mod device;
mod driver;
#[cfg(test)]
mod tests;

use super::{Cause, DRIVER, Library, Problem, Search, Setup, UNVERSIONED_DRIVER, file_name};
use crate::text::clean;

const STUB_LIBRARY: i32 = 34;
const INSUFFICIENT_DRIVER: i32 = 35;
const NO_DEVICE: i32 = 100;
const INVALID_DEVICE: i32 = 101;
const OPERATING_SYSTEM: i32 = 304;
const SYSTEM_NOT_READY: i32 = 802;
const DRIVER_MISMATCH: i32 = 803;
const COMPAT_NOT_SUPPORTED: i32 = 804;
const UNKNOWN: i32 = 999;

/// Why CUDA cannot start, or why a program complains although it can.
///
/// `error` is what initialisation returned, and `Some(0)` if it is known to have worked. `failed` has the searches
/// for libraries that did not load, and `failed_opens` the device nodes that did not open, with their `errno`.
/// Only what these show is explained. If all three are empty, the answer is what a program would run into first.
pub fn explain(
    setup: &Setup,
    error: Option<i32>,
    failed: &[Search],
    failed_opens: &[(String, i32)],
) -> Option<Problem> {
    let case = Case { setup, error, failed, failed_opens };
    let problem = match error {
        None if failed.is_empty() && failed_opens.is_empty() => return predictions(setup).into_iter().next(),
        None => case.without_error(),
        Some(0) => case.asked_for_unversioned().then(|| driver::unversioned(&case)).flatten(),
        Some(error) => case.with_error(error),
    };
    problem.map(|problem| case.finish(problem))
}

/// All that the facts alone hold against a process, in the order in which it would find out.
pub(crate) fn predictions(setup: &Setup) -> Vec<Problem> {
    let case = Case { setup, error: None, failed: &[], failed_opens: &[] };
    let unusable = driver::missing(&case).or_else(|| driver::stub(&case)).or_else(|| driver::too_old(&case));
    let problems = [unusable, driver::mismatch(&case), device::unusable(&case), driver::unversioned(&case)];
    problems.into_iter().flatten().map(|problem| case.finish(problem)).collect()
}

/// The arguments of [`explain`].
struct Case<'a> {
    setup: &'a Setup,
    error: Option<i32>,
    failed: &'a [Search],
    failed_opens: &'a [(String, i32)],
}

impl Case<'_> {
    fn with_error(&self, error: i32) -> Option<Problem> {
        let by_facts = || driver::mismatch(self).or_else(|| device::unusable(self));
        match error {
            STUB_LIBRARY => driver::stub(self),
            // Runtimes that are older than error 34 give 35 for the stub too.
            INSUFFICIENT_DRIVER => {
                driver::missing(self).or_else(|| driver::stub(self)).or_else(|| driver::too_old(self))
            }
            DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED => driver::mismatch(self),
            SYSTEM_NOT_READY => Some(device::not_ready(self)),
            NO_DEVICE => device::unusable(self).or_else(by_facts).or_else(|| Some(device::unexplained(self))),
            UNKNOWN => by_facts().or_else(|| Some(device::unknown_error(self))),
            INVALID_DEVICE => device::listed_twice(self),
            OPERATING_SYSTEM => device::unusable(self),
            // The result of a stub from before CUDA 11.
            -1 => driver::stub(self),
            _ => None,
        }
    }

    /// Nothing says whether CUDA started, and healthy programs try many names and nodes in vain.
    fn without_error(&self) -> Option<Problem> {
        let asked = self.failed_search(DRIVER).or(self.failed_search(UNVERSIONED_DRIVER));
        let problem = asked.and_then(|_| driver::missing(self));
        let problem = problem.or_else(|| device::shut_out(self).then(|| device::unusable(self))?);
        problem.or_else(|| self.asked_for_unversioned().then(|| driver::unversioned(self))?)
    }

    fn failed_search(&self, name: &str) -> Option<&Search> {
        self.failed.iter().rfind(|search| file_name(&search.name) == name)
    }

    /// Whether the program tried `libcuda.so`, and did not get the driver that it otherwise uses.
    fn asked_for_unversioned(&self) -> bool {
        let is_unversioned = |loaded: &Library| {
            self.setup.unversioned.found.as_ref().is_some_and(|found| found.real_path == loaded.real_path)
        };
        self.failed_search(UNVERSIONED_DRIVER).is_some()
            || self.setup.loaded_drivers.iter().any(is_unversioned)
    }

    /// Whether a problem that would give one of `errors` is the one that was seen. With none seen, nothing speaks
    /// against it.
    fn fits(&self, errors: &[i32]) -> bool {
        self.error.is_none_or(|error| errors.contains(&error))
    }

    fn finish(&self, problem: Problem) -> Problem {
        let seen = self
            .error
            .filter(|&error| error != 0)
            .map(|error| format!("CUDA failed to start with error {error}"));
        let cleaned = |line: String| clean(&line).into_owned();
        Problem {
            summary: cleaned(problem.summary),
            evidence: seen.into_iter().chain(problem.evidence).map(cleaned).collect(),
            fix: cleaned(problem.fix),
            ..problem
        }
    }
}

fn problem(
    cause: Cause,
    proven: bool,
    summary: impl Into<String>,
    evidence: Vec<String>,
    fix: impl Into<String>,
) -> Problem {
    Problem { cause, proven, summary: summary.into(), evidence, fix: fix.into() }
}
