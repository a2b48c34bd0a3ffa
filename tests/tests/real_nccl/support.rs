//! Starts a job with no tracer, and asks `cuspy why` about it.

use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cuspy_tests::cli;
use cuspy_tests::frameworks::Target;
use serde_json::{Value, json};

use crate::running::Running;

/// Waiting ranks spin, so jobs take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How cuspy looks at a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// With eBPF, which needs root.
    Probes,
    /// With snapshots alone, as a user without privileges does.
    Snapshots,
}

impl Way {
    pub const BOTH: [Way; 2] = [Way::Snapshots, Way::Probes];

    fn cuspy(self) -> Command {
        let cuspy = Target::new(cli::binary().into());
        if self == Way::Snapshots { cuspy.without_capabilities() } else { cuspy }.command()
    }
}

pub struct Job {
    pub running: Running,
    _turn: MutexGuard<'static, ()>,
}

impl Job {
    /// Waits until `ranks` ranks are about to meet their trouble.
    pub fn start(target: impl FnOnce() -> Target, ranks: usize) -> Job {
        let turn = turn();
        let mut running = Running::spawn(target().command(), |_| {});
        for _ in 0..ranks {
            while match running.line().as_str() {
                "" => panic!("the job ended early"),
                line => line != "ready",
            } {}
        }
        Job { running, _turn: turn }
    }

    /// None if the test has to be skipped.
    pub fn why(&self, way: Way) -> Option<Answer> {
        if way == Way::Probes && !cli::needs_root("eBPF") {
            return None;
        }
        let (mut why, trace) = (way.cuspy(), self.running.folder.path().join(format!("{way:?}.cuspy")));
        why.args(["why", "--json", "--stall", "2s", "-p", &self.running.child.id().to_string()]);
        let answer = Answer::of(&why.arg("-o").arg(&trace).output().unwrap());
        assert_eq!(cli::why(&trace), (answer.json.clone(), answer.status), "the trace tells another story");
        Some(answer)
    }

    /// Asserts that each way gives this verdict, cause and odd ranks, and says all of `words`.
    #[track_caller]
    pub fn is_found(&self, verdict: &str, cause: &str, odd: &[u32], words: &[&str]) {
        for answer in Way::BOTH.into_iter().filter_map(|way| self.why(way)) {
            answer.assert_is(verdict, cause, odd, words);
        }
    }
}

pub struct Answer {
    pub json: Value,
    pub status: i32,
    pub text: String,
}

impl Answer {
    pub fn of(output: &Output) -> Answer {
        let text = cli::shown(output);
        let json = cli::json_lines(output).pop().unwrap_or_else(|| panic!("{text}"));
        Answer { json, status: output.status.code().unwrap(), text }
    }

    pub fn job(&self) -> &Value {
        &self.json["jobs"][0]
    }

    pub fn rank(&self, rank: u32) -> &Value {
        let mut processes = self.json["processes"].as_array().unwrap().iter();
        processes
            .find(|process| process["rank"] == rank)
            .unwrap_or_else(|| panic!("no rank {rank}: {}", self.text))
    }

    #[track_caller]
    pub fn assert_is(&self, verdict: &str, cause: &str, odd: &[u32], words: &[&str]) {
        let (job, blind_spots) = (self.job(), &self.json["blind_spots"]);
        let (gist, said) =
            (json!([job["verdict"], job["cause"], job["odd_ranks"]]), format!("{job:#}\n{blind_spots}"));
        assert_eq!(gist, json!([verdict, cause, odd]), "{said}\n{}", self.text);
        words.iter().for_each(|word| assert!(said.contains(word), "no `{word}` in {said}"));
        let status = match verdict {
            "blocked" | "failing" => 3,
            "unknown" => 4,
            _ => 0,
        };
        assert_eq!((self.status, self.json["jobs"].as_array().unwrap().len()), (status, 1), "{}", self.text);
    }
}
