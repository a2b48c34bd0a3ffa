//! Detours on x86-64, where the jump takes five bytes.

use iced_x86::{
    Code as Opcode, ConstantOffsets, Decoder, DecoderOptions, FlowControl, Instruction,
    InstructionInfoFactory, Mnemonic, OpKind, Register,
};

use super::{Code, Detour, Reference, Unpatchable};
use crate::site::arch::{is_tail_call, leaves_the_call_unchanged};

const JUMP_BYTES: u64 = 5;
/// Compilers pad up to a multiple of this before the next function.
const FUNCTION_ALIGNMENT: u64 = 16;

/// The code that a patched function jumps to, which the function's description must follow at `description` bytes from
/// its start. It restores the stack pointer of the function's entry, saves r11 16 bytes below that, points r11 at the
/// description, and jumps through the pointer that lies `pointer` bytes before its start.
pub fn stub(undo: &[u8], description: i32, pointer: i32) -> Vec<u8> {
    let mut code = undo.to_vec();
    code.extend([0x4c, 0x89, 0x5c, 0x24, 0xf0]); // mov [rsp - 16], r11
    for (opcode, target) in [(&[0x4c, 0x8d, 0x1d][..], description), (&[0xff, 0x25], -pointer)] {
        code.extend(opcode); // lea r11, [rip + distance]; jmp [rip + distance]
        code.extend((target - (code.len() as i32 + 4)).to_le_bytes());
    }
    code
}

/// How far from its stub a detour may lie.
pub fn reach(_: &Detour) -> u64 {
    2 << 30
}

struct Function<'a> {
    /// From its start, with some bytes past its end.
    code: &'a [u8],
    address: u64,
    body: Vec<Instruction>,
    has_size: bool,
}

/// `size` is 0 if it is not known, as for a PLT stub.
pub(super) fn plan(code: &[u8], size: usize, address: u64) -> Result<Detour, Unpatchable> {
    address.checked_add(code.len() as u64).ok_or(Unpatchable::Undecodable)?;
    let mut body = decode(if size == 0 { code } else { &code[..size] }, address);
    if size == 0 {
        body.truncate(1 + body.iter().take_while(|it| it.mnemonic() == Mnemonic::Endbr64).count().min(1));
    }
    if body.is_empty() || body.iter().any(Instruction::is_invalid) {
        return Err(Unpatchable::Undecodable);
    }
    let function = Function { code, address, body, has_size: size > 0 };
    let after_first = stack_used_by(&function.body[0]).map(|used| function.detour(1, used));
    after_first.filter(Result::is_ok).unwrap_or_else(|| function.detour(0, 0))
}

fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().collect()
}

/// How far an instruction lowers the stack pointer, if raising that again is all it takes to run the instruction twice.
fn stack_used_by(instruction: &Instruction) -> Option<i32> {
    match instruction.code() {
        Opcode::Push_r64 => Some(8),
        Opcode::Sub_rm64_imm8 | Opcode::Sub_rm64_imm32 if instruction.op0_register() == Register::RSP => {
            Some(instruction.immediate(1) as i32).filter(|&used| used > 0)
        }
        _ => leaves_the_call_unchanged(instruction, &mut InstructionInfoFactory::new()).then_some(0),
    }
}

fn ends_the_function(instruction: &Instruction) -> bool {
    use FlowControl::{IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), Return | UnconditionalBranch | IndirectBranch)
}

