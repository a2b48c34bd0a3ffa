//! Detours on aarch64.
//!
//! A branch reaches 128 MiB, and CUDA's libraries lie among hundreds. So the jump is `adrp`, `add` and `br`, and a single
//! branch serves only where those three do not fit. They use x17, which any call may change.

use super::{Code, Detour, Reference, Unpatchable};
use crate::aarch64::Instruction;

/// The reach of a jump of one instruction.
const NEAR_REACH: u64 = 128 << 20;
const FAR_WORDS: usize = 3;

const SP: usize = 31;
const SCRATCH: usize = 17;
const BRANCH_TO_SCRATCH: u32 = 0xd61f_0000 | (SCRATCH as u32) << 5;
const ADD_TO_SP: u32 = 0x9100_03ff;

/// The code that a patched function jumps to, which the function's description must follow at `description` bytes from
/// its start. It brings back the state of the function's entry, points x16 at the description, and jumps through the pointer
/// that lies `pointer` bytes before its start.
pub fn stub(undo: &[u8], description: i32, pointer: i32) -> Vec<u8> {
    let (mut code, at) = (Code { bytes: undo.into(), ..Code::default() }, undo.len() as i32);
    let field = |distance: i32| (distance.cast_unsigned() >> 2 & 0x7ffff) << 5;
    code.push(0x1000_0010 | field(description - at)); // adr x16
    code.push(0x5800_0000 | field(-pointer - at - 4) | SCRATCH as u32); // ldr x17
    code.push(BRANCH_TO_SCRATCH);
    code.bytes
}

/// How far from its stub a detour may lie.
pub fn reach(detour: &Detour) -> u64 {
    if detour.original.len() == 4 { NEAR_REACH } else { 4 << 30 }
}

impl Instruction {
    /// Where a direct branch or call at `pc` leads.
    fn target(self, pc: u64) -> Option<u64> {
        self.condition_target(pc).or(self.jump_target(pc))
    }

    fn is_indirect(self) -> bool {
        self.is(0xfe00_0000, 0xd600_0000)
    }

    fn is_call(self) -> bool {
        self.is(0xfc00_0000, 0x9400_0000) || self.is(0xfee0_0000, 0xd620_0000)
    }

    /// Compilers make tail calls through x16 or x17.
    fn may_use_jump_table(self) -> bool {
        self.is(0xfee0_0000, 0xd600_0000) && !matches!(self.register(5), 16 | 17)
    }

    fn may_write_scratch(self) -> bool {
        let is_branch_or_hint = self.is(0x1c00_0000, 0x1400_0000) && !self.is(0xfff0_0000, 0xd530_0000);
        let loads_pair = self.is(0x3a40_0000, 0x2840_0000);
        !is_branch_or_hint && self.register(0) == SCRATCH || loads_pair && self.register(10) == SCRATCH
    }

    /// Whether it lowers the stack pointer, sets the frame pointer, or saves a register that the function must keep.
    fn builds_frame(self) -> bool {
        let stores = self.is(0xfe40_0000, 0xa800_0000) || self.is(0xfec0_0000, 0xf800_0000);
        self.is(0xff80_03ff, 0xd100_03ff)
            || self.is(0xff80_03ff, 0x9100_03fd)
            || stores && self.register(5) == SP && (19..SP).contains(&self.register(0))
    }

    /// What has to run before it can run a second time, if anything can do that.
    fn undoing(self) -> Option<Vec<u32>> {
        let raise = |bytes: i64| (bytes > 0).then(|| vec![ADD_TO_SP | (bytes as u32) << 10]);
        match self.0 {
            // paciasp and pacibsp, by autiasp and autibsp.
            0xd503_233f | 0xd503_237f => Some(vec![self.0 | 0x80]),
            // nop and bti.
            _ if self.0 == 0xd503_201f || self.is(0xffff_ff3f, 0xd503_241f) => Some(Vec::new()),
            // sub from sp, and a push of two registers or of one.
            _ if self.is(0xff80_03ff, 0xd100_03ff) => Some(vec![self.0 & !0x4000_0000]),
            _ if self.is(0xffc0_03e0, 0xa980_03e0) => raise(-8 * self.signed(15, 7).cast_signed()),
            _ if self.is(0xffe0_0fe0, 0xf800_0fe0) => raise(-self.signed(12, 9).cast_signed()),
            _ => None,
        }
    }

