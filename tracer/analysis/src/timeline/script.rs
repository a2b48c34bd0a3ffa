//! Builds a timeline from calls written out by hand, for tests that need no process.

#![allow(missing_docs, reason = "only this project's tests use it")]

use cuspy_format::catalogue::{Args, Call, Role, api_of};
use cuspy_format::recording::Origin;

use super::{Process, Timeline};
use cuspy_format::catalogue::Role::*;
use cuspy_format::event::{Ending, Event, Fact, Function, FunctionId, Header, Kind};

pub const PID: u32 = 100;
pub const STREAM: u64 = 9;
pub const FLOAT: u64 = 7;

pub struct Script {
    pub timeline: Timeline,
    /// The thread that makes the next call.
    pub tid: u32,
    pub(super) functions: Vec<Function>,
}

impl Script {
    pub fn new(origin: Origin) -> Self {
        let timeline = Timeline::new(Header { roots: vec![PID], ..Header::default() });
        let mut script = Script { timeline, tid: PID, functions: Vec::new() };
        script.fact(Fact::Started(origin));
        script
    }

    pub fn process(&self) -> &Process {
        self.timeline.process(PID).unwrap()
    }

    fn add(&mut self, kind: Kind) -> &mut Self {
        self.timeline.apply(&Event { time: self.timeline.now + 1, pid: PID, tid: self.tid, kind });
        self
    }

    pub fn fact(&mut self, fact: Fact) -> &mut Self {
        self.add(Kind::Fact(Box::new(fact)))
    }

    pub fn on(&mut self, tid: u32) -> &mut Self {
        self.tid = tid;
        self
    }

    fn resolve(&mut self, symbol: &str, values: &[(Role, u64)]) -> (FunctionId, Args) {
        let index =
            self.functions.iter().position(|function| function.symbol == symbol).unwrap_or_else(|| {
                let api = api_of(symbol).unwrap();
                let function = Function::new(
                    FunctionId(self.functions.len() as u16),
                    &Call::without_layout(api, symbol),
                );
                self.fact(Fact::Function(function.clone())).functions.push(function);
                self.functions.len() - 1
            });
        let (function, mut args) = (&self.functions[index], Args::default());
        for (role, value) in values {
            args.set(
                function
                    .roles
                    .iter()
                    .position(|own| own == role)
                    .unwrap_or_else(|| panic!("{symbol} has no {role:?}")),
                *value,
            );
        }
        (function.id, args)
    }

    pub fn enter(&mut self, symbol: &str, values: &[(Role, u64)]) -> &mut Self {
        let (function, args) = self.resolve(symbol, values);
        self.add(Kind::Enter { function, args, name: None, returns: true })
    }

    pub fn leave(&mut self, symbol: &str, result: i32) -> &mut Self {
        let (function, outs) = self.resolve(symbol, &[]);
        self.add(Kind::Return { function, result, outs, site: None })
    }

    /// A call that succeeds. Its out-parameters are among `values`.
    pub fn call(&mut self, symbol: &str, values: &[(Role, u64)]) -> &mut Self {
        self.enter(symbol, values).leave(symbol, 0)
    }

    /// The handle stands for the id too.
    pub fn join(&mut self, handle: u64, rank: u64, size: u64) -> &mut Self {
        self.call(
            "ncclCommInitRank",
            &[(Communicator, handle), (UniqueId, handle), (Rank, rank), (Size, size)],
        )
    }

    pub fn all_reduce(&mut self, handle: u64, count: u64) -> &mut Self {
        self.reduce_as("ncclAllReduce", handle, count, FLOAT)
    }

    pub fn reduce_as(&mut self, symbol: &str, handle: u64, count: u64, data_type: u64) -> &mut Self {
        let args =
            [(Communicator, handle), (Count, count), (DataType, data_type), (Reduction, 0), (Stream, STREAM)];
        self.call(symbol, &args)
    }

    pub fn transfer(&mut self, symbol: &str, handle: u64, peer: u64, count: u64) -> &mut Self {
        self.call(
            symbol,
            &[(Communicator, handle), (Count, count), (DataType, FLOAT), (Peer, peer), (Stream, STREAM)],
        )
    }

    /// A synchronise that does not return.
    pub fn hang(&mut self) -> &mut Self {
        self.enter("cuStreamSynchronize", &[(Stream, STREAM)])
    }

    /// The process ends with this wait status, and so does its trace.
    pub fn exit(&mut self, status: i32) -> &mut Self {
        self.fact(Fact::Exited { status: Some(status) }).fact(Fact::End(Ending::Exit))
    }
}
