//! The interface that every back end implements, and the one place that names them all.
//!
//! A back end is a folder with a `start` function that returns a [`BackendHandle`], which places probes, and the
//! [`RecordStream`] that those probes write to. Following processes, choosing functions and decoding are shared.

use std::ffi::OsString;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use cuspy_format::{Pid, Tid, event::DeviceNews};
use cuspy_symbols::space::{AddressSpace, Module};

use crate::planner::ProbeSite;
use crate::ptrace::PtraceHelper;
use crate::record::Record;
use crate::tracker::{ProcessEvent, Reporter};
use crate::{
    AnyBackend, Chosen, Error, Gauge, Options, Origin, Refusal, Sampled, Target, clock, ebpf, inprocess,
    ptrace,
};

/// Why returns are not probed when the user has asked for that.
pub const ENTRY_ONLY_REQUESTED: &str = "--entry-only was given";

/// What a back end is started with.
pub struct BackendConfig<'a> {
    pub options: &'a Options,
    pub target: &'a Target,
    /// The processes that exist at the start. A launched command has forked, and waits to exec.
    pub processes: &'a [(u32, Origin)],
    /// Every back end may use the helper's launch gate, and all snapshots use the helper to stop a thread.
    pub helper: &'a Arc<PtraceHelper>,
    pub reporter: Arc<dyn Reporter>,
}

/// The two halves of a back end that has started.
pub type Started = (Arc<dyn BackendHandle>, Box<dyn RecordStream>);

/// Whether the back end exists for this processor.
pub fn is_ported(backend: AnyBackend) -> bool {
    backend != AnyBackend::Ptrace || crate::arch::HAS_PTRACE_BACKEND
}

/// Starts a back end, which notes in `chosen` how it works on this host.
pub fn start(backend: AnyBackend, config: &BackendConfig, chosen: &mut Chosen) -> Result<Started, Error> {
    if !is_ported(backend) {
        let cause = format!("the ptrace back end has not been ported to {}", cuspy_symbols::host::NAME);
        let remedy =
            "Run cuspy with sudo and `--backend ebpf`, or launch the program with `--backend inprocess`. \
                      Without root, `cuspy why -p` still takes snapshots"
                .into();
        return Err(Refusal { cause, remedy }.into());
    }
    chosen.backend = backend.into();
    match backend {
        AnyBackend::Ebpf => ebpf::start(config, chosen),
        AnyBackend::Ptrace => ptrace::start(config, chosen),
        AnyBackend::InProcess => inprocess::start(config, chosen),
        _ => Ok((Arc::new(NoProbes), Box::new(NoProbes))),
    }
}

/// The probes to place in one module of one process.
pub struct ModuleProbes<'a> {
    pub pid: u32,
    pub space: &'a AddressSpace,
    pub module: &'a Module,
    pub sites: &'a [ProbeSite],
    /// The layout of the process's Python interpreter.
    pub python: Option<crate::python::Layout>,
}

/// The result of placing a module's probes.
#[derive(Default)]
pub struct Placement {
    /// Whether the module had no probes before.
    pub is_new: bool,
    /// Why returns are not probed, if they are not.
    pub entry_only: Option<&'static str>,
}

/// Places and removes probes. The tracker thread calls every method except `sample`.
pub trait BackendHandle: Send + Sync + RefUnwindSafe {
    /// Whether this back end catches calls at all.
    fn catches_calls(&self) -> bool {
        true
    }

    /// Whether its probes are jumps that the process writes into its own code. Such a back end reports only the processes
    /// that have its agent.
    fn patches_code(&self) -> bool {
        false
    }

    /// What to add to a launched command's environment, as `NAME=VALUE`.
    fn variables(&self) -> Vec<OsString> {
        Vec::new()
    }

    /// Whether a library that is unloaded and loaded again has its probes without being probed again.
    fn probes_survive_reloading(&self) -> bool {
        true
    }

    /// Starts reporting the forks, execs, library loads and exit of a running process and its later descendants.
    fn follow(&self, pid: Pid) -> Result<(), Refusal>;

