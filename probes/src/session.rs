//! One capture: chooses a back end, starts or adopts the processes, and delivers their messages in order.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, Receiver};
use std::{collections::VecDeque, process::Child, sync::Arc, thread, time::Duration};

use cuspy_symbols::space::AddressSpace;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::decoder::Decoder;
use crate::delivery::{Delivery, ends_program};
use crate::ebpf::{self, Attachment, Ebpf};
use crate::keeper::{self, Keeper};
use crate::launch::{FileLimit, Paused};
use crate::survey::Surveyor;
use crate::tracker::{Discovery, Inbox, Job, Placer, Returns, Tracker};
use crate::{
    Backend, Change, Error, Message, Notice, Options, Origin, Place, Refusal, Sampler, Target, clock, proc,
};

/// How long `finish` waits for the probes to be gone.
const DETACH_LIMIT: Duration = Duration::from_secs(5);

/// Reads what the caller wants to know about a process, given its id, its libraries and whether CUDA is among
/// them. It runs under a deadline when the process is first seen, after each exec and for each new CUDA
/// library, while a gate still holds the process, so that even a brief one is described.
pub type Describe<T> = Arc<dyn Fn(u32, Option<&AddressSpace>, bool) -> T + Send + Sync>;

/// Says whether records are piling up, so that whoever takes the messages should not linger over one.
pub type Gauge = Box<dyn Fn() -> bool>;

/// How a capture came to work as it does.
#[derive(Debug)]
pub struct Chosen {
    /// The back end in use.
    pub backend: Backend,
    /// With eBPF, how uprobes are attached.
    pub attachment: Option<Attachment>,
    /// Why each back end that was tried before it could not be used.
    pub passed_over: Vec<Error>,
    /// Why a launched command is not held while its libraries are probed.
    pub ungated: Option<Refusal>,
    /// The processes that were named or started.
    pub roots: Vec<u32>,
}

enum Source {
    None,
    Ebpf(Box<ebpf::Stream>),
    Ptrace(keeper::Stream),
}

/// A running capture. Dropping it removes the probes, without waiting for that.
pub struct Probes<T> {
    chosen: Chosen,
    source: Source,
    decoder: Decoder,
    inbox: Inbox<T>,
    notices: Receiver<Notice<T>>,
    /// Notices that wait for the calls before them, by time.
    pending: VecDeque<Notice<T>>,
    /// The losses reported without a thread.
    unattributed: u64,
    sampler: Sampler,
    /// Disconnects when the tracker has ended.
    tracking: Receiver<()>,
}

