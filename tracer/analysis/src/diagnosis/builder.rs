//! Gathers the verdicts of one trace or many, and judges the jobs that run across them.

use std::collections::{BTreeMap, BTreeSet};

use cuspy_format::event::{Nanos, Subject};
use cuspy_format::{Instant, Pid};

use super::blind::{self, HostClock};
use super::finding::Finding;
use super::job::{self, JobShare, JobVerdict, Member};
use super::model::ProcessContext;
use super::{Blind, Cause, Conclusion, rules};
use crate::placement::Placement;
use crate::timeline::Timeline;

/// So many processes that are not listed may have a blind spot in a report.
const MAX_UNSEEN: usize = 8;

/// The verdicts on processes and jobs.
#[non_exhaustive]
pub struct Diagnosis {
    /// The processes that use a GPU or are in trouble, or else those that were named. Trouble comes first.
    pub processes: Vec<ProcessVerdict>,
    /// The jobs of many ranks that those processes belong to. Trouble comes first.
    pub jobs: Vec<JobVerdict>,
    /// What could not be seen.
    pub blind_spots: Vec<Blind>,
    /// The moment that the diagnosis is about, on the clock of the earliest trace.
    pub time: Instant,
    /// How long without progress counts as a stall.
    pub stall: Nanos,
    /// How many entries and returns were lost.
    pub lost_events: u64,
}

/// The verdict on one process, in the light of its job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProcessVerdict {
    /// The process.
    pub pid: Pid,
    /// Its trace, counted from 0 in the order of adding.
    pub trace: usize,
    /// Its state, and the cause.
    pub conclusion: Conclusion,
    /// Its rank.
    pub rank: Option<u32>,
    /// Its job's position in [`Diagnosis::jobs`].
    pub job: Option<usize>,
    /// Whether its job's verdict points at it.
    pub is_odd: bool,
    /// Its position among all the [`ProcessFindings`] that the builder has given.
    #[doc(hidden)]
    pub index: usize,
    /// Whether [`ProcessFindings::without_peers`] replaces its first finding.
    #[doc(hidden)]
    pub is_stuck_alone: bool,
    #[doc(hidden)]
    pub job_share: JobShare,
}

/// What the rules found in one process alone. It refers to the timeline, so it is put into words at once.
#[doc(hidden)]
pub struct ProcessFindings<'a> {
    pub context: ProcessContext<'a>,
    /// The finding that gives the verdict, and then the remarks.
    pub findings: Vec<Finding<'a>>,
    /// For a wait on other ranks: the finding that applies if those ranks have done their part.
    pub without_peers: Option<Finding<'a>>,
    /// The rank by the launcher's variables. The job's verdict may correct it.
    pub rank: Option<u32>,
}

/// Builds a diagnosis from any number of traces. It keeps no timeline, so the traces need not fit in memory together.
#[derive(Default)]
pub struct DiagnosisBuilder {
    verdicts: Vec<ProcessVerdict>,
    /// One for each verdict.
    listings: Vec<Listing>,
    members: Vec<Member>,
    blind_spots: Vec<Blind>,
    /// By boot id.
    clocks: BTreeMap<String, HostClock>,
    traces: usize,
    time: Instant,
    stall: Option<Nanos>,
    lost_events: u64,
}

struct Listing {
    /// Whether the process is worth listing even if it is in no job.
    is_listed: bool,
    since: Nanos,
    blind_spots: Vec<Blind>,
}

impl DiagnosisBuilder {
    /// Judges every process of a trace by itself, as of `timeline.now`.
    pub fn add(&mut self, timeline: &Timeline, stall: Nanos, placement: Placement) {
        self.add_with_findings(timeline, stall, placement);
    }