    /// Appends what does the same as it does at `pc`.
    fn relocate(self, pc: u64, to: &mut Code) -> Result<(), Unpatchable> {
        let is_literal_load = self.is(0x3b00_0000, 0x1800_0000);
        let is_exclusive = self.is(0x3f80_0000, 0x0800_0000);
        if self.is_call() || self.may_write_scratch() || is_literal_load || is_exclusive {
            return Err(Unpatchable::Immovable);
        }
        if let Some(target) = self.target(pc) {
            if let Some(bits) = self.condition_bits() {
                to.push(self.0 & !(((1 << bits) - 1) << 5) | 2 << 5); // if so, skip the next instruction
                to.push(0x1400_0005); // skip the jump
            }
            to.jump(target);
        } else if let Some(address) = self.relative_address(pc) {
            to.load(self.register(0), 0x1400_0003, address);
        } else {
            to.push(self.0);
        }
        Ok(())
    }
}

impl Code {
    fn push(&mut self, word: u32) {
        self.bytes.extend(word.to_le_bytes());
    }

    /// Appends a load of the address `target` into `register`, a `branch`, and the address itself.
    fn load(&mut self, register: usize, branch: u32, target: u64) {
        self.push(0x5800_0040 | register as u32);
        self.push(branch);
        let at = self.bytes.len();
        self.bytes.extend([0; 8]);
        self.references.push(Reference { at, next: at + 8, target });
    }

    fn jump(&mut self, target: u64) {
        self.load(SCRATCH, BRANCH_TO_SCRATCH, target);
    }
}

/// `size` is 0 if it is not known, as for a PLT stub.
pub(super) fn plan(code: &[u8], size: usize, address: u64) -> Result<Detour, Unpatchable> {
    address
        .checked_add(code.len() as u64)
        .filter(|_| address.is_multiple_of(4))
        .ok_or(Unpatchable::Undecodable)?;
    let words = code.as_chunks().0.iter().take((size / 4).max(1));
    let body: Vec<_> = words.map(|&word| Instruction(u32::from_le_bytes(word))).collect();
    let undoing = body.first().ok_or(Unpatchable::Undecodable)?.undoing();
    let after_first = undoing.and_then(|undo| detour(&body, address, 1..1 + FAR_WORDS, &undo).ok());
    after_first.map_or_else(
        || detour(&body, address, 0..FAR_WORDS, &[]).or_else(|_| detour(&body, address, 0..1, &[])),
        Ok,
    )
}

