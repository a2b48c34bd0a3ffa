//! The faults that docs/safety.md lists. In each the target carries on with correct results, and what was
//! recorded opens. `make stress` runs them at full size, and has each print its figures.

mod agent;
mod children;
#[cfg(target_arch = "x86_64")]
mod injected;
mod kills;
mod libraries;
mod looping_wait;
mod losses;
mod mid_call;
mod obstacles;
mod pid_reuse;
mod rivals;
mod unwinding;

use std::collections::BTreeMap;

use cuspy_tests::stress::{figures, size};

use crate::support::Run;

/// How many calls of each function ended in each way, as `cudaFree returned 2, cudaMalloc unfinished 1`.
fn outcomes(run: &Run) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    run.trace.read(|call| *counts.entry((call.symbol, call.outcome)).or_default() += 1);
    let parts = counts.iter().map(|((symbol, outcome), count)| format!("{symbol} {outcome} {count}"));
    parts.collect::<Vec<_>>().join(", ")
}

/// The verdict on each process of the trace.
fn verdicts(run: &Run) -> Vec<String> {
    let (diagnosis, _) = cuspy_tests::cli::why(&run.trace.0);
    let processes = diagnosis["processes"].as_array().unwrap();
    processes.iter().map(|process| process["verdict"].as_str().unwrap().into()).collect()
}
