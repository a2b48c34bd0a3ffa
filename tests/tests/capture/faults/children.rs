//! Forked children whose memory the ptrace helper cannot open. They lose their breakpoints, and are blind spots.

use std::os::unix::process::CommandExt;

use cuspy_tests::cli;

use super::{figures, size};
use crate::support::*;

/// The capabilities that Docker gives root by default. `CAP_SYS_PTRACE` is not among them.
const DOCKER_CAPABILITIES: u64 = 0xa804_25fb;
/// The scenario's children, and the child that one of those forks.
const CHILDREN: usize = 6;

/// The processes that are out of reach, for a reason that holds `why`.
fn out_of_reach(facts: &Facts, why: &str) -> Vec<u64> {
    with_blind_spot(facts, &["out-of-reach"], why)
}

/// The processes that have a blind spot of one of these `kinds`, for a reason that holds `why`.
fn with_blind_spot(facts: &Facts, kinds: &[&str], why: &str) -> Vec<u64> {
    let is_it = |blind: &&serde_json::Value| {
        kinds.iter().any(|kind| blind["why"] == *kind) && blind["detail"].as_str().unwrap().contains(why)
    };
    let mut pids: Vec<_> =
        facts.of("blind").into_iter().filter(is_it).map(|it| it["pid"].as_u64().unwrap()).collect();
    pids.sort_unstable();
    pids.dedup();
    pids
}

/// Returns how many of the parent's calls were seen to return.
#[track_caller]
fn assert_children_live(run: &Run, mut cuspy: Running) -> usize {
    cuspy.finish();
    assert!(!cuspy.stderr().contains("already traced"));
    let mut returned = 0;
    let facts = run.trace.read(|call| returned += usize::from(call.outcome == "returned"));
    assert_eq!(out_of_reach(&facts, "has changed its user or is not dumpable").len(), CHILDREN);
    assert_eq!(out_of_reach(&facts, "inherited breakpoints"), [0; 0]);
    figures(format_args!("{CHILDREN} children live, and each is a blind spot"));
    returned
}

fn record(mode: &str) -> (Run, usize) {
    let run = Run::new(Backend::Ptrace);
    let cuspy = run.start(&mut run.launch("--calls all", &format!("faults/children {mode}")));
    let returned = assert_children_live(&run, cuspy);
    (run, returned)
}

#[test]
fn of_a_process_that_is_not_dumpable() {
    assert_eq!(record("undumpable").1, 7);
}

#[test]
fn of_a_process_that_may_not_make_code_writable() {
    assert_eq!(record("sealed-code").1, 7);
}

#[test]
fn of_a_process_whose_code_is_writable() {
    assert_eq!(record("writable-code").1, 7);
}

/// The filter would kill a child for removing its own breakpoints, so the parent's go before it forks.
#[test]
fn of_a_process_with_a_seccomp_filter() {
    let (run, returned) = record("sandboxed");
    assert_eq!((out_of_reach(&run.trace.facts(), "under a seccomp filter").len(), returned), (1, 2));
}

#[test]
fn of_a_process_that_drops_root_in_a_container() {
    if !cli::needs_root("setuid") {
        return;
    }
    let run = Run::new(Backend::Ebpf);
    let mut record = run.record_as_root(Backend::Ptrace, "--calls all");
    record.arg("--").args(argv("faults/children other-user"));
    // SAFETY: this only makes system calls. Those for capabilities that the kernel lacks fail.
    unsafe {
        record.pre_exec(|| {
            for capability in (0..64u64).filter(|capability| DOCKER_CAPABILITIES >> capability & 1 == 0) {
                libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0);
            }
            Ok(())
        })
    };
    assert_eq!(assert_children_live(&run, run.start(&mut record)), 7);
}

#[test]
fn more_workers_than_descriptors() {
    let (run, (limit, workers)) = (Run::new(Backend::Ptrace), size((64, 80), (256, 300)));
    let record = run.launch("--calls cuDriverGetVersion", &format!("faults/children workers {workers}"));
    run.start(&mut run.with_file_limit(limit, &record)).finish();
    // Descriptors can run out when a worker is forked, or only when its driver is to be probed.
    let kinds = ["out-of-reach", "not-probed"];
    let blind = with_blind_spot(&run.trace.facts(), &kinds, "cuspy has run out of file descriptors");
    let calls = run.trace.calls().iter().filter(|call| !blind.contains(&call.pid.into())).count();
    let blind = blind.len();
    assert!(blind > 0 && blind < workers, "{blind} workers are blind spots");
    assert_eq!(calls, 2 * (workers - blind));
    figures(format_args!("{workers} workers live under a limit of {limit}, and {blind} are blind spots"));
}