impl Function<'_> {
    /// The detour that leaves the first `kept` instructions in place.
    fn detour(&self, kept: usize, stack_used: i32) -> Result<Detour, Unpatchable> {
        let start = self.body.get(kept).ok_or(Unpatchable::TooShort)?.ip();
        let end = start + JUMP_BYTES;
        let moved = &self.body[..self.body.partition_point(|instruction| instruction.ip() < end)];
        let last = moved[moved.len() - 1];
        if last.next_ip() < end && !(self.has_size && ends_the_function(&last) && self.is_padded(end)) {
            return Err(Unpatchable::TooShort);
        }
        // A branch to the jump is taken for a new turn of the whole function, which only a landing pad leaves true.
        let is_landing_pad = kept == 0 || moved[0].mnemonic() == Mnemonic::Endbr64;
        let first_hidden = if is_landing_pad { start + 1 } else { self.address + 1 };
        if self.may_branch_into(first_hidden..end, moved) {
            return Err(Unpatchable::BranchTarget);
        }
        let mut displaced = Code::default();
        for instruction in moved {
            self.relocate(instruction, end, &mut displaced)?;
        }
        if !ends_the_function(&last) && !last.is_call_near() && !last.is_call_near_indirect() {
            displaced.refer(&[0xe9], last.next_ip());
        }
        // lea rsp, [rsp + used]
        let undo = if stack_used == 0 {
            Vec::new()
        } else {
            [[0x48, 0x8d, 0xa4, 0x24], stack_used.to_le_bytes()].concat()
        };
        Ok(Detour { address: start, original: self.bytes(start, end).to_vec(), undo, displaced })
    }

    fn bytes(&self, from: u64, to: u64) -> &[u8] {
        self.code.get((from - self.address) as usize..(to - self.address) as usize).unwrap_or_default()
    }

    /// Whether nothing but padding lies between the function and the next aligned address, which is at least `end`.
    fn is_padded(&self, end: u64) -> bool {
        let from = self.body[self.body.len() - 1].next_ip();
        let to = from.next_multiple_of(FUNCTION_ALIGNMENT);
        let padding = decode(self.bytes(from, to), from);
        let is_filler = |it: &Instruction| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
        to >= end && !padding.is_empty() && padding.iter().all(is_filler)
    }

    fn may_branch_into(&self, hidden: std::ops::Range<u64>, moved: &[Instruction]) -> bool {
        // A jump table's targets expect the frame to be set up, so none of them comes before an instruction that builds it.
        let builds_frame = |it: &Instruction| {
            it.code() == Opcode::Push_r64 || stack_used_by(it).is_some_and(|used| used > 0)
        };
        let is_in_prologue = || {
            let rest = self.body[moved.len() - 1..].iter();
            rest.take_while(|it| {
                matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
            })
            .any(builds_frame)
        };
        let hides_instruction = moved.iter().any(|instruction| hidden.contains(&instruction.ip()));
        self.body.iter().enumerate().any(|(index, instruction)| match instruction.flow_control() {
            FlowControl::IndirectBranch => {
                hides_instruction && !is_tail_call(instruction, &self.body[..index]) && !is_in_prologue()
            }
            _ => {
                instruction.op0_kind() == OpKind::NearBranch64
                    && hidden.contains(&instruction.near_branch64())
            }
        })
    }

    /// Appends what does the same as `instruction` from another address. The jump ends at `end`.
    fn relocate(&self, instruction: &Instruction, end: u64, to: &mut Code) -> Result<(), Unpatchable> {
        let (mut bytes, target) =
            (self.bytes(instruction.ip(), instruction.next_ip()).to_vec(), instruction.near_branch64());
        let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        if is_call {
            // The callee must return into the function, where unwinders have tables, and so not into the jump.
            let is_by_pointer = instruction.is_call_near() || instruction.is_ip_rel_memory_operand();
            if instruction.next_ip() < end || !is_by_pointer {
                return Err(Unpatchable::Immovable);
            }
            to.bytes.extend([0x50, 0x50]); // push rax, twice
            to.refer(&[0x48, 0x8d, 0x05], instruction.next_ip()); // lea rax, [the return address]
            to.bytes.extend([0x48, 0x89, 0x44, 0x24, 0x08, 0x58]); // mov [rsp + 8], rax; pop rax
        }
        if instruction.is_call_near() || instruction.is_jmp_short_or_near() {
            to.refer(&[0xe9], target);
        } else if is_call {
            to.refer(&[0xff, 0x25], instruction.ip_rel_memory_address());
        } else if instruction.is_jcc_short_or_near() {
            // The condition is in the low bits of the byte before the distance, in both forms.
            let opcode = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }];
            to.refer(&[0x0f, 0x80 | opcode & 0xf], target);
        } else if instruction.flow_control() == FlowControl::Next || ends_the_function(instruction) {
            if instruction.is_ip_rel_memory_operand() {
                if instruction.memory_base() != Register::RIP {
                    return Err(Unpatchable::Immovable);
                }
                let (start, target) = (to.bytes.len(), instruction.ip_rel_memory_address());
                let at = start + constant_offsets(&bytes).displacement_offset();
                to.references.push(Reference { at, next: start + bytes.len(), target });
            }
            to.bytes.append(&mut bytes);
        } else {
            return Err(Unpatchable::Immovable);
        }
        Ok(())
    }
}

fn constant_offsets(bytes: &[u8]) -> ConstantOffsets {
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let instruction = decoder.decode();
    decoder.get_constant_offsets(&instruction)
}

impl Code {
    /// Appends an instruction that ends with the distance to `target`.
    fn refer(&mut self, opcode: &[u8], target: u64) {
        self.bytes.extend(opcode);
        let at = self.bytes.len();
        self.bytes.extend([0; 4]);
        self.references.push(Reference { at, next: at + 4, target });
    }
}

#[cfg(test)]
mod tests {
    use super::Unpatchable::*;
    use super::*;

