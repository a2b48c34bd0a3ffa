//! One job at the moment of judgement: which ranks wait, for what, and for whom. The job rules ask this.

use std::collections::{BTreeMap, BTreeSet};

use cuspy_format::event::{Ending, Nanos};
use cuspy_format::{Instant, Pid};

use super::collectives::{CollectiveInstance, match_operations};
use super::counts::{Tally, tally};
use super::member::Member;
use crate::SECOND;
use crate::diagnosis::rules::PATIENCE;
use crate::timeline::Lane;

/// A trace that is still being written lags by less than this.
const LAG: Nanos = 5 * SECOND;
/// A job's size comes from the target, so only this many of the ranks that were not seen are listed.
const MAX_NOT_SEEN: usize = 1 << 16;

/// What became of a member while the others waited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The member was alive, if only until the whole job was ended.
    Present,
    /// The member ended, and the others went on waiting.
    Dead,
    /// The member's trace breaks off, as when its host or its cgroup goes down.
    TraceCut,
    /// The member's trace ends too early to say anything about the stall.
    TraceTooShort,
}

/// A member that holds the others up, and is not held up itself.
#[derive(Clone, Copy)]
pub struct Suspect {
    pub member: usize,
    /// The operation that lacks the member. None if the member is known only to be at another place in the code.
    pub collective: Option<usize>,
}

pub struct JobContext<'a> {
    pub members: &'a [Member],
    pub size: Option<u32>,
    pub not_seen: Vec<u32>,
    /// How many ranks there are, seen or not.
    pub rank_count: usize,
    /// How far the times of two members may be wrong against each other.
    pub clock_uncertainty: Option<Nanos>,
    pub collectives: Vec<CollectiveInstance>,
    /// For each member, the collectives that the member may be waiting for, oldest first.
    pub awaited: Vec<Vec<usize>>,
    /// For each member, whether traced calls account for all of those.
    are_matched: Vec<bool>,
    pub tallies: Vec<Tally>,
    /// The members that have waited for a stall's length.
    pub stalled: Vec<usize>,
    /// For each member, the first collective that the member has long waited for and that lacks some rank.
    pub holdups: Vec<Option<usize>>,
    pub suspects: Vec<Suspect>,
    /// When the longest of those waits began, and until when any is known to have lasted.
    pub began: Instant,
    pub until: Instant,
}

impl<'a> JobContext<'a> {
    pub fn new(members: &'a [Member]) -> Self {
        let size = members.iter().filter_map(|member| member.rank?.size).max();
        let ranks: Vec<_> = members.iter().filter_map(|member| Some(member.rank?.rank)).collect();
        let limit = size.unwrap_or(ranks.last().copied().unwrap_or(0));
        // A member whose rank is unknown may be any of the ranks that are not accounted for.
        let unaccounted = (limit as usize).saturating_sub(ranks.partition_point(|&rank| rank < limit));
        let missing = unaccounted.saturating_sub(members.len() - ranks.len());
        let rank_count = members.len() + missing;
        let not_seen = (0..limit).filter(|rank| missing > 0 && ranks.binary_search(rank).is_err());
        let not_seen: Vec<_> = not_seen.take(MAX_NOT_SEEN).collect();
        let stalled: Vec<_> = (0..members.len()).filter(|&index| members[index].is_stalled()).collect();
        let start = |member: &Member| {
            Instant(member.end.0.saturating_sub(member.wait.as_ref().map_or(0, |it| it.length)))
        };
        let (collectives, awaited) = if stalled.is_empty() && members.iter().any(|it| it.exit.is_none()) {
            (Vec::new(), vec![Vec::new(); members.len()])
        } else {
            match_operations(members, size.is_some() && not_seen.is_empty())
        };
        let is_matched = |(member, awaited): (&Member, &Vec<usize>)| {
            !awaited.is_empty() && awaited.len() == member.awaited_operations().len()
        };
        let mut job = JobContext {
            members,
            size,
            not_seen,
            rank_count,
            clock_uncertainty: clock_uncertainty(members),
            collectives,
            are_matched: members.iter().zip(&awaited).map(is_matched).collect(),
            awaited,
            tallies: Vec::new(),
            began: stalled.iter().map(|&index| start(&members[index])).min().unwrap_or_default(),
            until: stalled.iter().map(|&index| members[index].end).max().unwrap_or_default(),
            stalled,
            holdups: vec![None; members.len()],
            suspects: Vec::new(),
        };
        if !job.stalled.is_empty() {
            job.tallies = tally(members, job.began);
            job.add_gaps_in_counts();
            job.holdups = job.find_holdups();
            job.suspects = job.suspects_by_sequence();
            if job.suspects.is_empty() {
                job.suspects = job.suspects_by_place();
            }
            if job.suspects.is_empty() {
                job.suspects = job.latecomers();
            }
        }
        job
    }

