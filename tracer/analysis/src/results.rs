//! The result codes that the analysis acts on. The driver and the runtime agree on all of them; the other
//! families use the same numbers for other things.

use cuspy_format::catalogue::{Api, result_name};

/// An argument was not acceptable.
pub const INVALID_VALUE: i32 = 1;
/// An allocation found no room.
pub const OUT_OF_MEMORY: i32 = 2;
/// The driver is not initialised, and cannot be in a child that was forked after it was.
pub const NOT_INITIALISED: i32 = 3;
/// The program has no code for this GPU.
pub const NO_KERNEL_IMAGE: i32 = 209;
/// The program's code is too new for the driver to compile.
pub const UNSUPPORTED_PTX: i32 = 222;
/// The answer of a query whose work is still running. It is no error.
pub const NOT_READY: i32 = 600;
/// The display's watchdog ended a kernel.
pub const LAUNCH_TIMEOUT: i32 = 702;

/// Whether every later call in the context fails too: a fault or timeout on the device, or broken hardware.
pub fn ruins_context(result: i32) -> bool {
    matches!(result, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
}

/// Whether it says that CUDA could not be initialised at all.
pub fn means_no_driver(result: i32) -> bool {
    matches!(result, NOT_INITIALISED | 34 | 35 | 36 | 46 | 100 | 304 | 802..=809 | 999)
}

/// OpenCL's own.
pub mod opencl {
    use cuspy_format::catalogue::NULL_HANDLE;

    /// The device has no room for a memory object.
    pub const ALLOCATION_FAILURE: i32 = -4;
    /// The host has none.
    pub const OUT_OF_HOST_MEMORY: i32 = -6;
    /// A buffer is empty, or larger than the device allows one to be.
    pub const INVALID_BUFFER_SIZE: i32 = -61;

    /// Whether an allocation that gave this may have asked for too much.
    pub fn may_lack_memory(result: i32) -> bool {
        matches!(result, OUT_OF_HOST_MEMORY..=ALLOCATION_FAILURE | INVALID_BUFFER_SIZE | NULL_HANDLE)
    }

    /// Whether it says that a program failed to compile or link, or was used all the same.
    pub fn means_not_built(result: i32) -> bool {
        matches!(result, -11 | -15 | -17 | -43 | -45)
    }
}

/// A result as its header spells it, or as a number if it is unknown.
pub fn name(api: Api, result: i32) -> String {
    result_name(api, result).map_or_else(|| format!("error {result}"), str::to_owned)
}
