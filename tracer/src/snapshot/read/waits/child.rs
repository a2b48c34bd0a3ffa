//! Waits for children. The call names them by their ids in the target's own PID namespace.

use super::WaitResolver;
use crate::snapshot::read::proc::{Fields, Stat};
use crate::snapshot::read::syscall::KernelEntry;
use crate::snapshot::{State, WaitOn};

impl WaitResolver {
    pub(super) fn wait4(&self, call: &KernelEntry) -> Option<WaitOn> {
        match call.int(0) {
            -1 => Some(self.any_child()),
            pid @ 1.. => self.children_with("NSpid", pid.unsigned_abs()),
            group => self.children_with("NSpgid", group.unsigned_abs()),
        }
    }

    pub(super) fn waitid(&self, call: &KernelEntry) -> Option<WaitOn> {
        let id = call.int(1).cast_unsigned();
        match call.int(0).cast_unsigned() {
            libc::P_ALL => Some(self.any_child()),
            libc::P_PID => self.children_with("NSpid", id),
            libc::P_PGID => self.children_with("NSpgid", id),
            libc::P_PIDFD => {
                Some(WaitOn::Child { pids: vec![self.file(call.int(1))?.info().number("Pid")?] })
            }
            _ => None,
        }
    }

    /// The parent of a `vfork` sleeps until the child calls `exec`. That child is the newest one that has not called
    /// it.
    pub(super) fn vfork(&self, tid: u32, call: &KernelEntry) -> Option<WaitOn> {
        let flags = match call.number? {
            libc::SYS_clone => call.args[0],
            libc::SYS_clone3 => u64::from_ne_bytes(self.memory.array(call.args[0])?),
            _ => libc::CLONE_VFORK as u64,
        };
        if flags & libc::CLONE_VFORK as u64 == 0 || Stat::thread(self.pid, tid).ok()?.state == State::Stopped
        {
            return None;
        }
        let started = |&pid: &u32| {
            let stat = Stat::process(pid).ok()?;
            (stat.forked_without_exec && stat.state != State::Zombie).then_some((stat.start_ticks, pid))
        };
        let (_, pid) = self.children.iter().filter_map(started).max()?;
        Some(WaitOn::Child { pids: vec![pid] })
    }

    fn any_child(&self) -> WaitOn {
        WaitOn::Child { pids: self.children.clone() }
    }

    /// The children whose `status` has `id` under `key`. An id of 0 stands for the target's own.
    fn children_with(&self, key: &str, id: u32) -> Option<WaitOn> {
        let ids = |pid| Fields::status(pid, pid).unwrap_or_default().numbers::<u32>(key);
        let own = ids(self.pid);
        let (level, id) = if id == 0 { (0, *own.first()?) } else { (own.len().checked_sub(1)?, id) };
        let pids =
            self.children.iter().copied().filter(|&child| ids(child).get(level) == Some(&id)).collect();
        Some(WaitOn::Child { pids })
    }
}
