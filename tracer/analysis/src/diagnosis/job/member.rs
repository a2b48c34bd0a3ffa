//! What a job's verdict needs to know of one process. It outlives the timeline, so that any number of traces can be
//! judged together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cuspy_format::catalogue::Api;
use cuspy_format::event::{Ending, Nanos};
use cuspy_format::rank::Rank;
use cuspy_format::recording::Blindness;
use cuspy_format::snapshot::{
    CommunicatorStage, CommunicatorState, NcclState, Origin, Peer, Stack, StackFrame, WaitOn,
};
use cuspy_format::{Instant, Pid};

use crate::diagnosis::finding::Reason;
use crate::diagnosis::model::{
    Blocker, CallName, CollectiveWait, Outlook, ProcessContext, Progress, ThreadState, ThreadView, WaitClass,
};
use crate::diagnosis::{Cause, Conclusion, ExitStatus, ProcessFindings, Verdict};
use crate::libraries::{KnownBug, POLLS_FOR_COLLECTIVE};
use crate::placement::Placement;
use crate::timeline::{BlindSpot, Communicator, Lane, OperationRef, Process, Wanted};

/// The variables that say how many ranks a host has.
const LOCAL_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "LOCAL_WORLD_SIZE"];

/// A process that may be a rank.
pub struct Member {
    /// The `index` of the process's verdict.
    pub process: usize,
    pub pid: Pid,
    pub peer: Peer,
    /// By the launcher, or else by the process's largest communicator.
    pub rank: Option<Rank>,
    pub(super) job_key: JobKey,
    pub(super) claim: RankClaim,
    /// Whether the process has only loaded NCCL and has no rank. It belongs to a job only if its siblings wait for one
    /// more rank to join.
    pub(super) is_only_sibling: bool,
    pub(super) is_making_communicator: bool,
    /// Whether the process uses NCCL, or that could not be seen.
    pub(super) may_use_nccl: bool,
    /// Whether the launcher is followed and runs the whole job on this host, so that no living rank can be missed.
    pub(super) sees_all_ranks: bool,

    pub host: String,
    pub(super) boot_id: String,
    pub(super) clock_uncertainty: Option<Nanos>,
    pub(super) stall: Nanos,
    /// The last moment that is known of the process, on the clock of the earliest trace.
    pub(super) end: Instant,
    pub exit: Option<ExitStatus>,
    /// Why the process's trace ends, once it has ended.
    pub(super) ending: Option<Ending>,

    pub(super) communicators: BTreeMap<u64, Arc<Communicator>>,
    /// Whether NCCL's calls are traced.
    pub(super) is_traced: bool,
    /// Whether every communicator that the process has joined can be matched with the other ranks'.
    pub(super) saw_every_join: bool,
    /// The operations in groups that the process has not ended.
    pub(super) held_back: BTreeSet<OperationRef>,
    /// For each communicator and lane, the first operation that is not known to have finished.
    unfinished: BTreeMap<(u64, Lane), u64>,

    /// NCCL's own state.
    pub nccl: Option<Arc<NcclState>>,
    /// When its counts were read, on the same clock as `end`. None if they cannot be compared with other ranks'.
    pub(super) counted_at: Option<Instant>,
    /// The id by which NCCL knows the process.
    pub(super) inner_pid: Pid,
    /// Whether CUDA graphs keep the process from closing a communicator.
    pub(super) is_held_by_graphs: bool,
    pub(super) known_bug: Option<&'static KnownBug>,

