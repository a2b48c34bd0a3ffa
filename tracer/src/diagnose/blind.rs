//! Says what was not seen.

use cuspy_format::catalogue::Layer;
use cuspy_format::recording::{Backend, Blindness};
use serde::Serialize;

use crate::event::{Ending, Nanos, Subject};
use crate::timeline::{BlindSpot, Timeline};
use crate::units::{bytes, count, duration};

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
#[derive(Clone, Debug, Serialize)]
pub struct Blind {
    /// The process, or none if it concerns all.
    pub pid: Option<u32>,
    /// A stable id.
    pub cause: &'static str,
    /// What is missing, in a sentence.
    pub summary: String,
    /// From when; none means from the start.
    pub from_ns: Option<Nanos>,
    /// Until when; none means to the end.
    pub until_ns: Option<Nanos>,
    /// The trace that it is in, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
}

impl Blind {
    /// Puts a blind spot into words.
    pub fn of(pid: Option<u32>, spot: &BlindSpot) -> Self {
        let BlindSpot { from, until, detail, .. } = spot;
        let length = duration(until.zip(*from).map_or(0, |(until, from)| until.saturating_sub(from)));
        let (cause, summary) = match spot.why {
            Some(Blindness::BeforeAttach) => (
                "before-attach",
                "calls, allocations and launches from before cuspy attached are unknown".into(),
            ),
            Some(Blindness::ProbesLate) => {
                ("probes-late", format!("{detail} had no probes for its first {length}"))
            }
            Some(Blindness::NotProbed | Blindness::OutOfReach) => {
                ("not-probed", format!("not probed: {detail}"))
            }
            Some(Blindness::EntryOnly) => (
                "entry-only",
                format!("results, durations and memory are unknown, as returns are not probed: {detail}"),
            ),
            None if spot.damaged > 0 => {
                ("damaged-trace", format!("{} of the trace file could not be read", bytes(spot.damaged)))
            }
            None => (
                "lost-events",
                format!("{} lost; a larger --buffer or fewer --calls avoids that", count(spot.lost, "event")),
            ),
        };
        Blind { pid, cause, summary, from_ns: *from, until_ns: *until, trace: None }
    }

    fn lasting(cause: &'static str, summary: String) -> Self {
        Blind { pid: None, cause, summary, from_ns: None, until_ns: None, trace: None }
    }
}

/// Those that belong to no one process.
pub fn general(timeline: &Timeline) -> impl Iterator<Item = Blind> {
    let header = &timeline.header;
    let general = [
        (
            header.backend == Backend::None,
            "no-probes",
            "no call was traced, so all this comes from snapshots; run as root, or add `--backend ptrace`",
        ),
        (
            !header.calls.covers_default(),
            "calls-left-out",
            "--calls left out calls that the analysis follows, so memory and outstanding work may be wrong",
        ),
        (
            header.layer == Layer::Runtime,
            "calls-left-out",
            "--layer runtime left out the calls made to the driver directly",
        ),
        (
            header.subject == Subject::Host,
            "brief-processes",
            match header.frugal {
                true => "a process that uses CUDA for less than two seconds may have been missed",
                false => "a process that uses CUDA for less than a tenth of a second may have been missed",
            },
        ),
        (
            timeline.ending == Some(Ending::Cut),
            "cut-trace",
            "the trace is cut short, or still being recorded",
        ),
    ];
    let general = general.into_iter().filter(|(applies, ..)| *applies);
    let general = general.map(|(_, cause, summary)| Blind::lasting(cause, summary.into()));
    general.chain(timeline.blind_spots.iter().map(|spot| Blind::of(None, spot)))
}

/// How well the traces of several hosts are aligned, given each host's name and uncertainty.
pub fn clocks(hosts: &[(String, Option<Nanos>)]) -> Option<Blind> {
    let (host, worst) =
        hosts.iter().max_by_key(|(_, error)| error.unwrap_or(Nanos::MAX)).filter(|_| hosts.len() > 1)?;
    let doubt = match worst {
        Some(error) => format!("{host} may be out by up to {}", duration(*error)),
        None => format!("{host} may be out by any amount, since it or the first host had no time daemon"),
    };
    Some(Blind::lasting(
        "clocks",
        format!("the traces of {} hosts are aligned by wall clock: {doubt}", hosts.len()),
    ))
}
