//! What the back ends need to know about x86-64.

use cuspy_symbols::unwind::Registers;

/// How many arguments travel in registers.
pub const REGISTER_WORDS: usize = 6;

pub const HAS_PTRACE_BACKEND: bool = true;
/// From Linux 6.11, a return probe ends in this system call.
pub const RETURN_PROBE_CALL: Option<u32> = Some(335);
/// The line of `/proc/PID/status` that says whether a shadow stack is on.
pub const SHADOW_STACK_FIELD: Option<&str> = Some("x86_Thread_features");

/// rip, rsp, rbx, rbp and r12 to r15: all that survives a call.
pub type Saved = [u64; 8];

pub fn registers(saved: &Saved) -> Registers {
    let mut registers = Registers::new(saved[0], saved[1]);
    for (dwarf_number, value) in [3, 6, 12, 13, 14, 15].into_iter().zip(&saved[2..]) {
        registers.general[dwarf_number] = Some(*value);
    }
    registers
}

/// The registers to ask perf events for: rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, rip, and r8 to r15.
pub const PERF_REGISTERS: u64 = 0x1ff | 0xff << 16;
pub type Profiled = [u64; PERF_REGISTERS.count_ones() as usize];

pub fn profiled(values: Profiled) -> Registers {
    let [rax, rbx, rcx, rdx, rsi, rdi, rbp, sp, pc, r8, r9, r10, r11, r12, r13, r14, r15] = values;
    let general = [rax, rdx, rcx, rbx, rsi, rdi, rbp, sp, r8, r9, r10, r11, r12, r13, r14, r15];
    Registers { pc, sp, general: general.map(Some) }
}

/// The kernel's name for the clock source that [`cycles`] reads.
pub const CYCLE_CLOCK_SOURCE: &str = "tsc";

/// The cycle counter, read after the instructions before it and before those after it.
pub fn cycles() -> u64 {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};
    // SAFETY: every x86-64 processor has these instructions.
    unsafe {
        _mm_lfence();
        let cycles = _rdtsc();
        _mm_lfence();
        cycles
    }
}
