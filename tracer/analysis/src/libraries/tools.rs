//! The packages that GPU jobs commonly have around them.

use super::Code::{self, Python};
use super::{Duty, Table, WaitKind};

const ANYIO_WORKER: Code = Python("anyio/_backends/_asyncio.py", &["WorkerThread.run"]);

/// FastAPI and Starlette run each handler that is no coroutine in one of these threads.
pub const ANYIO: Table = Table {
    threads: &[(ANYIO_WORKER, Duty::Handler)],
    waits: &[(ANYIO_WORKER, WaitKind::Task, "AnyIO's queue of tasks")],
    ..Table::EMPTY
};

pub const FILELOCK: Table =
    Table { waits: &[(Python("/filelock/", &[]), WaitKind::PolledLock, "FileLock.acquire")], ..Table::EMPTY };

pub const JUPYTER: Table = Table {
    threads: &[
        (Python("ipykernel/heartbeat.py", &[]), Duty::Helper),
        (Python("ipykernel/parentpoller.py", &[]), Duty::Helper),
        (Python("ipykernel/iostream.py", &["_thread_main", "_watch_pipe_fd"]), Duty::Helper),
        (Python("IPython/core/history.py", &["run"]), Duty::Helper),
    ],
    ..Table::EMPTY
};

/// Progress bars, experiment trackers and error reporters.
pub const LOGGERS: Table = Table {
    threads: &[
        (Python("tqdm/_monitor.py", &[]), Duty::Helper),
        (Python("tensorboard/summary/writer/event_file_writer.py", &["_run"]), Duty::Helper),
        (Python("tensorboardX/event_file_writer.py", &["run"]), Duty::Helper),
        (Python("wandb/sdk/wandb_run.py", &["_loop_check_status"]), Duty::Helper),
        (Python("wandb/sdk/interface/router.py", &["message_loop"]), Duty::Helper),
        (Python("sentry_sdk/worker.py", &["_target"]), Duty::Helper),
    ],
    ..Table::EMPTY
};
