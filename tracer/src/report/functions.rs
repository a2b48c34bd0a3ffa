//! What is worked out once for each function, and what the tables are told of each call.

use cuspy_format::catalogue::{Api, Args, Op, Role};

use super::calls::Row;
use super::sites::Site;
use crate::event::{Function, Nanos};
use crate::timeline::{Call, Outcome};

/// Where a role is among a function's arguments. Searching for it at every call would cost more than the tables do.
#[derive(Clone, Copy)]
pub struct Position(u8);

/// A function of one trace.
#[derive(Clone, Copy)]
pub struct Traits {
    /// Its row, which it shares with its variants and with other traces.
    pub row: Row,
    pub is_selected: bool,
    pub api: Api,
    pub op: Op,
    pub has_stream: bool,
    pub bytes: Position,
    pub address: Position,
    pub direction: Position,
    pub source: Position,
    pub destination: Position,
    /// That of its kernel or graph.
    pub handle: Position,
    pub blocking: Position,
    pub grid: [Position; 3],
    pub block: [Position; 3],
    pub shared_bytes: Position,
}

impl Position {
    #[inline]
    pub fn of(self, call: &Call) -> Option<u64> {
        call.args.get(self.0.into())
    }
}

impl Traits {
    pub fn new(function: &Function, row: Row, is_selected: bool) -> Self {
        let find = |role| {
            let index = function.roles.iter().take(Args::CAPACITY).position(|&other| other == role);
            Position(index.unwrap_or(Args::CAPACITY) as u8)
        };
        let (grid, block) = match function.api {
            Api::OpenCl => {
                ([Role::GlobalX, Role::GlobalY, Role::GlobalZ], [Role::LocalX, Role::LocalY, Role::LocalZ])
            }
            _ => ([Role::GridX, Role::GridY, Role::GridZ], [Role::BlockX, Role::BlockY, Role::BlockZ]),
        };
        Traits {
            row,
            is_selected,
            api: function.api,
            op: function.op,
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
pub struct Taken<'a> {
    pub call: &'a Call,
    pub function: &'a Traits,
    /// When the part of it that is covered began, on the report's clock.
    pub start: Nanos,
    /// How long that part is, if that is known.
    pub duration: Option<Nanos>,
    /// Whether no call that passes the filter encloses it.
    pub is_outermost: bool,
    pub site: Option<Site>,
}

impl Taken<'_> {
    /// Whether it is over, and did what it was asked to as far as is known.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.function.has_succeeded(self.call) || self.call.outcome == Outcome::Unprobed
    }
}
