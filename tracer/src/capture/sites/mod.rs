//! Turns the stack copied at a call's return into a call site, and then discards the copy.

mod launcher;
mod table;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use cuspy_probes::Gauge;
use cuspy_symbols::names::resolve;
use cuspy_symbols::space::AddressSpace;
use cuspy_symbols::unwind::{RawFrame, Registers, StackCopy, Unwound, unwind};

use self::table::SiteTable;
pub use self::table::TIERS;
use super::target_files::OpenFiles;
use super::warnings::Warning;
use crate::event::{Fact, NameId, SiteId};
use crate::snapshot::{NativeFrame, Stack, StackFrame};

/// How long the draining of calls may pause for one stack, unless calls pile up sooner. The first stack
/// through a large library takes longest.
const WAIT_LIMIT: Duration = Duration::from_secs(5);
/// How often, during that pause, the buffer of calls is checked.
const GAUGE_INTERVAL: Duration = Duration::from_millis(10);
/// How many stacks may wait to name their kernels.
const MAX_PENDING: usize = 1024;
/// The outermost frame of a site that stands for all stacks with its inner frames.
const SUMMED_UP: &str = "(too many call sites)";

/// A thread's stack as it returned from a call.
pub struct CopiedStack {
    pub space: OpenFiles<AddressSpace>,
    pub registers: Registers,
    pub copy: StackCopy,
}

/// A kernel that was launched, and the id that is reserved for its name.
pub struct UnnamedKernel {
    pub pid: u32,
    pub handle: u64,
    pub id: NameId,
}

/// What unwinding a stack has brought to light, besides its site.
pub enum Discovery {
    /// The [`Fact::Site`] of a new site.
    Site(Box<Fact>),
    KernelName(NameId, String),
    Warning(Warning),
}

#[derive(Default)]
struct Answer {
    site: Option<SiteId>,
    discoveries: Vec<Discovery>,
}

/// Unwinding reads the target's files, which can block, so another thread does it.
pub struct Sites {
    jobs: Sender<(CopiedStack, Option<UnnamedKernel>)>,
    answers: Receiver<Answer>,
    expired: Sender<SiteId>,
    /// How many answers were not waited for, and have yet to come.
    pending: usize,
    is_filling: Gauge,
}

impl Sites {
    pub fn new(is_filling: Gauge) -> Self {
        let ((jobs, queue), (done, answers)) = (mpsc::channel(), mpsc::channel());
        let (expired, expirations) = mpsc::channel();
        // Without the thread no job can be sent, which `identify` reports.
        let _ = std::thread::Builder::new().name("cuspy-unwind".into()).spawn(move || {
            let mut table = SiteTable::default();
            queue.into_iter().try_for_each(|(stack, kernel)| {
                table.expire(&expirations.try_iter().collect());
                done.send(answer(stack, kernel, &mut table))
            })
        });
        Sites { jobs, answers, expired, pending: 0, is_filling }
    }

    /// Has these sites defined anew if they are met again.
    pub fn expire(&self, sites: &[SiteId]) {
        sites.iter().for_each(|&id| _ = self.expired.send(id));
    }

    /// The site of `stack`. If `kernel` is given, the stack is also searched for its name.
    pub fn identify(
        &mut self,
        stack: CopiedStack,
        kernel: Option<UnnamedKernel>,
        report: &mut impl FnMut(Discovery),
    ) -> Option<SiteId> {
        self.collect(report);
        let Some(Answer { site, discoveries }) = self.ask(stack, kernel) else {
            report(Discovery::Warning(Warning::SitesMissed));
            return None;
        };
        discoveries.into_iter().for_each(report);
        site
    }

    /// Reports what was found in the stacks whose answers came too late for their calls.
    pub fn collect(&mut self, report: &mut impl FnMut(Discovery)) {
        for answer in self.answers.try_iter() {
            self.pending -= 1;
            answer.discoveries.into_iter().for_each(&mut *report);
        }
    }

    /// None if the answer does not come in time.
    fn ask(&mut self, stack: CopiedStack, kernel: Option<UnnamedKernel>) -> Option<Answer> {
        // A site that comes late is of no use. A late name is, and the kernel's stack is not copied a second time.
        if self.pending > 0 && (kernel.is_none() || self.pending >= MAX_PENDING) {
            return None;
        }
        self.jobs.send((stack, kernel)).ok()?;
        self.pending += 1;
        let began = Instant::now();
        while self.pending == 1 {
            match self.answers.recv_timeout(GAUGE_INTERVAL) {
                Ok(answer) => {
                    self.pending = 0;
                    return Some(answer);
                }
                Err(RecvTimeoutError::Timeout) if began.elapsed() <= WAIT_LIMIT && !(self.is_filling)() => {}
                Err(_) => break,
            }
        }
        None
    }
}

fn answer(stack: CopiedStack, kernel: Option<UnnamedKernel>, table: &mut SiteTable) -> Answer {
    let CopiedStack { space, registers, mut copy } = stack;
    let mut unwound = unwind(&space, registers, &mut copy, &[]);
    // The thread has just returned, so its own address is a return address like the others.
    let Some(first) = unwound.frames.first_mut() else { return Answer::default() };
    first.is_return = true;
    let mut discoveries = Vec::new();
    if let Some(UnnamedKernel { pid, handle, id }) = kernel
        && let Some(name) = launcher::name(pid, &space, &unwound.frames, handle)
    {
        discoveries.push(Discovery::KernelName(id, name));
    }
    let site = identify(&space, unwound, table, &mut discoveries);
    Answer { site: Some(site), discoveries }
}

fn identify(
    space: &AddressSpace,
    Unwound { mut frames, complete }: Unwound,
    table: &mut SiteTable,
    discoveries: &mut Vec<Discovery>,
) -> SiteId {
    let complete = complete && frames.len() <= TIERS[0].frames;
    frames.truncate(TIERS[0].frames);
    // Frames are identified by file and offset, so that processes which run the same code share their sites.
    let place = |frame: &RawFrame| match space.module_at(frame.address) {
        Some(module) => (Some(module.id), frame.address.wrapping_sub(module.bias)),
        None => (None, frame.address),
    };
    let found = table.find(&frames.iter().map(place).collect::<Vec<_>>());
    if let Some(tier) = found.new_in_tier {
        let kept = frames.iter().take(TIERS[tier].frames).flat_map(|frame| resolve(space, frame));
        let mut stack = Stack { frames: kept.map(StackFrame::Native).collect(), complete };
        if frames.len() > TIERS[tier].frames {
            let marker = NativeFrame { function: Some(SUMMED_UP.into()), ..NativeFrame::default() };
            stack.frames.push(StackFrame::Native(marker));
            stack.complete = false;
            discoveries.push(Discovery::Warning(Warning::SitesShortened { tier }));
        }
        discoveries.push(Discovery::Site(Box::new(Fact::Site { id: found.id, stack })));
    }
    found.id
}