/// The detour whose jump overwrites the instructions at `covered`.
fn detour(
    body: &[Instruction],
    address: u64,
    covered: std::ops::Range<usize>,
    undo: &[u32],
) -> Result<Detour, Unpatchable> {
    let moved = body.get(..covered.end).ok_or(Unpatchable::TooShort)?;
    let pc = |index: usize| address + 4 * index as u64;
    let hidden = address + 1..=pc(moved.len() - 1);
    // A jump table's targets expect the frame to be set up, so none of them comes before an instruction that builds it.
    let is_in_prologue = || {
        let goes_on = |it: &&Instruction| !it.is_indirect() && !it.is(0x7c00_0000, 0x1400_0000);
        body[moved.len() - 1..].iter().take_while(goes_on).any(|it| it.builds_frame())
    };
    if body
        .iter()
        .enumerate()
        .any(|(index, it)| it.target(pc(index)).is_some_and(|target| hidden.contains(&target)))
        || moved.len() > 1 && body.iter().any(|it| it.may_use_jump_table()) && !is_in_prologue()
    {
        return Err(Unpatchable::BranchTarget);
    }
    let mut displaced = Code::default();
    moved.iter().enumerate().try_for_each(|(index, it)| it.relocate(pc(index), &mut displaced))?;
    displaced.jump(pc(moved.len()));
    Ok(Detour {
        address: pc(covered.start),
        original: moved[covered].iter().flat_map(|it| it.0.to_le_bytes()).collect(),
        undo: undo.iter().flat_map(|word| word.to_le_bytes()).collect(),
        displaced,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x1_0ff8;
    const PUSH_48: u32 = 0xa9bd_7bfd;
    const SET_FRAME: u32 = 0x9100_03fd;
    const SAVE_PAIR: u32 = 0xa902_5bf5;
    const SIGN: u32 = 0xd503_233f;
    const MOVE: u32 = 0xaa00_03f5;
    const JUMP_BY_X2: u32 = 0xd61f_0040;
    const RET: u32 = 0xd65f_03c0;

    fn planned(words: &[u32]) -> Result<Detour, Unpatchable> {
        plan(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), 4 * words.len(), START)
    }

    fn words(bytes: &[u8]) -> Vec<u32> {
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    /// The offset and the length of the jump, and what undoes the instruction before it.
    fn summary(code: &[u32]) -> (u64, usize, Vec<u32>) {
        let Detour { address, original, undo, .. } = planned(code).unwrap();
        (address - START, original.len(), words(&undo))
    }

    #[test]
    fn the_first_instruction_stays_for_uprobes_if_it_can_be_undone() {
        let starting = |first| summary(&[first, SET_FRAME, MOVE, MOVE, RET]);
        assert_eq!(starting(PUSH_48), (4, 12, vec![0x9100_c3ff])); // add sp, sp, #48
        assert_eq!(starting(0xf81f_0ffe), (4, 12, vec![0x9100_43ff])); // str x30, [sp, #-16]!
        assert_eq!(starting(0xd140_07ff), (4, 12, vec![0x9140_07ff])); // sub sp, sp, #1, lsl #12
        assert_eq!(starting(SIGN), (4, 12, vec![0xd503_23bf]));
        assert_eq!(starting(0xd503_245f), (4, 12, vec![])); // bti c
        assert_eq!(starting(MOVE), (0, 12, vec![]));
    }

    #[test]
    fn addresses_and_branches_keep_their_targets() {
        // adrp x4, +0x1000, in the page after the start's; cbz x0, +8
        let displaced = planned(&[PUSH_48, MOVE, 0xb000_0004, 0xb400_0040, MOVE, RET]).unwrap().displaced;
        let targets: Vec<_> = displaced.references.iter().map(|it| (it.at, it.target)).collect();
        assert_eq!(targets, [(16, 0x1_2000), (40, START + 20), (56, START + 16)]);
        let (load, jump) = ([0x5800_0044, 0x1400_0003, 0, 0], [0x5800_0051, 0xd61f_0220, 0, 0]);
        let expected = [&[PUSH_48, MOVE][..], &load, &[0xb400_0040, 0x1400_0005], &jump, &jump].concat();
        assert_eq!(words(&displaced.bytes), expected);
    }

    #[test]
    fn a_single_branch_serves_where_three_instructions_cannot_be_covered() {
        let (call, set_x17, loop_to_second) = (0x9400_0010, 0xd280_0031, 0xb5ff_ffa0);
        for code in [
            &[RET][..],
            &[PUSH_48, call, MOVE, MOVE, RET],
            &[PUSH_48, set_x17, MOVE, MOVE, RET],
            &[PUSH_48, MOVE, MOVE, MOVE, loop_to_second, RET],
            &[MOVE, MOVE, MOVE, JUMP_BY_X2],
        ] {
            assert_eq!(summary(code), (0, 4, vec![]), "{code:x?}");
            assert_eq!(reach(&planned(code).unwrap()), NEAR_REACH);
        }
        assert_eq!(summary(&[PUSH_48, SET_FRAME, MOVE, MOVE, SAVE_PAIR, JUMP_BY_X2]).1, 12);
        assert_eq!(planned(&[0x5800_0040, RET]), Err(Unpatchable::Immovable)); // ldr x0, +8
    }

    #[test]
    fn a_stub_finds_its_description_and_the_wrapper() {
        // adr x16, +28; ldr x17, -104; br x17
        assert_eq!(words(&stub(&SIGN.to_le_bytes(), 32, 96))[1..], [0x1000_00f0, 0x58ff_fcd1, 0xd61f_0220]);
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_give_a_detour_within_them_or_a_reason(code: Vec<u8>, size in 0..40usize) {
            if let Ok(detour) = plan(&code, size.min(code.len()), START) {
                proptest::prop_assert!(code[(detour.address - START) as usize..].starts_with(&detour.original));
            }
        }
    }
}
