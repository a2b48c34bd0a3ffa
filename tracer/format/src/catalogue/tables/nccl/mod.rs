//! NCCL 2. No function has changed its signature since it was added.

mod calls;

use std::sync::OnceLock;

use super::Table;

pub(super) static TABLE: Table = Table {
    rows: &[calls::COMMUNICATORS, calls::OPERATIONS],
    names: include_str!("names.txt"),
    run_user_code: &[],
    has_status,
    results: &[
        (0, "ncclSuccess"),
        (1, "ncclUnhandledCudaError"),
        (2, "ncclSystemError"),
        (3, "ncclInternalError"),
        (4, "ncclInvalidArgument"),
        (5, "ncclInvalidUsage"),
        (6, "ncclRemoteError"),
        (7, "ncclInProgress"),
        (8, "ncclTimeout"),
    ],
    by_name: OnceLock::new(),
};

fn has_status(name: &str) -> bool {
    !["ncclTeam", "ncclResetDebugInit"].iter().any(|prefix| name.starts_with(prefix))
        && !matches!(
            name,
            "ncclGetErrorString" | "ncclGetLastError" | "ncclParamDumpAll" | "ncclLLA2ACalcSlots"
        )
}
