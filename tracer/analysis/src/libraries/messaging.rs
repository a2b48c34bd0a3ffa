//! How the processes of an inference server or a notebook talk to each other.

use super::Code::{Library, Python};
use super::WaitKind::*;
use super::{Duty, Table};

/// A thread that uses a ZeroMQ socket waits on an `eventfd`. The library's own thread has the connections.
#[rustfmt::skip]
pub const ZEROMQ: Table = Table {
    threads: &[(Library("libzmq"), Duty::Relay)],
    waits: &[
        (Library("libzmq"), Work, "a wait for a ZeroMQ message"),
        (Python("zmq/sugar/", &["poll", "recv_json", "recv_pyobj", "recv_string", "recv_multipart"]), Work,
            "a wait for a ZeroMQ message"),
    ],
    ..Table::EMPTY
};

#[rustfmt::skip]
pub const VLLM: Table = Table {
    threads: &[(Python("vllm/usage/usage_lib.py", &[]), Duty::Helper)],
    waits: &[(Python("vllm/distributed/device_communicators/shm_broadcast.py", &["acquire_read", "acquire_write"]), Spin,
        "vLLM's queue in shared memory")],
    glue: &[
        Python("vllm/distributed/device_communicators/shm_broadcast.py", &["spin", "get_metadata"]),
        Python("vllm/distributed/utils.py", &["sched_yield"]),
    ],
};
