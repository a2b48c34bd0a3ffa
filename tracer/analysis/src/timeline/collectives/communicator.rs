//! One rank's side of a communicator: how much it has issued, and what the latest operations were.

use std::collections::{BTreeMap, VecDeque};

use cuspy_format::checkpoint::{self as stored, Lane, Operation, OperationArgs};
use cuspy_format::event::Nanos;

use crate::timeline::checkpoint::Checkpointed;

/// A full launch queue blocks its caller, so no rank gets further ahead of another than this.
const REMEMBERED_COLLECTIVES: usize = 1024;
/// There are two lanes of these for each peer.
const REMEMBERED_TRANSFERS: usize = 32;
const MAX_LANES: usize = 1 << 14;

/// A communicator, as one of its ranks has it.
#[derive(Clone, Debug, Default)]
pub struct Communicator {
    /// Its handle, or 0 until that is known.
    pub handle: u64,
    /// What it is called on all its ranks: the hash of its unique id, or one derived from its parent's.
    pub id: Option<u64>,
    /// This rank's place in it.
    pub rank: Option<u32>,
    /// How many ranks it has.
    pub size: Option<u32>,
    /// Sorting its ranks by this gives their places, which a split does not report.
    pub order: Vec<i64>,
    /// Whether every operation since its creation was seen. If not, sequence numbers mean nothing to other ranks.
    pub is_counted: bool,
    pub(super) since: Nanos,
    lanes: BTreeMap<Lane, VecDeque<Operation>>,
    /// The lane of the latest operation.
    pub(super) last_lane: Option<Lane>,
}

impl Communicator {
    pub(super) fn new(since: Nanos) -> Self {
        Communicator { since, ..Communicator::default() }
    }

    /// How many operations the lane has had.
    pub fn issued(&self, lane: Lane) -> u64 {
        self.lanes.get(&lane).and_then(VecDeque::back).map_or(0, |last| last.sequence)
    }

    /// An operation, if it has been issued and is remembered.
    pub fn operation(&self, lane: Lane, sequence: u64) -> Option<&Operation> {
        let recent = self.lanes.get(&lane)?;
        recent.get(sequence.checked_sub(recent.front()?.sequence)?.try_into().ok()?)
    }

    /// The remembered operations of each lane, oldest first.
    pub fn lanes(&self) -> impl Iterator<Item = (Lane, &VecDeque<Operation>)> {
        self.lanes.iter().map(|(&lane, recent)| (lane, recent))
    }

    /// Gives the operation's sequence number.
    pub(super) fn issue(&mut self, lane: Lane, shape: Option<OperationArgs>) -> u64 {
        self.last_lane = Some(lane);
        if lane == Lane::Leave && self.issued(lane) > 0 {
            return 1;
        }
        if self.lanes.len() >= MAX_LANES {
            (self.is_counted, self.lanes) = (false, BTreeMap::new());
        }
        let sequence = self.issued(lane).saturating_add(1);
        let recent = self.lanes.entry(lane).or_default();
        if recent.len()
            >= if lane == Lane::Collectives { REMEMBERED_COLLECTIVES } else { REMEMBERED_TRANSFERS }
        {
            recent.pop_front();
        }
        recent.push_back(Operation { sequence, shape, serial: 0 });
        sequence
    }

    /// The call has failed, so the other ranks will never hear of it.
    pub(super) fn withdraw(&mut self, lane: Lane, sequence: u64) {
        let last =
            self.lanes.get_mut(&lane).and_then(|recent| recent.pop_back_if(|it| it.sequence == sequence));
        self.is_counted &= last.is_some();
    }

    /// Forgets the older half of each lane. The sequence numbers go on.
    pub(super) fn halve(&mut self) {
        self.lanes.values_mut().for_each(|recent| drop(recent.drain(..recent.len() / 2)));
    }

    pub(super) fn note_queued(&mut self, lane: Lane, sequence: u64, serial: u64) {
        let recent = self.lanes.get_mut(&lane).into_iter().flatten();
        recent.rev().filter(|it| it.sequence == sequence).take(1).for_each(|it| it.serial = serial);
    }
}

impl Checkpointed for Communicator {
    type Stored = stored::Communicator;

    fn save(&self) -> Self::Stored {
        let Self { handle, id, rank, size, order, is_counted, since, lanes, last_lane } = self;
        stored::Communicator {
            handle: *handle,
            id: *id,
            rank: *rank,
            size: *size,
            order: order.clone(),
            is_counted: *is_counted,
            since: *since,
            lanes: lanes.iter().map(|(&lane, recent)| (lane, recent.clone().into())).collect(),
            last_lane: *last_lane,
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Communicator { handle, id, rank, size, order, is_counted, since, lanes, last_lane } =
            saved;
        let mut restored = Self {
            handle,
            id,
            rank,
            size,
            order,
            is_counted,
            since,
            lanes: lanes.into_iter().map(|(lane, recent)| (lane, recent.into())).collect(),
            last_lane,
        };
        // Older checkpoints lack the last lane, but show whether the communicator is being set up or torn down.
        let is_unused = restored.lanes().all(|(lane, _)| lane == Lane::Join);
        let implied = if is_unused { Lane::Join } else { Lane::Leave };
        restored.last_lane = last_lane.or((restored.issued(implied) > 0).then_some(implied));
        restored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_without_the_last_lane_keeps_a_set_up_or_a_teardown() {
        let restored = |lanes: &[Lane]| {
            let mut communicator = Communicator::new(0);
            lanes.iter().for_each(|&lane| _ = communicator.issue(lane, None));
            Communicator::restore(stored::Communicator { last_lane: None, ..communicator.save() }).last_lane
        };
        assert_eq!(restored(&[Lane::Join]), Some(Lane::Join));
        assert_eq!(restored(&[Lane::Join, Lane::Collectives]), None);
        assert_eq!(restored(&[Lane::Join, Lane::Collectives, Lane::Leave]), Some(Lane::Leave));
    }
}
