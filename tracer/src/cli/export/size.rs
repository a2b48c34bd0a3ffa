//! Warns of an export that is too large for a viewer in a browser, where a tab gets a few gigabytes.

use cuspy::event::{Event, Fact, Kind, NameId, Nanos};
use cuspy::output::export::Window;
use cuspy::units::{MILLISECOND, bytes};
use rustc_hash::FxHashMap;

use super::{ExportFormat, Trace, Traces, say, until};

/// Browsers fail on a trace of about this size.
const LIMIT: u64 = 2 << 30;
/// About what a call takes with its arguments: as JSON, or else once a viewer has loaded it.
const PER_CALL: u64 = 200;
/// JSON spells out a kernel's name at each launch, as a symbol and demangled, which is about twice as long.
const PER_BYTE_OF_NAME: u64 = 3;
/// The estimate reads a trace without the reader's limits, so it needs a limit of its own.
const MAX_NAMES: usize = 1 << 20;

/// Adds up what a viewer would have to hold.
pub struct SizeEstimate {
    format: ExportFormat,
    window: Window,
    size: u64,
    name_lengths: FxHashMap<NameId, u64>,
    /// Whether the estimate is over: the warning was given, or is not needed.
    is_done: bool,
}

impl SizeEstimate {
    pub fn new(format: ExportFormat, window: Window) -> Self {
        let is_for_browsers = matches!(format, ExportFormat::Chrome | ExportFormat::Perfetto);
        SizeEstimate {
            format,
            window,
            size: 0,
            name_lengths: FxHashMap::default(),
            is_done: !is_for_browsers,
        }
    }

    /// Adds an event to the estimate, and gives its time on the export's clock.
    #[inline]
    fn add(&mut self, trace: &Trace, event: &Event) -> Nanos {
        let time = event.time.saturating_add(trace.placement.offset_ns);
        match &event.kind {
            Kind::Enter { name, .. } if time >= self.window.from => {
                let name = name.and_then(|name| self.name_lengths.get(&name)).unwrap_or(&0);
                self.size += PER_CALL + PER_BYTE_OF_NAME * name;
            }
            Kind::Fact(fact) if self.format == ExportFormat::Chrome => {
                if let Fact::Name { id, text, .. } = &**fact
                    && self.name_lengths.len() < MAX_NAMES
                {
                    self.name_lengths.insert(*id, text.len() as u64);
                }
            }
            _ => {}
        }
        time
    }

    /// Reads the traces before anything is written, until the estimate passes the limit. Pipes are left out, since they
    /// can be read only once.
    pub fn look_ahead(&mut self, traces: &Traces) {
        let (share, mut fits_until, mut saw_all) = (LIMIT / traces.len() as u64, Nanos::MAX, true);
        for trace in traces.iter() {
            let Some(until) = until(trace, self.window).filter(|_| !self.is_done) else { continue };
            let Some(mut reader) = trace.reread() else {
                saw_all = false;
                continue;
            };
            let before = self.size;
            // The export itself reports what is wrong with a file.
            while let Some(event) = reader.next_event().ok().flatten().filter(|event| event.time <= until) {
                let time = self.add(trace, &event);
                if self.size - before > share {
                    fits_until = fits_until.min(time);
                    if self.size > LIMIT {
                        break;
                    }
                }
            }
        }
        if self.size > LIMIT {
            self.warn(Some(fits_until));
        }
        (self.size, self.is_done) = (0, self.is_done || saw_all);
    }

    /// Adds an event as it is exported. This covers the pipes that `look_ahead` left out.
    #[inline]
    pub fn follow(&mut self, trace: &Trace, event: &Event) {
        if !self.is_done {
            self.add(trace, event);
            if self.size > LIMIT {
                self.warn(None);
            }
        }
    }

    fn warn(&mut self, fits_until: Option<Nanos>) {
        self.is_done = true;
        let [from, to] = [self.window.from, fits_until.unwrap_or(0)].map(|time| time / MILLISECOND);
        let window = match to > from {
            true => {
                format!("a shorter stretch, such as --from {}s --to {}s", from as f64 / 1e3, to as f64 / 1e3)
            }
            false => "a shorter stretch with --from and --to".into(),
        };
        let smaller = if self.format == ExportFormat::Chrome { " --format perfetto is smaller." } else { "" };
        say(format_args!(
            "warning: a viewer will need over {} for this export, which is more than a browser allows. Export {window}.\
             {smaller} Or open it with Perfetto's native `trace_processor --httpd`",
            bytes(LIMIT)
        ));
    }
}
