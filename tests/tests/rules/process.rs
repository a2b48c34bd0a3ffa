//! Writes out one process and its children as a list of events.

use cuspy::diagnose::{Diagnosis, Finding, Verdict, diagnose};
use cuspy::event::{Event, Fact, FunctionId, Kind, Nanos};
use cuspy::timeline::Timeline;
use cuspy::units::{MILLISECOND, SECOND};
pub use cuspy_analysis::timeline::script::PID;
use cuspy_analysis::timeline::script::Script;
use cuspy_format::catalogue::{Api, Args};
use cuspy_format::snapshot::fixtures;
use serde_json::{Value, json};

use crate::Answer;

pub const STALL: Nanos = 10 * SECOND;

pub struct ProcessScript(pub Script);

impl ProcessScript {
    /// A process that has loaded nothing. `how` is `launched` or `attached`.
    pub fn bare(how: &str) -> Self {
        let mut script = Script::new(serde_json::from_value(json!({"how": how})).unwrap());
        script.timeline.header.stall_ns = STALL;
        ProcessScript(script)
    }

    /// A process that has loaded the driver.
    pub fn new(how: &str) -> Self {
        let mut process = ProcessScript::bare(how);
        process.0.fact(Fact::Library {
            path: "/lib/libcuda.so.1".into(),
            api: Api::Driver,
            probed: 1,
            stepped: 0,
        });
        process
    }

    /// Makes the trace one of `cuspy why -- COMMAND`.
    pub fn of_command(mut self) -> Self {
        self.0.timeline.header.subject = cuspy::event::Subject::Command;
        self
    }

    pub fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    /// An event of the main thread of `pid`, a millisecond after the last event.
    pub fn apply(&mut self, pid: u32, kind: Kind) -> &mut Self {
        self.0.timeline.apply(&Event { time: self.0.timeline.now + MILLISECOND, pid, tid: pid, kind });
        self
    }

    pub fn fact(&mut self, fact: Value) -> &mut Self {
        self.fact_of(PID, fact)
    }

    pub fn fact_of(&mut self, pid: u32, fact: Value) -> &mut Self {
        self.apply(pid, Kind::Fact(serde_json::from_value(fact).unwrap()))
    }

    pub fn fork(&mut self, child: u32) -> &mut Self {
        self.fact_of(child, json!({"started": {"how": "forked", "parent": PID, "borrowed": false}}))
    }

    pub fn exit(&mut self, status: i32) -> &mut Self {
        self.fact(json!({"exited": {"status": status}}))
    }

    pub fn enter(&mut self, symbol: &str) -> &mut Self {
        self.0.enter(symbol, &[]);
        self
    }

    /// Another entry to a function that has been used before. Its return is probed if it `returns`.
    pub fn enter_again(&mut self, symbol: &str, returns: bool) -> &mut Self {
        self.apply(
            PID,
            Kind::Enter { function: self.function(symbol), args: Args::default(), name: None, returns },
        )
    }

    /// A call by another process, of a function that has been used before.
    pub fn call_again_in(&mut self, pid: u32, symbol: &str) -> &mut Self {
        let function = self.function(symbol);
        self.apply(pid, Kind::Enter { function, args: Args::default(), name: None, returns: true });
        self.apply(pid, Kind::Return { function, result: 0, outs: Args::default(), site: None })
    }

    fn function(&self, symbol: &str) -> FunctionId {
        (0..100).map(FunctionId).find(|&id| self.timeline().dictionary.function(id).symbol == symbol).unwrap()
    }

    pub fn call(&mut self, symbol: &str) -> &mut Self {
        self.fail(symbol, 0)
    }

    pub fn fail(&mut self, symbol: &str, result: i32) -> &mut Self {
        self.0.enter(symbol, &[]).leave(symbol, result);
        self
    }

    pub fn pass(&mut self, length: Nanos) -> &mut Self {
        self.0.timeline.apply(&Event {
            time: self.0.timeline.now + length,
            pid: 0,
            tid: 0,
            kind: Kind::Tick,
        });
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.pass(seconds * SECOND)
    }

    pub fn snapshot(&mut self, pid: u32, mut snapshot: Value) -> &mut Self {
        snapshot["time_ns"] = self.timeline().now.into();
        // A running thread has had a CPU all the while, unless the test says otherwise.
        let threads = snapshot["threads"].as_array_mut().into_iter().flatten();
        for thread in threads.filter(|thread| thread["state"] == "running" && thread.get("user_ns").is_none())
        {
            thread["user_ns"] = self.timeline().now.into();
        }
        self.fact_of(pid, json!({"snapshot": {"snapshot": snapshot, "unstoppable": [], "refused": null}}))
    }

    /// The same snapshot, once a second.
    pub fn watch(&mut self, seconds: u64, snapshot: Value) -> &mut Self {
        self.watch_all(seconds, &[(PID, snapshot)])
    }

    /// Likewise for several processes.
    pub fn watch_all(&mut self, seconds: u64, snapshots: &[(u32, Value)]) -> &mut Self {
        for _ in 0..seconds {
            self.wait(1);
            snapshots.iter().for_each(|(pid, snapshot)| _ = self.snapshot(*pid, snapshot.clone()));
        }
        self
    }

    pub fn judge(&self) -> Diagnosis {
        diagnose(self.timeline(), STALL)
    }

    pub fn answer(&self) -> Answer {
        Answer::about(self.timeline())
    }

    #[track_caller]
    pub fn is(&self, verdict: Verdict, cause: &str) -> Finding {
        let report = self.judge().processes.remove(0);
        assert_eq!((report.verdict, report.findings[0].cause), (verdict, cause), "{report:#?}");
        report.findings[0].clone()
    }
}

/// A snapshot with the main thread alone.
pub fn in_state(state: &str) -> Value {
    json!({"threads": [{"tid": PID, "state": state}]})
}

/// A sleeping thread, with frames written as `FILE FUNCTION`, innermost first.
pub fn asleep(tid: u32, frames: &[&str]) -> Value {
    json!(fixtures::thread(tid, frames))
}
