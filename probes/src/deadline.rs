//! Reading a stuck process's memory map or files can block for as long as it stays stuck.

use std::cell::Cell;
use std::sync::mpsc::{self, Sender};
use std::{io, thread, time::Duration};

type Work = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The thread that did this one's last work in time. Starting another would add a quarter to a held library load.
    static IDLE: Cell<Option<Sender<Work>>> = const { Cell::new(None) };
}

/// Runs `work` on another thread, and gives up on that thread after `limit`.
pub fn run<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    try_run(limit, work).ok().flatten()
}

/// Like [`run`], but tells a thread that cannot be started, which is an error, from a thread that takes too long.
pub(crate) fn try_run<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    let (done, result) = mpsc::sync_channel(1);
    let worker = IDLE.take().map_or_else(start_worker, Ok)?;
    let _ = worker.send(Box::new(move || drop(done.send(work()))));
    Ok(result.recv_timeout(limit).ok().inspect(|_| IDLE.set(Some(worker))))
}

fn start_worker() -> io::Result<Sender<Work>> {
    let (worker, queue) = mpsc::channel::<Work>();
    thread::Builder::new().name("cuspy-read".into()).spawn(|| queue.into_iter().for_each(|work| work()))?;
    Ok(worker)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_never_ends_is_given_up() {
        let (_keep, never) = mpsc::channel::<()>();
        assert_eq!(run(Duration::from_millis(10), move || never.recv()), None);
        assert_eq!(run(Duration::from_secs(60), || 7), Some(7));
    }

    #[test]
    fn a_thread_is_used_again_unless_its_work_has_panicked() {
        let id = || run(Duration::from_secs(60), || thread::current().id()).unwrap();
        let first = id();
        assert_eq!(id(), first);
        assert_eq!(run(Duration::from_secs(60), || panic!("on purpose")), None::<()>);
        assert_ne!(id(), first);
    }
}