impl<T: Send + 'static> Probes<T> {
    /// Starts the capture, and with it the command if the target is one. Probes are placed in the background.
    pub fn start(
        options: &Options,
        target: &Target,
        describe: Describe<T>,
    ) -> Result<(Self, Option<Child>), Error> {
        if !proc::is_ours() {
            return Err(Error::ForeignProc);
        }
        let file_limit = FileLimit::raise();
        let (paused, adopted) = match target {
            Target::Launch(launch) => {
                let paused = launch.fork(file_limit)?;
                let pid = paused.pid;
                (Some(paused), vec![(pid, Origin::Launched)])
            }
            Target::Attach { pids, descendants } => (None, resolve(pids, *descendants)?),
            Target::All => (None, Vec::new()),
        };
        match Self::assemble(options, target, &adopted, describe) {
            Ok(probes) => Ok((probes, paused.map(Paused::exec).transpose()?)),
            Err(error) => {
                paused.into_iter().for_each(Paused::cancel);
                Err(error)
            }
        }
    }

    fn assemble(
        options: &Options,
        target: &Target,
        adopted: &[(u32, Origin)],
        describe: Describe<T>,
    ) -> Result<Self, Error> {
        let ((notify, notices), (post, jobs)) = (mpsc::channel(), mpsc::channel());
        let inbox = Inbox { notices: notify, jobs: post };
        for &(pid, origin) in adopted {
            inbox.notify(clock::now_ns(), pid, Change::Started(origin));
            let _ = inbox.jobs.send(Job::Adopt(pid, origin));
        }
        let posting = inbox.clone();
        let (keeper, records) =
            Keeper::spawn(options, move |happening| posting.post(happening)).map_err(Error::Keeper)?;
        let keeper = Arc::new(keeper);

        let surveyor = Arc::new(Surveyor::new(options.clone(), !matches!(target, Target::Launch(_))));
        if matches!(target, Target::Attach { .. }) {
            surveyor.read_ahead(adopted.iter().map(|(pid, _)| *pid).collect());
        }

        let is_root = |origin| matches!(origin, Origin::Launched | Origin::Attached);
        let roots = adopted.iter().filter(|(_, origin)| is_root(*origin)).map(|(pid, _)| *pid).collect();
        let mut chosen = Chosen {
            backend: Backend::None,
            attachment: None,
            passed_over: Vec::new(),
            ungated: None,
            roots,
        };
        let (mut source, mut placer, mut loaded) = (Source::None, Placer::none(), None);
        let launched = matches!(target, Target::Launch(_)).then(|| chosen.roots[0]);
        for &backend in &options.backends {
            let attempt = match backend {
                Backend::Ebpf
                    if let Some(refusal) =
                        chosen.roots.iter().find_map(|&pid| crate::refusal::by_rival(pid)) =>
                {
                    Err(refusal.into())
                }
                Backend::Ebpf => {
                    chosen.ungated = launched.and_then(|pid| keeper.follow(pid).err());
                    Ebpf::load(options, launched.is_some() && chosen.ungated.is_none()).map(
                        |(ebpf, stream)| {
                            launched
                                .filter(|_| chosen.ungated.is_some())
                                .into_iter()
                                .for_each(|pid| ebpf.follow(pid));
                            let ebpf = loaded.insert(Arc::new(ebpf));
                            chosen.attachment = Some(ebpf.attachment);
                            source = Source::Ebpf(Box::new(stream));
                            placer = Placer::ebpf(ebpf.clone(), ebpf_returns(options, target, adopted));
                        },
                    )
                }
                Backend::Ptrace => {
                    chosen.roots.iter().try_for_each(|&pid| keeper.follow(pid)).map_err(Error::from)
                }
                Backend::None => Ok(()),
            };
            match attempt {
                Ok(()) => {
                    chosen.backend = backend;
                    break;
                }
                Err(error) if Some(&backend) == options.backends.last() => return Err(error),
                Err(error) => chosen.passed_over.push(error),
            }
        }
        if chosen.backend == Backend::Ptrace {
            source = Source::Ptrace(records);
            placer = Placer::ptrace(keeper.clone(), if options.entry_only { ASKED } else { Returns::Always });
        }

        let discovery = matches!(target, Target::All).then(Discovery::default);
        let tracker = Tracker {
            inbox: inbox.clone(),
            keeper: keeper.clone(),
            placer,
            surveyor: surveyor.clone(),
            describe,
            discovery,
        };
        let (alive, tracking) = mpsc::channel();
        let track = move || {
            tracker.run(jobs);
            drop(alive);
        };
        thread::Builder::new().name("cuspy-track".into()).spawn(track).map_err(Error::Keeper)?;
        let (decoder, sampler) = (Decoder::new(surveyor), Sampler { ebpf: loaded, keeper });
        Ok(Probes {
            chosen,
            source,
            decoder,
            inbox,
            notices,
            pending: VecDeque::new(),
            unattributed: 0,
            sampler,
            tracking,
        })
    }

    /// The back end, and why.
    pub fn chosen(&self) -> &Chosen {
        &self.chosen
    }

    /// A handle for taking snapshots from another thread.
    pub fn sampler(&self) -> Sampler {
        self.sampler.clone()
    }

    /// A gauge of the buffer, which can be read while [`Self::drain`] runs.
    pub fn gauge(&self) -> Gauge {
        match &self.source {
            Source::Ebpf(stream) => stream.gauge(),
            // ptrace is too slow to fill its buffer in any time that matters.
            Source::Ptrace(_) | Source::None => Box::new(|| false),
        }
    }

    /// A channel that receives once the probes asked for so far are in place.
    pub fn placed(&self) -> Receiver<()> {
        let (done, placed) = mpsc::channel();
        let _ = self.inbox.jobs.send(Job::Sync(done));
        placed
    }

    /// Turns on or off the reports of which files a process looks for. They cost it a probe at each `open`
    /// and `stat`, so they are meant for one that is going nowhere.
    pub fn watch_paths(&self, pid: u32, on: bool) {
        let _ = self.inbox.jobs.send(Job::WatchPaths(pid, on));
    }

    /// From now on, looks for new processes less often, and the more so the more that costs.
    pub fn be_frugal(&self) {
        let _ = self.inbox.jobs.send(Job::BeFrugal);
    }

    /// Why the helper that owns ptrace has ended, if it has and the capture depends on it.
    pub fn failure(&self) -> Option<Error> {
        let gated = self.chosen.ungated.is_none() && self.sampler.keeper.has_followed();
        let needed = gated || self.chosen.backend == Backend::Ptrace;
        self.sampler.keeper.failure().filter(|_| needed).map(Error::Keeper)
    }

    /// Sleeps until `limit` has passed, `also` is readable, or there is something that should not wait.
    pub fn wait(&self, limit: Duration, also: BorrowedFd) {
        let urgent = match &self.source {
            Source::None => None,
            Source::Ebpf(stream) => Some(stream.as_fd()),
            Source::Ptrace(stream) => stream.as_fd(),
        };
        let mut fds: Vec<_> =
            urgent.into_iter().chain([also]).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(&mut fds, PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX));
    }

    /// Delivers what has happened. If that is everything up to some moment, gives the moment.
    pub fn drain(&mut self, sink: &mut impl FnMut(Message<T>)) -> Option<u64> {
        let Probes { source, decoder, pending, inbox, .. } = self;
        if let Source::Ebpf(stream) = source {
            stream.losses.read();
        }
        let now = clock::now_ns();
        pending.extend(self.notices.try_iter());
        let earlier = pending.len();
        match source {
            Source::None => {}
            Source::Ebpf(stream) => stream.begin_batch(|happening| inbox.post(happening)),
            Source::Ptrace(stream) => stream.begin_batch(),
        }
        // Taken after the batch's end was fixed, these include every notice that its calls depend on.
        pending.extend(self.notices.try_iter());
        // The keeper's records and reports come by two ways. The last calls before an ending that was
        // reported only just now may be in the next batch.
        let overtaken = matches!(source, Source::Ptrace(_)) && pending.range(earlier..).any(ends_program);
        pending.make_contiguous().sort_by_key(|notice| notice.time);

        let mut delivery = Delivery { decoder, pending, sink };
        let complete = match source {
            Source::None => true,
            Source::Ebpf(stream) => stream.drain(|record, losses| delivery.record(record, Some(losses))),
            Source::Ptrace(stream) => stream.drain(|record| delivery.record(record, None)) && !overtaken,
        };
        match source {
            _ if !complete => {}
            Source::Ebpf(stream) => {
                let losses = &mut stream.losses;
                delivery.notices_until(now, Some(losses));
                losses.tell(now, |record| decoder.decode(record, sink));
                let unexplained = losses.total().saturating_sub(decoder.attributed + self.unattributed);
                if unexplained > 0 {
                    self.unattributed += unexplained;
                    sink(Message::Lost { place: Place { time: now, pid: 0, tid: 0 }, count: unexplained });
                }
            }
            _ => delivery.notices_until(now, None),
        }
        complete.then_some(now)
    }

    /// Removes the probes, and says whether they are all gone. A thread that is frozen keeps its share
    /// until it runs again, and the helper stays behind for that.
    pub fn finish(self) -> bool {
        let _ = self.inbox.jobs.send(Job::Stop);
        let left = self.sampler.keeper.leave(DETACH_LIMIT);
        self.tracking.recv_timeout(DETACH_LIMIT) == Err(mpsc::RecvTimeoutError::Disconnected) && left
    }
}

