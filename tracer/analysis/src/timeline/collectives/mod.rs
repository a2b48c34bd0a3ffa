//! A process's NCCL communicators and groups, and a sequence number for each operation.
//!
//! An operation counts from its entry, since the call may be where the rank waits for the others.

mod communicator;

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::Arc;

use cuspy_format::catalogue::{Args, CollectiveKind, Op, Role};
use cuspy_format::checkpoint::{self as stored, Lane, Operation, OperationArgs, OperationRef};

pub use communicator::Communicator;

use super::checkpoint::{Checkpointed, restore_all, save_all};
use super::{Call, Outcome, Outstanding};
use cuspy_format::event::{Function, Nanos};

const MAX_COMMUNICATORS: usize = 512;
/// The most threads in a call or a group at once, and the most operations of one group that are remembered.
const MAX_OPEN: usize = 4096;
/// The deepest that splits of splits are followed.
const MAX_SPLITS: usize = 16;

/// A thread that is in an NCCL call or a group.
#[derive(Clone, Debug, Default)]
struct Caller {
    /// How many groups it has begun and not ended.
    depth: u32,
    /// What its group has put off.
    grouped: Vec<OperationRef>,
    /// What its present call has issued.
    current: Option<OperationRef>,
}

/// All that a process does with NCCL.
#[derive(Clone, Debug, Default)]
pub struct Collectives {
    /// By the order in which they were first seen. They are shared, so that a job's verdict can keep them cheaply.
    pub communicators: BTreeMap<u64, Arc<Communicator>>,
    /// Whether there were too many communicators, so that some were dropped.
    pub has_forgotten: bool,
    /// The key of each communicator that has not been destroyed, by its handle.
    handles: BTreeMap<u64, u64>,
    callers: BTreeMap<u32, Caller>,
    created: u64,
}

impl Collectives {
    /// What the thread's present call has issued or, if that ends a group, what the group has.
    pub fn in_call(&self, tid: u32) -> Vec<OperationRef> {
        let Some(caller) = self.callers.get(&tid) else { return Vec::new() };
        caller.grouped.iter().filter(|_| caller.depth == 0).chain(&caller.current).copied().collect()
    }

    /// What all the calls in flight have issued.
    pub fn in_calls(&self) -> impl Iterator<Item = OperationRef> {
        self.callers.keys().flat_map(|&tid| self.in_call(tid))
    }

    /// The set-up, split or teardown that keeps a non-blocking communicator in progress, if it is one of those.
    pub fn in_progress(&self, handle: u64) -> Option<OperationRef> {
        let (&key, communicator) =
            self.communicators.iter().rfind(|(_, it)| it.handle == handle && handle != 0)?;
        let lane =
            communicator.last_lane.filter(|lane| matches!(lane, Lane::Join | Lane::Splits | Lane::Leave))?;
        let sequence = communicator.issued(lane);
        (sequence > 0).then_some(OperationRef { communicator: key, lane, sequence })
    }

    /// What was issued in groups that have not been ended, and so has not begun.
    pub fn held_back(&self) -> impl Iterator<Item = OperationRef> {
        self.callers.values().filter(|caller| caller.depth > 0).flat_map(|caller| &caller.grouped).copied()
    }

    /// The operations that are among this work, oldest first.
    pub fn among(&self, outstanding: &Outstanding) -> Vec<OperationRef> {
        let Some(oldest) = outstanding.work.first() else { return Vec::new() };
        let is_among = |serial| outstanding.work.binary_search_by_key(&serial, |work| work.serial).is_ok();
        let mut found = Vec::new();
        for (&key, communicator) in &self.communicators {
            for (lane, recent) in communicator.lanes() {
                let newer = recent.iter().rev().take_while(|it| it.serial == 0 || it.serial >= oldest.serial);
                let mark = |it: &Operation| {
                    (it.serial, OperationRef { communicator: key, lane, sequence: it.sequence })
                };
                found.extend(newer.filter(|it| is_among(it.serial)).map(mark));
            }
        }
        found.sort_unstable();
        found.into_iter().map(|(_, mark)| mark).collect()
    }

    /// Calls may have been missed until `time`.
    pub(super) fn doubt_until(&mut self, time: Nanos) {
        let older = self.communicators.values_mut().filter(|it| it.is_counted && it.since <= time);
        older.for_each(|communicator| Arc::make_mut(communicator).is_counted = false);
    }

    /// Forgets the older half of the operations that are remembered.
    pub(super) fn halve(&mut self) {
        self.communicators.values_mut().for_each(|communicator| Arc::make_mut(communicator).halve());
    }

