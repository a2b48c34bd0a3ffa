//! Follows aarch64 code, and keeps track of what its registers hold.
//!
//! An address or a large offset takes several instructions to build, so no instruction can be read alone. Only those that
//! compilers use for that are understood. Any other makes its destination unknown.

const SP: usize = 31;
const LINK: usize = 30;
/// A call may change the registers below this one.
const FIRST_SAVED: usize = 19;

/// What a [`Value`] is counted from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Base {
    #[default]
    Unknown,
    Zero,
    /// The stack pointer, or an element of an array.
    NoStructure,
    /// The word at this address.
    Stored(u64),
    /// The pointer in the field at this offset.
    Field(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    pub base: Base,
    pub offset: u64,
}

/// What an instruction does besides setting registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Load { from: Value, width: u64 },
    Store { to: Value, width: u64, value: Value },
    Call { target: Value, arguments: [Value; 2] },
    Jump(Value),
}

impl Value {
    const NO_STRUCTURE: Value = Value { base: Base::NoStructure, offset: 0 };

    fn of(offset: u64) -> Self {
        Value { base: Base::Zero, offset }
    }

    pub fn constant(self) -> Option<u64> {
        (self.base == Base::Zero).then_some(self.offset)
    }

    fn plus(self, amount: u64) -> Self {
        Value { offset: self.offset.wrapping_add(amount), ..self }
    }

    fn sum(self, other: Value) -> Self {
        match (self.constant(), other.constant()) {
            (_, Some(amount)) => self.plus(amount),
            (Some(amount), _) => other.plus(amount),
            _ => Value::NO_STRUCTURE,
        }
    }

