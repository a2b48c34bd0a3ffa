//! CPython's standard library, 3.8 to 3.14.

use super::Code::{self, Python};
use super::WaitKind::*;
use super::{Duty, Table};

/// The frames with which every `threading.Thread` begins.
pub const THREAD_START: Code = Python("/threading.py", &["_bootstrap", "_bootstrap_inner", "run"]);

/// The frame in which `multiprocessing` forks.
pub const FORK: Code = Python("multiprocessing/popen_fork.py", &["_launch"]);

#[rustfmt::skip]
pub const STANDARD_LIBRARY: Table = Table {
    threads: &[
        (Python("multiprocessing/queues.py", &["_feed"]), Duty::Relay),
        (Python("multiprocessing/pool.py", &["_handle_tasks", "_handle_results"]), Duty::Relay),
        (Python("multiprocessing/pool.py", &["_handle_workers"]), Duty::Helper),
        (Python("multiprocessing/resource_tracker.py", &["main"]), Duty::Helper),
        (Python("multiprocessing/resource_sharer.py", &["_serve"]), Duty::Helper),
        (Python("concurrent/futures/process.py", &["run", "_queue_management_worker"]), Duty::Relay),
        (Python("/socketserver.py", &["process_request_thread"]), Duty::Handler),
        (Python("logging/handlers.py", &["_monitor"]), Duty::Helper),
    ],
    // Where a function's name is in several rows, the more specific path comes first.
    waits: &[
        (Python("multiprocessing/pool.py", &["worker"]), Task, "a pool's queue of tasks"),
        (Python("multiprocessing/pool.py", &["map", "starmap"]), Result, "Pool.map"),
        (Python("multiprocessing/pool.py", &["get", "wait", "apply", "next"]), Result, "a Pool's result"),
        (Python("multiprocessing/pool.py", &["join"]), Result, "Pool.join"),
        (Python("multiprocessing/process.py", &["join"]), Result, "Process.join"),
        (Python("multiprocessing/queues.py", &["get"]), Work, "multiprocessing's Queue.get"),
        (Python("multiprocessing/queues.py", &["put"]), Result, "multiprocessing's Queue.put"),
        (Python("multiprocessing/queues.py", &["join"]), SharedLock, "JoinableQueue.join"),
        (Python("multiprocessing/queues.py", &["_finalize_join", "join_thread"]), Result, "the flush of a multiprocessing Queue"),
        (Python("multiprocessing/connection.py", &["recv", "recv_bytes", "poll", "wait"]), Work, "Connection.recv"),
        (Python("multiprocessing/connection.py", &["send", "send_bytes"]), Result, "Connection.send"),
        (Python("multiprocessing/synchronize.py", &["__enter__"]), SharedLock, "a multiprocessing lock"),
        (Python("multiprocessing/synchronize.py", &["wait", "wait_for"]), Work, "a multiprocessing Event or Condition"),
        (Python("concurrent/futures/thread.py", &["_worker"]), Task, "an executor's queue of tasks"),
        (Python("concurrent/futures/process.py", &["_process_worker"]), Task, "an executor's queue of tasks"),
        (Python("concurrent/futures/_base.py", &["result", "exception", "result_iterator"]), Result, "Future.result"),
        (Python("concurrent/futures/_base.py", &["wait", "as_completed"]), Result, "a wait for futures"),
        (Python("concurrent/futures/", &["shutdown"]), Result, "Executor.shutdown"),
        (Python("asyncio/base_events.py", &["_run_once"]), Work, "an idle asyncio loop"),
        (Python("/subprocess.py", &["communicate"]), Result, "Popen.communicate"),
        (Python("/subprocess.py", &["wait"]), Result, "Popen.wait"),
        (Python("/queue.py", &["get"]), Work, "Queue.get"),
        (Python("/queue.py", &["put"]), Result, "Queue.put"),
        (Python("/queue.py", &["join"]), Result, "Queue.join"),
        (Python("/threading.py", &["_shutdown"]), Exit, "Python's exit"),
        (Python("/threading.py", &["join"]), Result, "Thread.join"),
        (Python("/threading.py", &["acquire"]), Result, "Semaphore.acquire"),
        (Python("/threading.py", &["_wait"]), Result, "Barrier.wait"),
        (Python("/threading.py", &["wait", "wait_for"]), Work, ""),
        (Python("logging/__init__.py", &["acquire", "_acquireLock", "handle"]), Result, "a lock of the logging module"),
        (Python("importlib._bootstrap>", &["acquire"]), Result, "a module's import lock"),
        (Python("/pdb.py", &["interaction", "_cmdloop"]), Debugger, "pdb"),
    ],
    glue: &[
        Python("/selectors.py", &["select"]),
        Python("/threading.py", &["_wait_for_tstate_lock", "__enter__"]),
        Python("multiprocessing/connection.py", &["_recv", "_recv_bytes", "_poll", "_send", "_send_bytes"]),
        Python("multiprocessing/popen_", &["wait", "poll"]),
        Python("concurrent/futures/", &["_result_or_cancel", "_python_exit"]),
        Python("/subprocess.py", &["_wait", "_try_wait", "_communicate"]),
        Python("/cmd.py", &["cmdloop"]),
    ],
};
