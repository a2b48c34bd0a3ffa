//! Steps from each frame to its caller by the most reliable method that applies: call frame information, the
//! frame's size as decoded from its code, the frame pointer, or a search of the stack.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::arch::{self, CALL_BYTES, FP, PROBE_SLOT, RETURN_ADDRESS, TRAMPOLINE_PUSHES};
use super::calls::LoadedFunction;
use super::row::Row;
use super::scan::Gap;
use super::{HAS_LINK_REGISTER, Hijack, MAX_FRAMES, Memory, RawFrame, Registers, cfi};
use crate::elf::PAGE;
use crate::host::page_size;
use crate::space::AddressSpace;

/// The most steps that unwinding one stack takes, including the steps that test guesses.
const MAX_STEPS: u32 = 50_000;
/// Code within this many bytes of a file's entry point has no caller, even if the file has no CFI to say so.
const START_UP_CODE: u64 = 0x50;

/// One frame's registers.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) registers: Registers,
    pub(super) is_return: bool,
}

impl Cursor {
    pub(super) fn returning(registers: Registers) -> Self {
        Cursor { registers, is_return: true }
    }

    fn frame(&self) -> RawFrame {
        RawFrame { address: self.registers.pc, is_return: self.is_return, guessed: false }
    }
}

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Outermost,
    /// At the frame limit, or at the end of a partial copy of the stack.
    Truncated,
    Broken,
}

/// The result of a walk.
#[derive(Clone)]
pub(super) struct WalkResult {
    pub(super) frames: Vec<RawFrame>,
    pub(super) end: End,
    /// The sum of the penalties of the guesses among the frames.
    pub(super) penalty: u32,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one, and is never stored")]
enum Step<'a> {
    Caller(Cursor),
    Search(Gap<'a>),
    Stop(End),
}

/// The target's memory with its hijacked return addresses put back.
pub(super) struct RepairedMemory<'a> {
    memory: &'a mut dyn Memory,
    hijacks: Vec<Hijack>,
}

impl Memory for RepairedMemory<'_> {
    fn read_u64(&mut self, address: u64) -> Option<u64> {
        let hijack = self.hijacks.iter().rfind(|hijack| !HAS_LINK_REGISTER && hijack.slot == address);
        hijack.map(|hijack| hijack.return_address).or_else(|| self.memory.read_u64(address))
    }
}

pub(super) struct Walker<'a> {
    pub(super) space: &'a AddressSpace,
    pub(super) stack: RepairedMemory<'a>,
    /// The outcome of each search for a lost caller, by its stack pointer and callee.
    pub(super) searched: FxHashMap<(u64, Option<u64>), Option<WalkResult>>,
    steps_left: u32,
}

impl<'a> Walker<'a> {
    pub(super) fn new(space: &'a AddressSpace, memory: &'a mut dyn Memory, hijacks: &[Hijack]) -> Self {
        // After a tail call between two probed functions, the second probe saved the trampoline's address.
        let real = hijacks.iter().filter(|hijack| !is_probe_page(space, hijack.return_address));
        Walker {
            space,
            stack: RepairedMemory { memory, hijacks: real.copied().collect() },
            searched: FxHashMap::default(),
            steps_left: MAX_STEPS,
        }
    }

    /// Counts one step, and says whether the limit allows it.
    pub(super) fn take_step(&mut self) -> bool {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.steps_left > 0
    }

    /// Walks outwards from `cursor`. `guesses` counts the guesses that this walk builds on. After a guess, each return
    /// address is checked against the code.
    pub(super) fn walk(&mut self, mut cursor: Cursor, guesses: usize) -> WalkResult {
        let mut frames: Vec<RawFrame> = Vec::new();
        let (end, penalty) = loop {
            let callee = frames.last().map(RawFrame::instruction);
            let step = if frames.len() >= MAX_FRAMES {
                Step::Stop(End::Truncated)
            } else if !self.take_step() {
                Step::Stop(End::Broken)
            } else if is_probe_page(self.space, cursor.registers.pc) {
                self.leave_probe_page(&cursor, callee)
            } else if cursor.is_return && !self.is_plausible_return(cursor.registers.pc, callee, guesses) {
                Step::Stop(End::Broken)
            } else {
                let (frame, step) = self.step(&cursor, guesses);
                frames.push(frame);
                step
            };
            match step {
                Step::Caller(caller) => cursor = caller,
                Step::Stop(end) => break (end, 0),
                Step::Search(gap) => {
                    let Some(rest) = self.search(&gap, guesses) else { break (End::Broken, 0) };
                    frames.extend(rest.frames);
                    break (if frames.len() > MAX_FRAMES { End::Truncated } else { rest.end }, rest.penalty);
                }
            }
        };
        frames.truncate(MAX_FRAMES);
        WalkResult { frames, end, penalty }
    }

