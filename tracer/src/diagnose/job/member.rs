//! What a job's verdict needs to know of one process. It outlives the timeline, so that any number of traces
//! can be judged together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cuspy_format::catalogue::Api;
use cuspy_format::recording::Blindness;
use nix::sys::signal::Signal;

use crate::diagnose::case::Case;
use crate::diagnose::collective::Wait;
use crate::diagnose::{Finding, Verdict, rules};
use crate::event::{Ending, Nanos};
use crate::job::{Placement, Rank};
use crate::snapshot::{Origin, Stack, StackFrame};
use crate::timeline::{Communicator, Lane, Mark, Process, Wanted};

/// The variables that say how many ranks a host has.
const LOCAL_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "LOCAL_WORLD_SIZE"];

/// A process that may be a rank.
pub struct Member {
    /// The position of its report.
    pub report: usize,
    pub pid: u32,
    /// `python[11077]`
    pub title: String,
    /// By its launcher, or else by its largest communicator.
    pub rank: Option<Rank>,
    /// The same for all ranks of its job, and perhaps for those of another.
    pub family: String,
    /// Of the processes that inherit one rank, the one with the greatest claim is it.
    pub claim: (bool, bool, bool, bool, i64),
    pub uses_cuda: bool,
    /// Whether it uses NCCL, or that could not be seen.
    pub may_use_nccl: bool,
    /// Whether its launcher is followed and runs the whole job on this host, so that no living rank can be missed.
    pub sees_all_ranks: bool,

    pub host: String,
    pub boot_id: String,
    pub uncertainty: Option<Nanos>,
    pub stall: Nanos,
    /// The last moment that is known of it, on the clock of the earliest trace.
    pub end: Nanos,
    pub exit: Option<Departure>,
    /// Why its trace ends, once that has.
    pub ending: Option<Ending>,

    pub communicators: BTreeMap<u64, Arc<Communicator>>,
    /// Whether NCCL's calls are traced.
    pub is_traced: bool,
    /// Whether it has joined no communicator that cannot be told from the others.
    pub saw_every_join: bool,
    /// The operations in groups that it has not ended.
    pub held_back: BTreeSet<Mark>,
    /// The first operation of each lane that is not known to have finished.
    unfinished: BTreeMap<(u64, Lane), u64>,

    /// The verdict on it alone.
    pub own: Finding,
    /// What that comes to if the other ranks have done their part.
    pub without_peers: Option<Finding>,
    pub wait: Option<Wait>,
    /// How it has got on within a stall's length, if it has.
    pub progress: Option<String>,
    /// For how long it is known to have got nothing done with CUDA.
    pub quiet: Nanos,
    /// Whether two snapshots have been taken in that time, so that work on the host would have shown.
    pub was_watched: bool,
    /// The user's frames of the thread that speaks for it, innermost first.
    pub place: Vec<String>,
    /// What that thread does, in words that other ranks may share.
    pub doing: String,
}

/// The end of a process, by its wait status if that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure(Option<i32>);

impl Departure {
    fn signal(self) -> Option<i32> {
        self.0.filter(|&status| libc::WIFSIGNALED(status)).map(|status| libc::WTERMSIG(status))
    }

    /// Whether it was ended in the way that launchers, schedulers and people end a whole job.
    pub fn was_asked_for(self) -> bool {
        matches!(self.signal(), Some(libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGALRM))
    }

    pub fn is_failure(self) -> bool {
        self.0.is_some_and(|status| status != 0)
    }

    /// `was killed by SIGKILL`
    pub fn words(self) -> String {
        match (self.signal(), self.0) {
            (Some(number), _) => match Signal::try_from(number) {
                Ok(signal) => format!("was killed by {signal}"),
                Err(_) => format!("was killed by signal {number}"),
            },
            (None, Some(status)) => format!("exited with status {}", libc::WEXITSTATUS(status)),
            (None, None) => "ended".into(),
        }
    }
}