    pub fn fate(&self, index: usize) -> Fate {
        let Member { end, stall, exit, ending, .. } = self.members[index];
        let (outlived, witnessed) = (self.until.since(end), end.since(self.began));
        match exit {
            // When a job is cancelled, a rank that sleeps ends at once, while a rank that spins in the driver may not.
            Some(exit) if exit.is_cancellation() && witnessed >= stall => Fate::Present,
            Some(_) if outlived > stall / 2 => Fate::Dead,
            _ if witnessed >= stall / 2 || self.stalled.is_empty() => Fate::Present,
            None if ending == Some(Ending::Cut) && outlived >= LAG => Fate::TraceCut,
            _ => Fate::TraceTooShort,
        }
    }

    /// Whether the stall has lasted for so long that no further snapshot is waited for.
    pub fn is_overdue(&self, member: &Member) -> bool {
        self.until.since(self.began) >= member.stall.saturating_add(PATIENCE)
    }

    /// The processes that NCCL knows to have ended and that no trace holds, each with a member on the same host.
    pub fn ended_peers(&self) -> Vec<(usize, Pid)> {
        let mut ended = BTreeMap::new();
        for (index, member) in self.members.iter().enumerate() {
            for &pid in member.nccl.iter().flat_map(|state| &state.ended_peers) {
                ended.entry((&member.host, pid)).or_insert((index, pid));
            }
        }
        for member in self.members {
            ended.remove(&(&member.host, member.inner_pid));
        }
        ended.into_values().collect()
    }

    /// Whether no rank is missing from the job, or from any communicator. The job's size may be unknown.
    pub fn is_seen_whole(&self) -> bool {
        self.not_seen.is_empty() && self.tallies.iter().all(|tally| tally.is_complete)
    }

    /// Whether the counts of every member were compared, and no rank of any communicator differs.
    pub fn do_counts_agree(&self) -> bool {
        let counted: BTreeSet<_> = self.tallies.iter().flat_map(Tally::members).collect();
        counted.len() == self.members.len() && self.tallies.iter().all(|tally| tally.groups.len() == 1)
    }

    pub fn is_gone(&self, index: usize) -> bool {
        matches!(self.fate(index), Fate::Dead | Fate::TraceCut)
    }

