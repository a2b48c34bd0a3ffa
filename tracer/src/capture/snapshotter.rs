//! Takes snapshots on a thread of its own, so that calls keep being drained meanwhile.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use cuspy_format::recording::Refusal;
use cuspy_probes::{Helper, Sampled, Sampler, SeenThread};

use crate::event::{Fact, Nanos};
use crate::snapshot::{self, Detail, Details, Inspector, Part, Reason, Request, Seen, Snapshot};
use crate::timeline::Timeline;

/// The first snapshot of a large program has to read its symbols. A shorter deadline would kill the inspector during
/// that, every time.
const DEADLINE: Duration = Duration::from_secs(5);

/// How many of the files that a process keeps looking at are checked for locks.
const MAX_POLLED_PATHS: usize = 4;

pub struct SnapshotRequest {
    pid: u32,
    /// The threads that are making CUDA calls.
    calling: Vec<u32>,
    /// The files that the process keeps looking at.
    polled_paths: Vec<String>,
}

impl SnapshotRequest {
    /// A thread that has made a call since `lately` counts as calling.
    pub fn new(timeline: &Timeline, pid: u32, lately: Nanos) -> Self {
        let process = timeline.process(pid);
        let threads = process.into_iter().flat_map(|process| &process.threads);
        let calling = threads.filter(|(_, thread)| !thread.frames.is_empty() || thread.last_call > lately);
        let checks = process.into_iter().flat_map(|process| process.observed.path_checks.iter().rev());
        let existing = checks.filter(|check| check.exists == Some(true)).take(MAX_POLLED_PATHS);
        SnapshotRequest {
            pid,
            calling: calling.map(|(&tid, _)| tid).collect(),
            polled_paths: existing.map(|check| check.path.clone()).collect(),
        }
    }
}

/// The answer to one request.
pub struct SnapshotResult {
    pub pid: u32,
    /// How long the snapshot took.
    pub took: Nanos,
    /// None if the process has ended.
    pub fact: Option<Fact>,
    pub details: Details,
}

pub struct Snapshotter {
    requests: Sender<SnapshotRequest>,
    results: Receiver<SnapshotResult>,
    collected: Vec<SnapshotResult>,
}

impl Snapshotter {
    /// `origin` is the monotonic time at which the trace began.
    pub fn new(helper: &Helper, sampler: Sampler, origin: u64) -> Self {
        let ((requests, queue), (done, results)) = (mpsc::channel::<SnapshotRequest>(), mpsc::channel());
        let Helper { program, args } = helper.clone();
        // Without the thread no request can be sent, which `request` reports.
        let _ = std::thread::Builder::new().name("cuspy-snapshot".into()).spawn(move || {
            let mut inspector = Inspector::new(program, args);
            for request in queue {
                let (pid, began) = (request.pid, Instant::now());
                let (fact, details) = take(&mut inspector, &sampler, request, origin).unzip();
                let (took, details) = (began.elapsed().as_nanos() as Nanos, details.unwrap_or_default());
                if done.send(SnapshotResult { pid, took, fact, details }).is_err() {
                    return;
                }
            }
        });
        Snapshotter { requests, results, collected: Vec::new() }
    }

    pub fn request(&mut self, request: SnapshotRequest, now: Nanos) {
        let pid = request.pid;
        if self.requests.send(request).is_err() {
            let mut snapshot = Snapshot { pid, time_ns: now, ..Snapshot::default() };
            for part in [Part::Threads, Part::Waits] {
                snapshot.lacks(part, Reason::Failed { message: "cuspy cannot start a thread".into() });
            }
            let fact =
                Fact::Snapshot { snapshot: Arc::new(snapshot), unstoppable: Vec::new(), refused: None };
            self.collected.push(SnapshotResult {
                pid,
                took: 0,
                fact: Some(fact),
                details: Details::default(),
            });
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
    SnapshotRequest { pid, calling, polled_paths }: SnapshotRequest,
    origin: u64,
) -> Option<(Fact, Details)> {
    // A snapshot is dated by its start, since a call made later may or may not show in it.
    let began = cuspy_probes::clock::now_ns();
    let Sampled { threads, hijacks, unstoppable, refused } =
        sampler.sample(pid, &snapshot::running_threads(pid), |running| {
            snapshot::stoppable_threads(pid, running, &calling)
        });
    let threads = threads
        .into_iter()
        .map(|SeenThread { tid, registers, stack }| Seen { tid, registers, stack })
        .collect();
    let request = Request { pid, detail: Detail::Stacks, threads, hijacks };
    let (mut snapshot, details) = inspector.inspect(&request, &polled_paths, DEADLINE)?;
    snapshot.time_ns = began.saturating_sub(origin);
    let refused = refused.or_else(|| {
        (snapshot.why_unread(Part::Waits) == Some(&Reason::Refused)).then(|| Refusal::explain(pid))
    });
    Some((Fact::Snapshot { snapshot: Arc::new(snapshot), unstoppable, refused }, details))
}
