//! Opens the traces that a user names, and plays them.

mod copies;
mod names;
mod notices;
mod progress;
mod stream;

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use cuspy::event::{Ending, Event, FullHeader, Header, Nanos};
use cuspy::file::{Reader, Skipped, Writer};
use cuspy::job::{self, Placement};
use cuspy::output::export::Window;
use cuspy::report::{Filter, Fold};
use cuspy::timeline::Timeline;
use cuspy::units::{bytes, duration};

use cuspy_format::recording::AnyBackend;
use cuspy_symbols::fd;
use nix::sys::memfd::{MFdFlags, memfd_create};

use self::notices::Omissions;
use self::progress::Progress;
use self::stream::TraceStream;
use super::say;

/// The traces that a command was given, without copies, in the order of their ranks, and else as they were named.
/// Dropping the list prints the notice about what was skipped or summed up in them.
pub struct Traces {
    traces: Vec<Trace>,
    /// Every file that was named or found, including the copies.
    paths: Vec<PathBuf>,
    omissions: Rc<RefCell<Omissions>>,
}

/// One trace. A file is open only while it is played, so there may be any number of them.
pub struct Trace {
    pub path: PathBuf,
    pub placement: Placement,
    header: FullHeader,
    /// A pipe cannot be opened again, so it is kept from the reading of its header.
    pipe: RefCell<Option<TraceStream>>,
    /// The file's size. A pipe has none.
    size: Option<u64>,
    /// The events of a pipe that had to be read early.
    spool: Option<File>,
    progress: Rc<Progress>,
    omissions: Rc<RefCell<Omissions>>,
}

impl Traces {
    /// Reads the headers of these files and of the traces in these folders. `-` is standard input.
    pub fn open(paths: &[PathBuf]) -> Result<Traces> {
        let progress = Rc::new(Progress::default());
        let omissions = Rc::<RefCell<Omissions>>::default();
        let (paths, mut traces) = (names::expand(paths)?, Vec::new());
        for path in &paths {
            let stream = TraceStream::open(path, &progress)?;
            traces.push(Trace {
                path: path.clone(),
                placement: Placement::default(),
                header: stream.reader.full_header().clone(),
                size: stream.size,
                pipe: RefCell::new(stream.size.is_none().then_some(stream)),
                spool: None,
                progress: progress.clone(),
                omissions: omissions.clone(),
            });
        }
        let mut traces = copies::remove_copies(traces)?;
        traces.iter().for_each(|trace| progress.expect(trace.size));
        traces.sort_by_key(|trace| trace.header.rank.map_or(u32::MAX, |rank| rank.rank));
        let placements = job::place(&traces.iter().map(Trace::header).collect::<Vec<_>>());
        traces.iter_mut().zip(placements).for_each(|(trace, placement)| trace.placement = placement);
        Ok(Traces { traces, paths, omissions })
    }

    /// Lets the traces be played more than once, even if they come from pipes.
    pub fn for_repeated_reading(mut self) -> Result<Traces> {
        self.traces.iter_mut().try_for_each(Trace::make_rereadable).map(|()| self)
    }

    /// Every input, including the copies that are not read. No output may replace one.
    pub fn paths(&self) -> impl Iterator<Item = &Path> + Clone {
        self.paths.iter().map(PathBuf::as_path)
    }

    /// Adds to the notice what a reader other than [`Trace::play`] has left out.
    pub fn note_omissions(&self, path: &Path, skipped: &Skipped, timeline: &Timeline) {
        self.omissions.borrow_mut().add(path, skipped, timeline);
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

    /// Sums up every trace.
    pub fn fold(&self, filter: Filter) -> Result<Fold> {
        let mut fold = Fold::new(filter);
        for trace in self.iter() {
            fold.begin_trace(&trace.path.to_string_lossy(), trace.header(), trace.placement);
            trace.play(None, |timeline, event| {
                fold.add(timeline, event);
                Ok(())
            })?;
        }
        Ok(fold)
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
        &self.traces
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        self.omissions.borrow().notice().into_iter().for_each(say);
    }
}

impl Trace {
    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn backend(&self) -> AnyBackend {
        self.header.backend
    }

    /// Another reader of a file, which shows no progress. A pipe has none.
    pub fn reread(&self) -> Option<Reader<Box<dyn io::Read>>> {
        self.size?;
        TraceStream::open(&self.readable_path(), &Rc::default()).ok().map(|stream| stream.reader)
    }

    fn readable_path(&self) -> PathBuf {
        self.spool.as_ref().map_or_else(|| self.path.clone(), fd::path)
    }

    /// Copies the events of a pipe into memory, so that they can be read more than once.
    fn make_rereadable(&mut self) -> Result<()> {
        let Some(TraceStream { mut reader, .. }) = self.pipe.take() else { return Ok(()) };
        let mut spool = || -> Result<File> {
            let spool = File::from(memfd_create("trace", MFdFlags::MFD_CLOEXEC)?);
            let mut writer = Writer::with_full_header(&spool, &self.header)?;
            while let Some(event) = reader.next_event()? {
                writer.write_with(&event, reader.addition())?;
            }
            drop(writer);
            Ok(spool)
        };
        let spool = spool().with_context(|| format!("cannot read {}", self.path.display()))?;
        self.omissions.borrow_mut().add(
            &self.path,
            reader.skipped(),
            &Timeline::with_full_header(&self.header),
        );
        (self.size, self.spool) = (Some(spool.metadata()?.len()), Some(spool));
        Ok(())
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
            None if self.size.is_some() => TraceStream::open(&self.readable_path(), &self.progress)?,
            None => bail!("cannot read {path} twice, since it is a pipe. Save it to a file"),
        };
        let mut timeline = Timeline::with_full_header(reader.full_header());
        let showing = self.progress.show();
        let mut event = Event::default();
        while reader.read_into(&mut event).with_context(|| format!("cannot read {path}"))? {
            if let Some(until) = until.filter(|&until| event.time > until) {
                timeline.now = until;
                break;
            }
            timeline.apply_with(&event, reader.addition());
            reader.check(&timeline).with_context(|| format!("cannot read {path}"))?;
            each(&timeline, &event).context("cannot write the output")?;
        }
        drop(showing);
        self.omissions.borrow_mut().add(&self.path, reader.skipped(), &timeline);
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
