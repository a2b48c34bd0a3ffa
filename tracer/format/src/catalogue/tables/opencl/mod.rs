//! OpenCL, as the ICD loader exports it.

mod commands;
mod objects;
mod results;

use std::sync::OnceLock;

use super::Table;

pub(super) static TABLE: Table = Table {
    rows: &[objects::MEMORY, objects::CODE, objects::SET_UP, commands::COMMANDS, commands::WAITS],
    names: include_str!("names.txt"),
    run_user_code: &[
        // These run an event's callbacks, if it is complete by then.
        "clSetEventCallback",
        "clSetUserEventStatus",
        // Each can drop the last reference to a memory object, a program or a context, which has destructors.
        "clReleaseCommandQueue",
        "clReleaseContext",
        "clReleaseEvent",
        "clReleaseKernel",
        "clReleaseMemObject",
        "clReleaseProgram",
        "clReleaseSampler",
    ],
    has_status,
    results: results::RESULTS,
    by_name: OnceLock::new(),
};

/// A call that returns a handle has a result only if it has a row, which says where that is written.
fn has_status(name: &str) -> bool {
    let makes_one_object = name.starts_with("clCreate") && !name.starts_with("clCreateSubDevices");
    !name.starts_with("clGetExtensionFunctionAddress")
        && name != "clSVMFree"
        && !(makes_one_object && TABLE.versions_of(name).is_empty())
}
