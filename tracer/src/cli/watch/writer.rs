//! Writes incidents to disk and runs the hook. Both can take long, so another thread than the draining one does them.

use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cuspy::capture::deadline;
use cuspy::units::{bytes, count};
use cuspy::watch::{Hook, Incident, IncidentBundle, Metrics, Store, Stored};

use super::printer::AsyncPrinter;

/// A folder on a file server that is down must not keep the hook from running.
const WRITE_LIMIT: Duration = Duration::from_secs(60);
const PRINT_LIMIT: Duration = Duration::from_secs(10);
/// Each queued trace keeps its events in memory, so the queue is short.
const MAX_QUEUED: usize = 2;
const MAX_HOOKS: usize = 16;

/// Where incidents go.
#[derive(Clone)]
pub struct WriterConfig {
    pub store: Store,
    pub hook: Option<Hook>,
    pub metrics: Arc<Metrics>,
    pub quiet: bool,
}

/// One trace to write, with the incidents that it covers.
pub struct WriteJob {
    pub bundle: IncidentBundle,
    pub incidents: Vec<Incident>,
    /// The verdict for standard output.
    pub shown: String,
}

pub struct IncidentWriter {
    /// Each job carries a clone of `pending` until it is done, so the reference count is the length of the queue.
    queue: mpsc::Sender<(WriteJob, Arc<()>)>,
    pending: Arc<()>,
    thread: JoinHandle<()>,
    printer: AsyncPrinter,
    printing: JoinHandle<()>,
}

impl IncidentWriter {
    pub fn start(config: WriterConfig, host: String) -> io::Result<Self> {
        let ((queue, pending), (printer, printing)) = (mpsc::channel(), AsyncPrinter::start()?);
        let mut work =
            WriterThread { config, host, printer: printer.clone(), writing: Weak::new(), hooks: Vec::new() };
        let thread = thread::Builder::new().name("cuspy-write".into()).spawn(move || {
            for (job, _share) in pending {
                work.handle(job);
            }
            work.hooks.into_iter().for_each(|hook| drop(hook.join()));
        })?;
        Ok(IncidentWriter { queue, pending: Arc::default(), thread, printer, printing })
    }

    pub fn is_behind(&self) -> bool {
        Arc::strong_count(&self.pending) > MAX_QUEUED
    }

    pub fn submit(&self, job: WriteJob) {
        let _ = self.queue.send((job, self.pending.clone()));
    }

    pub fn warn(&self, message: impl Display) {
        self.printer.say(message);
    }

    /// Waits for the files and the hooks, and for a limited time for the remaining output.
    pub fn finish(self) {
        drop((self.queue, self.printer));
        let _ = self.thread.join();
        deadline::run(PRINT_LIMIT, move || drop(self.printing.join()));
    }
}

struct WriterThread {
    config: WriterConfig,
    host: String,
    printer: AsyncPrinter,
    /// Alive while a write is in progress, including one that has timed out.
    writing: Weak<IncidentBundle>,
    hooks: Vec<JoinHandle<()>>,
}

impl WriterThread {
    fn handle(&mut self, WriteJob { bundle, incidents, shown }: WriteJob) {
        let size = bytes(bundle.trace.bytes());
        let stored = self.write(bundle);
        let Metrics { traces, trace_failures, .. } = &*self.config.metrics;
        (if stored.is_ok() { traces } else { trace_failures }).fetch_add(1, Relaxed);
        incidents.into_iter().for_each(|incident| self.start_hook(incident, stored.as_ref().ok().cloned()));
        let printer = &self.printer;
        printer.print(shown);
        match stored {
            Err(error) => printer.say(format_args!(
                "warning: cannot write a trace to {}: {error}. Still watching: `kill -USR1 {}` tries again",
                self.config.store.folder().display(),
                crate::cli::supervisor::public_pid()
            )),
            Ok(_) if self.config.quiet => {}
            Ok(Stored { trace, deleted: 0, .. }) => {
                printer.say(format_args!("wrote {} ({size})", trace.display()))
            }
            Ok(Stored { trace, deleted, .. }) => printer.say(format_args!(
                "wrote {} ({size}), and deleted {} to stay within --quota",
                trace.display(),
                count(deleted, "older trace")
            )),
        }
    }

    fn write(&mut self, bundle: IncidentBundle) -> io::Result<Stored> {
        let stuck = || io::Error::new(io::ErrorKind::TimedOut, "the file system does not answer");
        if self.writing.strong_count() > 0 {
            return Err(stuck());
        }
        let (store, bundle) = (self.config.store.clone(), Arc::new(bundle));
        self.writing = Arc::downgrade(&bundle);
        deadline::run(WRITE_LIMIT, move || store.put(&bundle)).unwrap_or_else(|| Err(stuck()))
    }

    fn start_hook(&mut self, incident: Incident, stored: Option<Stored>) {
        let Some(hook) = self.config.hook.clone() else { return };
        let (host, metrics, printer) = (self.host.clone(), self.config.metrics.clone(), self.printer.clone());
        let fail = move |error: io::Error| {
            metrics.hook_failures.fetch_add(1, Relaxed);
            printer.say(format_args!("warning: --on-stall failed: {error}"));
        };
        self.hooks.retain(|hook| !hook.is_finished());
        if self.hooks.len() == MAX_HOOKS {
            return fail(io::Error::other(format!("{MAX_HOOKS} earlier runs have not ended")));
        }
        let on_failure = fail.clone();
        let run = move || hook.run(&incident, &host, stored.as_ref()).unwrap_or_else(on_failure);
        self.hooks.extend(thread::Builder::new().name("cuspy-hook".into()).spawn(run).map_err(fail).ok());
    }
}