impl Member {
    /// None if nothing suggests that the process is a rank.
    pub fn of(case: &Case, own: &Finding, report: usize, placement: Placement) -> Option<Member> {
        let (process, header) = (case.process, &case.timeline.header);
        let (collectives, uses_cuda, uses_nccl) = (&process.collectives, case.uses_cuda(), case.uses_nccl());
        let has_communicator = !collectives.communicators.is_empty();
        let family = match Rank::job_of(&process.identity.env) {
            Some(job) => format!("{job} {:?}", process.rank().and_then(|rank| rank.size)),
            None if uses_nccl => {
                format!("{} {}", header.boot_id, process.identity.parent)
            }
            None => return None,
        };
        let is_unprobed = process.blind_spots.iter().any(|spot| {
            spot.why == Some(Blindness::NotProbed) || spot.until.is_some() && spot.detail.contains("nccl")
        });
        let is_probed =
            process.libraries.iter().all(|library| library.api != Api::Nccl || library.probed > 0);
        let is_traced = case.sighted && is_probed && !process.entry_only;

        let is_only_waiting = own.verdict != Some(Verdict::Compiling)
            && (rules::WAITS.contains(&own.cause) || !own.verdict.is_some_and(Verdict::is_trouble));
        let wait = case.collective_wait().filter(|_| is_only_waiting);
        let lead = match &wait {
            Some(wait) => Some(wait.tid),
            None => {
                case.open_calls().first().map(|call| call.tid).or(case.lead().map(|seen| seen.thread.tid))
            }
        };
        let seen = lead.and_then(|tid| case.seen_now(tid));
        let stack = seen.and_then(|seen| seen.thread.stack.as_ref());
        let call = wait
            .as_ref()
            .map(|wait| wait.call.as_str())
            .or(lead.and_then(|tid| Some(case.call_of(tid)?.name())));
        let doing = call.map(|call| format!("in {call}")).or(lead.map(|tid| case.doing(tid)));
        let at = stack.and_then(Stack::user_frame).map(|frame| format!(", at {frame}")).unwrap_or_default();
        let age = i64::from(process.pid);
        Some(Member {
            report,
            pid: process.pid,
            title: case.title(),
            rank: rank(process),
            family,
            // A wrapper starts the rank, and the rank starts helpers.
            claim: (
                has_communicator,
                uses_nccl,
                uses_cuda,
                process.exit.is_none(),
                if uses_cuda { -age } else { age },
            ),
            uses_cuda,
            may_use_nccl: uses_nccl
                || !case.saw_everything() && case.threads().all(|seen| seen.thread.stack.is_none()),
            sees_all_ranks: sees_all_ranks(case),
            host: header.host.clone(),
            boot_id: header.boot_id.clone(),
            uncertainty: placement.uncertainty_ns,
            stall: case.stall,
            end: case.now.saturating_add(placement.offset_ns),
            exit: process.exit.map(|exit| Departure(exit.status)),
            ending: case.timeline.ending,
            communicators: collectives.communicators.clone(),
            is_traced,
            saw_every_join: is_traced
                && case.saw_everything()
                && !is_unprobed
                && !collectives.has_forgotten
                && collectives.communicators.values().all(|it| it.is_counted),
            held_back: collectives.held_back().collect(),
            unfinished: if has_communicator { unfinished(process) } else { BTreeMap::new() },
            own: own.clone(),
            without_peers: (own.cause == rules::COLLECTIVE_WAIT)
                .then(|| rules::without_peers(case))
                .flatten(),
            progress: progress(case, own, stack),
            quiet: case.age(case.quiet_since()),
            was_watched: process.observed.previous_time >= Some(case.quiet_since()),
            place: stack.map(place).unwrap_or_default(),
            doing: doing.unwrap_or_else(|| "in no CUDA call".into()) + &at,
            wait,
        })
    }

    /// Whether it has waited for long enough to count among those that are held up.
    pub fn is_waiting(&self) -> bool {
        // A slow rank has long waits of its own.
        let is_own = |wait: &Wait| !wait.involves_nccl && self.progress.is_some() && wait.length < self.stall;
        self.wait.as_ref().is_some_and(|wait| wait.length >= self.stall / 2 && !is_own(wait))
    }

