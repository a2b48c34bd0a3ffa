//! Puts together the ranks that do the same thing, so that they are shown once.

use super::OperationName;
use super::context::{Fate, JobContext};
use crate::diagnosis::{ExitStatus, Verdict};

/// Members that do the same thing.
pub struct Group {
    pub members: Vec<usize>,
    /// Whether the job's finding points at these members.
    pub is_odd: bool,
    pub state: RankState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankState {
    /// The trace ends before the stall.
    NotTraced,
    Exited(ExitStatus),
    Compiling,
    Progressing,
    /// The rank stays in one place, perhaps waiting for an operation that is known.
    Still {
        awaited: Option<OperationName>,
    },
}

/// The odd groups first, and then by their lowest rank.
pub(super) fn group(job: &JobContext, odd: &[usize]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for (index, member) in job.members.iter().enumerate() {
        let (is_odd, state) = (odd.contains(&index), state(job, index));
        let is_at_same_place = |other: usize| {
            let other = &job.members[other];
            // What the threads do is compared only where there are no stacks to compare.
            other.place.is_empty() == member.place.is_empty()
                && (!member.place.is_empty() || other.activity == member.activity)
                && other.wait.as_ref().map(|wait| &wait.call) == member.wait.as_ref().map(|wait| &wait.call)
                && other.is_placed_like(member)
        };
        let fits = |group: &&mut Group| {
            (group.is_odd, group.state) == (is_odd, state)
                && (!matches!(state, RankState::Still { .. }) || is_at_same_place(group.members[0]))
        };
        match groups.iter_mut().find(fits) {
            Some(group) => group.members.push(index),
            None => groups.push(Group { members: vec![index], is_odd, state }),
        }
    }
    groups.sort_by_key(|group| !group.is_odd);
    groups
}

fn state(job: &JobContext, index: usize) -> RankState {
    let member = &job.members[index];
    match (job.fate(index), member.exit) {
        (Fate::TraceCut | Fate::TraceTooShort, None) => RankState::NotTraced,
        (fate, Some(exit)) if fate != Fate::Present || job.stalled.is_empty() => RankState::Exited(exit),
        _ if job.is_waiting(index) => {
            let awaited = job.holdups[index].or(job.awaited[index].first().copied());
            RankState::Still { awaited: awaited.map(|collective| job.collectives[collective].name) }
        }
        _ if member.own.state() == Verdict::Compiling => RankState::Compiling,
        _ if member.progress.is_some() => RankState::Progressing,
        _ => RankState::Still { awaited: None },
    }
}
