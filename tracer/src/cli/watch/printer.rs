//! Prints on a thread of its own, so that a full pipe or a paused terminal holds up no trace and no hook.

use std::fmt::Display;
use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use crate::cli::{print, say};

/// Further lines are dropped while this many wait to be printed.
const MAX_WAITING: usize = 256;

enum Line {
    Result(String),
    Message(String),
}

#[derive(Clone)]
pub struct AsyncPrinter(SyncSender<Line>);

impl AsyncPrinter {
    /// Starts the printing thread. It ends once every clone is dropped and every line is printed.
    pub fn start() -> io::Result<(AsyncPrinter, JoinHandle<()>)> {
        let (lines, queue) = mpsc::sync_channel(MAX_WAITING);
        let print_line = |line| match line {
            // Nobody may be reading, which is no reason to stop recording.
            Line::Result(text) => drop(print(&text)),
            Line::Message(text) => say(text),
        };
        let thread = thread::Builder::new()
            .name("cuspy-print".into())
            .spawn(move || queue.into_iter().for_each(print_line))?;
        Ok((AsyncPrinter(lines), thread))
    }

    /// Queues text for standard output.
    pub fn print(&self, text: String) {
        let _ = self.0.try_send(Line::Result(text));
    }

    /// Queues a message for standard error.
    pub fn say(&self, message: impl Display) {
        let _ = self.0.try_send(Line::Message(message.to_string()));
    }
}