    /// Whether it has waited for a stall's length, and has been looked at meanwhile.
    pub fn is_stalled(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.length >= self.stall)
            && rules::WAITS.contains(&self.own.cause)
    }

    pub fn waits_in_nccl(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.involves_nccl)
    }

    /// Whether it waits to close a communicator.
    pub fn is_leaving(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.is_leaving)
    }

    pub fn is_in_trouble(&self) -> bool {
        self.own.verdict.is_some_and(Verdict::is_trouble)
    }

    /// Whether it is in no state to finish what it has begun.
    pub fn is_disabled(&self) -> bool {
        self.exit.is_none() && rules::DISABLING.contains(&self.own.cause)
    }

    /// Whether an operation that it has issued is known to have finished.
    pub fn has_finished(&self, mark: Mark) -> bool {
        self.unfinished.get(&(mark.communicator, mark.lane)).is_none_or(|&first| mark.sequence < first)
    }

    /// A stack that was cut short is like any that it may be part of.
    pub fn is_placed_like(&self, other: &Member) -> bool {
        self.place.iter().zip(&other.place).all(|(own, theirs)| own == theirs)
    }
}

/// What its launcher says, unless that counts hosts or batch scripts, each of which has started several ranks.
fn rank(process: &Process) -> Option<Rank> {
    let shared = || process.collectives.communicators.values().filter(|it| it.id.is_some());
    let largest = shared().rev().max_by_key(|it| it.size);
    // A process that drives several GPUs is several of NCCL's ranks.
    let only = largest.filter(|largest| shared().all(|it| it.id != largest.id || it.rank == largest.rank));
    let by_nccl = only.and_then(|it| Some(Rank { rank: it.rank?, size: it.size }));
    match process.rank() {
        Some(Rank { size: size @ Some(_), .. }) if by_nccl.is_some_and(|it| it.size > size) => by_nccl,
        by_launcher => by_launcher.or(by_nccl),
    }
}

fn unfinished(process: &Process) -> BTreeMap<(u64, Lane), u64> {
    let queued = process.collectives.among(&process.streams.pending(Wanted::EVERYTHING));
    let mut first = BTreeMap::new();
    for Mark { communicator, lane, sequence } in queued.into_iter().chain(process.collectives.in_calls()) {
        // If this is the oldest that is remembered, those before it may be unfinished too.
        let remembered = process.collectives.communicators.get(&communicator);
        let before = remembered.and_then(|it| it.operation(lane, sequence.saturating_sub(1)));
        let sequence = before.map_or(0, |_| sequence);
        let known = first.entry((communicator, lane)).or_insert(sequence);
        *known = sequence.min(*known);
    }
    first
}

fn progress(case: &Case, own: &Finding, stack: Option<&Stack>) -> Option<String> {
    if own.verdict.is_some_and(Verdict::is_trouble) {
        return None;
    }
    if own.verdict == Some(Verdict::Compiling) {
        return Some("it is compiling".into());
    }
    if case.process.last_activity.is_some_and(|time| case.age(time) < case.stall) {
        return Some("its CUDA calls are completing".into());
    }
    // MPI waits by spinning through much of its code.
    let from = case.snapshot_time().saturating_sub(case.stall);
    let spins_in_mpi = stack.is_some_and(|stack| stack.passes_through("libmpi"))
        && case.principals().all(|seen| seen.watch.last_io.is_none_or(|(_, end)| end < from));
    case.host_progress(from).filter(|_| !spins_in_mpi)
}

fn place(stack: &Stack) -> Vec<String> {
    let words = |frame: &StackFrame| match frame {
        StackFrame::Python(frame) => format!("{} {}", frame.function, frame.line),
        StackFrame::Native(frame) => format!("{:?} {:#x}", frame.function, frame.offset),
        StackFrame::Other => String::new(),
    };
    let own = stack.frames.iter().filter(|frame| frame.origin() == Origin::User && !frame.is_guessed());
    let own: Vec<_> = own.map(words).collect();
    if own.is_empty() { stack.user_frame().map(words).into_iter().collect() } else { own }
}

fn sees_all_ranks(case: &Case) -> bool {
    let (process, timeline) = (case.process, case.timeline);
    let Some(rank @ Rank { size: Some(size), .. }) = process.rank() else { return false };
    let is_local = LOCAL_SIZES.iter().any(|name| process.identity.env.get(*name) == Some(&size.to_string()));
    let parent = |process: &Process| timeline.process(process.parent()?);
    let ancestors = std::iter::successors(parent(process), |process| parent(process));
    // A process whose environment is unreadable may be any rank.
    let is_nameless = |other: &Process| other.exit.is_none() && other.rank().is_none() && other.has_api();
    is_local
        && ancestors.take(64).any(|ancestor| ancestor.rank() != Some(rank))
        && !timeline
            .processes()
            .any(|other| !timeline.header.roots.contains(&other.pid) && is_nameless(other))
}
