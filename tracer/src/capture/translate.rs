//! Turns the back ends' messages into events, adding what can be found out only while the process is there.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use cuspy_format::catalogue::{Args, Op, Role};
use cuspy_format::recording::Origin;
use cuspy_probes::{Change, Gauge, Message, Notice, Place, Probe, deadline};
use cuspy_symbols::space::AddressSpace;
use cuspy_symbols::unwind::StackCopy;
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernels::{Kernels, NameSource, Names};
use super::sites::{Copied, Sites, Unnamed};
use crate::event::{Event, Fact, Function, FunctionId, Kind, NameId, Nanos, SiteId};
use crate::loader::{self, Setup, View};
use crate::snapshot::Identity;

const READ_LIMIT: Duration = Duration::from_secs(1);
/// Looks for more files than this between two ticks are not recorded.
const MAX_PATHS: usize = 16;

/// What is read from a process while the gate holds it.
pub struct Description {
    identity: Option<Identity>,
    view: Option<Arc<View>>,
    setup: Option<Setup>,
}

pub fn describe(pid: u32, space: Option<&AddressSpace>, has_cuda: bool) -> Description {
    let identity = Identity::read(pid).ok();
    let view = identity
        .as_ref()
        .zip(space)
        .and_then(|(identity, space)| View::of_process(pid, space, &identity.env).ok());
    Description {
        setup: view.as_ref().filter(|_| has_cuda).map(Setup::read),
        identity,
        view: view.map(Arc::new),
    }
}

#[derive(Default)]
struct Process {
    space: Option<Arc<AddressSpace>>,
    view: Option<Arc<View>>,
    identity: Option<Identity>,
    kernels: Kernels,
    /// For each thread that has a name in the trace: the kernel of the launch that it is inside.
    threads: FxHashMap<u32, Option<NameId>>,
    /// The libraries and device nodes whose failure has been recorded.
    failures: FxHashSet<Vec<u8>>,
}

pub struct Translator {
    origin: u64,
    processes: FxHashMap<u32, Process>,
    defined: Vec<bool>,
    names: Names,
    sites: Sites,
    /// The stack of each thread's next return.
    next_stacks: FxHashMap<u32, Copied>,
    path_checks: BTreeMap<(u32, u32, Vec<u8>), u64>,
}

