//! Puts the faults that [`cuspy_analysis::loader`] finds into words.

pub(crate) mod describe;
mod device;
mod driver;
#[cfg(test)]
mod tests;

use cuspy_analysis::loader::{self, Defect, Fault, Symptoms};

use super::{Problem, Search, Setup};
use crate::text::clean;

const GIVE_GPUS: &str = "Start the container with GPUs: docker run --gpus all, a request for nvidia.com/gpu in \
    Kubernetes, or apptainer --nv.";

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
    let failed_opens = failed_opens.iter().map(|(path, errno)| (path.as_str(), *errno)).collect();
    Symptoms { setup, error, failed_searches: failed.iter().collect(), failed_opens }
        .explain()
        .as_ref()
        .map(problem)
}

/// All the problems that the facts alone show, in the order in which a process would run into them.
pub(crate) fn predictions(setup: &Setup) -> Vec<Problem> {
    loader::predictions(setup).iter().map(problem).collect()
}

fn problem(fault: &Fault) -> Problem {
    let error = fault.symptoms.error.filter(|&error| error != 0);
    let error = error.map(|error| format!("CUDA failed to start with error {error}"));
    let (summary, fix) = advice(fault);
    let evidence = error.into_iter().chain(evidence(fault)).collect();
    Problem { cause: fault.cause, proven: fault.is_proven, summary, evidence, fix }
}

/// What is wrong and what to do, safe to print.
pub(crate) fn advice(fault: &Fault) -> (String, String) {
    let (summary, fix) = match &fault.defect {
        Defect::Driver(defect) => driver::advice(fault.symptoms.setup, defect),
        Defect::Device(defect) => device::advice(fault.symptoms.setup, defect),
    };
    (clean(&summary).into_owned(), clean(&fix).into_owned())
}

/// The facts that a person can check, one to a line and safe to print.
pub(crate) fn evidence(fault: &Fault) -> Vec<String> {
    let lines = match &fault.defect {
        Defect::Driver(defect) => driver::evidence(fault.symptoms.setup, defect),
        Defect::Device(defect) => device::evidence(&fault.symptoms, defect),
    };
    lines.iter().map(|line| clean(line).into_owned()).collect()
}
