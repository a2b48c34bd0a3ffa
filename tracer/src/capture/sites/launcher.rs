//! Names a kernel whose registration was missed, from the stack of one of its launches.
//!
//! From CUDA 13, the code that nvcc generates for `<<<>>>` launches by an opaque handle. The launching function also
//! contains the call `__cudaGetKernel(&handle, host_stub)`, and the stub's symbol is the kernel's name. Where there is
//! no such call, the kernel is named after the launching function.

use cuspy_symbols::arguments::Constant;
use cuspy_symbols::names::resolve;
use cuspy_symbols::space::AddressSpace;
use cuspy_symbols::unwind::{LiveMemory, Memory, RawFrame};

use crate::capture::kernels::stub_name;
use crate::snapshot::{Origin, StackFrame};

/// The symbol of the kernel's host stub, or else `FUNCTION@HANDLE`: one function may launch many kernels.
pub fn name(pid: u32, space: &AddressSpace, stack: &[RawFrame], handle: u64) -> Option<String> {
    // The draining thread's own lookup of the stub may have timed out.
    if let Some(stub) = stub_name(space, handle) {
        return Some(stub);
    }
    let mut memory = LiveMemory::new(pid);
    for raw in stack.iter().take_while(|raw| !raw.guessed) {
        if let Some(stub) = stub_behind(handle, space, raw.instruction(), &mut memory) {
            return Some(stub);
        }
        match StackFrame::Native(resolve(space, raw).pop()?).origin() {
            Origin::System | Origin::Driver | Origin::Runtime => {}
            Origin::Interpreter => break,
            _ => {
                if let Some((function, _)) = space.symbol_at(raw.instruction()) {
                    return Some(format!("{function}@{handle:#x}"));
                }
            }
        }
    }
    None
}

/// Finds a call in the function at `address` whose arguments are a variable that holds `handle` and a host stub. Gives
/// the stub's name.
fn stub_behind(handle: u64, space: &AddressSpace, address: u64, memory: &mut LiveMemory) -> Option<String> {
    // The variable of every kernel that has not run yet holds null.
    let module = space.module_at(address).filter(|_| handle != 0)?;
    let function = module.elf.function_at(address.wrapping_sub(module.bias))?;
    module.elf.constant_arguments(&function).into_iter().find_map(|arguments| {
        let [variable, stub] = arguments.map(|argument| match argument {
            Constant::Address(address) => Some(address.wrapping_add(module.bias)),
            Constant::Stored(address) => memory.read_u64(address.wrapping_add(module.bias)),
        });
        // Other arguments may point anywhere, and only a library's own memory is safe to read.
        let variable = variable.filter(|&variable| space.module_at(variable).is_some())?;
        (memory.read_u64(variable)? == handle).then_some(())?;
        stub_name(space, stub?)
    })
}
