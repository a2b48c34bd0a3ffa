//! Reading a stuck process's memory map or files can block for as long as it stays stuck.

use std::{io, sync::mpsc, thread, time::Duration};

/// Runs `work` on a thread of its own, and gives up on that thread after `limit`.
pub fn run<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    try_run(limit, work).ok().flatten()
}

/// Like [`run`], but tells a thread that cannot be started, which is an error, from a thread that takes too long.
pub(crate) fn try_run<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    let (done, result) = mpsc::sync_channel(1);
    thread::Builder::new().name("cuspy-read".into()).spawn(move || done.send(work()).ok())?;
    Ok(result.recv_timeout(limit).ok())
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
}
