//! What calls mean, in terms that do not depend on the API's spelling.
//!
//! Traces store these by their serialised names: add variants freely, and never rename or remove one.

use serde::{Deserialize, Serialize};

/// Which of CUDA's two APIs to trace. NCCL and OpenCL are traced with either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    /// Runtime calls, and the driver calls beneath them.
    #[default]
    Both,
    /// Driver calls alone.
    Driver,
    /// Runtime calls alone.
    Runtime,
}

/// What an allocation takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    /// Linear device memory.
    Device,
    /// Device memory with padded rows.
    Pitched,
    /// Unified memory.
    Managed,
    /// Page-locked host memory.
    Pinned,
    /// The program's own host memory, page-locked in place.
    Registered,
    /// Stream-ordered memory from a pool.
    Pool,
    /// A CUDA array, known by its handle.
    Array,
    /// Physical memory of the virtual-memory API, known by its handle.
    Physical,
    /// An OpenCL buffer, image or pipe, known by its handle.
    Buffer,
    /// OpenCL's shared virtual memory.
    Shared,
}

/// What the ranks of a communicator do together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "they are named after NCCL's calls")]
pub enum CollectiveKind {
    AllReduce,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Gather,
    Scatter,
    Send,
    Receive,
    /// A put or a signal, which no call of the peer's answers, or a wait for one.
    OneSided,
}

impl CollectiveKind {
    /// Whether every rank of the communicator must make the same call, in the same order.
    pub fn involves_all(self) -> bool {
        !matches!(self, Self::Send | Self::Receive | Self::OneSided)
    }
}

/// How a copy or a memset relates to the host thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    /// It takes no stream: it runs on the default one, and may wait for it.
    Blocking,
    /// It is queued on [`Role::Stream`].
    Async,
}

/// What a call does. Each variant names the roles that the analysis reads from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// Takes `Bytes` at `Address` (for arrays and physical memory, the handle), on `Device` if it names one.
    Allocate(MemoryKind),
    /// Gives back `Address`. The kind is `Device` for every call that frees by device pointer.
    Free(MemoryKind),
    /// Maps `Bytes` of the physical memory `Handle` at `Address`.
    Map,
    /// Unmaps `Bytes` at `Address`.
    Unmap,
    /// Takes another reference, `Handle`, to the physical memory mapped at `Address`.
    RetainHandle,
    /// Reports `FreeBytes` and `TotalBytes`.
    MemoryInfo,
    /// Queues `Kernel` on `Stream`, with `Grid*`, `Block*` and `SharedBytes`.
    Launch,
    /// Queues `Graph` on `Stream`.
    LaunchGraph,
    /// Queues the host function `Callback` on `Stream`.
    LaunchHost,
    /// Copies `Bytes` in `Direction`.
    Copy(Transfer),
    /// Sets `Bytes`.
    Memset(Transfer),
    /// Waits for everything in the current context, or in `Context` if it names one.
    SyncDevice,
    /// Waits for `Stream`.
    SyncStream,
    /// Waits for `Event`, or in OpenCL for `After` and so on.
    SyncEvent,
    /// Asks whether `Stream` is done.
    QueryStream,
    /// Asks whether `Event` is done.
    QueryEvent,
    /// Marks the present end of `Stream` with `Event`.
    RecordEvent,
    /// Makes `Stream` wait for `Event`.
    WaitEvent,
    /// Makes `Stream` wait for a value in memory or an external semaphore.
    WaitValue,
    /// Creates `Stream`, with `Flags` if it takes any.
    CreateStream,
    /// Destroys `Stream`.
    DestroyStream,
    /// Creates `Event`.
    CreateEvent,
    /// Destroys `Event`.
    DestroyEvent,
    /// From now on, work given to `Stream` goes into a graph and does not run.
    BeginCapture,
    /// Ends the capture on `Stream`.
    EndCapture,
    /// Initialises the driver, or a device's runtime state.
    Init,
    /// Reports how many devices there are, as `Count`.
    CountDevices,
    /// Reports the driver's CUDA `Version`.
    DriverVersion,
    /// Makes `Device` the thread's current one.
    SetDevice,
    /// Creates `Context` on `Device` and pushes it.
    CreateContext,
    /// Destroys `Context` and all that it owns.
    DestroyContext,
    /// Replaces the thread's current context by `Context`.
    SetContext,
    /// Pushes `Context` on the thread's stack of contexts.
    PushContext,
    /// Pops the thread's current context.
    PopContext,
    /// Takes a reference to `Context`, the primary context of `Device`.
    RetainPrimary,
    /// Drops a reference to the primary context of `Device`.
    ReleasePrimary,
    /// Destroys all that the primary context of `Device` owns; without that role, of the current device.
    ResetDevice,
    /// Loads, compiles or links device code.
    LoadCode,
    /// Says that `Kernel` is called `Text`.
    NameKernel,
    /// Says that `Kernel` is another handle for `Original`.
    AliasKernel,
    /// Joins `Communicator`, of `Size` ranks, as `Rank`. The ranks that belong together have one `UniqueId`.
    /// A call without that role makes all ranks at once, and only the first one's handle is known.
    CreateCommunicator,
    /// Makes `Communicator` of some ranks of `Parent`: those of one `Color`, ordered by `Key`, or without
    /// those roles all but `Count` of them. It is 0 for a rank that is left out.
    SplitCommunicator,
    /// Reports the `Rank` or the `Size` of `Communicator`.
    DescribeCommunicator,
    /// Waits for all that `Communicator` has been given.
    FinalizeCommunicator,
    /// Destroys or aborts `Communicator`.
    DestroyCommunicator,
    /// Until the matching `GroupEnd`, the thread's NCCL calls return at once. Groups nest.
    GroupStart,
    /// Ends a group. The outermost one connects and launches all that was put off.
    GroupEnd,
    /// Queues `Count` elements of `DataType` on `Stream` and `Communicator`, with a `Reduction`, a `Root` or
    /// a `Peer` if it takes one.
    Collective(CollectiveKind),
    /// Takes another reference to the OpenCL memory object `Address`. `Free` drops one.
    RetainMemory,
    /// Makes `Address` a memory object without memory of its own. It keeps its `Parent` alive, if it has one.
    ViewMemory,
    /// Queues on `Stream` the mapping of a memory object, and waits for that if it `IsBlocking`.
    MapToHost,
    /// Queues a command that does nothing, and ends after its events or, if it has none, all earlier commands.
    Marker,
    /// Queues any other OpenCL command on `Stream`.
    Enqueue,
    /// Creates `Event`, which is complete when the program says so.
    CreateUserEvent,
    /// Completes the user event `Event`, with `Status`.
    SetUserEvent,
    /// Takes another reference to `Event`. `DestroyEvent` drops one.
    RetainEvent,
    /// Takes another reference to `Kernel`.
    RetainKernel,
    /// Drops a reference to `Kernel`. After the last, the handle may come back as another kernel's.
    ReleaseKernel,
    /// Nothing that the analysis follows.
    Other,
}
