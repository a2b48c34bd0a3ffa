//! PyTorch, with Gloo, the TCPStore and torchrun.

use super::Code::{self, Native, Python};
use super::WaitKind::*;
use super::{Duty, Table};

/// The main loop of a DataLoader's worker.
pub const DATA_WORKER_LOOP: Code = Python("torch/utils/data/_utils/worker.py", &["_worker_loop"]);

const C10D: &str = "torch/distributed/distributed_c10d.py";

/// A function that launches one of the collectives that NCCL counts, and then waits for the GPU.
pub const COUNTED_AND_AWAITED: Code =
    Python(C10D, &["barrier", "all_gather_object", "broadcast_object_list"]);

/// With `TORCH_NCCL_BLOCKING_WAIT`, a thread sleeps here between its queries for a collective on the GPU.
pub const POLLS_FOR_COLLECTIVE: Code =
    Native(&["c10d::ProcessGroupNCCL::WorkNCCL::wait", "c10d::nccl2::WorkNCCL::wait"]);

#[rustfmt::skip]
pub const TORCH: Table = Table {
    threads: &[
        (Native(&["c10d::ProcessGroupNCCL::Watchdog", "c10d::ProcessGroupNCCL::HeartbeatMonitor",
            "c10d::ProcessGroupNCCL::ncclCommWatchdog", "c10d::ProcessGroupNCCL::watchdogHandler",
            "c10d::ProcessGroupNCCL::heartbeatMonitor", "c10d::ProcessGroupNCCL::runHookLoop",
            "c10d::detail::LibUVStoreDaemon::run", "c10d::detail::TCPStoreMasterDaemon::run",
            "c10d::ProcessGroupGloo::runLoop"]), Duty::Helper),
        (Native(&["gloo::transport::tcp::Loop::run"]), Duty::Transport),
        (Python("torch/utils/data/_utils/pin_memory.py", &["_pin_memory_loop"]), Duty::Relay),
        (Python("torch/_inductor/compile_worker/", &["_read_thread", "run"]), Duty::Relay),
        (Python("torch/distributed/elastic/agent/server/api.py", &["_invoke_run"]), Duty::Launcher),
        (Python("torch/multiprocessing/spawn.py", &["join"]), Duty::Launcher),
        (Python("torch/distributed/elastic/timer/", &[]), Duty::Helper),
        (Python("torch/distributed/elastic/multiprocessing/tail_log.py", &[]), Duty::Helper),
    ],
    waits: &[
        (DATA_WORKER_LOOP, Task, "a DataLoader's queue of tasks"),
        (Python("torch/utils/data/dataloader.py", &["_try_get_data"]), Batch, "a DataLoader's next batch"),
        (Native(&["torch::autograd::ReadyQueue::pop"]), Work, "autograd's queue"),
        (Native(&["torch::autograd::Engine::thread_init", "c10::ThreadPool::main_loop"]), Task, "a queue of tasks"),
        (Python(C10D, &["init_process_group", "new_group", "split_group", "_store_based_barrier"]), Rendezvous, ""),
        (Python(C10D, &["all_reduce", "all_reduce_coalesced", "reduce", "broadcast", "broadcast_object_list",
            "all_gather", "all_gather_single", "all_gather_into_tensor", "all_gather_object", "all_gather_coalesced",
            "gather", "gather_single", "gather_object", "scatter", "scatter_object_list", "reduce_scatter",
            "reduce_scatter_single", "reduce_scatter_tensor", "all_to_all", "all_to_all_single", "barrier",
            "monitored_barrier", "send", "recv", "send_object_list", "recv_object_list"]), Peers, ""),
        (Python("torch/distributed/elastic/rendezvous/", &["next_rendezvous"]), Rendezvous, "torchrun's rendezvous"),
        (Python("torch/distributed/elastic/agent/server/api.py", &["_rendezvous"]), Rendezvous, "torchrun's rendezvous"),
        (Native(&["c10d::TCPStore::TCPStore", "c10d::TCPStore::waitForWorkers", "c10d::detail::TCPClient::connect"]),
            Rendezvous, "the TCPStore's rendezvous"),
        (Native(&["c10d::TCPStore::doWait", "c10d::TCPStore::wait", "c10d::TCPStore::get", "c10d::TCPStore::barrier"]),
            Peers, "a wait for the TCPStore"),
        (Native(&["c10d::FileStore::wait"]), Rendezvous, "a wait for the FileStore"),
        (Native(&["c10d::Work::wait", "c10d::ProcessGroupGloo::RecvWork::wait", "c10d::ProcessGroupGloo::SendWork::wait"]),
            Peers, "Work.wait"),
        (POLLS_FOR_COLLECTIVE, Peers, "Work.wait"),
    ],
    glue: &[
        Python(C10D, &[]),
        Python("torch/distributed/c10d_logger.py", &[]),
        Python("torch/distributed/rendezvous.py", &[]),
        Python("torch/distributed/elastic/", &[]),
    ],
};
