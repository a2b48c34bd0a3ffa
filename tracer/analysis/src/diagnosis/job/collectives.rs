//! Matches the operations that ranks wait for with what the other ranks have issued.
//!
//! Only counts that are exact are compared, so lost events and a late attach leave a rank's part unknown, and never wrong.

use std::collections::BTreeMap;

use cuspy_format::catalogue::CollectiveKind;

use super::member::Member;
use crate::timeline::{Communicator, Lane, OperationArgs, OperationRef};

/// One operation, across the ranks that take part in it.
pub struct CollectiveInstance {
    /// The communicator's id.
    pub communicator: u64,
    /// As the first rank that waits for the operation has it.
    pub name: OperationName,
    pub sequence: u64,
    /// The members that have issued the operation.
    pub arrived: Vec<Arrival>,
    /// The members that have not, each with what it has done instead.
    pub behind: Vec<(usize, Absence)>,
    /// Whether every rank that takes part is in one of those two lists.
    pub is_complete: bool,
    /// The position of the tally that the operation is known from, if no traced call shows it.
    pub tally: Option<usize>,
}

/// What identifies an operation to a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperationName {
    pub lane: Lane,
    /// None if the operation has no number that other ranks share.
    pub sequence: Option<u64>,
    pub kind: Option<CollectiveKind>,
}

impl OperationName {
    pub fn new(lane: Lane, sequence: Option<u64>, args: Option<OperationArgs>) -> Self {
        let sequence = sequence.filter(|_| !matches!(lane, Lane::Join | Lane::Leave));
        OperationName { lane, sequence, kind: args.and_then(|args| args.kind) }
    }
}

/// A member that has issued an operation.
pub struct Arrival {
    pub member: usize,
    pub args: Option<OperationArgs>,
    pub has_finished: bool,
}

/// What a member has done instead of issuing an operation.
#[derive(Clone, Copy)]
pub enum Absence {
    NotJoined,
    /// The operation is in a group that the member has not ended.
    InOpenGroup,
    /// `last` is the member's last operation in the lane. `has_left` if the member has destroyed the communicator.
    NotIssued {
        lane: Lane,
        last: Option<OperationName>,
        has_left: bool,
    },
}

/// One rank of a communicator.
#[derive(Clone, Copy)]
struct RankSlot<'a> {
    member: usize,
    rank: Option<u32>,
    /// The member's key for the communicator, and its own record of the communicator. None if it has not joined.
    side: Option<(u64, &'a Communicator)>,
}

/// The ranks of a communicator that were seen.
#[derive(Default)]
struct CommunicatorView<'a> {
    slots: Vec<RankSlot<'a>>,
    /// Whether the communicator has no other ranks.
    is_complete: bool,
}

/// The operations that any member waits for, and for each member the positions of its own among them, oldest first.
pub(super) fn match_operations(
    members: &[Member],
    are_all_seen: bool,
) -> (Vec<CollectiveInstance>, Vec<Vec<usize>>) {
    let views = views(members, are_all_seen);
    let (mut collectives, mut known) = (Vec::new(), BTreeMap::new());
    let mut awaited = vec![Vec::new(); members.len()];
    for (index, member) in members.iter().enumerate().filter(|(_, member)| member.is_traced) {
        let mut own_slots = BTreeMap::new();
        for operation in member.awaited_operations() {
            let Some(side) = member.communicators.get(&operation.communicator).filter(|it| it.is_counted)
            else {
                continue;
            };
            let Some((id, view)) = side.id.and_then(|id| Some((id, views.get(&id)?))) else { continue };
            let is_own = |slot: &&RankSlot| {
                slot.member == index && slot.side.is_some_and(|it| it.0 == operation.communicator)
            };
            let own =
                own_slots.entry(operation.communicator).or_insert_with(|| view.slots.iter().find(is_own));
            let Some(own) = *own else { continue };
            // Both ends of a transfer come to the same key.
            let key = match (operation.lane, own.rank) {
                (Lane::Send(_) | Lane::Receive(_), None) => continue,
                (Lane::Send(peer), Some(rank)) => (Lane::Send(peer), rank),
                (Lane::Receive(peer), Some(rank)) => (Lane::Send(rank), peer),
                (lane, _) => (lane, 0),
            };
            awaited[index].push(*known.entry((id, key, operation.sequence)).or_insert_with(|| {
                collectives.push(match_one(members, id, view, own, *operation));
                collectives.len() - 1
            }));
        }
    }
    (collectives, awaited)
}

