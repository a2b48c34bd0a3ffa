//! What the back ends need to know about aarch64.

use cuspy_symbols::unwind::Registers;

/// How many arguments travel in registers.
pub const REGISTER_WORDS: usize = 8;

pub const HAS_PTRACE_BACKEND: bool = false;
/// A return probe ends in a breakpoint, which no seccomp filter sees.
pub const RETURN_PROBE_CALL: Option<u32> = None;
/// Only the ptrace back end asks whether a shadow stack is on.
pub const SHADOW_STACK_FIELD: Option<&str> = None;

/// pc, sp, and x19 to x30: all that survives a call, and the link register.
pub type Saved = [u64; 14];

pub fn registers(saved: &Saved) -> Registers {
    let mut registers = Registers::new(saved[0], saved[1]);
    registers.general[4..].iter_mut().zip(&saved[2..]).for_each(|(register, value)| *register = Some(*value));
    registers
}

/// The registers to ask perf events for: x15 to x30, sp and pc.
pub const PERF_REGISTERS: u64 = (1 << 33) - (1 << 15);
pub type Profiled = [u64; PERF_REGISTERS.count_ones() as usize];

pub fn profiled([general @ .., sp, pc]: Profiled) -> Registers {
    Registers { pc, sp, general: general.map(Some) }
}

/// The kernel's name for the clock source that [`cycles`] reads.
pub const CYCLE_CLOCK_SOURCE: &str = "arch_sys_counter";

/// The virtual counter, read after the instructions before it and before those after it.
pub fn cycles() -> u64 {
    let cycles;
    // SAFETY: Linux lets every process read this register.
    unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) cycles, options(nostack)) };
    cycles
}
