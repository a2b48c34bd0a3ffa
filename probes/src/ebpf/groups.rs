//! Classic uprobes in bulk.
//!
//! The kernel takes about a tenth of a second to release a uprobe event, one event at a time, however many
//! probes it holds. So all the probes of a file that run one program form one event, which all processes share.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use cuspy_symbols::space::FileId;
use libbpf_rs::{ErrorExt, Link, MapCore, MapFlags, MapHandle, Object, PerfEventOpts, ProgramMut};
use libbpf_sys as sys;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::perf::{self, Inherit};
use super::tracefs::{Name, Tracefs};
use super::{map, program};

pub const MAX_SITES: u32 = 1 << 15;
pub const MAX_EVENTS: u32 = 1 << 10;
/// How many of the threads that a process already has can keep its probes in place. Each costs a descriptor.
const MAX_ANCHORS: usize = 16;
/// How long an event's last users may take to go. After that it is left for the next cuspy.
const RELEASE_LIMIT: Duration = Duration::from_secs(1);

/// The probes of one event.
#[derive(PartialEq, Eq, Hash)]
pub struct Group {
    pub file: FileId,
    pub program: &'static str,
    pub retprobe: bool,
    /// The plan for each offset.
    pub sites: BTreeMap<usize, u64>,
}

pub struct Groups {
    tables: Arc<EventTables>,
    live: Mutex<FxHashMap<Group, Weak<Event>>>,
}

/// Keeps a group's probes in one process.
pub struct Membership {
    _anchors: Vec<OwnedFd>,
    _event: Arc<Event>,
}

struct EventTables {
    tracefs: Tracefs,
    plans: MapHandle,
    events: MapHandle,
    count_users: OwnedFd,
}

struct Event {
    tables: Arc<EventTables>,
    name: Name,
    /// Its id, once a perf event has been opened on it.
    opened: Option<u64>,
    planned: Vec<[u64; 2]>,
    link: Option<Link>,
}

impl Groups {
    pub fn new(tracefs: Tracefs, object: &Object) -> libbpf_rs::Result<Self> {
        let tables = EventTables {
            tracefs,
            plans: MapHandle::try_from(&map(object, "plans"))?,
            events: MapHandle::try_from(&map(object, "events"))?,
            count_users: program(object, "count_users").as_fd().try_clone_to_owned()?,
        };
        for name in tables.tracefs.claim_abandoned() {
            if let Ok(id) = tables.tracefs.id(name)
                && tables.open(id, 0).map(drop).is_ok()
            {
                tables.remove_when_unused(name, id);
            }
        }
        Ok(Groups { tables: Arc::new(tables), live: Mutex::default() })
    }

    /// Puts the group's probes in `pid`. `path` leads to its file.
    pub fn join(
        &self,
        pid: u32,
        group: Group,
        path: &str,
        program: &ProgramMut,
    ) -> libbpf_rs::Result<Membership> {
        let mut live = self.live.lock().unwrap();
        live.retain(|_, event| event.strong_count() > 0);
        let event = match live.get(&group).and_then(Weak::upgrade) {
            Some(event) => event,
            None => Arc::new(self.create(pid, &group, path, program)?),
        };
        live.insert(group, Arc::downgrade(&event));
        let id = event.opened.expect("an event that was created has been opened");
        // The probes stay only while a thread with a perf event lives, and the main thread may end first.
        // One event is not inherited, because the kernel swaps the events of threads that have all in common.
        let mut anchors = for_threads(pid, 1, |tid| perf::open(id, tid, Inherit::No))?;
        anchors.extend(for_threads(pid, MAX_ANCHORS, |tid| perf::open(id, tid, Inherit::ByThreads))?);
        Ok(Membership { _anchors: anchors, _event: event })
    }