fn match_one(
    members: &[Member],
    id: u64,
    view: &CommunicatorView,
    own: &RankSlot,
    OperationRef { lane, sequence, .. }: OperationRef,
) -> CollectiveInstance {
    let pair = |peer: u32, theirs: fn(u32) -> Lane| {
        let other = view.slots.iter().find(|slot| slot.rank == Some(peer)).zip(own.rank.map(theirs));
        (other.is_some(), [(own, lane)].into_iter().chain(other).collect::<Vec<_>>())
    };
    let (is_complete, parties) = match lane {
        Lane::Send(peer) => pair(peer, Lane::Receive),
        Lane::Receive(peer) => pair(peer, Lane::Send),
        _ => (view.is_complete, view.slots.iter().map(|slot| (slot, lane)).collect()),
    };
    let args = own.side.and_then(|(_, side)| side.operation(lane, sequence)?.shape);
    let mut collective = CollectiveInstance {
        communicator: id,
        name: OperationName::new(lane, Some(sequence), args),
        sequence,
        arrived: Vec::new(),
        behind: Vec::new(),
        is_complete,
        tally: None,
    };
    for (&RankSlot { member: index, side, .. }, lane) in parties {
        let member = &members[index];
        let Some((key, side)) = side else {
            collective.behind.push((index, Absence::NotJoined));
            continue;
        };
        let (operation, issued) = (OperationRef { communicator: key, lane, sequence }, side.issued(lane));
        if !side.is_counted || !member.is_traced {
            collective.is_complete = false;
        } else if member.held_back.contains(&operation) {
            collective.behind.push((index, Absence::InOpenGroup));
        } else if issued >= sequence {
            let args = side.operation(lane, sequence).and_then(|operation| operation.shape);
            collective.arrived.push(Arrival {
                member: index,
                args,
                has_finished: member.has_finished(operation),
            });
        } else {
            collective.behind.push((index, absence(side, lane)));
        }
    }
    collective
}

fn absence(side: &Communicator, lane: Lane) -> Absence {
    let last = side.operation(lane, side.issued(lane));
    Absence::NotIssued {
        lane,
        last: last.map(|last| OperationName::new(lane, Some(last.sequence), last.shape)),
        has_left: side.issued(Lane::Leave) > 0,
    }
}

fn views(members: &[Member], are_all_seen: bool) -> BTreeMap<u64, CommunicatorView<'_>> {
    let mut views: BTreeMap<u64, CommunicatorView> = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        // A rank may try again after it has failed to join.
        for (&key, side) in
            member.communicators.iter().filter(|(_, it)| it.order.len() != 1 || it.issued(Lane::Join) > 0)
        {
            let slot = RankSlot { member: index, rank: side.rank, side: Some((key, side)) };
            side.id.into_iter().for_each(|id| views.entry(id).or_default().slots.push(slot));
        }
    }
    let all_joins_seen = are_all_seen && members.iter().all(|member| member.saw_every_join);
    views.retain(|_, view| view.complete(members, all_joins_seen));
    views
}

impl CommunicatorView<'_> {
    /// Finds out which other members belong to the communicator. False if two members claim one rank, as they may
    /// in the traces of two runs.
    fn complete(&mut self, members: &[Member], all_joins_seen: bool) -> bool {
        let sides = || self.slots.iter().filter_map(|slot| Some(slot.side?.1));
        let (size, is_split) = (sides().find_map(|side| side.size), sides().any(|side| side.order.len() > 1));
        self.slots.sort_by_key(|slot| slot.side.map(|(_, side)| &side.order));
        let order = |slot: &RankSlot<'_>| slot.side.map(|(_, side)| side.order.clone());
        if self.slots.windows(2).any(|pair| order(&pair[0]) == order(&pair[1])) {
            return false;
        }
        let has_size = |slots: &[RankSlot]| size.is_some_and(|size| slots.len() == size as usize);
        if is_split {
            // A rank that is still inside the split has yet to show where it belongs.
            let is_splitting = |member: &Member| {
                member.awaited_operations().iter().any(|operation| operation.lane == Lane::Splits)
            };
            self.is_complete = has_size(&self.slots)
                || size.is_none() && all_joins_seen && !members.iter().any(is_splitting);
            if self.is_complete {
                self.slots.iter_mut().zip(0..).for_each(|(slot, rank)| slot.rank = Some(rank));
            }
            return true;
        }
        // A communicator that is numbered as the launcher numbers the job is the whole job's.
        let is_world = self.slots.iter().all(|slot| {
            members[slot.member].rank.is_some_and(|own| Some(own.rank) == slot.rank && own.size == size)
        });
        if is_world && !has_size(&self.slots) {
            let mut has_slot = vec![false; members.len()];
            self.slots.iter().for_each(|slot| has_slot[slot.member] = true);
            let others =
                members.iter().enumerate().filter(|&(index, it)| !has_slot[index] && it.saw_every_join);
            self.slots.extend(others.filter_map(|(index, member)| {
                Some(RankSlot { member: index, rank: Some(member.rank?.rank), side: None })
            }));
        }
        self.is_complete = has_size(&self.slots);
        true
    }
}
