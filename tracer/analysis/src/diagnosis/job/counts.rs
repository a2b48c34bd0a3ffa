//! Compares the counts that NCCL itself keeps for each communicator, which need no traced call.
//!
//! The counts say what each rank has launched, and not what has finished. A rank that has launched more than another and
//! waits for its GPU is taken to wait for the first collective that the other lacks. Sends, receives and graph replays
//! are not counted, so counts that agree clear nobody.

use std::collections::BTreeMap;

use cuspy_format::Instant;
use cuspy_format::snapshot::{CollectiveCounts, CommunicatorStage};

use super::collectives::{Absence, Arrival, CollectiveInstance, OperationName};
use super::member::Member;
use crate::timeline::Lane;

/// What the ranks of one communicator have launched.
#[derive(Clone)]
pub struct Tally {
    pub hash: u64,
    /// Each set of counts, with the members that have it. The smallest total comes first.
    pub groups: Vec<(CollectiveCounts, Vec<usize>)>,
    /// Whether every rank of the communicator is in a group.
    pub is_complete: bool,
    /// Whether CUDA graphs hold some of its operations. A count can then lag until a replay has run.
    pub has_graphs: bool,
}

/// The tallies of the communicators on which the ranks agree, from what was read during a stall that `began` then.
pub(super) fn tally(members: &[Member], began: Instant) -> Vec<Tally> {
    let mut sides: BTreeMap<u64, Vec<_>> = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        let is_fresh = member.counted_at.is_some_and(|time| time + member.stall / 2 >= began);
        for side in
            member.read_communicators().iter().filter(|it| is_fresh && it.stage != CommunicatorStage::Joining)
        {
            sides.entry(side.hash).or_default().push((index, side));
        }
    }
    let mut tallies = Vec::new();
    for (hash, mut sides) in sides {
        // Communicators that were made from one unique id share their hash.
        sides.sort_by_key(|(_, side)| side.rank);
        let size = sides[0].1.size;
        if sides.windows(2).any(|pair| pair[0].1.rank == pair[1].1.rank || pair[1].1.size != size) {
            continue;
        }
        // A process that drives several GPUs has got only as far as the last of them.
        let mut least: BTreeMap<usize, CollectiveCounts> = BTreeMap::new();
        for (index, side) in &sides {
            least.entry(*index).and_modify(|it| *it = side.launched.min(*it)).or_insert(side.launched);
        }
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        least.into_iter().for_each(|(index, counts)| groups.entry(counts).or_default().push(index));
        tallies.push(Tally {
            hash,
            groups: groups.into_iter().collect(),
            is_complete: sides.len() == size as usize,
            has_graphs: sides.iter().any(|(_, side)| side.captured > 0),
        });
    }
    tallies
}

impl Tally {
    pub(super) fn members(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().flat_map(|(_, members)| members).copied()
    }

    /// The first collective that some rank has launched and another has not.
    pub(super) fn first_gap(&self, position: usize) -> Option<CollectiveInstance> {
        let least = self.groups[0].0;
        let (behind, ahead) =
            self.groups.split_at(self.groups.partition_point(|(it, _)| it.total == least.total));
        // The order of the kinds is not kept, so the kind is known only if the missing collectives are all alike.
        let kinds: Vec<_> = ahead.first()?.0.beyond(&least).collect();
        let kind = if let [(kind, _)] = kinds[..] { Some(kind) } else { None };
        let name = |sequence, kind| OperationName { lane: Lane::Collectives, sequence: Some(sequence), kind };
        let last = (least.total > 0).then(|| name(least.total, None));
        let absence = Absence::NotIssued { lane: Lane::Collectives, last, has_left: false };
        let members =
            |groups: &[(_, Vec<usize>)]| groups.iter().flat_map(|(_, it)| it.clone()).collect::<Vec<_>>();
        let arrival = |member| Arrival { member, args: None, has_finished: false };
        Some(CollectiveInstance {
            communicator: self.hash,
            name: name(least.total + 1, kind),
            sequence: least.total + 1,
            arrived: members(ahead).into_iter().map(arrival).collect(),
            behind: members(behind).into_iter().map(|member| (member, absence)).collect(),
            is_complete: self.is_complete,
            tally: Some(position),
        })
    }

    /// Whether the counts are those of NCCL before 2.26. That adds a graph's replays on some ranks and not on others, and
    /// the difference outlives the graph.
    pub(super) fn may_be_skewed(&self) -> bool {
        self.groups[0].0.by_kind.is_none()
    }

    /// Whether the ranks cannot all have launched the same series of collectives, however far each has got.
    pub(super) fn has_conflict(&self) -> bool {
        self.groups.windows(2).any(|pair| conflict(&pair[0].0, &pair[1].0))
    }

    /// The counts that more ranks have than any others.
    pub fn commonest(&self) -> Option<CollectiveCounts> {
        let most = self.groups.iter().map(|(_, members)| members.len()).max()?;
        let mut largest = self.groups.iter().filter(|(_, members)| members.len() == most);
        largest.next().filter(|_| largest.next().is_none()).map(|(counts, _)| *counts)
    }

    /// The members whose counts conflict with the commonest.
    pub(super) fn dissenters(&self) -> Vec<usize> {
        let usual = self.commonest();
        let groups =
            self.groups.iter().filter(|(counts, _)| usual.is_some_and(|usual| conflict(counts, &usual)));
        groups.flat_map(|(_, members)| members).copied().collect()
    }

    pub fn counts_of(&self, member: usize) -> Option<CollectiveCounts> {
        self.groups.iter().find(|(_, members)| members.contains(&member)).map(|(counts, _)| *counts)
    }
}

/// Whether each has more of some kind than the other.
fn conflict(one: &CollectiveCounts, other: &CollectiveCounts) -> bool {
    one.beyond(other).next().is_some() && other.beyond(one).next().is_some()
}