    fn create(&self, pid: u32, group: &Group, path: &str, program: &ProgramMut) -> libbpf_rs::Result<Event> {
        let tables = &self.tables;
        let name = tables.tracefs.reserve()?;
        let mut event = Event { tables: tables.clone(), name, opened: None, planned: Vec::new(), link: None };
        (tables.tracefs.define(name, group.retprobe, path, group.sites.keys().copied()))
            .context("tracefs refused the probes")?;
        let id = tables.tracefs.id(name)?;
        for (&offset, plan) in group.sites.iter().filter(|_| !group.retprobe) {
            let site = [id, offset as u64];
            tables
                .plans
                .update(site.as_bytes(), plan.as_bytes(), MapFlags::ANY)
                .context("too many probes")?;
            event.planned.push(site);
        }
        // The program belongs to the tracefs event. It runs for every member, even once this thread has ended.
        let perf = for_threads(pid, 1, |tid| tables.open(id, tid))?.remove(0);
        event.opened = Some(id);
        let options = PerfEventOpts { cookie: id, ..Default::default() };
        event.link = Some(program.attach_perf_event_with_opts(perf.as_raw_fd(), options)?);
        let _closed_by_the_link = perf.into_raw_fd();
        Ok(event)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.link = None;
        // The id may be given to another event as soon as this one is removed.
        for site in &self.planned {
            let _ = self.tables.plans.delete(site.as_bytes());
        }
        match self.opened {
            Some(id) => self.tables.remove_when_unused(self.name, id),
            None => drop(self.tables.tracefs.remove(self.name)),
        }
    }
}

impl EventTables {
    /// Opens a perf event, and lets the BPF program `count_users` note where the kernel keeps its tracefs event.
    fn open(&self, id: u64, tid: u32) -> io::Result<OwnedFd> {
        let perf = perf::open(id, tid, Inherit::No)?;
        self.users(id, Some(&perf));
        Ok(perf)
    }

    /// Removing an event frees its probes even while they are in use, so this waits until the event has no user.
    /// Closing ours is not enough: a thread that is ending, or a child before its exec, holds a perf event longer.
    fn remove_when_unused(&self, name: Name, id: u64) {
        let began = Instant::now();
        let mut users = self.users(id, None);
        while users > Some(0) && began.elapsed() < RELEASE_LIMIT {
            thread::sleep(Duration::from_millis(2));
            users = self.users(id, None);
        }
        let _ = self.events.delete(id.as_bytes());
        if users == Some(0) {
            let _ = self.tracefs.remove(name);
        }
    }

    fn users(&self, id: u64, perf: Option<&OwnedFd>) -> Option<u32> {
        let arguments = [id as i64, perf.map_or(-1, |perf| perf.as_raw_fd().into())];
        let mut options = sys::bpf_test_run_opts {
            sz: size_of::<sys::bpf_test_run_opts>() as _,
            ctx_in: arguments.as_ptr().cast(),
            ctx_size_in: size_of_val(&arguments) as u32,
            ..Default::default()
        };
        // SAFETY: the options and the arguments that they point at outlive the call.
        let failed = unsafe { sys::bpf_prog_test_run_opts(self.count_users.as_raw_fd(), &mut options) };
        (failed == 0 && options.retval as i32 >= 0).then_some(options.retval)
    }
}

/// Opens something for at least one and at most `limit` of the threads that have not ended, oldest first.
fn for_threads(
    pid: u32,
    limit: usize,
    open: impl Fn(u32) -> io::Result<OwnedFd>,
) -> io::Result<Vec<OwnedFd>> {
    let tids = std::fs::read_dir(format!("/proc/{pid}/task"))?
        .filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok());
    let has_ended = |opened: &io::Result<_>| {
        opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
    };
    let opened: Vec<_> =
        tids.map(open).filter(|opened| !has_ended(opened)).take(limit).collect::<Result<_, _>>()?;
    if opened.is_empty() { Err(io::Error::from_raw_os_error(libc::ESRCH)) } else { Ok(opened) }
}