    /// Probes a module. An error says which functions were left alone, and why.
    fn place(&self, probes: &ModuleProbes) -> Result<Placement, String>;

    /// Lets a thread go on that has waited for its probes `since` then. False if the ptrace helper is what holds it.
    fn release(&self, _held: u32, _since: u64) -> bool {
        false
    }

    /// Probes the entries of the C library's `open` and `stat`. These only add evidence, so failure is silent.
    fn place_path_checks(&self, probes: &ModuleProbes);

    fn remove_path_checks(&self, pid: Pid);

    /// The process has unmapped the module at these addresses.
    fn on_unload(&self, _pid: Pid, _range: Range<u64>) {}

    /// The process has replaced its program.
    fn on_exec(&self, _pid: Pid, _by_main_thread: bool) {}

    /// The process has ended.
    fn on_exit(&self, _pid: Pid) {}

    /// Whether this back end's probe on the loader raised the signal that stopped the thread. It says so once.
    fn take_loader_stop(&self, _tid: Tid) -> bool {
        false
    }

    /// Adds what the back end knows of a process's threads to a snapshot's sample.
    fn sample(&self, _pid: Pid, _sampled: &mut Sampled) {}

    /// Removes the probes that the ptrace helper does not own, and waits until they are gone.
    fn finish(&self) {}
}

/// The records of a back end's probes, which the main thread reads in batches.
pub trait RecordStream {
    /// A descriptor that is readable when something should not wait for the next batch.
    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn gauge(&self) -> Gauge {
        Box::new(|| false)
    }

    /// See [`crate::Probes::device_news`].
    fn device_news(&mut self, _news: &mut Vec<DeviceNews>) -> bool {
        false
    }

    /// Fixes the end of the next batch, and posts the process events that came before that end. Returns a time
    /// that is no later than the end.
    fn begin_batch(&mut self, post: &mut dyn FnMut(ProcessEvent)) -> u64;

    /// Delivers the batch. Returns whether the sink then has every record and notice up to `batch.time`.
    fn deliver(&mut self, batch: Batch, sink: &mut dyn RecordSink) -> bool;
}

#[derive(Clone, Copy)]
pub struct Batch {
    /// What [`RecordStream::begin_batch`] returned.
    pub time: u64,
    /// Whether the notice of an exit or exec arrived while the batch was being fixed.
    pub has_late_ending: bool,
}

/// Takes a pid, the time at which its program ended, and a function to give that program's last records to.
pub type LastRecords<'a> = &'a mut dyn FnMut(u32, u64, &mut dyn FnMut(&Record));

/// Where a [`RecordStream`] delivers.
pub trait RecordSink {
    /// Delivers the notices up to `time`. A stream calls this before each record, and at the end of a whole batch.
    fn notices_until(&mut self, time: u64, last_records: LastRecords);

    fn record(&mut self, record: &Record);

    /// Reports whatever part of `total` lost records no thread's record has accounted for.
    fn total_lost(&mut self, time: u64, total: u64);

    /// Reports `count` more lost records, whose threads are not known.
    fn lost_without_thread(&mut self, time: u64, count: u64);
}

/// The back end for snapshots alone.
struct NoProbes;

impl BackendHandle for NoProbes {
    fn catches_calls(&self) -> bool {
        false
    }

    fn follow(&self, _: Pid) -> Result<(), Refusal> {
        Ok(())
    }

    fn place(&self, _: &ModuleProbes) -> Result<Placement, String> {
        Ok(Placement::default())
    }

    fn place_path_checks(&self, _: &ModuleProbes) {}

    fn remove_path_checks(&self, _: Pid) {}
}

impl RecordStream for NoProbes {
    fn begin_batch(&mut self, _: &mut dyn FnMut(ProcessEvent)) -> u64 {
        clock::now_ns()
    }

    fn deliver(&mut self, batch: Batch, sink: &mut dyn RecordSink) -> bool {
        sink.notices_until(batch.time, &mut |_, _, _| {});
        true
    }
}
