//! Makes the records of calls from a stopped thread, by the same rules as bpf/calls.h.

use libc::user_regs_struct as Regs;
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use super::breakpoints::{PatchedMemory, Replaced};
use super::memory::Memory;
use super::protocol::{Breakpoint, Streamed};
use super::readers::Readers;
use super::{arch, heap, pointees, send_buffer::SendBuffer};
use crate::arch::REGISTER_WORDS;
use crate::catalogue::MAX_STACK_WORDS;
use crate::planner::ProbeSpec;
use crate::record::{Body, Record};
use crate::{Stacks, clock, python};

const MAX_DEPTH: usize = 8;
const STACK_BYTES: usize = 32 << 10;
const MAX_TEXT: usize = 8191;
const MAX_LAUNCHED: usize = 16384;
const MAX_PYTHON_KEYS: usize = 4096;
const NOT_READY: i32 = 600;

#[derive(Clone)]
struct Frame {
    /// The address of the probed instruction.
    site: u64,
    slot: u64,
    time: u64,
    spec: ProbeSpec,
    python: Option<u8>,
    arguments: [u64; REGISTER_WORDS],
    outs: [u64; 2],
}

/// The calls of one thread.
#[derive(Default)]
pub struct ThreadCalls {
    pub pid: u32,
    pub tid: u32,
    frames: Vec<Frame>,
    lost: u32,
    /// Whether records were lost since the last record that was sent.
    has_unreported_loss: bool,
    has_made_calls: bool,
    /// The keys of the Python frames that have been described.
    python_keys: FxHashSet<u64>,
}

/// The words at the stack pointer when a function is entered: its return address, then arguments.
pub struct StackTop {
    bytes: [u8; 8 * (1 + MAX_STACK_WORDS)],
    len: usize,
}

impl StackTop {
    pub fn read(memory: &Memory, regs: &Regs, spec: &ProbeSpec) -> Self {
        let mut bytes = [0; _];
        let len =
            memory.read(arch::sp(regs), &mut bytes[..8 * (1 + usize::from(spec.plan.stack_words))]).len();
        StackTop { bytes, len }
    }

    pub fn return_address(&self) -> Option<u64> {
        self.bytes[..self.len].first_chunk().copied().map(u64::from_ne_bytes)
    }
}

/// Where records go.
pub struct CallRecorder {
    pub buffer: SendBuffer,
    pub readers: Readers,
    pub capacity: usize,
    pub stack_interval_ns: u64,
    stack_due: [u64; 5],
    /// The kernels of which a launch has had its stack copied, each with its process.
    launched: FxHashSet<(u32, u64)>,
    /// Whether the last thing in the stream is [`Streamed::CaughtUp`].
    caught_up: bool,
}

impl ThreadCalls {
    pub fn new(pid: u32, tid: u32) -> Self {
        ThreadCalls { pid, tid, ..ThreadCalls::default() }
    }
}

impl CallRecorder {
    pub fn new(buffer: SendBuffer, readers: Readers) -> Self {
        let (stack_due, launched) = Default::default();
        CallRecorder {
            buffer,
            readers,
            capacity: 0,
            stack_interval_ns: 0,
            stack_due,
            launched,
            caught_up: true,
        }
    }

    fn send(&mut self, calls: &mut ThreadCalls, time: u64, body: Body) {
        // These records are few, and each is the last word on a thread's losses, so they may exceed the capacity.
        let fits =
            self.buffer.backlog() < self.capacity || matches!(body, Body::LossOnly | Body::ThreadExit { .. });
        let ThreadCalls { pid, tid, lost, .. } = *calls;
        let depth = calls.frames.len() as u8;
        if fits && self.buffer.push(&Streamed::Record(Record { time, pid, tid, lost, depth, body })) {
            (calls.has_unreported_loss, self.caught_up) = (false, false);
        } else {
            (calls.lost, calls.has_unreported_loss) = (lost.wrapping_add(1), true);
        }
    }

    /// Sends what fits and, if that was everything, says so.
    pub fn finish_batch(&mut self) {
        self.buffer.flush();
        if self.buffer.backlog() == 0 && !std::mem::replace(&mut self.caught_up, true) {
            self.buffer.push(&Streamed::CaughtUp);
            self.buffer.flush();
        }
    }

    /// Reports the losses that no later record has carried, once there is room again.
    pub fn settle(&mut self, calls: &mut ThreadCalls) {
        if calls.has_unreported_loss && self.buffer.backlog() < self.capacity {
            self.send(calls, clock::now_ns(), Body::LossOnly);
        }
    }

    pub fn end_thread(&mut self, calls: &mut ThreadCalls) {
        if calls.has_made_calls {
            self.send(calls, clock::now_ns(), Body::ThreadExit { name: &[] });
        }
    }

