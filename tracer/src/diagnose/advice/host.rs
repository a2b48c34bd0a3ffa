//! The advice about waits on the host, and about threads that run and get nowhere.

use cuspy_analysis::diagnosis::ExitStatus;
use cuspy_analysis::diagnosis::finding::{Lack, Lead, WaitObject};
use cuspy_analysis::diagnosis::model::{ProcessContext, ThreadName};

use crate::diagnose::finding::Advice;
use crate::diagnose::phrases::{how_it_ended, thread_name};
use crate::snapshot::Peer;

pub fn wait(cx: &ProcessContext, after_allocating: bool, object: &WaitObject, lead: &Lead) -> Advice {
    let silence = match after_allocating {
        true => "the process took GPU memory and has launched nothing since".into(),
        false => format!("the process makes no {} call", cx.main_api().family().platform),
    };
    let because = |object: &str| format!("{silence}, because it waits on the host for {object}");
    let summary = match object {
        WaitObject::Time => format!("{silence}, and sleeps on the host; it is not waiting for the GPU"),
        WaitObject::Child(child) => because(&format!("its child {}", thread_name(child))),
        WaitObject::Named(name) => format!("{silence}, because it is in {name}"),
        WaitObject::PolledLock => because("a file lock, which a living process holds"),
        WaitObject::Gil => because("Python's GIL"),
        WaitObject::Kernel(on) => because(&on.to_string()),
    };
    let next_step = match lead {
        Lead::Outside(peer) => {
            format!(
                "the job goes on when {peer} does; see what holds that process up with `cuspy why -p {}`",
                peer.pid
            )
        }
        Lead::RunningThread(thread) => {
            format!(
                "{} runs in one place, computing or spinning; if it can take this long, wait",
                thread_name(thread)
            )
        }
        Lead::Thread(thread) => {
            format!("the job goes on when {} does; find out why it makes no progress", thread_name(thread))
        }
        Lead::Candidate(thread) => format!(
            "if {} is meant to end this wait, see whether it should have by now; if it is not, the wait may never end",
            thread_name(thread)
        ),
        Lead::MpsDaemon | Lead::None => {
            "if the process is meant to wait here for work, send it some and see whether \
                                         it moves; if not, look for the thread or process that should wake it"
                .into()
        }
    };
    Advice::new(summary, next_step)
}

pub fn endless_wait(wait: &str, lack: &Lack) -> Advice {
    let (why, remedy) = match lack {
        Lack::Owner => (
            "the lock's owner has ended, or was left behind by a fork",
            "release the lock on every path, and start workers with the `spawn` method",
        ),
        Lack::Holder => (
            "its holder is this thread itself, another that waits, or one that has ended",
            "find where the lock was taken and not released, since a plain lock does not record its holder",
        ),
        Lack::Threads => (
            "no other thread or worker is left",
            "look in the job's output for the traceback of a thread or worker that should have answered",
        ),
        Lack::AllWait => (
            "every thread and worker that could is idle or waits too",
            "a task or its result was lost: look in the job's output and in `dmesg` for a thread or worker that died",
        ),
    };
    Advice::new(
        format!("nothing can end the wait in {wait}: {why}"),
        format!("this run cannot go on; {remedy}"),
    )
}

pub fn producer_died(wait: &str, child: &Peer, exit: ExitStatus) -> Advice {
    let remedy = match exit {
        ExitStatus::Signal(libc::SIGKILL) => {
            "see in `dmesg` whether the out-of-memory killer ended that worker"
        }
        _ => "see that worker's error in the job's output",
    };
    Advice::new(
        format!(
            "its child {child} {}, and nobody is left who could end the wait in {wait}",
            how_it_ended(exit)
        ),
        format!("this run cannot go on; {remedy}"),
    )
}

pub fn full_pipe(writer: &ThreadName, reader: &ThreadName) -> Advice {
    let (writer, reader) = (thread_name(writer), thread_name(reader));
    Advice::new(
        format!(
            "{writer} writes to a pipe that is full, and the reader, {reader}, waits for the writer instead of reading"
        ),
        "this run cannot go on; read the queue or the output first, and only then join or wait",
    )
}

pub fn cannot_exit(cx: &ProcessContext, holdout: Option<&ThreadName>, exception: Option<&str>) -> Advice {
    let holdout = holdout.map_or("a thread".into(), thread_name);
    let remedy =
        format!("end the process with `kill {}`, and make that thread a daemon or stop it at exit", cx.pid());
    match exception {
        Some(exception) => Advice::new(
            format!(
                "the main thread has ended with {exception}, and the process lives on because {holdout} is no daemon"
            ),
            format!("see that exception's traceback in the job's output; {remedy}"),
        ),
        None => Advice::new(
            format!("the main thread has ended, and the process cannot exit because {holdout} is no daemon"),
            format!("unless that thread is meant to go on, {remedy}"),
        ),
    }
}

pub fn runs_in_place(polls: bool) -> Advice {
    match polls {
        true => Advice::new(
            "the process spins while it waits for something: it may be idle, or what it waits for may never come",
            "if it is meant to wait for work there, send it some; otherwise look at whatever should end that loop",
        ),
        false => Advice::new(
            "the process runs in one place and asks nothing of the GPU: either a long computation, or a call or loop that \
             never ends",
            "if that line can take this long, wait, or ask again with a larger --stall; otherwise only a restart helps",
        ),
    }
}
