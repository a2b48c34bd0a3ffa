//! Takes snapshots on a thread of its own, so that calls keep being drained meanwhile.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use cuspy_format::recording::Refusal;
use cuspy_probes::{Helper, Sampled, Sampler, SeenThread};

use crate::event::{Fact, Nanos};
use crate::snapshot::{self, Detail, Inspector, Part, Reason, Request, Seen, Snapshot};

/// The first snapshot of a large program has to read its symbols. A shorter deadline would kill the inspector during
/// that, every time.
const DEADLINE: Duration = Duration::from_secs(5);

/// The answer to one request.
pub struct SnapshotResult {
    pub pid: u32,
    /// How long the snapshot took.
    pub took: Nanos,
    /// None if the process has ended.
    pub fact: Option<Fact>,
}

pub struct Snapshotter {
    requests: Sender<(u32, Vec<u32>)>,
    results: Receiver<SnapshotResult>,
    collected: Vec<SnapshotResult>,
}

impl Snapshotter {
    /// `origin` is the monotonic time at which the trace began.
    pub fn new(helper: &Helper, sampler: Sampler, origin: u64) -> Self {
        let ((requests, pids), (done, results)) = (mpsc::channel::<(u32, Vec<u32>)>(), mpsc::channel());
        let Helper { program, args } = helper.clone();
        // Without the thread no request can be sent, which `request` reports.
        let _ = std::thread::Builder::new().name("cuspy-snapshot".into()).spawn(move || {
            let mut inspector = Inspector::new(program, args);
            for (pid, calling) in pids {
                let began = Instant::now();
                let fact = take(&mut inspector, &sampler, pid, &calling, origin);
                if done.send(SnapshotResult { pid, took: began.elapsed().as_nanos() as Nanos, fact }).is_err()
                {
                    return;
                }
            }
        });
        Snapshotter { requests, results, collected: Vec::new() }
    }

    /// Asks for a snapshot of `pid`. `calling` lists its threads that are making CUDA calls.
    pub fn request(&mut self, pid: u32, calling: Vec<u32>, now: Nanos) {
        if self.requests.send((pid, calling)).is_err() {
            let mut snapshot = Snapshot { pid, time_ns: now, ..Snapshot::default() };
            for part in [Part::Threads, Part::Waits] {
                snapshot.lacks(part, Reason::Failed { message: "cuspy cannot start a thread".into() });
            }
            let fact =
                Fact::Snapshot { snapshot: Arc::new(snapshot), unstoppable: Vec::new(), refused: None };
            self.collected.push(SnapshotResult { pid, took: 0, fact: Some(fact) });
        }
    }

    /// Sets aside the snapshots that are ready.
    pub fn collect(&mut self) {
        self.collected.extend(self.results.try_iter());
    }

    /// Hands over the snapshots that `collect` has set aside.
    pub fn take(&mut self) -> Vec<SnapshotResult> {
        std::mem::take(&mut self.collected)
    }
}

fn take(
    inspector: &mut Inspector,
    sampler: &Sampler,
    pid: u32,
    calling: &[u32],
    origin: u64,
) -> Option<Fact> {
    // A snapshot is dated by its start, since a call made later may or may not show in it.
    let began = cuspy_probes::clock::now_ns();
    let Sampled { threads, hijacks, unstoppable, refused } =
        sampler.sample(pid, &snapshot::running_threads(pid), |running| {
            snapshot::stoppable_threads(pid, running, calling)
        });
    let threads = threads
        .into_iter()
        .map(|SeenThread { tid, registers, stack }| Seen { tid, registers, stack })
        .collect();
    let mut snapshot =
        inspector.snapshot(&Request { pid, detail: Detail::Stacks, threads, hijacks }, DEADLINE)?;
    snapshot.time_ns = began.saturating_sub(origin);
    let refused = refused.or_else(|| {
        (snapshot.why_unread(Part::Waits) == Some(&Reason::Refused)).then(|| Refusal::explain(pid))
    });
    Some(Fact::Snapshot { snapshot: Arc::new(snapshot), unstoppable, refused })
}
