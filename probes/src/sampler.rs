//! What a snapshot needs from the back ends: registers, and the return addresses that probes have replaced.

use std::sync::Arc;

use cuspy_format::Pid;
use cuspy_symbols::unwind::{Hijack, Registers, StackCopy};
use serde::{Deserialize, Serialize};

use crate::backend::BackendHandle;
use crate::ptrace::PtraceHelper;
use crate::{Refusal, ebpf::profile};

/// One thread's registers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenThread {
    /// The thread.
    pub tid: u32,
    /// Its registers. Without `stack`, they hold only for as long as the thread sleeps on.
    pub registers: Registers,
    /// The top of its stack at the same moment, if it was running.
    pub stack: Option<StackCopy>,
}

/// What could be learnt about a process's threads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sampled {
    /// The threads whose registers are known.
    pub threads: Vec<SeenThread>,
    /// The replaced return addresses, each with its thread.
    pub hijacks: Vec<(u32, Hijack)>,
    /// The running threads that ran none of their own code in time.
    pub unstoppable: Vec<u32>,
    /// Why running threads could not be stopped.
    pub refused: Option<Refusal>,
}

/// Samples threads for snapshots. Any thread may use it.
#[derive(Clone)]
pub struct Sampler {
    pub(crate) backend: Arc<dyn BackendHandle>,
    pub(crate) helper: Arc<PtraceHelper>,
}

impl Sampler {
    /// Copies the registers and stacks of the `running` threads, without stopping any if perf events are
    /// allowed. If not, `may_stop` chooses those that are stopped for it. No other thread is woken.
    pub fn sample(&self, pid: u32, running: &[u32], may_stop: impl FnOnce(Vec<u32>) -> Vec<u32>) -> Sampled {
        let mut profiled = Sampled::default();
        let refused = profile::sample(running, &mut profiled);
        let mut sampled = self.helper.sample(pid, &may_stop(refused));
        sampled.threads.append(&mut profiled.threads);
        sampled.unstoppable.append(&mut profiled.unstoppable);
        self.backend.sample(Pid(pid), &mut sampled);
        sampled
    }
}
