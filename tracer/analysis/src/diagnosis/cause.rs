//! The causes that a finding can have.

use crate::loader;

macro_rules! causes {
    ($($first:ident = $first_id:literal,)* ; $($name:ident = $id:literal,)*) => {
        /// The causes of the first release. [`Cause::ALL`] has the later ones too.
        pub const CAUSES: [&str; 56] = [$($first_id),*];

        causes!($($first = $first_id,)* $($name = $id,)*);
    };
    ($($name:ident = $id:literal,)*) => {
        /// Why a process or a job is in its state. Each cause has a section in docs/causes.md.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Cause {
            $(#[doc = concat!("`", $id, "`")] $name,)*
        }

        impl Cause {
            /// Every cause that a finding can have.
            pub const ALL: &[Cause] = &[$(Cause::$name),*];

            /// The cause's name in reports, which never changes.
            pub fn id(self) -> &'static str {
                match self {
                    $(Cause::$name => $id,)*
                }
            }

            /// The cause with this [`id`](Self::id).
            pub fn from_id(id: &str) -> Option<Cause> {
                match id {
                    $($id => Some(Cause::$name),)*
                    _ => None,
                }
            }
        }
    };
}

causes! {
    BuildFailed = "build-failed",
    CallbackDeadlock = "callback-deadlock",
    CgroupFrozen = "cgroup-frozen",
    CollectiveMismatch = "collective-mismatch",
    CollectiveOrder = "collective-order",
    CollectiveStuck = "collective-stuck",
    CollectiveWait = "collective-wait",
    Compiling = "compiling",
    Crashed = "crashed",
    CudaProgress = "cuda-progress",
    DataWorker = "data-worker",
    DeadContext = "dead-context",
    DevicePermission = "device-permission",
    DeviceWork = "device-work",
    DevicesHidden = "devices-hidden",
    DriverCallsHidden = "driver-calls-hidden",
    DriverMismatch = "driver-mismatch",
    DriverTooOld = "driver-too-old",
    Exited = "exited",
    FailedAllocation = "failed-allocation",
    ForkAfterInit = "fork-after-init",
    HiddenSync = "hidden-sync",
    HostProgress = "host-progress",
    HostSpin = "host-spin",
    HostWait = "host-wait",
    InitFailed = "init-failed",
    LaunchFailed = "launch-failed",
    LibraryMissing = "library-missing",
    LockCycle = "lock-cycle",
    NoAccess = "no-access",
    NoCuda = "no-cuda",
    NoDevice = "no-device",
    NoDriver = "no-driver",
    OomLivelock = "oom-livelock",
    Orphan = "orphan",
    OutOfMemory = "out-of-memory",
    Polling = "polling",
    ProcessStopped = "process-stopped",
    RankAbsent = "rank-absent",
    RankDead = "rank-dead",
    RankElsewhere = "rank-elsewhere",
    RankSlow = "rank-slow",
    RankUnseen = "rank-unseen",
    StaleLock = "stale-lock",
    StubDriver = "stub-driver",
    StuckAtExit = "stuck-at-exit",
    StuckCall = "stuck-call",
    StuckInInit = "stuck-in-init",
    TooShort = "too-short",
    UninterruptibleSleep = "uninterruptible-sleep",
    UnmatchedFree = "unmatched-free",
    UnsetEvent = "unset-event",
    UnversionedDriverMissing = "unversioned-driver-missing",
    WaitingForInput = "waiting-for-input",
    WaitsForProcess = "waits-for-process",
    WaitsForRank = "waits-for-rank",
    ;
    CannotExit = "cannot-exit",
    CpuStarved = "cpu-starved",
    DebuggerPrompt = "debugger-prompt",
    NcclError = "nccl-error",
    ProducerDied = "producer-died",
}

impl Cause {
    /// Whether the cause says only that the process waits for the GPU or in a call.
    pub(super) fn is_device_wait(self) -> bool {
        use Cause::*;
        matches!(self, CollectiveWait | StuckAtExit | DeviceWork | HiddenSync | Polling | StuckCall)
    }

    /// Whether the cause says only that the process waits on the host.
    pub(super) fn is_host_wait(self) -> bool {
        matches!(self, Cause::HostWait | Cause::WaitsForProcess)
    }

    /// Whether another process is to blame.
    pub(super) fn is_victim(self) -> bool {
        matches!(self, Cause::WaitsForProcess | Cause::WaitsForRank)
    }

    /// Whether the kernel does not let the process run.
    pub(super) fn is_halt(self) -> bool {
        matches!(self, Cause::CgroupFrozen | Cause::ProcessStopped | Cause::UninterruptibleSleep)
    }
}

impl From<loader::Cause> for Cause {
    fn from(cause: loader::Cause) -> Self {
        match cause {
            loader::Cause::NoDriver => Cause::NoDriver,
            loader::Cause::StubDriver => Cause::StubDriver,
            loader::Cause::DriverTooOld => Cause::DriverTooOld,
            loader::Cause::DriverMismatch => Cause::DriverMismatch,
            loader::Cause::NoDevice => Cause::NoDevice,
            loader::Cause::DevicesHidden => Cause::DevicesHidden,
            loader::Cause::DevicePermission => Cause::DevicePermission,
            loader::Cause::UnversionedDriverMissing => Cause::UnversionedDriverMissing,
        }
    }
}
