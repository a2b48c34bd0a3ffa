//! What a process learns of the processes around it: which have failed, which move data, and how far its collectives with
//! them have got.

use std::collections::BTreeMap;
use std::sync::Arc;

use cuspy_format::snapshot::{Details, NcclState, Peer};
use cuspy_format::{Instant, Pid};

use super::{Process, Timeline};
use crate::SECOND;

const MAX_FAILED_CHILDREN: usize = 8;
/// A process that moves fewer bytes a second than this may only be writing its log.
const ACTIVE_BYTES: u64 = 16 << 10;

impl Process {
    /// Whether it was killed, or exited with an error.
    pub fn has_failed(&self) -> bool {
        self.exit.is_some_and(|exit| exit.status.is_some_and(|status| status != 0))
    }

    /// Takes the details of a snapshot that was taken at `time`, before the snapshot itself.
    pub(super) fn add_details(&mut self, time: Instant, details: Option<&Arc<Details>>) {
        let earlier = std::mem::replace(&mut self.surroundings.details, details.cloned());
        let Some(details) = details else { return };
        self.identity.env.extend(details.variables.clone());
        if let Some(state) = &details.nccl {
            let before = self.surroundings.nccl.replace((time, state.clone()));
            if before.is_some_and(|(_, before)| has_launched_since(&before, state)) {
                self.surroundings.counts_grew = Some(time);
            }
        }
        let Some((earlier, before)) = earlier.zip(self.observed.latest.as_ref()) else { return };
        let least = ACTIVE_BYTES.saturating_mul(time.since(Instant(before.time_ns))) / SECOND;
        let active = &mut self.surroundings.active_peers;
        active.retain(|(pid, _)| details.peer_bytes.iter().any(|(listed, _)| listed == pid));
        for &(pid, bytes) in &details.peer_bytes {
            let before = earlier.peer_bytes.iter().find(|(listed, _)| *listed == pid);
            if before.is_some_and(|&(_, before)| bytes.saturating_sub(before) > least) {
                active.retain(|(listed, _)| *listed != pid);
                active.push((pid, time));
            }
        }
    }
}

fn has_launched_since(before: &NcclState, now: &NcclState) -> bool {
    let totals = |state: &NcclState| -> BTreeMap<_, _> {
        state.communicators.iter().map(|it| ((it.hash, it.rank), it.launched.total)).collect()
    };
    let before = totals(before);
    totals(now).iter().any(|(side, total)| before.get(side).is_some_and(|before| total > before))
}

impl Timeline {
    /// A process has ended, and may be forgotten at once. Its parent remembers that until its next snapshot. If it
    /// failed, its parent and its children remember that for longer.
    pub(super) fn tell_relatives(&mut self, pid: u32) {
        let process = &self.processes[&pid];
        let Some(exit) = process.exit else { return };
        let (parent, peer) = (process.parent(), Peer { pid, name: process.identity.name.clone() });
        let has_failed = process.has_failed();
        if let Some(parent) = parent.and_then(|parent| self.processes.get_mut(&parent))
            && parent
                .observed
                .latest
                .iter()
                .flat_map(|snapshot| &snapshot.children)
                .any(|child| child.pid == pid)
        {
            parent.surroundings.active_peers.push((Pid(pid), Instant(exit.time)));
        }
        if !has_failed {
            return;
        }
        for relative in self.processes.values_mut().filter(|other| other.exit.is_none()) {
            if relative.parent() == Some(pid) {
                relative.surroundings.failed_parent = Some((peer.clone(), exit));
            } else if Some(relative.pid) == parent {
                let children = &mut relative.surroundings.failed_children;
                children.drain(..(children.len() + 1).saturating_sub(MAX_FAILED_CHILDREN));
                children.push((peer.clone(), exit));
            }
        }
    }
}
