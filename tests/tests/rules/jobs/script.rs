//! Writes out a job, with a trace for each rank.

use std::sync::Arc;

use cuspy_format::catalogue::{Api, Role::Stream};
use cuspy_format::recording::Origin;

use cuspy::diagnose::{Diagnosis, DiagnosisBuilder, Job, Verdict};
use cuspy::event::{Event, Fact, Kind, Nanos};
use cuspy::job;
use cuspy::output::verdict::{Style, render_with};
use cuspy::snapshot::{self, Identity, Snapshot, State, Wait, WaitOn};
use cuspy::units::SECOND;
pub use cuspy_analysis::timeline::script::{FLOAT, STREAM};
use cuspy_analysis::timeline::script::{PID, Script};

pub const STALL: Nanos = 10 * SECOND;
pub const WORLD: u64 = 0xc0;

pub struct JobScript(pub Vec<Script>);

impl JobScript {
    /// Ranks that have loaded CUDA and NCCL.
    pub fn new(size: usize, origin: Origin) -> Self {
        let rank = |rank: usize| {
            let mut script = Script::new(origin);
            let header = &mut script.timeline.header;
            (header.boot_id, header.host, header.realtime_ns) = ("boot".into(), "a".into(), SECOND);
            let env =
                [("RANK", rank), ("WORLD_SIZE", size)].map(|(name, value)| (name.into(), value.to_string()));
            script.fact(Fact::Identity(Identity {
                name: "app".into(),
                env: env.into(),
                ..Identity::default()
            }));
            for (path, api) in [("/lib/libcuda.so.1", Api::Driver), ("/lib/libnccl.so.2", Api::Nccl)] {
                script.fact(Fact::Library { path: path.into(), api, probed: 1, stepped: 0 });
            }
            script
        };
        JobScript((0..size).map(rank).collect())
    }

    /// Ranks that have joined, and have finished three all-reduces.
    pub fn training(size: usize) -> Self {
        let mut ranks = JobScript::new(size, Origin::Launched);
        ranks.each(|rank, script| {
            script.join(WORLD, rank, size as u64);
            (0..3).for_each(|_| {
                _ = script.all_reduce(WORLD, 100).call("cuStreamSynchronize", &[(Stream, STREAM)])
            });
        });
        ranks
    }

    pub fn each(&mut self, mut act: impl FnMut(u64, &mut Script)) -> &mut Self {
        self.0.iter_mut().zip(0..).for_each(|(script, rank)| act(rank, script));
        self
    }

    /// All but `odd` wait for their next all-reduce.
    pub fn step_without(&mut self, odd: u64) -> &mut Self {
        self.each(|rank, script| {
            if rank != odd {
                script.all_reduce(WORLD, 100).hang();
            }
        })
    }

    /// Time passes for the ranks whose traces go on.
    pub fn pass(&mut self, seconds: u64) -> &mut Self {
        self.each(|_, script| {
            let timeline = &mut script.timeline;
            if timeline.ending.is_none() {
                timeline.apply(&Event {
                    time: timeline.now + seconds * SECOND,
                    pid: 0,
                    tid: 0,
                    kind: Kind::Tick,
                });
            }
        })
    }

    /// A snapshot of each rank every second, with the frames that `stack` gives it.
    pub fn watch(&mut self, seconds: u64, stack: impl Fn(u64) -> &'static [&'static str]) -> &mut Self {
        self.watch_as(seconds, true, stack)
    }

    /// Likewise, with or without a thread of NCCL's.
    pub fn watch_as(
        &mut self,
        seconds: u64,
        has_proxy: bool,
        stack: impl Fn(u64) -> &'static [&'static str],
    ) -> &mut Self {
        for _ in 0..seconds {
            self.pass(1).each(|rank, script| {
                let mut thread = snapshot::fixtures::thread(PID, stack(rank));
                if stack(rank)[0] == "libc.so.6 pause" {
                    thread.wait = Some(Wait { on: WaitOn::Signal, ..Wait::default() });
                } else {
                    (thread.state, thread.user_ns) = (State::Running, script.timeline.now);
                }
                let proxy =
                    snapshot::fixtures::thread(PID + 1, &["libc.so.6 poll", "libnccl.so.2", "libc.so.6"]);
                let threads = [thread].into_iter().chain(has_proxy.then_some(proxy)).collect();
                let snapshot = Snapshot { time_ns: script.timeline.now, threads, ..Snapshot::default() };
                script.fact(Fact::Snapshot {
                    snapshot: Arc::new(snapshot),
                    unstoppable: Vec::new(),
                    refused: None,
                });
            });
        }
        self
    }

    pub fn judge(&self) -> Diagnosis {
        let placements = job::place(&self.0.iter().map(|script| &script.timeline.header).collect::<Vec<_>>());
        let mut builder = DiagnosisBuilder::default();
        for (script, placement) in self.0.iter().zip(placements) {
            builder.add(&script.timeline, STALL, placement, Some("trace"));
        }
        builder.conclude()
    }

    pub fn text(&self) -> String {
        render_with(&self.judge(), Style { colour: false, width: None, threads: None }, &|_| String::new())
    }

    pub fn answer(&self) -> crate::Answer {
        crate::Answer::of(&self.judge(), self.text())
    }

    /// Asserts the verdict, and that its text has all of `words`.
    #[track_caller]
    pub fn is(&self, verdict: Verdict, cause: &str, odd: &[u32], words: &[&str]) -> Job {
        let (diagnosis, text) = (self.judge(), self.text());
        let [job] = &diagnosis.jobs[..] else { panic!("not one job:\n{text}") };
        assert_eq!((job.verdict, job.finding.cause, &job.odd_ranks[..]), (verdict, cause, odd), "\n{text}");
        assert_eq!(diagnosis.exit_code() == 3, verdict.is_trouble(), "\n{text}");
        words.iter().for_each(|word| assert!(text.contains(word), "no `{word}` in:\n{text}"));
        job.clone()
    }
}
