//! One rank's side of a communicator: how much it has issued, and what the latest operations were.

use std::collections::{BTreeMap, VecDeque};

use cuspy_format::catalogue::{Args, CollectiveKind, Op, Role};
use serde::{Deserialize, Serialize};

use cuspy_format::event::{Function, Nanos};

/// A full launch queue blocks its caller, so no rank gets further ahead of another than this.
const REMEMBERED_COLLECTIVES: usize = 1024;
/// There are two lanes of these for each peer.
const REMEMBERED_TRANSFERS: usize = 32;
const MAX_LANES: usize = 1 << 14;

/// A series of operations that ranks match one for one, in the order in which each issues them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// Creating the communicator.
    Join,
    /// The collectives.
    Collectives,
    /// Splitting it.
    Splits,
    /// The sends to this rank.
    Send(u32),
    /// The receives from this rank.
    Receive(u32),
    /// Finalising, destroying or aborting it. Together they count as one operation.
    Leave,
}

/// What the parties to an operation must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// What it is. None is joining.
    pub kind: Option<CollectiveKind>,
    /// How many elements, or for joining how many ranks.
    pub count: u64,
    /// Their size in all.
    pub bytes: Option<u64>,
    /// As `ncclDataType_t`.
    pub data_type: Option<u32>,
    /// As `ncclRedOp_t`.
    pub reduction: Option<u32>,
    /// The root.
    pub root: Option<u32>,
}

impl Shape {
    /// None if the call has nothing to agree on, or an argument could not be read.
    pub(super) fn of(function: &Function, args: &Args) -> Option<Shape> {
        let (kind, count) = match function.op {
            Op::Collective(kind) => (Some(kind), function.arg(args, Role::Count)?),
            Op::CreateCommunicator => (None, function.arg(args, Role::Size)?),
            _ => return None,
        };
        let small = |role| {
            if function.roles.contains(&role) {
                Some(Some(function.arg(args, role)? as u32))
            } else {
                Some(None)
            }
        };
        Some(Shape {
            kind,
            count,
            bytes: function.arg(args, Role::Bytes),
            data_type: small(Role::DataType)?,
            reduction: small(Role::Reduction)?,
            root: small(Role::Root)?,
        })
    }
}

/// One operation of a lane.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    /// Its place in the lane, from 1.
    pub sequence: u64,
    /// What it was given.
    pub shape: Option<Shape>,
    /// The serial of the [`crate::timeline::Work`] that it queued, or 0.
    pub serial: u64,
}

/// A communicator, as one of its ranks has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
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
    pub(super) fn issue(&mut self, lane: Lane, shape: Option<Shape>) -> u64 {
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

    pub(super) fn note_queued(&mut self, lane: Lane, sequence: u64, serial: u64) {
        let recent = self.lanes.get_mut(&lane).into_iter().flatten();
        recent.rev().filter(|it| it.sequence == sequence).take(1).for_each(|it| it.serial = serial);
    }
}
