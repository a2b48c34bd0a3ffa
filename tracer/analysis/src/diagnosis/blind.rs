//! What a diagnosis could not see.

use cuspy_format::catalogue::Layer;
use cuspy_format::event::{Ending, Nanos, Subject};
use cuspy_format::recording::{Backend, Blindness};
use cuspy_format::{Instant, Pid};

use crate::timeline::{BlindSpot, Timeline};

/// Every `cause` that a blind spot can have. They are never renamed, and each has a section in docs/causes.md.
pub const BLIND_SPOTS: [&str; 11] = [
    "before-attach",
    "brief-processes",
    "calls-left-out",
    "clocks",
    "cut-trace",
    "damaged-trace",
    "entry-only",
    "lost-events",
    "no-probes",
    "not-probed",
    "probes-late",
];

/// Something that the verdict could not take into account.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blind {
    /// The process, or none if every process is concerned.
    pub pid: Option<Pid>,
    /// What is missing.
    #[doc(hidden)]
    pub kind: BlindKind,
    /// From when; none means from the start.
    pub from: Option<Instant>,
    /// Until when; none means to the end.
    pub until: Option<Instant>,
    /// The trace, counted from 0 in the order of adding. None if every trace is concerned.
    pub trace: Option<usize>,
}

/// What is missing. A `detail` is the recorder's own note.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum BlindKind {
    BeforeAttach,
    ProbesLate { detail: String, length: Nanos },
    NotProbed { detail: String },
    EntryOnly { detail: String },
    Damaged { bytes: u64 },
    Lost { events: u64 },
    NoProbes,
    CallsLeftOut,
    DriverLeftOut,
    BriefProcesses { is_frugal: bool },
    CutTrace,
    Clocks { hosts: usize, worst_host: String, uncertainty: Option<Nanos> },
}

impl Blind {
    /// A blind spot of a timeline or of one of its processes.
    pub fn of(pid: Option<Pid>, spot: &BlindSpot) -> Self {
        let (from, until, detail) = (spot.from.map(Instant), spot.until.map(Instant), spot.detail.clone());
        let kind = match spot.why {
            Some(Blindness::BeforeAttach) => BlindKind::BeforeAttach,
            Some(Blindness::ProbesLate) => {
                let length = until.zip(from).map_or(0, |(until, from)| until.since(from));
                BlindKind::ProbesLate { detail, length }
            }
            Some(Blindness::NotProbed | Blindness::OutOfReach) => BlindKind::NotProbed { detail },
            Some(Blindness::EntryOnly) => BlindKind::EntryOnly { detail },
            None if spot.damaged > 0 => BlindKind::Damaged { bytes: spot.damaged },
            None => BlindKind::Lost { events: spot.lost },
        };
        Blind { pid, kind, from, until, trace: None }
    }

    /// The blind spot's name in reports, which is one of [`BLIND_SPOTS`].
    pub fn id(&self) -> &'static str {
        match self.kind {
            BlindKind::BeforeAttach => "before-attach",
            BlindKind::ProbesLate { .. } => "probes-late",
            BlindKind::NotProbed { .. } => "not-probed",
            BlindKind::EntryOnly { .. } => "entry-only",
            BlindKind::Damaged { .. } => "damaged-trace",
            BlindKind::Lost { .. } => "lost-events",
            BlindKind::NoProbes => "no-probes",
            BlindKind::CallsLeftOut | BlindKind::DriverLeftOut => "calls-left-out",
            BlindKind::BriefProcesses { .. } => "brief-processes",
            BlindKind::CutTrace => "cut-trace",
            BlindKind::Clocks { .. } => "clocks",
        }
    }

    fn throughout(kind: BlindKind) -> Self {
        Blind { pid: None, kind, from: None, until: None, trace: None }
    }
}

/// The blind spots of a trace that belong to no one process.
pub(super) fn of_trace(timeline: &Timeline) -> impl Iterator<Item = Blind> {
    let header = &timeline.header;
    let mut kinds = Vec::new();
    if header.backend == Backend::None {
        kinds.push(BlindKind::NoProbes);
    }
    if !header.calls.covers_default() {
        kinds.push(BlindKind::CallsLeftOut);
    }
    if header.layer == Layer::Runtime {
        kinds.push(BlindKind::DriverLeftOut);
    }
    if header.subject == Subject::Host {
        kinds.push(BlindKind::BriefProcesses { is_frugal: header.frugal });
    }
    if timeline.ending == Some(Ending::Cut) {
        kinds.push(BlindKind::CutTrace);
    }
    let losses = timeline.blind_spots.iter().map(|spot| Blind::of(None, spot));
    kinds.into_iter().map(Blind::throughout).chain(losses)
}

/// A host, and how far its clock may be from the first host's.
pub(super) struct HostClock {
    pub host: String,
    pub uncertainty: Option<Nanos>,
}

/// How well the traces of several hosts are aligned.
pub(super) fn of_clocks(clocks: Vec<HostClock>) -> Option<Blind> {
    let hosts = clocks.len();
    let worst = clocks.into_iter().max_by_key(|clock| clock.uncertainty.unwrap_or(Nanos::MAX))?;
    let kind = BlindKind::Clocks { hosts, worst_host: worst.host, uncertainty: worst.uncertainty };
    (hosts > 1).then(|| Blind::throughout(kind))
}