    /// The verdict on the process alone.
    pub(super) own: Conclusion,
    /// The verdict that applies if the other ranks have done their part.
    pub(super) without_peers: Option<Conclusion>,
    pub(super) wait: Option<CollectiveWait>,
    /// Whether that wait is on the host for other ranks, and is no poll for work on the GPU.
    pub(super) waits_on_host: bool,
    /// The progress that the process has made within a stall's length.
    pub(super) progress: Option<Progress>,
    /// Whether the thread that it depends on runs in one place or is starved, and so may only be slow.
    pub(super) may_compute: bool,
    /// Whether that thread wakes between sleeps, and no probe would show the calls that it makes then.
    pub(super) may_call_unseen: bool,
    /// Whether that thread waits for a request.
    pub(super) is_listening: bool,
    /// For how long no call is known to have achieved anything.
    pub(super) quiet: Nanos,
    /// Whether two snapshots were taken in that time, so that work on the host would have shown.
    pub(super) was_watched: bool,
    /// The user's frames of the thread that speaks for the process, innermost first.
    pub(super) place: Vec<CodeLocation>,
    /// What that thread does, and the innermost of the user's lines.
    pub activity: Activity,
    pub user_frame: Option<StackFrame>,
}

/// The same for all ranks of a job, and perhaps for the ranks of another job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum JobKey {
    Launcher { job: String, size: Option<u32> },
    Parent { boot_id: String, parent: u32 },
}

/// Wrappers and helpers inherit a rank's variables. Of those processes, the one with the greatest claim is the rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RankClaim {
    pub has_communicator: bool,
    pub uses_nccl: bool,
    /// Whether the process uses a GPU, or waits for other ranks without one.
    pub takes_part: bool,
    is_alive: bool,
    /// A wrapper starts the rank, and the rank starts helpers. So the oldest user of the GPU wins, or else the
    /// youngest process.
    seniority: i64,
}

/// A frame, without what differs between processes that run the same code.
#[derive(PartialEq, Eq)]
pub(super) enum CodeLocation {
    Python { function: String, line: u32 },
    Native { function: Option<String>, offset: u64 },
    Other,
}

/// What a thread does, in terms that other ranks may share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    InCall(CallName),
    OnHost(ThreadState),
    /// The thread is in no call of this family, and no snapshot shows more.
    InNoCall(Api),
}

