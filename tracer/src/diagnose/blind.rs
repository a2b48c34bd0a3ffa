//! The words for what was not seen.

use cuspy_analysis::diagnosis::{self as analysis, BlindKind};
use cuspy_format::Pid;
use serde::Serialize;

use crate::event::Nanos;
use crate::timeline::{BlindSpot, Timeline};
use crate::units::{bytes, count, duration};

/// The `cause` of the blind spot for a host that was asked and sent no trace. It is not among
/// [`BLIND_SPOTS`](super::BLIND_SPOTS), which are those of traces.
pub const HOST_UNSEEN: &str = "host-unseen";

/// Something that the verdict could not take into account.
#[derive(Clone, Debug, Serialize)]
pub struct Blind {
    /// The process, or none if every process is concerned.
    pub pid: Option<u32>,
    /// A stable id.
    pub cause: &'static str,
    /// What is missing, in a sentence.
    pub summary: String,
    /// From when; none means from the start.
    pub from_ns: Option<Nanos>,
    /// Until when; none means to the end.
    pub until_ns: Option<Nanos>,
    /// The trace, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
}

impl Blind {
    /// Puts a blind spot into words.
    pub fn of(pid: Option<u32>, spot: &BlindSpot) -> Self {
        describe(&analysis::Blind::of(pid.map(Pid), spot))
    }
}

/// The blind spots that [`diagnose`](super::diagnose) would list, without the words for anything else.
pub fn blind_spots(timeline: &Timeline, stall: Nanos) -> Vec<Blind> {
    analysis::diagnose(timeline, stall).blind_spots.iter().map(describe).collect()
}

pub(super) fn describe(spot: &analysis::Blind) -> Blind {
    let (from_ns, until_ns) = (spot.from.map(|time| time.0), spot.until.map(|time| time.0));
    let (pid, summary) = (spot.pid.map(|pid| pid.0), summary(&spot.kind));
    Blind { pid, cause: spot.id(), summary, from_ns, until_ns, trace: None }
}

fn summary(kind: &BlindKind) -> String {
    match kind {
        BlindKind::BeforeAttach => {
            "calls, allocations and launches from before cuspy attached are unknown".into()
        }
        BlindKind::ProbesLate { detail, length } => {
            format!("{detail} had no probes for its first {}", duration(*length))
        }
        BlindKind::NotProbed { detail } => format!("not probed: {detail}"),
        BlindKind::EntryOnly { detail } => {
            format!("results, durations and memory are unknown, as returns are not probed: {detail}")
        }
        BlindKind::Damaged { bytes: size } => format!("{} of the trace file could not be read", bytes(*size)),
        BlindKind::Lost { events } => {
            format!("{} lost; a larger --buffer or fewer --calls avoids that", count(*events, "event"))
        }
        BlindKind::NoProbes => {
            "no call was traced, so all this comes from snapshots; run as root, or add `--backend ptrace`"
                .into()
        }
        BlindKind::CallsLeftOut => {
            "--calls left out calls that the analysis follows, so memory and outstanding work may be wrong"
                .into()
        }
        BlindKind::DriverLeftOut => "--layer runtime left out the calls made to the driver directly".into(),
        BlindKind::BriefProcesses { is_frugal } => {
            let length = if *is_frugal { "two seconds" } else { "a tenth of a second" };
            format!("a process that uses CUDA for less than {length} may have been missed")
        }
        BlindKind::CutTrace => "the trace is cut short, or still being recorded".into(),
        BlindKind::Clocks { hosts, worst_host, uncertainty } => {
            let error = match uncertainty {
                Some(error) => format!("up to {}", duration(*error)),
                None => "any amount, since it or the first host had no time daemon".into(),
            };
            format!(
                "the traces of {hosts} hosts are aligned by wall clock: {worst_host} may be out by {error}"
            )
        }
    }
}
