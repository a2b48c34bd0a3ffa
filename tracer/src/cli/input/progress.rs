//! One progress bar for all the traces of a command. It appears on a terminal once reading has taken half a second.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, Read};
use std::rc::Rc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Progress {
    total: Cell<u64>,
    has_pipe: Cell<bool>,
    done: Cell<u64>,
    is_hidden: Cell<bool>,
    is_playing: Cell<bool>,
    began: OnceCell<Instant>,
    bar: RefCell<Option<ProgressBar>>,
}

/// Dropping this guard clears the bar, so that whatever is printed next has the line to itself.
pub struct BarGuard<'a>(&'a Progress);

struct Counting<R>(R, Rc<Progress>);

impl Progress {
    /// Adds a file of this size to the total. A pipe has no size.
    pub fn expect(&self, size: Option<u64>) {
        self.total.update(|total| total.saturating_add(size.unwrap_or(0)));
        self.has_pipe.update(|has_pipe| has_pipe || size.is_none());
    }

    pub fn hide(&self) {
        self.is_hidden.set(true);
    }

    pub fn counting<R: Read>(self: &Rc<Self>, input: R) -> impl Read + use<R> {
        Counting(input, self.clone())
    }

    pub fn show(&self) -> BarGuard<'_> {
        self.is_playing.set(true);
        BarGuard(self)
    }

    fn advance(&self, bytes: u64) {
        if !self.is_playing.get() || self.is_hidden.get() {
            return;
        }
        self.done.update(|done| done + bytes);
        if self.began.get_or_init(Instant::now).elapsed() >= PATIENCE {
            self.bar.borrow_mut().get_or_insert_with(|| self.new_bar()).set_position(self.done.get());
        }
    }

    /// The bar draws on standard error, and only if that is a terminal.
    fn new_bar(&self) -> ProgressBar {
        let template = if self.has_pipe.get() {
            "cuspy: read {bytes}"
        } else {
            "cuspy: reading {wide_bar} {bytes} of {total_bytes}"
        };
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        ProgressBar::new(self.total.get()).with_style(style)
    }
}

impl Drop for BarGuard<'_> {
    fn drop(&mut self) {
        self.0.is_playing.set(false);
        self.0.bar.take().inspect(|bar| bar.finish_and_clear());
    }
}

impl<R: Read> Read for Counting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.advance(count as u64))
    }
}