    /// Does the same, and gives the findings of the processes that the diagnosis may list.
    #[doc(hidden)]
    pub fn add_with_findings<'a>(
        &mut self,
        timeline: &'a Timeline,
        stall: Nanos,
        placement: Placement,
    ) -> Vec<ProcessFindings<'a>> {
        let mut judged: Vec<_> = timeline
            .processes()
            .map(|process| judge(ProcessContext::new(timeline, process, stall)))
            .collect();
        judged.sort_by_key(|found| (found.context.pid(), found.context.process.since));
        let are_listed = worth_listing(timeline, &judged);
        let trace = self.traces;
        let place = |spot: Blind| {
            let shift = |time: Instant| time + placement.offset_ns;
            Blind { from: spot.from.map(shift), until: spot.until.map(shift), trace: Some(trace), ..spot }
        };
        let unlisted = judged.iter().zip(&are_listed).filter(|(_, is_listed)| !**is_listed);
        if timeline.header.subject == Subject::Command && !judged.iter().any(|it| it.context.uses_gpu()) {
            // Any of the command's descendants that could not be probed may be the one that used the GPU.
            let unseen = unlisted.filter_map(|(ProcessFindings { context: cx, .. }, _)| {
                Some(place(Blind::of(Some(cx.pid()), cx.process.out_of_reach()?)))
            });
            self.blind_spots.extend(unseen.take(MAX_UNSEEN));
        }
        let mut kept = Vec::new();
        for (found, is_listed) in judged.into_iter().zip(are_listed) {
            let (cx, index) = (&found.context, self.verdicts.len());
            let member = Member::of(&found, index, placement);
            if !is_listed && member.is_none() {
                continue;
            }
            let blind_spots =
                cx.process.blind_spots.iter().map(|spot| place(Blind::of(Some(cx.pid()), spot)));
            self.listings.push(Listing {
                is_listed,
                since: cx.process.since,
                blind_spots: blind_spots.collect(),
            });
            self.verdicts.push(ProcessVerdict {
                pid: cx.pid(),
                trace,
                conclusion: found.conclusion(),
                rank: found.rank,
                job: None,
                is_odd: false,
                index,
                is_stuck_alone: false,
                job_share: JobShare::None,
            });
            self.members.extend(member);
            kept.push(found);
        }
        self.blind_spots.extend(blind::of_trace(timeline).map(place));
        let clock = HostClock { host: timeline.header.host.clone(), uncertainty: placement.uncertainty_ns };
        self.clocks.insert(timeline.header.boot_id.clone(), clock);
        self.traces += 1;
        self.time = self.time.max(Instant(timeline.now) + placement.offset_ns);
        self.stall.get_or_insert(stall);
        self.lost_events = self.lost_events.saturating_add(timeline.lost);
        kept
    }

    /// Builds the diagnosis from the timelines added so far.
    pub fn finish(self) -> Diagnosis {
        let DiagnosisBuilder { mut verdicts, listings, members, mut blind_spots, clocks, .. } = self;
        let jobs = job::judge(members, &mut verdicts);
        let mut listed: Vec<_> = verdicts.into_iter().zip(listings).collect();
        listed.retain(|(verdict, listing)| listing.is_listed || verdict.job.is_some());
        // A culprit comes before the processes that only wait for it.
        listed.sort_by_key(|(ProcessVerdict { conclusion, is_odd, job, rank, pid, .. }, listing)| {
            let blame = (conclusion.state().sort_key(), !is_odd, conclusion.cause.is_victim());
            (blame, *job, *rank, *pid, listing.since)
        });
        let (processes, listings): (Vec<_>, Vec<_>) = listed.into_iter().unzip();
        blind_spots.extend(blind::of_clocks(clocks.into_values().collect()));
        blind_spots.extend(listings.into_iter().flat_map(|listing| listing.blind_spots));
        let (time, stall, lost_events) = (self.time, self.stall.unwrap_or(0), self.lost_events);
        Diagnosis { processes, jobs, blind_spots, time, stall, lost_events }
    }
}

impl ProcessFindings<'_> {
    pub(super) fn conclusion(&self) -> Conclusion {
        self.findings[0].conclusion
    }
}

fn judge(context: ProcessContext) -> ProcessFindings {
    let findings = rules::apply(&context);
    let without_peers = match findings[0].conclusion.cause {
        Cause::CollectiveWait => rules::without_peers(&context),
        _ => None,
    };
    let rank = context.process.rank().filter(|rank| rank.size != Some(1)).map(|rank| rank.rank);
    ProcessFindings { context, findings, without_peers, rank }
}

/// For each process, whether it is listed even if it is in no job.
fn worth_listing(timeline: &Timeline, judged: &[ProcessFindings]) -> Vec<bool> {
    let (mut launchers, mut above_gpu_users) = (BTreeSet::new(), BTreeSet::new());
    for ProcessFindings { context: cx, rank, .. } in judged.iter().filter(|found| found.context.uses_gpu()) {
        above_gpu_users.extend(cx.ancestor_pids());
        // A launcher gives the GPU no work, but it may load the libraries, as `mpirun` does to learn the topology.
        let launchers_of_rank = cx.ancestors().filter(|ancestor| {
            let uses_device = ancestor.streams.launches > 0 || ancestor.ledger.peak > 0;
            rank.is_some() && ancestor.rank() != cx.process.rank() && !uses_device
        });
        launchers.extend(launchers_of_rank.map(|launcher| Pid(launcher.pid)));
    }
    let has_real_user = judged.iter().any(|it| it.context.uses_gpu() && !it.context.has_only_loaded_cuda());
    let stands_out = |found: &ProcessFindings| {
        let conclusion = found.conclusion();
        let only_waits = !conclusion.is_trouble() || conclusion.cause.is_host_wait();
        let is_launcher = launchers.contains(&found.context.pid()) && only_waits;
        // A server's engine is a link in the chain to its stuck worker.
        let is_link = conclusion.cause.is_victim() && above_gpu_users.contains(&found.context.pid());
        let is_bystander = has_real_user && found.context.has_only_loaded_cuda() && !is_link;
        !is_launcher && (found.context.uses_gpu() && !is_bystander || conclusion.is_trouble())
    };
    let none_stands_out = !judged.iter().any(stands_out);
    let header = &timeline.header;
    let answers_the_user = |pid: Pid| {
        header.roots.contains(&pid.0)
            && (none_stands_out || header.subject == Subject::Processes && !above_gpu_users.contains(&pid))
    };
    judged.iter().map(|found| stands_out(found) || answers_the_user(found.context.pid())).collect()
}
