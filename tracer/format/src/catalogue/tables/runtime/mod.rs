//! The runtime API. A row holds for runtimes 11, 12 and 13 alike: where one symbol changed its signature
//! between them, the row ends with `Varies`.

mod control;
mod memory;
mod results;
mod transfers;
mod work;

use std::sync::OnceLock;

use super::Table;

pub(super) static TABLE: Table = Table {
    rows: &[memory::ROWS, transfers::ROWS, work::ROWS, control::ROWS],
    names: include_str!("names.txt"),
    // These can run a user object's destructor, as the driver calls beneath them can.
    run_user_code: &[
        "cudaUserObjectRelease",
        "cudaGraphReleaseUserObject",
        "cudaGraphDestroy",
        "cudaGraphDestroyNode",
        "cudaGraphExecDestroy",
        "cudaGraphExecUpdate",
        "cudaStreamBeginRecaptureToGraph",
    ],
    has_status,
    results: results::RESULTS,
    by_name: OnceLock::new(),
};

fn has_status(name: &str) -> bool {
    if name.starts_with("__") {
        // Most of the compiler's own entry points return nothing.
        matches!(name, "__cudaGetKernel" | "__cudaLaunchKernel" | "__cudaPopCallConfiguration")
    } else {
        !matches!(name, "cudaGetErrorName" | "cudaGetErrorString" | "cudaCreateChannelDesc")
    }
}