impl Member {
    /// None if nothing suggests that the process is a rank.
    pub(in crate::diagnosis) fn of(
        found: &ProcessFindings,
        index: usize,
        placement: Placement,
    ) -> Option<Member> {
        let (cx, own) = (&found.context, found.conclusion());
        let (process, header) = (cx.process, &cx.timeline.header);
        let (collectives, uses_nccl) = (&process.collectives, cx.uses_nccl());
        let may_join =
            cx.mapped_apis().any(|api| api == Api::Nccl) && cx.uses_gpu() && !cx.has_only_loaded_cuda();
        let job_key = match Rank::job_of(&process.identity.env) {
            Some(job) => JobKey::Launcher { job, size: process.rank().and_then(|rank| rank.size) },
            None if uses_nccl || (may_join || cx.wait_on_host().is_some()) && !cx.is_launcher() => {
                JobKey::Parent { boot_id: header.boot_id.clone(), parent: process.identity.parent }
            }
            None => return None,
        };
        let (has_communicator, uses_gpu) = (!collectives.communicators.is_empty(), cx.uses_gpu());
        let seniority = if uses_gpu { -i64::from(process.pid) } else { i64::from(process.pid) };
        let is_probed =
            process.libraries.iter().all(|library| library.api != Api::Nccl || library.probed > 0);
        let is_traced = cx.sees_calls && is_probed && !process.entry_only;

        let only_waits =
            own.state() != Verdict::Compiling && (own.cause.is_device_wait() || !own.is_trouble());
        let wait = cx.collective_wait().filter(|_| only_waits);
        let tid = wait.as_ref().map(|wait| wait.tid).or_else(|| cx.key_tid());
        let view = tid.and_then(|tid| cx.thread_now(tid));
        let stack = view.and_then(|view| view.stack());
        let call = match wait.as_ref().map(|wait| &wait.call) {
            Some(Blocker::Call(call)) => Some(call),
            _ => tid.and_then(|tid| Some(cx.call_of(tid)?.name())),
        };
        let activity = match (call, view) {
            (Some(call), _) => Activity::InCall(call.clone()),
            (None, Some(view)) => Activity::OnHost(view.state()),
            (None, None) => Activity::InNoCall(cx.main_api()),
        };
        // A loop that polls may be caught on any of its lines, and then its place says nothing.
        let wanders = wait.as_ref().is_some_and(|wait| wait.polls)
            && view.is_some_and(|view| cx.seen_for(view.history.placed_since()) < cx.stall / 2);
        let outlook = tid.map(|tid| cx.chain(tid).outlook);
        let naps = |view: ThreadView| {
            view.wait_class() == WaitClass::Sleeping
                && view.history.asleep_since.is_none_or(|since| 2 * cx.seen_for(since) < cx.stall)
        };
        let nccl = process.surroundings.nccl.as_ref();
        // NCCL counts a collective once its launch has returned, or on some ranks in a host function before that.
        let launches_block =
            process.identity.env.get("CUDA_LAUNCH_BLOCKING").is_some_and(|it| it.trim() != "0");
        Some(Member {
            process: index,
            pid: cx.pid(),
            peer: cx.peer(),
            rank: rank(cx),
            is_only_sibling: matches!(job_key, JobKey::Parent { .. })
                && !uses_nccl
                && cx.wait_on_host().is_none(),
            is_making_communicator: cx.is_making_communicator(),
            job_key,
            claim: RankClaim {
                has_communicator: has_communicator || !cx.communicators().is_empty(),
                uses_nccl,
                takes_part: uses_gpu || wait.is_some(),
                is_alive: process.exit.is_none(),
                seniority,
            },
            may_use_nccl: uses_nccl || !cx.saw_everything() && cx.stacks().next().is_none(),
            sees_all_ranks: sees_all_ranks(cx),
            host: header.host.clone(),
            boot_id: header.boot_id.clone(),
            clock_uncertainty: placement.uncertainty_ns,
            stall: cx.stall,
            end: Instant(cx.now) + placement.offset_ns,
            exit: cx.exit_status(),
            ending: cx.timeline.ending,
            communicators: collectives.communicators.clone(),
            is_traced,
            saw_every_join: is_traced
                && cx.saw_everything()
                && !process.blind_spots.iter().any(may_hide_a_join)
                && !collectives.has_forgotten
                && collectives.communicators.values().all(|it| it.is_counted),
            held_back: collectives.held_back().collect(),
            unfinished: if has_communicator { unfinished(cx) } else { BTreeMap::new() },
            nccl: nccl.map(|(_, state)| state.clone()),
            counted_at: nccl.filter(|_| !launches_block).map(|(time, _)| *time + placement.offset_ns),
            inner_pid: Pid(process.identity.ns_pids.last().copied().unwrap_or(process.pid)),
            is_held_by_graphs: matches!(found.findings[0].reason, Reason::BehindGraphs { .. }),
            known_bug: cx.known_nccl_bug(),
            own,
            without_peers: found.without_peers.as_ref().map(|finding| finding.conclusion),
            progress: progress(cx, &own),
            may_compute: matches!(outlook, Some(Outlook::Spinning | Outlook::Starved)),
            may_call_unseen: !cx.sees_calls && view.is_some_and(naps),
            waits_on_host: wait.as_ref().is_some_and(|wait| matches!(wait.call, Blocker::OnHost { .. }))
                && !stack.is_some_and(|it| it.frames.iter().any(|frame| POLLS_FOR_COLLECTIVE.matches(frame))),
            is_listening: outlook == Some(Outlook::Listening),
            quiet: cx.age(cx.quiet_since()),
            was_watched: process.observed.previous_time >= Some(cx.quiet_since()),
            place: stack.filter(|_| !wanders).map(place).unwrap_or_default(),
            activity,
            user_frame: stack.and_then(Stack::user_frame).cloned(),
            wait,
        })
    }