    /// The caller of the frame whose return address is saved just below `end`, with what `row` says that the frame saved.
    pub(super) fn caller_at(&mut self, end: u64, registers: &Registers, row: Option<&Row>) -> Option<Cursor> {
        if HAS_LINK_REGISTER {
            return self.caller_in_record(end.checked_sub(16)?);
        }
        if let Some(row) = row {
            return row.caller(end, registers, &mut self.stack).map(Cursor::returning);
        }
        let fp = registers.get(FP).filter(|&fp| Some(fp) == end.checked_sub(16));
        let caller = Registers::new(self.stack.read_u64(end.checked_sub(8)?)?, end);
        Some(Cursor::returning(caller.with_frame_pointer(fp.and_then(|fp| self.stack.read_u64(fp)))))
    }

    /// A frame record holds the address of the caller's record, and the return address. It may lie anywhere in its frame,
    /// so the caller's stack pointer comes from the caller's own CFI. If that does not give it, it is not needed.
    fn caller_in_record(&mut self, record: u64) -> Option<Cursor> {
        let (fp, end) = (self.stack.read_u64(record)?, record.checked_add(16)?);
        let pc = arch::code_address(self.stack.read_u64(record + 8)?);
        let call = pc.wrapping_sub(1);
        let row = self.space.image_at(call).and_then(|it| cfi::row(&it.elf, call.wrapping_sub(it.bias)));
        let sp = row.and_then(|row| row.sp_from_frame_pointer(fp)).unwrap_or(end);
        (sp >= end).then(|| Cursor::returning(Registers::new(pc, sp).with_frame_pointer(Some(fp))))
    }

    /// The caller of a function that is still without a frame, on a processor with a link register.
    fn caller_in_link_register(&self, cursor: &Cursor) -> Option<Cursor> {
        let link = cursor.registers.get(RETURN_ADDRESS).filter(|_| HAS_LINK_REGISTER && !cursor.is_return)?;
        Some(Cursor::returning(Registers { pc: arch::code_address(link), ..cursor.registers }))
    }

    fn is_plausible_return(&mut self, address: u64, callee: Option<u64>, guesses: usize) -> bool {
        if guesses == 0 {
            // Code may have been loaded since the map was read.
            return address >= PAGE
                && self.space.mapping_at(address).is_none_or(|mapping| mapping.executable);
        }
        let callee = callee.and_then(|callee| self.function_at(callee));
        self.can_return_to(address, callee.as_ref())
    }

    fn step(&mut self, cursor: &Cursor, guesses: usize) -> (RawFrame, Step<'a>) {
        let frame = cursor.frame();
        let signal_frame = RawFrame { is_return: false, ..frame };
        let module = self.space.image_at(frame.instruction());
        let linked = module.map(|module| (&module.elf, frame.instruction().wrapping_sub(module.bias)));
        match linked.and_then(|(elf, address)| cfi::row(elf, address)) {
            Some(row) if row.is_signal => (signal_frame, self.step_by_row(cursor, row)),
            Some(row) => (frame, self.step_by_row(cursor, row)),
            None if self.is_sigreturn(frame.address) => {
                let registers = arch::interrupted(cursor.registers.sp, &mut self.stack);
                let caller = registers.map(|registers| Step::Caller(Cursor { registers, is_return: false }));
                (signal_frame, caller.unwrap_or(Step::Stop(End::Truncated)))
            }
            None if linked.is_some_and(|(elf, address)| {
                frame.is_return && address.wrapping_sub(elf.entry()) < START_UP_CODE
            }) =>
            {
                (frame, Step::Stop(End::Outermost))
            }
            None => match self.step_by_code(cursor, None) {
                // This walk is testing a guess. A second guess in code without CFI could not confirm the first.
                Step::Search(_) if guesses > 0 => (frame, Step::Stop(End::Broken)),
                step => (frame, step),
            },
        }
    }

