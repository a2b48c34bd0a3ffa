//! The driver API. Where a call has a `_v2`, the plain symbol is often the one from before CUDA 3.2, whose
//! device pointers and sizes have 32 bits.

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
    run_user_code: &[
        // These call back for the shared memory that each block size needs.
        "cuOccupancyMaxPotentialBlockSize",
        "cuOccupancyMaxPotentialBlockSizeWithFlags",
        // These can drop the last reference to a user object. Its destructor is documented to run on
        // another thread, but is reported to run inside the call.
        "cuUserObjectRelease",
        "cuGraphReleaseUserObject",
        "cuGraphDestroy",
        "cuGraphDestroyNode",
        "cuGraphExecDestroy",
        "cuGraphExecUpdate",
        "cuStreamBeginRecaptureToGraph",
    ],
    has_status: |_| true,
    results: results::RESULTS,
    by_name: OnceLock::new(),
};
