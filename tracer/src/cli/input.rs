//! Opens the traces that a user names, and plays them.

mod names;
mod progress;
mod stream;

use std::cell::RefCell;
use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use cuspy::event::{Ending, Event, Header, Nanos};
use cuspy::file::Reader;
use cuspy::job::{self, Placement};
use cuspy::output::export::Window;
use cuspy::timeline::Timeline;
use cuspy::units::{bytes, duration};

use self::progress::Progress;
use self::stream::TraceStream;
use super::say;

/// The traces that a command was given, in the order of their ranks, and else as they were named.
pub struct Traces(Vec<Trace>);

/// One trace. A file is open only while it is played, so there may be any number of them.
pub struct Trace {
    pub path: PathBuf,
    pub placement: Placement,
    header: Header,
    /// A pipe cannot be opened again, so it is kept from the reading of its header.
    pipe: RefCell<Option<TraceStream>>,
    is_file: bool,
    progress: Rc<Progress>,
}

impl Traces {
    /// Reads the headers of these files and of the traces in these folders. `-` is standard input.
    pub fn open(paths: &[PathBuf]) -> Result<Traces> {
        let progress = Rc::new(Progress::default());
        let mut traces = Vec::new();
        for path in names::expand(paths)? {
            let stream = TraceStream::open(&path, &progress)?;
            progress.expect(stream.size);
            traces.push(Trace {
                path,
                placement: Placement::default(),
                header: stream.reader.header().clone(),
                is_file: stream.size.is_some(),
                pipe: RefCell::new(stream.size.is_none().then_some(stream)),
                progress: progress.clone(),
            });
        }
        traces.sort_by_key(|trace| trace.header.rank.map_or(u32::MAX, |rank| rank.rank));
        let placements = job::place(&traces.iter().map(Trace::header).collect::<Vec<_>>());
        traces.iter_mut().zip(placements).for_each(|(trace, placement)| trace.placement = placement);
        Ok(Traces(traces))
    }

    /// Says that `output` is written while the traces play. Unless it is a file, it may end up on the terminal,
    /// and so no progress bar is shown.
    pub fn writing_to(&self, output: impl AsFd) {
        if !nix::sys::stat::fstat(output).is_ok_and(|found| found.st_mode & libc::S_IFMT == libc::S_IFREG) {
            self.iter().for_each(|trace| trace.progress.hide());
        }
    }

    /// `window`, without the time at its start for which every trace has only a checkpoint.
    pub fn narrow(&self, window: Window) -> Result<Window> {
        let first =
            |trace: &Trace| trace.header.summarised_ns.unwrap_or(0).saturating_add(trace.placement.offset_ns);
        let first = self.iter().map(first).min().unwrap_or(0);
        if first > 0 && window.to <= first {
            bail!("only the time after {:.3}s was kept. Name a later one", first as f64 / 1e9);
        }
        Ok(Window { from: window.from.max(first), ..window })
    }

    /// The trace of a command that takes only one.
    pub fn only(&self, named: &Path) -> Result<&Trace> {
        match &self[..] {
            [trace] => Ok(trace),
            all => bail!("{} holds {} traces. Name one of them", named.display(), all.len()),
        }
    }
}

impl Deref for Traces {
    type Target = [Trace];

    fn deref(&self) -> &[Trace] {
        &self.0
    }
}

impl Trace {
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Another reader of a file, which shows no progress. A pipe has none.
    pub fn reread(&self) -> Option<Reader<Box<dyn io::Read>>> {
        self.is_file.then(|| TraceStream::open(&self.path, &Rc::default()).ok())?.map(|stream| stream.reader)
    }

    /// Folds the trace into a timeline, to its end or up to its own time `until`. A pipe plays only once.
    pub fn play(
        &self,
        until: Option<Nanos>,
        mut each: impl FnMut(&Timeline, &Event) -> io::Result<()>,
    ) -> Result<Timeline> {
        let path = self.path.display();
        let TraceStream { mut reader, .. } = match self.pipe.take() {
            Some(stream) => stream,
            None if self.is_file => TraceStream::open(&self.path, &self.progress)?,
            None => bail!("cannot read {path} twice, since it is a pipe. Save it to a file"),
        };
        let mut timeline = Timeline::new(reader.header().clone());
        let showing = self.progress.show();
        let mut event = Event::default();
        while reader.read_into(&mut event).with_context(|| format!("cannot read {path}"))? {
            if let Some(until) = until.filter(|&until| event.time > until) {
                timeline.now = until;
                break;
            }
            timeline.apply(&event);
            reader.check(&timeline).with_context(|| format!("cannot read {path}"))?;
            each(&timeline, &event).context("cannot write the output")?;
        }
        drop(showing);
        let damaged: u64 = timeline.blind_spots.iter().map(|spot| spot.damaged).sum();
        if damaged > 0 {
            say(format_args!("warning: {} of {path} are damaged and were skipped", bytes(damaged)));
        }
        if timeline.ending == Some(Ending::Cut) {
            say(format_args!(
                "warning: {path} is cut short, or still being recorded; it holds the first {}",
                duration(timeline.now)
            ));
        }
        Ok(timeline)
    }
}