    /// Whether the member is still alive, and held up.
    pub fn is_waiting(&self, index: usize) -> bool {
        self.members[index].is_waiting() && self.fate(index) == Fate::Present
    }

    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&index| self.is_waiting(index))
    }

    /// The members that have not issued an operation, or cannot finish it.
    pub fn lacking(&self, collective: usize) -> impl Iterator<Item = usize> {
        let CollectiveInstance { behind, arrived, name, .. } = &self.collectives[collective];
        let unfinished =
            arrived.iter().filter(|it| !it.has_finished && name.lane != Lane::Leave).map(|it| it.member);
        let behind =
            behind.iter().map(|(index, _)| *index).filter(|&index| self.fate(index) != Fate::TraceTooShort);
        behind.chain(unfinished.filter(|&index| self.is_gone(index) || self.members[index].is_disabled()))
    }

    /// Whether every rank that takes part in an operation is known to have issued it.
    pub fn is_issued_by_all(&self, collective: usize) -> bool {
        let CollectiveInstance { is_complete, behind, arrived, .. } = &self.collectives[collective];
        *is_complete
            && behind.is_empty()
            && arrived.iter().all(|it| self.fate(it.member) != Fate::TraceTooShort)
    }

    /// Whether sequence numbers account for everything that the member waits for.
    pub fn is_matched(&self, index: usize) -> bool {
        self.are_matched[index]
    }

    /// Whether every operation that the member waits for has finished on all other ranks. The member then waits for
    /// something else.
    pub fn is_stuck_alone(&self, index: usize) -> bool {
        let is_over = |&collective: &usize| {
            let mut others = self.collectives[collective].arrived.iter().filter(|it| it.member != index);
            self.is_issued_by_all(collective) && others.all(|it| it.has_finished)
        };
        let mut awaited =
            self.awaited[index].iter().filter(|&&it| self.collectives[it].name.lane != Lane::Leave);
        self.is_matched(index) && awaited.all(is_over)
    }

    /// Where traced calls do not say what a member waits for, takes the collectives that it has launched and others have not.
    fn add_gaps_in_counts(&mut self) {
        let tallies = self.tallies.iter().enumerate();
        let mut gaps: Vec<_> = tallies.filter_map(|(position, tally)| tally.first_gap(position)).collect();
        // The order of a member's collectives on different communicators is unknown, so a rank that stays away comes first.
        gaps.sort_by_cached_key(|gap| gap.behind.iter().all(|(index, _)| self.is_waiting(*index)));
        for gap in gaps {
            for member in gap.arrived.iter().map(|it| it.member) {
                let waits_for_gpu = self.is_waiting(member) && !self.members[member].waits_on_host;
                if waits_for_gpu && !self.is_matched(member) {
                    self.awaited[member].push(self.collectives.len());
                }
            }
            self.collectives.push(gap);
        }
    }

    fn find_holdups(&self) -> Vec<Option<usize>> {
        let lacks: Vec<_> = (0..self.collectives.len()).map(|it| self.lacking(it).next().is_some()).collect();
        let first = |index: usize| self.awaited[index].iter().copied().find(|&it| lacks[it]);
        let mut holdups: Vec<_> =
            (0..self.members.len()).map(|index| first(index).filter(|_| self.is_waiting(index))).collect();
        // A rank that leaves before it has done its part waits for the others only because they wait for that rank.
        let is_exit = |collective: usize| self.collectives[collective].name.lane == Lane::Leave;
        let unfinished: BTreeSet<_> = holdups.iter().flatten().copied().filter(|&it| !is_exit(it)).collect();
        for index in unfinished.into_iter().flat_map(|collective| self.lacking(collective)) {
            holdups[index].take_if(|collective| is_exit(*collective));
        }
        holdups
    }

    fn suspects_by_sequence(&self) -> Vec<Suspect> {
        let (mut suspects, mut examined) = (BTreeMap::new(), vec![false; self.collectives.len()]);
        for &collective in self.holdups.iter().flatten() {
            if std::mem::replace(&mut examined[collective], true) {
                continue;
            }
            // Hosts run ahead of their GPUs, so a rank that is behind may be waiting for an earlier operation.
            let is_free = |&index: &usize| {
                let is_on_host = self.members[index].waits_on_host;
                self.holdups[index].is_none()
                    && (!self.is_waiting(index) || is_on_host || self.is_stuck_alone(index))
            };
            for member in self.lacking(collective).filter(is_free) {
                suspects.entry(member).or_insert(Suspect { member, collective: Some(collective) });
            }
        }
        // If another rank stays away, a rank that waited like the rest until a watchdog ended it is a victim.
        let gave_up = |index: usize| self.is_gone(index) && self.members[index].is_stalled();
        if suspects.keys().any(|&index| !gave_up(index) && self.members[index].progress.is_none()) {
            suspects.retain(|&index, _| !gave_up(index));
        }
        suspects.into_values().collect()
    }

    /// The members that have only just issued what the rest wait for. Their GPUs may not have reached it yet.
    fn latecomers(&self) -> Vec<Suspect> {
        let awaited = self.stalled.iter().flat_map(|&index| &self.awaited[index]).copied();
        let mut late = BTreeMap::new();
        for collective in awaited.collect::<BTreeSet<_>>().into_iter().filter(|&it| self.is_issued_by_all(it))
        {
            let unfinished = self.collectives[collective].arrived.iter().filter(|it| !it.has_finished);
            for member in unfinished.map(|it| it.member) {
                if !self.is_waiting(member) && self.members[member].progress.is_some() {
                    late.entry(member).or_insert(Suspect { member, collective: Some(collective) });
                }
            }
        }
        late.into_values().collect()
    }

    /// Without sequence numbers: the members that do not wait while the rest do.
    fn suspects_by_place(&self) -> Vec<Suspect> {
        let is_accounted_for = |&index: &usize| {
            self.is_matched(index) && self.awaited[index].iter().all(|&it| self.collectives[it].is_complete)
        };
        let unexplained: Vec<_> =
            self.stalled.iter().copied().filter(|index| !is_accounted_for(index)).collect();
        let is_collective = |&index: &usize| self.members[index].needs_peers();
        // A few ranks that wait for the GPU while the many do not may be the odd ones themselves.
        if unexplained.is_empty()
            || !unexplained.iter().any(is_collective) && 2 * self.waiting().count() < self.members.len()
        {
            return Vec::new();
        }
        let has_numbers = unexplained.iter().all(|&index| self.is_matched(index));
        let may_be_joining = unexplained.iter().any(is_collective);
        let others = (0..self.members.len()).filter(|&index| {
            let member = &self.members[index];
            let is_cleared = has_numbers && member.saw_every_join || !member.may_use_nccl && !may_be_joining;
            !self.is_waiting(index) && self.fate(index) != Fate::TraceTooShort && !is_cleared
        });
        others.map(|member| Suspect { member, collective: None }).collect()
    }

    /// For each member, whether it is one of `ends` or its wait leads to one.
    pub fn leading_to(&self, ends: &[usize]) -> Vec<bool> {
        let mut leads = vec![false; self.members.len()];
        ends.iter().for_each(|&index| leads[index] = true);
        loop {
            let is_held = |(index, collective): (usize, &CollectiveInstance)| {
                let unfinished = collective.arrived.iter().filter(|it| !it.has_finished).map(|it| it.member);
                !collective.is_complete || self.lacking(index).chain(unfinished).any(|party| leads[party])
            };
            let held: Vec<_> = self.collectives.iter().enumerate().map(is_held).collect();
            let follows = |&index: &usize| {
                !leads[index] && (!self.is_matched(index) || self.awaited[index].iter().any(|&it| held[it]))
            };
            let more: Vec<_> = self.waiting().filter(follows).collect();
            if more.is_empty() {
                return leads;
            }
            more.into_iter().for_each(|index| leads[index] = true);
        }
    }

    /// Whether the suspect is missed only by ranks that are closing a communicator.
    pub fn is_missed_at_exit(&self, suspect: &Suspect) -> bool {
        let is_leaving = |&index: &usize| self.members[index].is_leaving();
        suspect.collective.map_or_else(
            || self.stalled.iter().all(is_leaving),
            |it| self.collectives[it].name.lane == Lane::Leave,
        )
    }
}

fn clock_uncertainty(members: &[Member]) -> Option<Nanos> {
    let boots: BTreeMap<_, _> =
        members.iter().map(|member| (&member.boot_id, member.clock_uncertainty)).collect();
    if boots.len() == 1 {
        return Some(0);
    }
    let mut errors = boots.into_values().collect::<Option<Vec<_>>>()?;
    errors.sort_unstable();
    Some(errors.into_iter().rev().take(2).fold(0, Nanos::saturating_add))
}