impl<T> Drop for Probes<T> {
    fn drop(&mut self) {
        let _ = self.inbox.jobs.send(Job::Stop);
        self.sampler.keeper.leave(Duration::ZERO);
    }
}

const ASKED: Returns = Returns::Never("--entry-only was given");

fn ebpf_returns(options: &Options, target: &Target, adopted: &[(u32, Origin)]) -> Returns {
    let filtered =
        |&(pid, _): &(u32, Origin)| proc::status(pid).is_some_and(|status| status.seccomp > Some(0));
    if options.entry_only {
        ASKED
    } else if !ebpf::seccomp_breaks_return_probes() {
        Returns::Always
    } else if matches!(target, Target::All) || adopted.iter().any(filtered) {
        Returns::Never(
            "on this kernel a return probe would kill a process that has a seccomp filter (CVE-2025-21834)",
        )
    } else {
        Returns::RefusingSeccomp
    }
}

/// The processes that the user means by `ids`, checked.
fn resolve(ids: &[u32], descendants: bool) -> Result<Vec<(u32, Origin)>, Error> {
    let mut pids = Vec::new();
    for &id in ids {
        let pid = proc::status(id).ok_or(Error::NoProcess(id))?.tgid as u32;
        if pid == std::process::id() {
            return Err(Error::OwnProcess(id));
        }
        proc::started(pid).ok_or(Error::Zombie(pid))?;
        if !pids.contains(&pid) {
            pids.push(pid);
        }
    }
    let below = if descendants { proc::descendants(&pids) } else { Vec::new() };
    let below = below.into_iter().map(|(pid, parent)| (pid, Origin::Descendant { parent }));
    Ok(pids.iter().map(|&pid| (pid, Origin::Attached)).chain(below).collect())
}