    pub fn rank_number(&self) -> Option<u32> {
        self.rank.map(|rank| rank.rank)
    }

    /// The communicators in NCCL's own state.
    pub(super) fn read_communicators(&self) -> &[CommunicatorState] {
        self.nccl.as_ref().map_or(&[], |state| &state.communicators)
    }

    pub fn nccl_error(&self) -> Option<i32> {
        self.read_communicators().iter().find_map(|it| it.error)
    }

    /// The call of NCCL's that the rank waits in.
    pub fn nccl_call(&self) -> Option<&CallName> {
        let wait = self.wait.as_ref().filter(|wait| !wait.polls)?;
        if let Blocker::Call(call @ CallName { api: Api::Nccl, function: Some(_) }) = &wait.call {
            Some(call)
        } else {
            None
        }
    }

    /// Whether the rank has waited for long enough to count among the ranks that are held up.
    pub(super) fn is_waiting(&self) -> bool {
        // A slow rank has long waits of its own.
        let is_own =
            |wait: &CollectiveWait| !wait.needs_peers && self.progress.is_some() && wait.length < self.stall;
        self.wait.as_ref().is_some_and(|wait| wait.length >= self.stall / 2 && !is_own(wait))
    }

    /// Whether the rank has waited for a stall's length, and its own verdict says so.
    pub(super) fn is_stalled(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.length >= self.stall) && self.own.cause.is_device_wait()
    }

    pub(super) fn needs_peers(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.needs_peers)
    }

    /// The operation that the rank waits in on the host.
    pub fn host_operation(&self) -> Option<&str> {
        if let Blocker::OnHost { name, .. } = &self.wait.as_ref()?.call { Some(name) } else { None }
    }

    pub(super) fn is_at_rendezvous(&self) -> bool {
        self.wait
            .as_ref()
            .is_some_and(|wait| matches!(wait.call, Blocker::OnHost { is_rendezvous: true, .. }))
    }

    /// The operations that the rank may be waiting for, oldest first.
    pub(super) fn awaited_operations(&self) -> &[OperationRef] {
        self.wait.as_ref().map_or(&[], |wait| &wait.operations)
    }

    /// Whether the rank waits for time to pass or for a signal, and so is not receiving anything.
    pub(super) fn only_sleeps(&self) -> bool {
        let Activity::OnHost(ThreadState::Asleep(wait)) = &self.activity else { return false };
        matches!(wait.on, WaitOn::Sleep | WaitOn::Signal)
    }

    /// Whether the rank waits to close a communicator, and is not known to have given up on it.
    pub(super) fn is_leaving(&self) -> bool {
        let is_aborting = self.read_communicators().iter().any(|it| it.stage == CommunicatorStage::Aborting);
        self.wait.as_ref().is_some_and(|wait| wait.is_leaving) && !is_aborting
    }

    /// Whether the rank is alive, and in no state to finish what it has queued.
    pub(super) fn is_disabled(&self) -> bool {
        self.exit.is_none() && (self.own.cause.is_halt() || self.own.cause == Cause::DeadContext)
    }

    /// Whether an operation that the rank has issued is known to have finished.
    pub(super) fn has_finished(&self, operation: OperationRef) -> bool {
        self.unfinished
            .get(&(operation.communicator, operation.lane))
            .is_none_or(|&first| operation.sequence < first)
    }

    /// Whether two ranks are at the same place. A stack that was cut short is like any stack that it may be part of.
    pub(super) fn is_placed_like(&self, other: &Member) -> bool {
        self.place.iter().zip(&other.place).all(|(own, theirs)| own == theirs)
    }
}

/// Whether the process may have joined a communicator unseen during `spot`.
fn may_hide_a_join(spot: &BlindSpot) -> bool {
    match spot.why {
        Some(Blindness::NotProbed) => true,
        Some(Blindness::ProbesLate) => spot.may_concern(Api::Nccl),
        _ => false,
    }
}

