//! Native stacks. A sleeping thread is unwound from its live memory, and checked afterwards not to have moved.

use cuspy_format::catalogue::Api;
use cuspy_symbols::names;
use cuspy_symbols::space::{AddressSpace, Module};
use cuspy_symbols::unwind::{
    Hijack, LiveMemory, Memory, RawFrame, Registers, StackCopy, Unwound, callee, unwind,
};

use super::proc::Fields;
use super::syscall::{Calls, KernelEntry};
use super::threads;
use super::variables::Variables;
use super::waits::WaitResolver;
use crate::snapshot::{FutexKind, Origin, Request, Seen, Stack, StackFrame, State, Thread, WaitOn};

/// How often a sleeping thread is unwound before giving up. The first attempt may load unwind tables, which outlasts
/// many sleeps.
const ATTEMPTS: usize = 6;

pub struct Unwinder<'a> {
    pub request: &'a Request,
    pub space: &'a AddressSpace,
    pub resolver: &'a WaitResolver,
    pub calls: &'a Calls,
    pub variables: &'a mut Variables,
}

impl Unwinder<'_> {
    /// Fills in the thread's stack, and adds to its wait what the stack and the symbols reveal.
    pub fn read(&mut self, thread: &mut Thread) {
        let tid = thread.tid;
        let seen = self.request.threads.iter().find(|seen| seen.tid == tid);
        let hijacks: Vec<Hijack> =
            self.request.hijacks.iter().filter(|it| it.0 == tid).map(|it| it.1).collect();
        let copied = seen.and_then(|seen| Some((seen.registers, seen.stack.as_ref()?)));
        let may_sleep = self.calls.contains_key(&tid) || (copied.is_none() && thread.state == State::Running);
        let unwound = if let Some((call, unwound)) =
            may_sleep.then(|| self.asleep(tid, seen, &hijacks)).flatten()
        {
            if self.calls.get(&tid) != Some(&call) {
                threads::refresh_state(self.request.pid, thread);
                thread.wait = self.resolver.resolve(tid, &call);
            }
            unwound
        } else if let Some((registers, copy)) = copied {
            threads::mark_running(thread);
            unwind(self.space, registers, &mut ExtendedStack::new(copy.clone(), self.request.pid), &hijacks)
        } else {
            return;
        };
        let frames = self.with_opencl_calls(unwound.frames);
        let frames = frames.iter().flat_map(|raw| names::resolve(self.space, raw));
        let stack = Stack { frames: frames.map(StackFrame::Native).collect(), complete: unwound.complete };
        match thread.wait.as_mut().map(|wait| &mut wait.on) {
            Some(WaitOn::Mutex { address, symbol, .. }) => {
                *symbol = self.variables.name(self.space, *address)
            }
            Some(WaitOn::Futex { address, symbol, role: role @ FutexKind::Unknown }) => {
                *symbol = self.variables.name(self.space, *address);
                *role = futex_role(&stack);
            }
            _ => {}
        }
        thread.stack = Some(stack);
    }

    /// OpenCL's loader tail-jumps into the vendor's library, whose functions have no names. The caller's code still
    /// shows which function it called, so a frame for that function is put back.
    fn with_opencl_calls(&self, mut frames: Vec<RawFrame>) -> Vec<RawFrame> {
        let is_loader = |module: &Module| module.elf.soname().and_then(Api::of_library) == Some(Api::OpenCl);
        if !self.space.modules().iter().any(is_loader) {
            return frames;
        }
        let in_loader = |address| self.space.module_at(address).is_some_and(is_loader);
        let mut memory = LiveMemory::new(self.request.pid);
        for index in (1..frames.len()).rev() {
            let caller = frames[index];
            if let Some(address) =
                callee(self.space, &caller, &mut memory).filter(|&address| in_loader(address))
                && !in_loader(frames[index - 1].address)
            {
                frames.insert(index, RawFrame { address, is_return: false, guessed: caller.guessed });
            }
        }
        frames
    }

    fn asleep(&self, tid: u32, seen: Option<&Seen>, hijacks: &[Hijack]) -> Option<(KernelEntry, Unwound)> {
        let pid = self.request.pid;
        let sleeps = || Fields::status(pid, tid).ok()?.number::<u64>("voluntary_ctxt_switches");
        let mut previous = None;
        for _ in 0..ATTEMPTS {
            let before = sleeps();
            let call = match KernelEntry::read_soon(pid, tid).ok()? {
                Some(call) => call,
                None if self.calls.contains_key(&tid) => continue,
                None => return None,
            };
            let registers = seen.map(|seen| seen.registers).filter(|it| (it.pc, it.sp) == (call.pc, call.sp));
            let registers = registers.unwrap_or_else(|| Registers::new(call.pc, call.sp));
            let found = Some((call, unwind(self.space, registers, &mut LiveMemory::new(pid), hijacks)));
            // If a thread's sleeps are too brief to unwind within one, two equal results in a row are accepted.
            if found == previous || (KernelEntry::read(pid, tid).ok()? == Some(call) && sleeps() == before) {
                return found;
            }
            previous = found;
        }
        None
    }
}

/// A copy of a running thread's stack, which ends at a limit or at a page that was never touched. The live
/// stack continues it, provided that the copy's outermost words are still there.
struct ExtendedStack {
    copy: StackCopy,
    live: Option<LiveMemory>,
}

impl ExtendedStack {
    const OVERLAP: usize = 128;

    fn new(copy: StackCopy, pid: u32) -> Self {
        let (mut live, start) = (LiveMemory::new(pid), copy.bytes.len().saturating_sub(Self::OVERLAP));
        let mut now = vec![0; copy.bytes.len() - start];
        let is_unchanged =
            live.read(copy.base.wrapping_add(start as u64), &mut now) && now == copy.bytes[start..];
        ExtendedStack { copy, live: is_unchanged.then_some(live) }
    }
}

impl Memory for ExtendedStack {
    fn read_u64(&mut self, address: u64) -> Option<u64> {
        // What lies far beyond a stack may be managed memory, which reading would migrate.
        let is_near = address.checked_sub(self.copy.base).is_some_and(|offset| offset < 512 << 10);
        self.copy.read_u64(address).or_else(|| self.live.as_mut().filter(|_| is_near)?.read_u64(address))
    }
}

/// The kind of futex that a thread waits on, by the C library's function that it called.
fn futex_role(stack: &Stack) -> FutexKind {
    let role = |name: &str| match name {
        _ if name.contains("cond_lock") => Some(FutexKind::Lock),
        _ if name.contains("pthread_cond_") => Some(FutexKind::Condition),
        _ if name.starts_with("sem_") || name.contains("_sem_") => Some(FutexKind::Semaphore),
        _ if name.contains("rwlock") => Some(FutexKind::ReadWriteLock),
        _ if name.contains("pthread_barrier_") => Some(FutexKind::Barrier),
        _ if name.contains("lll_lock_wait") || name.contains("pthread_mutex_") => Some(FutexKind::Lock),
        _ => None,
    };
    let inside = stack.frames.iter().take_while(|frame| frame.origin() == Origin::System);
    inside.filter_map(StackFrame::function).find_map(role).unwrap_or_default()
}