    /// Calls were lost.
    pub(super) fn doubt_everything(&mut self) {
        self.doubt_until(Nanos::MAX);
        self.callers.clear();
    }

    /// An NCCL call begins that no other encloses. It is given its sequence number.
    pub(super) fn enter(&mut self, function: &Function, args: &mut Args, tid: u32, time: Nanos) {
        let arg = |role| function.arg(args, role);
        let peer = arg(Role::Peer).map(|peer| peer as u32);
        let target = match function.op {
            Op::CreateCommunicator => Some((self.join(function, args, time), Lane::Join)),
            Op::SplitCommunicator if function.roles.contains(&Role::Color) => {
                self.known_as(arg(Role::Parent), time).map(|key| (key, Lane::Splits))
            }
            Op::FinalizeCommunicator | Op::DestroyCommunicator => {
                self.known_as(arg(Role::Communicator), time).map(|key| (key, Lane::Leave))
            }
            Op::Collective(kind) => self.known_as(arg(Role::Communicator), time).zip(match kind {
                CollectiveKind::Send => peer.map(Lane::Send),
                CollectiveKind::Receive => peer.map(Lane::Receive),
                _ => kind.involves_all().then_some(Lane::Collectives),
            }),
            Op::GroupStart | Op::GroupEnd => None,
            _ => return,
        };
        let mark = target.and_then(|(key, lane)| {
            let sequence = self.edit(key)?.issue(lane, OperationArgs::of(function, args));
            Some(OperationRef { communicator: key, lane, sequence })
        });
        let position = function.roles.iter().take(Args::CAPACITY).position(|&role| role == Role::Sequence);
        if let Some((mark, position)) = mark.zip(position)
            && self.communicators[&mark.communicator].is_counted
        {
            args.set(position, mark.sequence);
        }
        if self.callers.len() >= MAX_OPEN {
            self.doubt_everything();
        }
        let caller = self.callers.entry(tid).or_default();
        caller.current = mark;
        match function.op {
            Op::GroupStart => caller.depth = caller.depth.saturating_add(1),
            Op::GroupEnd => caller.depth = caller.depth.saturating_sub(1),
            _ => {}
        }
    }

    /// An outermost NCCL call is over. `serial` is that of the latest work.
    pub(super) fn leave(&mut self, function: &Function, call: &Call, serial: u64) {
        let mut caller = self.callers.remove(&call.tid).unwrap_or_default();
        let succeeded = matches!(call.outcome, Outcome::Returned(result) if function.api.is_success(result));
        let mark = caller.current.take();
        if succeeded {
            self.take_effect(function, call, mark, serial);
            caller.grouped.extend(mark.filter(|_| caller.grouped.len() < MAX_OPEN));
        } else {
            // It is not known how much of a group was carried out before it failed.
            let is_refused = matches!(call.outcome, Outcome::Returned(_)) && function.op != Op::GroupEnd;
            for mark in caller.grouped.iter().filter(|_| caller.depth == 0).chain(&mark) {
                let Some(communicator) = self.edit(mark.communicator) else { continue };
                if is_refused {
                    communicator.withdraw(mark.lane, mark.sequence);
                } else {
                    communicator.is_counted = false;
                }
            }
        }
        if caller.depth > 0 {
            self.callers.insert(call.tid, caller);
        }
    }

    fn take_effect(&mut self, function: &Function, call: &Call, mark: Option<OperationRef>, serial: u64) {
        let arg = |role| function.arg(&call.args, role);
        let handle = arg(Role::Communicator).filter(|&handle| handle != 0);
        match (function.op, mark) {
            (Op::Collective(_), Some(OperationRef { communicator, lane, sequence })) => {
                self.edit(communicator).into_iter().for_each(|it| it.note_queued(lane, sequence, serial))
            }
            (Op::CreateCommunicator, Some(mark)) => self.name(mark.communicator, handle),
            (Op::CreateCommunicator | Op::SplitCommunicator, _) if handle.is_some() => {
                let part =
                    mark.and_then(|mark| self.part(mark, arg(Role::Color)?, arg(Role::Key)?, call.start));
                let key = self.add(part.unwrap_or_else(|| Communicator::new(call.start)));
                self.name(key, handle);
            }
            (Op::DescribeCommunicator, _) => {
                let Some(it) = self.known_as(handle, call.start).and_then(|key| self.edit(key)) else {
                    return;
                };
                it.rank = it.rank.or(arg(Role::Rank).and_then(|rank| rank.try_into().ok()));
                it.size = it.size.or(arg(Role::Size).and_then(|size| size.try_into().ok()));
            }
            (Op::DestroyCommunicator, _) => drop(self.handles.remove(&handle.unwrap_or(0))),
            _ => {}
        }
    }

