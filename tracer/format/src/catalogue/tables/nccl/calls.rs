//! NCCL's calls that make communicators, and that use them.

use crate::catalogue::CollectiveKind::{self, *};
use crate::catalogue::tables::notation::*;

const COMM: Param = ptr(Communicator);
const COUNT: Param = size(Count);
const TYPE: Param = uint(DataType);

#[rustfmt::skip]
pub(super) const COMMUNICATORS: &[Row] = &[
    row("ncclGetUniqueId", Other, &[PTR]),
    row("ncclCommInitRank", CreateCommunicator, &[out(COMM), uint(Size), Id, int(Rank)]),
    row("ncclCommInitRankConfig", CreateCommunicator, &[out(COMM), uint(Size), Id, int(Rank), PTR]),
    // Every rank passes the same list of ids, so the first stands for all.
    row("ncclCommInitRankScalable", CreateCommunicator, &[out(COMM), uint(Size), int(Rank), INT, IdAt, PTR]),
    row("ncclCommInitAll", CreateCommunicator, &[out(COMM), uint(Size), PTR]).with(&[Constant(Rank, 0)]),
    row("ncclCommGrow", CreateCommunicator, &[ptr(Parent), uint(Size), IdAt, int(Rank), out(COMM), PTR]),
    row("ncclCommSplit", SplitCommunicator, &[ptr(Parent), int(Color), int(Key), out(COMM), PTR]),
    row("ncclCommShrink", SplitCommunicator, &[ptr(Parent), PTR, uint(Count), out(COMM), PTR, uint(Flags)]),
    row("ncclCommFinalize", FinalizeCommunicator, &[COMM]),
    row("ncclCommDestroy", DestroyCommunicator, &[COMM]),
    row("ncclCommAbort", DestroyCommunicator, &[COMM]),
    row("ncclCommCount", DescribeCommunicator, &[COMM, out(uint(Size))]),
    row("ncclCommUserRank", DescribeCommunicator, &[COMM, out(int(Rank))]),
    row("ncclCommRevoke", Other, &[COMM, uint(Flags)]),
    row("ncclCommSuspend", Other, &[COMM, uint(Flags)]),
    row("ncclCommResume", Other, &[COMM]),
    row("ncclCommRegister", Other, &[COMM, ptr(Address), size(Bytes), out(ptr(Handle))]),
    row("ncclCommDeregister", Other, &[COMM, ptr(Handle)]),
    row("ncclCommWindowRegister", Other, &[COMM, ptr(Address), size(Bytes), out(ptr(Handle)), uint(Flags)]),
    row("ncclCommWindowDeregister", Other, &[COMM, ptr(Handle)]),
    // The ledger has these by the CUDA calls beneath them, with the size that was really taken.
    row("ncclMemAlloc", Other, &[out(ptr(Address)), size(Bytes)]),
    row("ncclMemFree", Other, &[ptr(Address)]),
    row("ncclGetVersion", Other, &[out(uint(Version))]).chatty(),
    row("ncclCommCuDevice", Other, &[COMM, out(int(Device))]).chatty(),
    // A non-blocking communicator is waited for by calling this in a loop.
    row("ncclCommGetAsyncError", Other, &[COMM, out(uint(Value))]),
];

const fn operation(symbol: &'static str, kind: CollectiveKind, params: &'static [Param]) -> Row {
    row(symbol, Collective(kind), params).with(&[Typed])
}

#[rustfmt::skip]
pub(super) const OPERATIONS: &[Row] = &[
    row("ncclGroupStart", GroupStart, &[]),
    row("ncclGroupEnd", GroupEnd, &[]),
    row("ncclGroupSimulateEnd", GroupEnd, &[PTR]),

    operation("ncclAllReduce", AllReduce, &[PTR, PTR, COUNT, TYPE, uint(Reduction), COMM, ptr(Stream)]),
    operation("ncclBroadcast", Broadcast, &[PTR, PTR, COUNT, TYPE, int(Root), COMM, ptr(Stream)]),
    operation("ncclReduce", Reduce, &[PTR, PTR, COUNT, TYPE, uint(Reduction), int(Root), COMM, ptr(Stream)]),
    operation("ncclAllGather", AllGather, &[PTR, PTR, COUNT, TYPE, COMM, ptr(Stream)]),
    operation("ncclReduceScatter", ReduceScatter, &[PTR, PTR, COUNT, TYPE, uint(Reduction), COMM, ptr(Stream)]),
    operation("ncclAlltoAll", AllToAll, &[PTR, PTR, COUNT, TYPE, COMM, ptr(Stream)]),
    operation("ncclGather", Gather, &[PTR, PTR, COUNT, TYPE, int(Root), COMM, ptr(Stream)]),
    operation("ncclScatter", Scatter, &[PTR, PTR, COUNT, TYPE, int(Root), COMM, ptr(Stream)]),
    operation("ncclAllReduceConfig", AllReduce, &[PTR, PTR, COUNT, TYPE, uint(Reduction), COMM, ptr(Stream), PTR]),
    operation("ncclBroadcastConfig", Broadcast, &[PTR, PTR, COUNT, TYPE, int(Root), COMM, ptr(Stream), PTR]),
    operation("ncclReduceConfig", Reduce, &[PTR, PTR, COUNT, TYPE, uint(Reduction), int(Root), COMM, ptr(Stream), PTR]),
    operation("ncclAllGatherConfig", AllGather, &[PTR, PTR, COUNT, TYPE, COMM, ptr(Stream), PTR]),
    operation("ncclReduceScatterConfig", ReduceScatter, &[PTR, PTR, COUNT, TYPE, uint(Reduction), COMM, ptr(Stream), PTR]),
    operation("ncclAlltoAllConfig", AllToAll, &[PTR, PTR, COUNT, TYPE, COMM, ptr(Stream), PTR]),
    operation("ncclGatherConfig", Gather, &[PTR, PTR, COUNT, TYPE, int(Root), COMM, ptr(Stream), PTR]),
    operation("ncclScatterConfig", Scatter, &[PTR, PTR, COUNT, TYPE, int(Root), COMM, ptr(Stream), PTR]),
    operation("ncclBcast", Broadcast, &[PTR, COUNT, TYPE, int(Root), COMM, ptr(Stream)]),

    operation("ncclSend", Send, &[PTR, COUNT, TYPE, int(Peer), COMM, ptr(Stream)]),
    operation("ncclRecv", Receive, &[PTR, COUNT, TYPE, int(Peer), COMM, ptr(Stream)]),
    operation("ncclPutSignal", OneSided, &[PTR, COUNT, TYPE, int(Peer), PTR, SIZE, INT, INT, INT, COMM, ptr(Stream)]),
    row("ncclSignal", Collective(OneSided), &[int(Peer), INT, INT, INT, COMM, ptr(Stream)]),
    row("ncclWaitSignal", Collective(OneSided), &[INT, PTR, COMM, ptr(Stream)]),
];
