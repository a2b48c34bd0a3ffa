//! What is worked out once for each function, and what the tables are told of each call.

use cuspy_format::Instant;
use cuspy_format::catalogue::{Api, Args, Op, Role};
use cuspy_format::event::{Function, Nanos};

use super::calls::FunctionIndex;
use super::sites::SiteIndex;
use crate::timeline::{Call, Outcome};

/// Where a role is among a function's arguments. Searching for it at every call would cost more than the tables do.
#[derive(Clone, Copy)]
pub struct ArgPosition(u8);

/// A function of one trace.
#[derive(Clone, Copy)]
pub struct FunctionInfo {
    /// Its variants have the same index, and so does the same function in other traces.
    pub index: FunctionIndex,
    pub is_selected: bool,
    pub api: Api,
    pub op: Op,
    /// Whether a call can change what memory the process holds or has pinned.
    pub may_change_memory: bool,
    pub has_stream: bool,
    pub bytes: ArgPosition,
    pub address: ArgPosition,
    pub direction: ArgPosition,
    pub source: ArgPosition,
    pub destination: ArgPosition,
    /// The handle of the kernel or graph that it launches.
    pub handle: ArgPosition,
    pub blocking: ArgPosition,
    pub grid: [ArgPosition; 3],
    pub block: [ArgPosition; 3],
    pub shared_bytes: ArgPosition,
}

impl ArgPosition {
    #[inline]
    pub fn of(self, call: &Call) -> Option<u64> {
        call.args.get(self.0.into())
    }
}

impl FunctionInfo {
    pub fn new(function: &Function, index: FunctionIndex, is_selected: bool) -> Self {
        let find = |role| {
            let position = function.roles.iter().take(Args::CAPACITY).position(|&other| other == role);
            ArgPosition(position.unwrap_or(Args::CAPACITY) as u8)
        };
        let (grid, block) = match function.api {
            Api::OpenCl => {
                ([Role::GlobalX, Role::GlobalY, Role::GlobalZ], [Role::LocalX, Role::LocalY, Role::LocalZ])
            }
            _ => ([Role::GridX, Role::GridY, Role::GridZ], [Role::BlockX, Role::BlockY, Role::BlockZ]),
        };
        FunctionInfo {
            index,
            is_selected,
            api: function.api,
            op: function.op,
            may_change_memory: may_change_memory(function.op),
            has_stream: function.roles.contains(&Role::Stream),
            bytes: find(Role::Bytes),
            address: find(Role::Address),
            direction: find(Role::Direction),
            source: find(Role::Source),
            destination: find(Role::Destination),
            handle: find(if function.op == Op::LaunchGraph { Role::Graph } else { Role::Kernel }),
            blocking: find(Role::IsBlocking),
            grid: grid.map(find),
            block: block.map(find),
            shared_bytes: find(Role::SharedBytes),
        }
    }

    #[inline]
    pub fn has_succeeded(&self, call: &Call) -> bool {
        matches!(call.outcome, Outcome::Returned(result) if self.api.is_success(result))
    }
}

/// A call that passed the filter.
pub struct SelectedCall<'a> {
    pub call: &'a Call,
    pub function: &'a FunctionInfo,
    /// When the part of the call that lies in the window began, on the report's clock.
    pub start: Instant,
    /// How long that part is, unless the call's return was not seen.
    pub duration: Option<Nanos>,
    /// Whether no call that passes the filter encloses it.
    pub is_outermost: bool,
    pub site: Option<SiteIndex>,
}

impl SelectedCall<'_> {
    /// Whether the call is over and is not known to have failed.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.function.has_succeeded(self.call) || self.call.outcome == Outcome::Unprobed
    }
}

/// Lists the frequent operations that cannot change memory, so that a new operation is looked at by default.
fn may_change_memory(op: Op) -> bool {
    use Op::*;
    !matches!(
        op,
        Launch
            | Copy(_)
            | Memset(_)
            | SyncStream
            | SyncEvent
            | QueryStream
            | QueryEvent
            | RecordEvent
            | Other
    )
}