    fn loaded(self) -> Self {
        let base = match self.base {
            Base::Zero => Base::Stored(self.offset),
            Base::NoStructure => Base::Unknown,
            _ => Base::Field(self.offset),
        };
        Value { base, offset: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Instruction(pub u32);

impl Instruction {
    pub fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bits(self, lowest: u32, count: u32) -> u64 {
        u64::from(self.0 >> lowest) & ((1 << count) - 1)
    }

    pub fn signed(self, lowest: u32, count: u32) -> u64 {
        ((self.bits(lowest, count) << (64 - count)).cast_signed() >> (64 - count)).cast_unsigned()
    }

    pub fn register(self, lowest: u32) -> usize {
        self.bits(lowest, 5) as usize
    }

    /// How many bits the distance of a conditional branch has, from bit 5 on.
    pub fn condition_bits(self) -> Option<u32> {
        let is_long = self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000);
        if is_long { Some(19) } else { self.is(0x7e00_0000, 0x3600_0000).then_some(14) }
    }

    /// Where a conditional branch at `pc` leads.
    pub fn condition_target(self, pc: u64) -> Option<u64> {
        Some(pc.wrapping_add(self.signed(5, self.condition_bits()?) << 2))
    }

    /// Where a direct jump or call at `pc` leads.
    pub fn jump_target(self, pc: u64) -> Option<u64> {
        self.is(0x7c00_0000, 0x1400_0000).then(|| pc.wrapping_add(self.signed(0, 26) << 2))
    }

    /// The address that `adr` or `adrp` at `pc` gives.
    pub fn relative_address(self, pc: u64) -> Option<u64> {
        let (distance, shift) = (self.signed(5, 19) << 2 | self.bits(29, 2), 12 * self.bits(31, 1));
        self.is(0x1f00_0000, 0x1000_0000).then(|| (pc >> shift << shift).wrapping_add(distance << shift))
    }
}

#[derive(Clone, Default)]
struct State([Value; SP]);

impl State {
    /// Register 31 is zero as an operand, and the stack pointer as an address.
    fn operand(&self, register: usize) -> Value {
        self.0.get(register).copied().unwrap_or(Value::of(0))
    }

    fn address(&self, register: usize) -> Value {
        self.0.get(register).copied().unwrap_or(Value::NO_STRUCTURE)
    }

    fn set(&mut self, register: usize, value: Value) {
        self.0.get_mut(register).into_iter().for_each(|held| *held = value);
    }

    /// Says whether the next instruction may follow.
    fn step(&mut self, it: Instruction, pc: u64, emit: &mut impl FnMut(Effect)) -> bool {
        let (target, links) = if let Some(target) = it.jump_target(pc) {
            (Value::of(target), it.bits(31, 1) == 1)
        } else if it.is(0xfec0_0000, 0xd600_0000) {
            (self.operand(it.register(5)), it.bits(21, 1) == 1)
        } else if it.is(0xfe00_0000, 0xd600_0000) {
            return false;
        } else {
            if it.is(0x0a00_0000, 0x0800_0000) {
                self.access(it, emit);
            } else if let Some(value) = self.result(it, pc) {
                self.set(it.register(0), value);
            }
            return true;
        };
        if links {
            emit(Effect::Call { target, arguments: [self.0[0], self.0[1]] });
            (0..FIRST_SAVED).chain([LINK]).for_each(|register| self.set(register, Value::default()));
        } else {
            emit(Effect::Jump(target));
        }
        links
    }

    /// What an instruction that is no branch, load or store puts into a general register.
    fn result(&self, it: Instruction, pc: u64) -> Option<Value> {
        if let Some(address) = it.relative_address(pc) {
            return Some(Value::of(address));
        }
        let (wide, shift) = (it.bits(5, 16), 16 * it.bits(21, 2));
        let amount = it.bits(10, 12) << (12 * it.bits(22, 1));
        let is_vector = it.is(0x0e00_0000, 0x0e00_0000);
        let reads_vector =
            it.is(0x5f26_fc00, 0x1e26_0000) && it.bits(16, 1) == 0 || it.is(0xbfe0_ec00, 0x0e00_2c00);
        let only_compares = it.is(0x1fe0_0000, 0x1a40_0000);
        let is_system = it.is(0x1c00_0000, 0x1400_0000) && !it.is(0xfff0_0000, 0xd530_0000);
        Some(match it.0 {
            _ if it.is(0x7f80_0000, 0x5280_0000) => Value::of(wide << shift),
            _ if it.is(0x7f80_0000, 0x7280_0000) => {
                let held = self.operand(it.register(0)).constant();
                held.map(|held| Value::of(held & !(0xffff << shift) | wide << shift)).unwrap_or_default()
            }
            _ if it.is(0xff80_0000, 0x9100_0000) => self.address(it.register(5)).plus(amount),
            _ if it.is(0xff80_0000, 0xd100_0000) => self.address(it.register(5)).plus(amount.wrapping_neg()),
            _ if it.is(0xffe0_fc00, 0x8b00_0000) => {
                self.operand(it.register(5)).sum(self.operand(it.register(16)))
            }
            _ if it.is(0xdf00_0000, 0x8b00_0000) || it.is(0xff00_0000, 0x9b00_0000) => Value::NO_STRUCTURE,
            _ if it.is(0x7fe0_ffe0, 0x2a00_03e0) => self.operand(it.register(16)),
            _ if is_vector && !reads_vector || only_compares || is_system => return None,
            _ => Value::default(),
        })
    }

    fn access(&mut self, it: Instruction, emit: &mut impl FnMut(Effect)) {
        let (base, is_vector, size) = (self.address(it.register(5)), it.bits(26, 1) == 1, it.bits(30, 2));
        let mut registers = vec![it.register(0)];
        let mut is_load = it.bits(22, 1) == 1;
        // `mode` is 1 if the base register advances after the access, and 3 if before.
        let (scale, distance, mode) = if it.is(0x3800_0000, 0x2800_0000) {
            registers.push(it.register(10));
            let scale = 2 + if is_vector { size } else { size >> 1 };
            (scale, Value::of(it.signed(15, 7) << scale), it.bits(23, 2))
        } else if it.is(0x3f80_0000, 0x0880_0000) || it.is(0x3f20_0c00, 0x3820_0000) {
            // With acquire or release, or atomic. The atomic ones all write, except the load of RCpc.
            is_load = if it.bits(29, 1) == 1 { it.is(0x00ff_fc00, 0x00bf_c000) } else { is_load };
            (size, Value::of(0), 0)
        } else if it.is(0x3a00_0000, 0x3800_0000) {
            let scale = if is_vector { size + 4 * it.bits(23, 1) } else { size };
            is_load |= !is_vector && it.bits(23, 1) == 1;
            match (it.bits(24, 1), it.bits(21, 1)) {
                _ if !is_vector && size == 3 && it.bits(23, 1) == 1 => return,
                (1, _) => (scale, Value::of(it.bits(10, 12) << scale), 0),
                (_, 0) => (scale, Value::of(it.signed(12, 9)), it.bits(10, 2)),
                _ => {
                    let index = self
                        .operand(it.register(16))
                        .constant()
                        .map(|index| index << (scale * it.bits(12, 1)));
                    (scale, index.map_or(Value::default(), Value::of), 0)
                }
            }
        } else {
            return registers
                .into_iter()
                .filter(|_| !is_vector)
                .for_each(|to| self.set(to, Value::default()));
        };
        let (moved, width) = (base.sum(distance), 1 << scale);
        for (index, register) in (0..).zip(registers) {
            let address = if mode == 1 { base } else { moved }.plus(index * width);
            let register = Some(register).filter(|_| !is_vector);
            if is_load {
                emit(Effect::Load { from: address, width });
                let value = if width == 8 { address.loaded() } else { Value::default() };
                register.into_iter().for_each(|register| self.set(register, value));
            } else {
                let value = register.map(|register| self.operand(register)).unwrap_or_default();
                emit(Effect::Store { to: address, width, value });
            }
        }
        if mode & 1 == 1 {
            self.set(it.register(5), moved);
        }
    }
}

/// The effects of the code at `address`, each with the address of its instruction, in that order. An instruction that
/// several paths reach is read once, with what the first of them left in the registers.
pub fn effects(code: &[u8], address: u64) -> Vec<(u64, Effect)> {
    let words = code.as_chunks().0;
    let (mut seen, mut found) = (vec![false; words.len()], Vec::new());
    // Only an indirect jump reaches the cases of a `switch`, so whatever is left is read with nothing known.
    for first in 0..words.len() {
        let mut paths = Vec::from_iter((!seen[first]).then(|| (first, State::default())));
        while let Some((mut index, mut state)) = paths.pop() {
            while seen.get_mut(index).is_some_and(|seen| !std::mem::replace(seen, true)) {
                let (it, pc) =
                    (Instruction(u32::from_le_bytes(words[index])), address.wrapping_add(4 * index as u64));
                let mut branch = it.condition_target(pc);
                let goes_on = state.step(it, pc, &mut |effect| {
                    if let Effect::Jump(target) = effect {
                        branch = target.constant();
                    }
                    found.push((pc, effect));
                });
                paths.extend(
                    branch.map(|target| ((target.wrapping_sub(address) / 4) as usize, state.clone())),
                );
                index = if goes_on { index + 1 } else { usize::MAX };
            }
        }
    }
    found.sort_by_key(|(pc, _)| *pc);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(words: &[u32]) -> Vec<Effect> {
        let code: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        effects(&code, 0x1_0000).into_iter().map(|(_, effect)| effect).collect()
    }

    fn at(base: Base, offset: u64) -> Value {
        Value { base, offset }
    }

    #[test]
    fn a_large_offset_is_followed_through_registers_and_around_an_epilogue() {
        let found = of(&[
            0x9140_1013, // add x19, x0, #4, lsl #12
            0xb400_0061, // cbz x1, +12
            0xf940_0bf3, // ldr x19, [sp, #16]
            0xd65f_03c0, // ret
            0xf940_0662, // ldr x2, [x19, #8]
            0xd284_6803, // mov x3, #0x2340
            0xf2a0_0023, // movk x3, #1, lsl #16
            0x5280_0024, // mov w4, #1
            0x3823_6844, // strb w4, [x2, x3]
        ]);
        let store = Effect::Store { to: at(Base::Field(0x4008), 0x1_2340), width: 1, value: Value::of(1) };
        let loads = [at(Base::NoStructure, 16), at(Base::Unknown, 0x4008)]
            .map(|from| Effect::Load { from, width: 8 });
        assert_eq!(found, [loads[0], loads[1], store]);
    }

    #[test]
    fn a_stub_jumps_through_its_slot() {
        // adrp x16, +0x1000; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        let found = of(&[0xb000_0010, 0xf940_0e11, 0x9100_6210, 0xd61f_0220]);
        assert_eq!(found.last(), Some(&Effect::Jump(at(Base::Stored(0x1_1018), 0))));
    }

    #[test]
    fn a_call_forgets_its_arguments() {
        // mov x0, #7; mov x1, x0; bl +8; blr x2
        let (seven, unknown) = (Value::of(7), Value::default());
        let first = Effect::Call { target: Value::of(0x1_0010), arguments: [seven; 2] };
        let second = Effect::Call { target: unknown, arguments: [unknown; 2] };
        assert_eq!(of(&[0xd280_00e0, 0xaa00_03e1, 0x9400_0002, 0xd63f_0040]), [first, second]);
    }

    #[test]
    fn fuzz_aarch64() {
        let example =
            [0x9140_1013_u32, 0xb400_0061, 0xa9bf_7bfd, 0x3823_6844, 0x17ff_fffc].map(u32::to_le_bytes);
        cuspy_fuzz::bytes(&[example.as_flattened()], |code| {
            assert!(effects(code, u64::MAX - 7).len() <= code.len() / 2);
        });
    }
}
