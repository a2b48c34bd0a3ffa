//! Accesses to fields, in x86-64 code.

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashMap;

use super::{Access, Usage};

pub(super) fn accesses(code: &[u8]) -> Vec<Access> {
    let (mut factory, mut accesses) = (InstructionInfoFactory::new(), Vec::new());
    // The registers that hold a field's value, each with the field's offset. Branches are not followed.
    let mut loaded = FxHashMap::default();
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let info = factory.info(&instruction);
        let field = info.used_memory().iter().find(|memory| {
            memory.base().is_gpr64() && memory.base() != Register::RSP && memory.index() == Register::None
        });
        let is_move = instruction.mnemonic() == Mnemonic::Mov;
        accesses.extend(field.map(|field| Access {
            offset: field.displacement(),
            width: field.memory_size().size() as u64,
            usage: match (field.access(), instruction.try_immediate(1)) {
                (OpAccess::Read | OpAccess::CondRead, _) => Usage::Read,
                (_, Ok(constant)) if is_move => Usage::Set(constant),
                _ => Usage::Write,
            },
            through: loaded.get(&field.base()).copied(),
        }));
        for used in info.used_registers().iter().filter(|used| used.access() != OpAccess::Read) {
            loaded.remove(&used.register().full_register());
        }
        if let Some(field) = field.filter(|_| is_move && instruction.op0_kind() == OpKind::Register) {
            loaded.insert(instruction.op0_register(), field.displacement());
        }
    }
    accesses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_told_from_the_stack_globals_and_arrays() {
        let code = [
            &[0x48, 0x8b, 0x87, 0x00, 0x10, 0, 0][..], // mov rax, [rdi+0x1000]
            &[0x8b, 0x48, 0x08],                       // mov ecx, [rax+8]
            &[0x48, 0x8b, 0x44, 0x24, 0x10],           // mov rax, [rsp+16]
            &[0xc6, 0x40, 0x04, 0x01],                 // mov byte [rax+4], 1
            &[0x83, 0x6f, 0x20, 0x01],                 // sub dword [rdi+32], 1
            &[0x8b, 0x05, 0x40, 0, 0, 0],              // mov eax, [rip+64]
            &[0x8b, 0x44, 0x8f, 0x30],                 // mov eax, [rdi+rcx*4+48]
            &[0x48, 0x8d, 0x47, 0x38],                 // lea rax, [rdi+56]
        ];
        let access = |offset, width, usage, through| Access { offset, width, usage, through };
        assert_eq!(
            accesses(&code.concat()),
            [
                access(0x1000, 8, Usage::Read, None),
                access(8, 4, Usage::Read, Some(0x1000)),
                access(4, 1, Usage::Set(1), None),
                access(32, 4, Usage::Write, None),
            ]
        );
    }
}