    const START: u64 = 0x1000;
    const PUSH_RBP: &[u8] = &[0x55];
    const PUSH_RBX: &[u8] = &[0x53];
    const SET_RBP: &[u8] = &[0x48, 0x89, 0xe5];
    const SUB_RSP_24: &[u8] = &[0x48, 0x83, 0xec, 0x18];
    const ENDBR: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const DECREMENT_EDI: &[u8] = &[0xff, 0xcf];
    const COMPARE_GLOBAL: &[u8] = &[0x81, 0x3d, 0, 1, 0, 0, 1, 2, 3, 4];
    const JUMP_BY_TABLE: &[u8] = &[0xff, 0x24, 0xc5, 0, 0, 0, 0];
    const RET: &[u8] = &[0xc3];

    fn planned(code: &[&[u8]], after: &[u8]) -> Result<Detour, Unpatchable> {
        plan(&[&code.concat(), after].concat(), code.concat().len(), START)
    }

    /// The offset of the jump, the stack used, and the offsets that the displaced code refers to.
    fn summary(code: &[&[u8]]) -> Result<(u64, i32, Vec<u64>), Unpatchable> {
        let Detour { address, undo, displaced, .. } = planned(code, &[0x55; 16])?;
        let stack_used = undo.last_chunk().map_or(0, |&used| i32::from_le_bytes(used));
        Ok((address - START, stack_used, displaced.references.iter().map(|it| it.target - START).collect()))
    }

    #[test]
    fn the_first_instruction_stays_for_uprobes_if_it_can_be_undone() {
        assert_eq!(summary(&[PUSH_RBP, SET_RBP, SUB_RSP_24, RET]), Ok((1, 8, vec![8])));
        assert_eq!(summary(&[SUB_RSP_24, SET_RBP, SET_RBP, RET]), Ok((4, 24, vec![10])));
        assert_eq!(summary(&[ENDBR, PUSH_RBP, SET_RBP, PUSH_RBX, RET]), Ok((4, 0, vec![9])));
        assert_eq!(summary(&[DECREMENT_EDI, SET_RBP, RET]), Ok((0, 0, vec![5])));
    }

    #[test]
    fn operands_and_branches_keep_their_targets() {
        let code = [COMPARE_GLOBAL, &[0x74, 4], PUSH_RBP, SET_RBP, RET];
        assert_eq!(summary(&code), Ok((10, 0, vec![0x10a, 16, 16])));
        let displaced = planned(&code, &[]).unwrap().displaced;
        assert_eq!((displaced.references[0].at, displaced.references[0].next), (2, 10));
        assert_eq!(displaced.bytes[10..12], [0x0f, 0x84]);
    }

    #[test]
    fn a_displaced_call_returns_into_the_function() {
        assert_eq!(summary(&[PUSH_RBX, &[0xe8, 0x10, 0, 0, 0], RET]), Ok((1, 8, vec![6, 0x16])));
        assert_eq!(summary(&[PUSH_RBX, &[0xff, 0xd0], SET_RBP, RET]), Err(Immovable));
    }

    #[test]
    fn a_short_function_may_use_its_padding_and_nothing_else() {
        assert_eq!(planned(&[RET], &[0xcc; 16]).unwrap().original, [0xc3, 0xcc, 0xcc, 0xcc, 0xcc]);
        assert_eq!(planned(&[RET], &[&[0x90; 8], SET_RBP, &[0x90; 5]].concat()), Err(TooShort));
        assert_eq!(planned(&[DECREMENT_EDI], &[0xcc; 16]), Err(TooShort));
        assert_eq!(planned(&[RET], &[]), Err(TooShort));
        assert_eq!(plan(&[PUSH_RBP, SET_RBP, SUB_RSP_24].concat(), 0, START), Err(TooShort));
    }

    #[test]
    fn a_loop_may_go_back_to_the_start_and_not_into_the_jump() {
        let with_loop =
            |first: &[u8], back: i8| summary(&[first, SET_RBP, SET_RBP, &[0x75, back as u8], RET]);
        assert_eq!(with_loop(PUSH_RBX, -9), Ok((1, 8, vec![7])));
        assert_eq!(with_loop(PUSH_RBX, -8), Err(BranchTarget));
        assert_eq!(with_loop(PUSH_RBX, -5), Err(BranchTarget));
        assert_eq!(with_loop(ENDBR, -8), Ok((4, 0, vec![10])));
    }

    #[test]
    fn a_jump_table_is_harmless_only_after_a_prologue() {
        assert!(summary(&[PUSH_RBP, SET_RBP, PUSH_RBX, SUB_RSP_24, JUMP_BY_TABLE]).is_ok());
        assert_eq!(summary(&[DECREMENT_EDI, SET_RBP, SET_RBP, JUMP_BY_TABLE]), Err(BranchTarget));
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_give_a_detour_within_them_or_a_reason(code: Vec<u8>, size in 0..24usize) {
            if let Ok(detour) = plan(&code, size.min(code.len()), START) {
                let offset = (detour.address - START) as usize;
                assert_eq!(detour.original, code[offset..offset + 5]);
            }
        }
    }
}