/// What the launcher says, unless the launcher counts hosts or batch scripts, each of which has started several ranks.
fn rank(cx: &ProcessContext) -> Option<Rank> {
    let process = cx.process;
    let traced =
        process.collectives.communicators.values().rev().filter_map(|it| Some((it.id?, it.rank, it.size)));
    let read = cx.communicators().iter().map(|it| (it.hash, Some(it.rank), Some(it.size)));
    // The traced communicators come last, so that the oldest of those wins among equals.
    let sides: Vec<_> = read.chain(traced).collect();
    let largest = sides.iter().max_by_key(|(.., size)| *size);
    // A process that drives several GPUs is several of NCCL's ranks.
    let only = largest.filter(|(id, rank, _)| sides.iter().all(|other| other.0 != *id || other.1 == *rank));
    let by_nccl = only.and_then(|&(_, rank, size)| Some(Rank { rank: rank?, size }));
    match process.rank() {
        Some(Rank { size: size @ Some(_), .. }) if by_nccl.is_some_and(|it| it.size > size) => by_nccl,
        by_launcher => by_launcher.or(by_nccl),
    }
}

fn unfinished(cx: &ProcessContext) -> BTreeMap<(u64, Lane), u64> {
    let process = cx.process;
    let polled = cx.polls().filter_map(|(_, poll)| process.polled_operation(poll, &cx.timeline.dictionary));
    let queued = process.collectives.among(&process.streams.pending(Wanted::EVERYTHING));
    let mut first = BTreeMap::new();
    for OperationRef { communicator, lane, sequence } in
        queued.into_iter().chain(process.collectives.in_calls()).chain(polled)
    {
        // If this is the oldest operation that is remembered, the operations before it may be unfinished too.
        let remembered = process.collectives.communicators.get(&communicator);
        let before = remembered.and_then(|it| it.operation(lane, sequence.saturating_sub(1)));
        let sequence = before.map_or(0, |_| sequence);
        let known = first.entry((communicator, lane)).or_insert(sequence);
        *known = sequence.min(*known);
    }
    first
}

fn progress(cx: &ProcessContext, own: &Conclusion) -> Option<Progress> {
    if own.is_trouble() {
        return None;
    }
    if own.state() == Verdict::Compiling {
        return Some(Progress::Compiles);
    }
    if cx.completed_call_within(cx.stall) {
        return Some(Progress::CallsComplete(cx.main_api()));
    }
    cx.recent_host_progress(cx.stall)
}

fn place(stack: &Stack) -> Vec<CodeLocation> {
    let locate = |frame: &StackFrame| match frame {
        StackFrame::Python(frame) => {
            CodeLocation::Python { function: frame.function.clone(), line: frame.line }
        }
        StackFrame::Native(frame) => {
            CodeLocation::Native { function: frame.function.clone(), offset: frame.offset }
        }
        StackFrame::Other => CodeLocation::Other,
    };
    let own = stack.frames.iter().filter(|frame| frame.origin() == Origin::User && !frame.is_guessed());
    let own: Vec<_> = own.map(locate).collect();
    if own.is_empty() { stack.user_frame().map(locate).into_iter().collect() } else { own }
}

fn sees_all_ranks(cx: &ProcessContext) -> bool {
    let (process, timeline) = (cx.process, cx.timeline);
    let Some(rank @ Rank { size: Some(size), .. }) = process.rank() else { return false };
    let is_local = LOCAL_SIZES.iter().any(|name| process.identity.env.get(*name) == Some(&size.to_string()));
    // A process whose environment is unreadable may be any rank.
    let may_be_any_rank = |other: &Process| {
        other.exit.is_none()
            && other.rank().is_none()
            && other.has_api()
            && !timeline.header.roots.contains(&other.pid)
    };
    is_local
        && process.parent().is_some()
        && cx.ancestors().any(|ancestor| ancestor.rank() != Some(rank))
        && !timeline.processes().any(may_be_any_rank)
}
