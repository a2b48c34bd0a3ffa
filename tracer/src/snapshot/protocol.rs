//! The messages between an inspector and its helper, which are lines of JSON, and the helper's main loop.

use std::io::{self, BufRead, Write};

use cuspy_symbols::unwind::{Hijack, Registers, StackCopy};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::read::Reader;
use super::{Detail, Details, Part};

/// What to read, with what the caller knows and `/proc` does not show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// The process.
    pub pid: u32,
    /// How much to read.
    pub detail: Detail,
    /// The threads whose registers the caller has seen.
    pub threads: Vec<Seen>,
    /// The return addresses that probes have replaced, each with its thread's id.
    pub hijacks: Vec<(u32, Hijack)>,
}

impl Request {
    /// A request that adds nothing to what `/proc` shows.
    pub fn new(pid: u32, detail: Detail) -> Self {
        Self { pid, detail, ..Self::default() }
    }
}

/// A thread's registers at some recent moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seen {
    /// The thread.
    pub tid: u32,
    /// Without a copy of the stack, these are used only if the thread now sleeps at the same `pc` and `sp`.
    pub registers: Registers,
    /// Its stack at the same moment.
    pub stack: Option<StackCopy>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct HelperRequest<R> {
    pub request: R,
    /// The files to check for locks.
    pub polled_paths: Vec<String>,
    /// Whether to stop before anything that touches the target's memory or files.
    pub skip_blocking_reads: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply<S> {
    /// The snapshot so far, and the parts that are still to come. With none to come, it is the last reply.
    Progress { snapshot: S, details: Box<Details>, pending: Vec<Part> },
    /// There is no such process.
    Gone {},
    /// The helper cannot go on, for a reason of its own. The previous reply stands.
    Failed { message: String },
}

/// Runs as the helper process of an [`super::Inspector`]: answers requests on standard input until that ends.
pub fn serve() -> io::Result<()> {
    // A read that blocks would keep this process from noticing the end of its input.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let mut reader = Reader::default();
    let mut output = io::stdout().lock();
    for line in io::stdin().lock().lines() {
        let order: HelperRequest<Request> = serde_json::from_str(&line?)?;
        reader.read(&order, &mut |reply| {
            let mut line = serde_json::to_vec(&reply)?;
            line.push(b'\n');
            output.write_all(&line)?;
            output.flush()
        })?;
    }
    Ok(())
}
