//! Each mode of the MPI job, with every rank wrapped, leaves each rank where `docs/dev/simulator.md` says.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use cuspy_tests::frameworks;
use cuspy_tests::real::{self, Real};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::running::{Running, eventually, named, threads_of};

const RANKS: u32 = 4;
const ODD: u32 = 2;

struct Job {
    running: Running,
    pids: BTreeMap<u32, u32>,
}

impl Job {
    fn start(arguments: &[&str]) -> Job {
        let mut mpirun = frameworks::mpirun(RANKS);
        mpirun.args(["sh", "-c", r#""$@"; exit"#, "sh"]).args(frameworks::allreduce(arguments).argv());
        let mut job = Job { running: Running::spawn(mpirun, |_| {}), pids: BTreeMap::new() };
        // The launcher keeps no order between the ranks' lines.
        for _ in 0..=RANKS {
            match job.running.line().split(' ').collect::<Vec<_>>()[..] {
                ["rank", rank, "pid", pid] => {
                    _ = job.pids.insert(rank.parse().unwrap(), pid.parse().unwrap())
                }
                ref other => assert_eq!(other, ["ready"]),
            }
        }
        job
    }

    /// How many all-reduces the rank has issued, and the outermost call that it is in.
    fn state(&self, rank: u32) -> (usize, Option<&'static str>) {
        let mut calls = self.running.calls();
        calls.retain(|call| call.pid == self.pids[&rank]);
        let in_flight = calls.iter().find(|call| call.result.is_none());
        (named(&calls, "ncclAllReduce").count(), in_flight.map(|call| call.symbol))
    }

    fn await_others(&self, issued: usize, call: &'static str) {
        let mut others = (0..RANKS).filter(|&rank| rank != ODD).collect::<Vec<_>>();
        eventually(call, || {
            others.retain(|&rank| self.state(rank) != (issued, Some(call)));
            others.is_empty()
        });
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.running.child.id().cast_signed()), Signal::SIGTERM);
        self.running.exit_code();
    }
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn healthy_and_slow_jobs_finish() {
    for arguments in [&["healthy", "0.3"][..], &["slow", "2", "0.3"]] {
        let mut job = Job::start(arguments);
        assert_eq!(job.running.exit_code(), Some(0));
        let calls = job.running.calls();
        assert_eq!(
            named(&calls, "ncclCommDestroy").map(|call| call.result).collect::<Vec<_>>(),
            [Some(0); 4]
        );
    }
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn the_others_outlive_a_rank_that_has_gone() {
    for (mode, call, issued) in [("killed", "cudaStreamSynchronize", 3), ("exit-hang", "ncclCommDestroy", 4)]
    {
        let job = Job::start(&[mode, "2"]);
        eventually("the rank's end", || !Path::new(&format!("/proc/{}", job.pids[&ODD])).exists());
        job.await_others(4, call);
        assert_eq!(job.state(ODD), (issued, None));
        assert!(threads_of(job.pids[&0]).len() > 1);
    }
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn the_others_wait_for_an_absent_rank() {
    for (mode, call, others, odd) in
        [("absent", "cudaStreamSynchronize", 4, 3), ("absent-init", "ncclCommInitRank", 0, 0)]
    {
        let job = Job::start(&[mode, "2"]);
        eventually("the rank's sleep", || threads_of(job.pids[&ODD])[0].1 == Some(libc::SYS_pause));
        job.await_others(others, call);
        assert_eq!(job.state(ODD), (odd, None));
    }
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn a_mismatch_stops_every_rank() {
    let job = Job::start(&["mismatch", "2"]);
    job.await_others(4, "cudaStreamSynchronize");
    eventually("the odd rank's wait", || job.state(ODD) == (4, Some("cudaStreamSynchronize")));
    let calls = job.running.calls();
    let odd = named(&calls, "ncclAllReduce").filter(|call| call.bytes != Some(4 << 20));
    assert_eq!(odd.map(|call| call.pid).collect::<Vec<_>>(), [job.pids[&ODD]]);
}

#[test]
#[ignore = "needs NVIDIA's libraries: make test-real"]
fn the_simulated_nccl_has_the_real_prototypes() {
    let mut cc = Command::new("cc");
    cc.args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror"]).arg(real::source_path("nccl_abi.c"));
    for folder in [Real::get().nccl(), Real::get().toolkit()] {
        cc.arg("-isystem").arg(folder.join("include"));
    }
    let output = cc.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
