//! Reads a process's memory map and files on other threads, because either can block for good.

use std::sync::{Arc, Mutex, Weak};
use std::{io, time::Duration};

use cuspy_symbols::{maps, space::AddressSpace};

use super::{Process, Tracker};
use crate::planner::FilePlan;
use crate::{Blindness, Change, clock, deadline, proc, refusal};

/// How long reading one process's memory map and libraries may take.
pub(super) const READ_LIMIT: Duration = Duration::from_secs(5);
/// How many of one process's reads may be stuck on file systems before no more are begun.
const MAX_STUCK: usize = 4;

/// How much of a memory map to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// As much as a library load has changed. The loader must be held meanwhile.
    Changes,
}

pub(super) struct Reading {
    pub space: Arc<AddressSpace>,
    /// For each module of [`AddressSpace::latest_reading`].
    pub plans: Vec<io::Result<Arc<FilePlan>>>,
}

/// The reads that were given up on and have not come back. Clones share the list.
#[derive(Clone, Default)]
pub(super) struct StuckReads(Arc<Mutex<Vec<Weak<()>>>>);

impl StuckReads {
    pub(super) fn count(&self) -> usize {
        let mut reads = self.0.lock().unwrap();
        reads.retain(|read| read.strong_count() > 0);
        reads.len()
    }

    fn run<R: Send + 'static>(&self, read: impl FnOnce() -> R + Send + 'static) -> io::Result<Option<R>> {
        self.run_for(READ_LIMIT, read)
    }

    /// Returns none if `read` takes longer than `limit`.
    pub(super) fn run_for<R: Send + 'static>(
        &self,
        limit: Duration,
        read: impl FnOnce() -> R + Send + 'static,
    ) -> io::Result<Option<R>> {
        let running = Arc::new(());
        let token = Arc::downgrade(&running);
        let result = deadline::try_run(limit, move || {
            let _running = running;
            read()
        })?;
        if result.is_none() {
            self.0.lock().unwrap().push(token);
        }
        Ok(result)
    }
}

impl<T: Send + 'static> Tracker<T> {
    /// Reads the process, or reports why it cannot be read.
    pub(super) fn read(
        &self,
        pid: u32,
        process: &mut Process,
        extent: Extent,
        since: u64,
    ) -> Option<Reading> {
        let mut result = Ok(None);
        // A second attempt skips the file system on which the first got stuck. Behind anything else, it would pile up.
        for _ in 0..2 {
            if process.stuck_reads.count() > self.planner.modules.stalled_reads().min(MAX_STUCK) {
                break;
            }
            result = self.read_once(pid, process, extent);
            if !matches!(result, Ok(None)) {
                break;
            }
        }
        let why = match result {
            Ok(Some(reading)) => return Some(reading),
            Ok(None) => {
                format!("its memory map and libraries could not be read within {} s", READ_LIMIT.as_secs())
            }
            Err(error) => {
                if !maps::is_shortage(&error) {
                    self.describe(pid, process, None);
                }
                if proc::means_gone(&error) || proc::has_ended(pid) {
                    return None;
                }
                refusal::from_error(pid, &error).to_string()
            }
        };
        if process.unread.is_none() && process.let_go.is_none() {
            process.unread = Some(self.begin_blind_spot(pid, since, Blindness::OutOfReach, why));
        }
        None
    }

    fn read_once(&self, pid: u32, process: &Process, extent: Extent) -> io::Result<Option<Reading>> {
        let (previous, planner) = (process.space.clone(), self.planner.clone());
        // Until its first reading, a forked child has its parent's map.
        let extent = if process.read_whole_at == 0 { Extent::Whole } else { extent };
        let read = move || {
            let space = match (&previous, extent) {
                (Some(previous), Extent::Changes) => previous.read_changes(pid, &planner.modules)?,
                _ => AddressSpace::read(pid, &planner.modules, previous.as_deref())?,
            };
            let mut plans = planner.plan(space.latest_reading().modules);
            match plans.iter().position(|plan| plan.as_ref().is_err_and(maps::is_shortage)) {
                Some(index) => Err(plans.swap_remove(index).unwrap_err()),
                None => Ok(Reading { space: Arc::new(space), plans }),
            }
        };
        process.stuck_reads.run(read)?.transpose()
    }

    /// Has the caller of [`crate::Probes::start`] describe the process, once for each program and CUDA library.
    pub(super) fn describe(&self, pid: u32, process: &mut Process, space: Option<&Arc<AddressSpace>>) {
        if process.described >= Some(process.apis) {
            return;
        }
        // Without its libraries, a description reads only /proc, and so does not wait for a stalled file system.
        let is_safe = process.stuck_descriptions.count() == 0 && !process.awaits_file_system;
        let (describe, space, has_cuda) =
            (self.describe.clone(), space.filter(|_| is_safe).cloned(), process.apis > 0);
        let Ok(description) =
            process.stuck_descriptions.run(move || describe(pid, space.as_deref(), has_cuda))
        else {
            return;
        };
        process.described = Some(process.apis);
        if let Some(description) = description {
            self.events.notify(clock::now_ns(), pid, Change::Described(description));
        }
    }
}