    fn step_by_row(&mut self, cursor: &Cursor, row: Arc<Row>) -> Step<'a> {
        if row.is_outermost() {
            return Step::Stop(End::Outermost);
        }
        let Some(cfa) = row.cfa(&cursor.registers, &mut self.stack) else {
            return if row.is_signal {
                Step::Stop(End::Truncated)
            } else {
                self.step_by_code(cursor, Some(row))
            };
        };
        match row.caller(cfa, &cursor.registers, &mut self.stack) {
            // A signal handler may run on an alternate stack, so the stack pointer need not rise.
            Some(registers) if row.is_signal => Step::Caller(Cursor { registers, is_return: false }),
            Some(registers) if registers.sp > cursor.registers.sp || !cursor.is_return => {
                Step::Caller(Cursor::returning(registers))
            }
            Some(_) => Step::Stop(End::Broken),
            None if row.stores_return_address() => Step::Stop(End::Truncated),
            None => {
                Step::Search(Gap::Caller { sp: cfa, callee: self.function_at(cursor.frame().instruction()) })
            }
        }
    }

    /// Finds the caller of a frame that has no row of CFI, or whose row needs a register that is not known.
    fn step_by_code(&mut self, cursor: &Cursor, row: Option<Arc<Row>>) -> Step<'a> {
        let registers = cursor.registers;
        let address = cursor.frame().instruction();
        let function = self.function_at(address);
        if let Some(caller) = self.caller_in_link_register(cursor).filter(|_| row.is_none())
            && self.can_return_to(caller.registers.pc, function.as_ref())
        {
            return Step::Caller(caller);
        }
        let by_depth =
            function.as_ref().and_then(|function| registers.sp.checked_add(function.depth_at(address)?));
        let by_frame_pointer =
            registers.get(FP).filter(|&fp| fp >= registers.sp).and_then(|fp| fp.checked_add(16));
        for cfa in by_depth.into_iter().chain(by_frame_pointer) {
            if let Some(caller) = self.checked_caller_at(cfa, &registers, row.as_deref(), function.as_ref()) {
                return Step::Caller(caller);
            }
        }
        Step::Search(Gap::Frame { registers: Box::new(registers), function, row })
    }

    fn checked_caller_at(
        &mut self,
        cfa: u64,
        registers: &Registers,
        row: Option<&Row>,
        callee: Option<&LoadedFunction>,
    ) -> Option<Cursor> {
        let caller = self.caller_at(cfa, registers, row)?;
        let address = caller.registers.pc;
        (is_probe_page(self.space, address) || self.can_return_to(address, callee)).then_some(caller)
    }

    /// The page's first slot holds the return trampoline, and the kernel single-steps probed instructions in the others.
    fn leave_probe_page(&mut self, cursor: &Cursor, callee: Option<u64>) -> Step<'a> {
        let Registers { pc, sp, general } = cursor.registers;
        let resume = |pc, slot: u64| {
            Step::Caller(Cursor::returning(Registers { pc, sp: slot.wrapping_add(CALL_BYTES), general }))
        };
        if cursor.is_return {
            if let Some(hijack) = self.stack.hijacks.iter().rfind(|it| it.slot.wrapping_add(CALL_BYTES) == sp)
            {
                return resume(hijack.return_address, hijack.slot);
            }
            return Step::Search(Gap::Caller {
                sp,
                callee: callee.and_then(|callee| self.function_at(callee)),
            });
        }
        if pc % page_size() >= PROBE_SLOT {
            // The kernel is stepping a function's first instruction, so the return address is where the call left it.
            let address = if HAS_LINK_REGISTER {
                cursor.registers.get(RETURN_ADDRESS)
            } else {
                self.stack.read_u64(sp)
            };
            return address
                .map(arch::code_address)
                .map_or(Step::Stop(End::Truncated), |address| resume(address, sp));
        }
        // The function has returned into the trampoline.
        let near = |hijack: &&Hijack| {
            (0..=TRAMPOLINE_PUSHES).contains(&hijack.slot.wrapping_add(CALL_BYTES).wrapping_sub(sp))
        };
        match self.stack.hijacks.iter().filter(near).min_by_key(|hijack| hijack.slot) {
            Some(hijack) => resume(hijack.return_address, hijack.slot),
            None => Step::Search(Gap::Frame {
                registers: Box::new(Registers::new(pc, sp)),
                function: None,
                row: None,
            }),
        }
    }
}

/// Whether `address` is in the page that the kernel adds to a probed process.
pub(super) fn is_probe_page(space: &AddressSpace, address: u64) -> bool {
    match space.mapping_at(address) {
        Some(mapping) => mapping.is_labelled("[uprobes]"),
        // The page appears at the first probe hit, which may be after the map was read. It is usually the last one.
        None => (arch::ADDRESS_LIMIT - page_size()..arch::ADDRESS_LIMIT).contains(&address),
    }
}