    fn join(&mut self, function: &Function, args: &Args, time: Nanos) -> u64 {
        let number = |role| function.arg(args, role).and_then(|value| u32::try_from(value).ok());
        let mut new = Communicator::new(time);
        (new.rank, new.size, new.is_counted) = (number(Role::Rank), number(Role::Size), true);
        new.order.extend(new.rank.map(i64::from));
        // When a communicator grows, only some of its ranks pass the id.
        new.id = function.arg(args, Role::UniqueId).filter(|_| !function.roles.contains(&Role::Parent));
        // NCCL_COMM_ID gives every communicator the same id, which then does not say who belongs together.
        let twins = self.communicators.values_mut().filter(|it| it.id.is_some() && it.id == new.id);
        for twin in twins.filter(|it| it.rank == new.rank && it.issued(Lane::Join) > 0) {
            (Arc::make_mut(twin).is_counted, new.is_counted) = (false, false);
        }
        self.add(new)
    }

    /// What a split makes, unless its ranks cannot be told from those of the parent's other splits.
    fn part(&self, split: OperationRef, color: u64, key: u64, time: Nanos) -> Option<Communicator> {
        let parent = self.communicators.get(&split.communicator)?;
        let id = parent.id.filter(|_| parent.is_counted && parent.order.len() < MAX_SPLITS)?;
        #[expect(
            deprecated,
            reason = "its successor may change between releases, and checkpoints must agree"
        )]
        let mut hasher = std::hash::SipHasher::new();
        [id, split.sequence, color].into_iter().for_each(|part| hasher.write_u64(part));
        let mut part = Communicator::new(time);
        (part.id, part.is_counted) = (Some(hasher.finish() >> 24), true);
        part.order = [&[key.cast_signed()], &parent.order[..]].concat();
        Some(part)
    }

    /// Without its handle, a communicator's operations cannot be counted.
    fn name(&mut self, key: u64, handle: Option<u64>) {
        let Some(communicator) = self.edit(key) else { return };
        communicator.handle = handle.unwrap_or(0);
        communicator.is_counted &= handle.is_some();
        self.handles.extend(handle.map(|handle| (handle, key)));
    }

    /// The key of a handle. One whose creation was not seen gets an entry too.
    fn known_as(&mut self, handle: Option<u64>, time: Nanos) -> Option<u64> {
        let handle = handle.filter(|&handle| handle != 0)?;
        Some(self.handles.get(&handle).copied().unwrap_or_else(|| {
            let key = self.add(Communicator::new(time));
            self.name(key, Some(handle));
            key
        }))
    }

    fn add(&mut self, communicator: Communicator) -> u64 {
        if self.communicators.len() >= MAX_COMMUNICATORS {
            let spent = self.communicators.iter().min_by_key(|(_, it)| it.issued(Lane::Leave) == 0);
            let spent = spent.map_or(0, |(&key, _)| key);
            self.communicators.remove(&spent);
            self.handles.retain(|_, key| *key != spent);
            self.has_forgotten = true;
        }
        self.created = self.created.wrapping_add(1);
        self.communicators.insert(self.created, Arc::new(communicator));
        self.created
    }

    fn edit(&mut self, key: u64) -> Option<&mut Communicator> {
        self.communicators.get_mut(&key).map(Arc::make_mut)
    }
}

impl Checkpointed for Caller {
    type Stored = stored::NcclCaller;

    fn save(&self) -> Self::Stored {
        let Self { depth, grouped, current } = self;
        stored::NcclCaller { depth: *depth, grouped: grouped.clone(), current: *current }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::NcclCaller { depth, grouped, current } = saved;
        Self { depth, grouped, current }
    }
}

impl Checkpointed for Collectives {
    type Stored = stored::Collectives;

    fn save(&self) -> Self::Stored {
        let Self { communicators, has_forgotten, handles, callers, created } = self;
        stored::Collectives {
            communicators: communicators.iter().map(|(&key, it)| (key, it.save())).collect(),
            has_forgotten: *has_forgotten,
            handles: handles.clone(),
            callers: save_all(callers),
            created: *created,
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Collectives { communicators, has_forgotten, handles, callers, created } = saved;
        Self {
            communicators: communicators
                .into_iter()
                .map(|(key, it)| (key, Communicator::restore(it).into()))
                .collect(),
            has_forgotten,
            handles,
            callers: restore_all(callers),
            created,
        }
    }
}