fn arg(probe: &Probe, args: &Args, role: Role) -> Option<u64> {
    args.get(probe.call.roles.iter().position(|&other| other == role)?)
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Translator {
    /// `origin` is the monotonic time at which the trace began.
    pub fn new(origin: u64, gauge: Gauge) -> Self {
        let (processes, defined, names, next_stacks, path_checks) = Default::default();
        Translator { origin, processes, defined, names, sites: Sites::new(gauge), next_stacks, path_checks }
    }

    #[inline]
    pub fn translate(&mut self, message: Message<Description>, emit: &mut impl FnMut(Event)) {
        let origin = self.origin;
        let at = |Place { time, pid, tid }: Place, kind| Event {
            time: time.saturating_sub(origin),
            pid,
            tid,
            kind,
        };
        let fact = |place, fact| at(place, Kind::Fact(Box::new(fact)));
        match message {
            Message::Enter { place, probe, args, text, returns } => {
                if !returns || probe.call.op == Op::RetainKernel {
                    self.learn_kernel(place.pid, probe, args, text.unwrap_or_default());
                }
                if probe.selected {
                    let name =
                        self.prepare(place, probe, args, text, returns, &mut |news| emit(fact(place, news)));
                    emit(at(
                        place,
                        Kind::Enter { function: FunctionId(probe.id()), args: *args, name, returns },
                    ));
                }
            }
            Message::Return { place, probe, result, entry, outs, text } => {
                if matches!(probe.call.op, Op::NameKernel | Op::AliasKernel) {
                    let mut args = *entry;
                    args.merge(outs);
                    self.learn_kernel(place.pid, probe, &args, text);
                }
                let site = match self.next_stacks.is_empty() {
                    true => None,
                    false => self.site(place, probe, entry, &mut |news| emit(fact(place, news))),
                };
                if self.leave(place, probe) {
                    emit(at(
                        place,
                        Kind::Return { function: FunctionId(probe.id()), result, outs: *outs, site },
                    ));
                }
            }
            Message::Abandon { place, probe } => {
                if self.leave(place, probe) {
                    emit(at(place, Kind::Abandon { function: FunctionId(probe.id()) }));
                }
            }
            Message::Stack { place, registers, base, bytes } => {
                let Some(space) = self.processes.get(&place.pid).and_then(|process| process.space.clone())
                else {
                    return;
                };
                self.next_stacks
                    .insert(place.tid, (space, *registers, StackCopy { base, bytes: bytes.to_vec() }));
            }
            Message::Lost { place, count } => {
                self.next_stacks.remove(&place.tid);
                emit(fact(place, Fact::Lost { count }));
            }
            Message::ThreadExit { place, name } => {
                let was_named = self
                    .processes
                    .get_mut(&place.pid)
                    .is_some_and(|process| process.threads.remove(&place.tid).is_some());
                if was_named && !name.is_empty() {
                    emit(fact(place, Fact::ThreadName(lossy(name))));
                }
                emit(fact(place, Fact::ThreadExited));
            }
            Message::LoadFailed { place, name } => self
                .failed_load(place.pid, name)
                .into_iter()
                .flatten()
                .for_each(|news| emit(fact(place, news))),
            Message::OpenFailed { place, path } => {
                if path.starts_with(b"/dev/nvidia") && self.is_new_failure(place.pid, path) {
                    emit(fact(place, Fact::OpenFailed { path: lossy(path) }));
                }
            }
            Message::PathChecked { place, path } => {
                let key = (place.pid, place.tid, path.to_vec());
                if self.path_checks.len() < MAX_PATHS || self.path_checks.contains_key(&key) {
                    *self.path_checks.entry(key).or_default() += 1;
                }
            }
            Message::Notice(Notice { time, pid, change }) => {
                self.change(pid, change, &mut |news| emit(fact(Place { time, pid, tid: 0 }, news)))
            }
        }
    }

    /// Has these defined anew, should they be needed again.
    pub fn forget(&mut self, names: &[NameId], sites: &[SiteId]) {
        let names: FxHashSet<_> = names.iter().collect();
        self.names.forget(|id| !names.contains(&id));
        self.sites.forget(sites);
    }

    /// Emits what has been gathered since the last tick.
    pub fn flush(&mut self, now: Nanos, emit: &mut impl FnMut(Event)) {
        self.sites.collect(&mut |news| emit(Event::fact(now, 0, 0, news)));
        for ((pid, tid, path), count) in std::mem::take(&mut self.path_checks) {
            let path = lossy(&path);
            let look = move || {
                let start = format!("/proc/{pid}/{}", if path.starts_with('/') { "root" } else { "cwd" });
                let exists = Path::new(&format!("{start}/{path}")).symlink_metadata().map(drop);
                let exists = exists.map_or_else(
                    |error| (error.kind() == std::io::ErrorKind::NotFound).then_some(false),
                    |()| Some(true),
                );
                Fact::PathChecked {
                    path: fs::read_link(start).unwrap_or_default().join(path).to_string_lossy().into_owned(),
                    count,
                    exists,
                }
            };
            deadline::run(READ_LIMIT, look)
                .into_iter()
                .for_each(|fact| emit(Event::fact(now, pid, tid, fact)));
        }
    }

    /// Defines all that an entry refers to, and gives its name.
    #[inline]
    fn prepare(
        &mut self,
        Place { pid, tid, .. }: Place,
        probe: &Probe,
        args: &Args,
        text: Option<&[u8]>,
        returns: bool,
        define: &mut impl FnMut(Fact),
    ) -> Option<NameId> {
        let index = usize::from(probe.id());
        if self.defined.get(index) != Some(&true) {
            self.defined.resize(self.defined.len().max(index + 1), false);
            self.defined[index] = true;
            define(Fact::Function(Function::new(FunctionId(probe.id()), &probe.call)));
        }
        let Process { space, kernels, threads, .. } = self.processes.entry(pid).or_default();
        let enclosing = threads.entry(tid).or_insert_with(|| {
            let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
            define(Fact::ThreadName(lossy(name.trim_ascii_end())));
            None
        });
        if probe.call.op == Op::Launch {
            let name = kernels.name(
                arg(probe, args, Role::Kernel)?,
                *enclosing,
                space.as_ref(),
                &mut self.names,
                define,
            );
            *enclosing = name.filter(|_| returns);
            return name;
        }
        // A constant that the program has not touched is not in memory, where a probe could read it.
        let from_file = || space.as_ref()?.file_string(arg(probe, args, Role::Text)?);
        let text = probe.call.plan.text.and_then(|_| text.map(<[u8]>::to_vec).or_else(from_file))?;
        Some(self.names.intern(&text, false, define))
    }

    /// The site of a call that returns, if its stack was copied. That may also name the kernel that it launched.
    #[cold]
    fn site(
        &mut self,
        place: Place,
        probe: &Probe,
        args: &Args,
        define: &mut impl FnMut(Fact),
    ) -> Option<SiteId> {
        let (pid, stack) = (place.pid, self.next_stacks.remove(&place.tid)?);
        let launched = arg(probe, args, Role::Kernel).filter(|_| probe.call.op == Op::Launch);
        let unnamed = launched.and_then(|handle| {
            Some(Unnamed { pid, handle, id: self.processes.get_mut(&pid)?.kernels.take_awaited(handle)? })
        });
        self.sites.identify(stack, unnamed, define)
    }

    /// Says whether the call is in the trace.
    #[inline]
    fn leave(&mut self, place: Place, probe: &Probe) -> bool {
        if let (Op::Launch, Some(process)) = (probe.call.op, self.processes.get_mut(&place.pid)) {
            process.threads.entry(place.tid).and_modify(|enclosing| *enclosing = None);
        }
        probe.selected
    }

    fn learn_kernel(&mut self, pid: u32, probe: &Probe, args: &Args, text: &[u8]) {
        let Some(handle) = arg(probe, args, Role::Kernel) else { return };
        let kernels = &mut self.processes.entry(pid).or_default().kernels;
        match (probe.call.op, arg(probe, args, Role::Text), arg(probe, args, Role::Original)) {
            (Op::NameKernel, ..) if !text.is_empty() => kernels.learn(handle, NameSource::Text(text.into())),
            (Op::NameKernel, Some(address), _) => kernels.learn(handle, NameSource::Constant(address)),
            (Op::AliasKernel, _, Some(original)) => kernels.alias(handle, original),
            (Op::RetainKernel, ..) => kernels.retain(handle),
            (Op::ReleaseKernel, ..) => kernels.release(handle),
            _ => {}
        }
    }

    fn is_new_failure(&mut self, pid: u32, name: &[u8]) -> bool {
        let failures = &mut self.processes.entry(pid).or_default().failures;
        failures.len() < 64 && failures.insert(name.to_vec())
    }

    fn failed_load(&mut self, pid: u32, name: &[u8]) -> Option<[Fact; 2]> {
        let name = Some(lossy(name))
            .filter(|text| loader::is_gpu_library(text) && self.is_new_failure(pid, name))?;
        let view = self.processes.get(&pid)?.view.clone()?;
        deadline::run(READ_LIMIT, move || {
            [Fact::Setup(Setup::read(&view)), Fact::LoadFailed(view.search(&name))]
        })
    }

    fn change(&mut self, pid: u32, change: Change<Description>, emit: &mut impl FnMut(Fact)) {
        let since_origin = |time: Option<u64>| time.map(|time| time.saturating_sub(self.origin));
        match change {
            Change::Started(origin) => {
                let parent = if let Origin::Forked { parent, .. } = origin {
                    self.processes.get(&parent)
                } else {
                    None
                };
                let inherit = |parent: &Process| Process {
                    space: parent.space.clone(),
                    kernels: parent.kernels.clone(),
                    ..Process::default()
                };
                self.processes.insert(pid, parent.map(inherit).unwrap_or_default());
                emit(Fact::Started(origin));
                Identity::read_basic(pid).into_iter().for_each(|identity| emit(Fact::Identity(identity)));
            }
            Change::Execed => {
                self.processes.insert(pid, Process::default());
                emit(Fact::Execed);
            }
            Change::Exited(status) => {
                self.processes.remove(&pid);
                emit(Fact::Exited { status });
            }
            Change::Described(Description { identity, view, setup }) => {
                let Some(process) = self.processes.get_mut(&pid) else { return };
                process.view = view;
                if identity != process.identity {
                    process.identity.clone_from(&identity);
                    identity.into_iter().for_each(|identity| emit(Fact::Identity(identity)));
                }
                setup.into_iter().for_each(|setup| emit(Fact::Setup(setup)));
            }
            Change::Mapped(space) => {
                self.processes.entry(pid).and_modify(|process| process.space = Some(space));
            }
            Change::Found { path, api, probed, stepped } => {
                emit(Fact::Library { path: path.to_string_lossy().into_owned(), api, probed, stepped })
            }
            Change::Blind { from, until, why, detail } => {
                emit(Fact::Blind { from: since_origin(from), until: since_origin(until), why, detail })
            }
        }
    }
}