    /// Records an entry, and returns whether the call will return to the trap.
    pub fn enter(
        &mut self,
        calls: &mut ThreadCalls,
        space: &mut PatchedMemory,
        regs: &Regs,
        top: &StackTop,
        &Breakpoint { ref spec, python, .. }: &Breakpoint,
    ) -> bool {
        let (site, slot, time, plan) = (arch::pc(regs), arch::sp(regs), clock::now_ns(), &spec.plan);
        let (Some(trap), Some(return_address)) = (space.trap(), top.return_address()) else { return false };
        calls.has_made_calls = true;
        // A call that still runs lies above this one, or made a tail call to it. The others ended by longjmp.
        while calls
            .frames
            .pop_if(|frame| frame.slot < slot || space.memory.word(frame.slot) != Some(trap))
            .is_some()
        {}
        // A loop that jumps back to the function's first instruction is still the same call.
        if calls.frames.iter().any(|frame| (frame.site, frame.slot) == (site, slot)) {
            return false;
        }

        let arguments = arch::arguments(regs);
        let mut words = arguments.as_bytes().to_vec();
        if top.len == 8 * (1 + usize::from(plan.stack_words)) {
            words.extend(&top.bytes[8..top.len]);
        }
        let extra = &match plan.text {
            Some(text) => {
                let address = pointees::word(&space.memory, regs, text);
                self.readers.copy_text(calls.pid, calls.tid, &space.memory, address, MAX_TEXT)
            }
            None => pointees::at_entry(&space.memory, regs, plan),
        };

        let is_safe =
            plan.returns || plan.callback.is_some_and(|word| pointees::word(&space.memory, regs, word) == 0);
        let mut returns = is_safe && calls.frames.len() < MAX_DEPTH;
        if returns && return_address != trap {
            space.replaced.insert(slot, Replaced { tid: calls.tid, return_address });
            returns = space.memory.write(slot, &trap.to_ne_bytes());
        }
        calls.lost = calls.lost.wrapping_add((is_safe && !returns).into());
        self.send(
            calls,
            time,
            Body::Entry { probe: spec.id, serial: time as u16, returns, words: &words, extra },
        );
        if !returns {
            return false;
        }
        let outs = plan.outs.map(|out| out.map_or(0, |out| pointees::word(&space.memory, regs, out.word)));
        calls.frames.push(Frame { site, slot, time, spec: *spec, python, arguments, outs });
        true
    }

    /// Records the returns of a thread that has reached the trap. `regs` already point at the real caller.
    pub fn exit(&mut self, calls: &mut ThreadCalls, memory: &Memory, regs: &Regs) {
        let (slot, time) = (arch::slot_at_return(regs), clock::now_ns());
        while let Some(frame) = calls.frames.pop_if(|frame| frame.slot <= slot) {
            if frame.slot < slot {
                continue;
            }
            let (result, [ref first_out, ref second_out]) =
                pointees::at_return(memory, regs, &frame.spec.plan, frame.outs);
            let is_outermost = calls.frames.is_empty();
            let has_stack = is_outermost && self.wants_stack(calls.pid, &frame, result, time);
            if has_stack {
                let stack = self.readers.copy_stack(calls.pid, calls.tid, regs, STACK_BYTES);
                let registers = arch::saved(regs);
                self.send(calls, time, Body::Stack { registers, base: stack.base, bytes: &stack.bytes });
            }
            let wants_line =
                frame.spec.stack_always || frame.spec.stack_if_slow || has_failed(&frame.spec, result);
            if let Some(layout) = frame.python.and_then(python::Layout::of)
                && (has_stack || is_outermost && wants_line)
            {
                let read = |address, len| memory.read(address, &mut vec![0; len]).to_vec();
                let thread_pointer = arch::thread_pointer(calls.tid, regs);
                self.send_python_stack(calls, time, python::Walker { layout, thread_pointer, read });
            }
            self.send(calls, time, Body::Return { result, serial: frame.time as u16, first_out, second_out });
        }
    }

    fn send_python_stack(
        &mut self,
        calls: &mut ThreadCalls,
        time: u64,
        walker: python::Walker<impl Fn(u64, usize) -> Vec<u8>>,
    ) -> Option<()> {
        let has_room = self.has_room_for_stack() && heap::has_room(4 * python::wire::MAX_LENS[2]);
        let frames = has_room.then(|| walker.frames(python::wire::MAX_FRAMES))??;
        if calls.python_keys.len() >= MAX_PYTHON_KEYS {
            calls.python_keys.clear();
        }
        for frame in &frames {
            self.has_room_for_stack().then_some(())?;
            let is_known = !calls.python_keys.insert(frame.key);
            walker.record(frame, is_known, |record| self.send(calls, time, Body::PythonFrame(record)));
        }
        self.send(calls, time, Body::PythonStack(walker.end(&frames)));
        Some(())
    }

    fn has_room_for_stack(&self) -> bool {
        self.buffer.backlog() + STACK_BYTES <= self.capacity / 4
    }

    fn wants_stack(&mut self, pid: u32, frame: &Frame, result: i32, time: u64) -> bool {
        let Frame { spec, time: entered, arguments, python, .. } = frame;
        let kernel = spec.stack_if_new.map(|word| (pid, arguments[usize::from(word)]));
        let is_new = kernel.is_some_and(|kernel| !self.launched.contains(&kernel));
        let slow = spec.stack_if_slow && time - entered >= Stacks::SLOW_NS;
        let is_sampled = spec.stack_if_slow && python.is_none();
        let reasons = [has_failed(spec, result), slow, spec.stack_always, is_new, is_sampled];
        let Some(reason) = reasons.iter().position(|&applies| applies) else { return false };
        if self.stack_due[reason] > time || !self.has_room_for_stack() {
            return false;
        }
        let due = &mut self.stack_due[reason];
        *due = time.saturating_sub(self.stack_interval_ns * Stacks::BURST).max(*due) + self.stack_interval_ns;
        if self.launched.len() >= MAX_LAUNCHED {
            self.launched.clear();
        }
        self.launched.extend(kernel);
        true
    }
}

fn has_failed(spec: &ProbeSpec, result: i32) -> bool {
    spec.stack_if_failed && result != 0 && result != NOT_READY
}
