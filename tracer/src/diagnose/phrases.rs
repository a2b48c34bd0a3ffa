//! The words for values that need no timeline.

use cuspy_analysis::diagnosis::ExitStatus;
use cuspy_analysis::diagnosis::job::OperationName;
use cuspy_analysis::diagnosis::model::{Blocker, CallName, Progress, ThreadName, ThreadState};
use cuspy_format::catalogue::{Api, CollectiveKind, data_type_name, reduction_name};
use nix::sys::signal::Signal;

use crate::results;
use crate::text::clean;
use crate::timeline::{Lane, OperationArgs};

/// `cudaMemcpy`, or `somewhere inside the driver`.
pub fn call_name(call: &CallName) -> String {
    match &call.function {
        Some(function) => clean(function).into_owned(),
        None => format!("somewhere inside {}", call.api.family().title),
    }
}

/// `ncclCommInitRank`, or `all_reduce`.
pub fn blocker_name(blocker: &Blocker) -> String {
    match blocker {
        Blocker::Call(call) => call_name(call),
        Blocker::OnHost { name, .. } => name.clone(),
    }
}

/// `a CUDA call`
pub fn a_call(api: Api) -> String {
    let platform = api.family().platform;
    format!("{} {platform} call", if platform.starts_with(['A', 'E', 'I', 'O']) { "an" } else { "a" })
}

/// `cudaErrorIllegalAddress (700)`
pub fn error(api: Api, result: i32) -> String {
    format!("{} ({result})", results::name(api, result))
}

/// `thread 12`, or `sleep[34]` for the main thread of another process.
pub fn thread_name(thread: &ThreadName) -> String {
    match thread {
        ThreadName::Own { tid, name: Some(name) } => format!("thread {tid} ({name})"),
        ThreadName::Own { tid, name: None } => format!("thread {tid}"),
        ThreadName::Foreign { process, tid } if process.pid == tid.0 => process.to_string(),
        ThreadName::Foreign { process, tid } => format!("thread {tid} of {process}"),
    }
}

pub fn thread_state(state: &ThreadState) -> String {
    match state {
        ThreadState::Spinning { cpu_percent } => format!("spinning at {cpu_percent}% CPU"),
        ThreadState::WaitsForGil => "waiting for Python's GIL".into(),
        ThreadState::Waiting(name) => format!("in {name}"),
        ThreadState::Asleep(wait) => format!("asleep in {wait}"),
        ThreadState::Uninterruptible(wait) => format!("in uninterruptible sleep in {wait}"),
        ThreadState::Other(state) => state.to_string(),
    }
}

/// A clause for a sentence that has named the process.
pub fn progress(progress: &Progress) -> String {
    match progress {
        Progress::CallsComplete(api) => format!("its {} calls are completing", api.family().platform),
        Progress::LaunchesCollectives => "it keeps launching collectives".into(),
        Progress::Compiles => "it is compiling".into(),
        Progress::ReadsOrWrites(tid) => format!("thread {tid} is reading or writing"),
        Progress::MovesThroughCode(tid) => format!("thread {tid} keeps moving through its code"),
        Progress::WaitsFor(thread) => {
            format!("it waits for {}, which is making progress", thread_name(thread))
        }
        Progress::ChildComputes(pid) => format!("its child {pid} is computing"),
        Progress::RunsChildren => "it keeps running child processes".into(),
    }
}

/// `SIGKILL`
pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
}

/// `was killed by SIGKILL`
pub fn how_it_ended(status: ExitStatus) -> String {
    match status {
        ExitStatus::Signal(number) => format!("was killed by {}", signal_name(number)),
        ExitStatus::Code(code) => format!("exited with status {code}"),
        ExitStatus::Unknown => "ended".into(),
    }
}

/// `ncclAllReduce #4`, or `ncclSend #2 to rank 1`.
pub fn operation_name(OperationName { lane, sequence, kind }: OperationName) -> String {
    let number = sequence.map(|sequence| format!(" #{sequence}")).unwrap_or_default();
    match (lane, kind) {
        (Lane::Join, _) => "the set-up of a communicator".into(),
        (Lane::Leave, _) => "the teardown of a communicator".into(),
        (Lane::Splits, _) => format!("ncclCommSplit{number}"),
        (Lane::Send(peer), _) => format!("ncclSend{number} to rank {peer}"),
        (Lane::Receive(peer), _) => format!("ncclRecv{number} from rank {peer}"),
        (Lane::Collectives, Some(kind)) => format!("{}{number}", nccl_function(kind)),
        (Lane::Collectives, None) => format!("collective{number}"),
    }
}

/// `ncclAllReduce(count 1024, float32, sum)`
pub fn operation_args(args: OperationArgs) -> String {
    let Some(kind) = args.kind else { return format!("a size of {}", args.count) };
    let word = |name: fn(u64) -> Option<&'static str>, what: &str, number: u32| {
        name(number.into()).map_or_else(|| format!("{what} {number}"), str::to_owned)
    };
    let parts = [
        Some(format!("count {}", args.count)),
        args.data_type.map(|number| word(data_type_name, "type", number)),
        args.reduction.map(|number| word(reduction_name, "reduction", number)),
        args.root.map(|root| format!("root {root}")),
    ];
    format!("{}({})", nccl_function(kind), list(parts))
}

pub fn nccl_function(kind: CollectiveKind) -> String {
    match kind {
        CollectiveKind::Receive => "ncclRecv".into(),
        CollectiveKind::AllToAll => "ncclAlltoAll".into(),
        kind => format!("nccl{kind:?}"),
    }
}

/// The parts that are present, with commas between them.
pub fn list(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
