//! No rule applies. This says why not, and what would decide it.

use cuspy_format::catalogue::Api;

use super::premature::PATIENCE;
use crate::diagnose::case::Case;
use crate::diagnose::{Confidence, Evidence, Finding, Verdict};
use crate::snapshot::{Part, Reason};
use crate::units::duration;

pub const NO_ACCESS: &str = "no-access";
pub const TOO_SHORT: &str = "too-short";

/// Stands in for a stall whose cause is not yet known.
pub fn awaiting(stall: &Finding) -> Finding {
    let summary = format!(
        "it has shown no progress for {}, and cuspy is still looking for the reason",
        duration(stall.observed_ns)
    );
    let finding = Finding::new(Verdict::Unknown, TOO_SHORT, Confidence::Possible, summary)
        .lasting(stall.observed_ns, stall.began_earlier)
        .with(stall.evidence.clone())
        .next("watch it for longer");
    Finding { awaits_evidence: true, ..finding }
}

pub fn explain(case: &Case) -> Finding {
    let (process, quiet) = (case.process, case.age(case.quiet_since()));
    let unknown = |cause, confidence, summary: String| {
        Finding::new(Verdict::Unknown, cause, confidence, summary).lasting(quiet, case.was_quiet_before())
    };
    let lead = case
        .open_calls()
        .first()
        .map(|call| call.tid)
        .or(case.lead().map(|seen| seen.thread.tid))
        .filter(|_| case.is_current());
    let lead = lead.map(|tid| case.chain_evidence(&case.chain(tid))).unwrap_or_default();

    let is_closed =
        case.snapshot().is_some_and(|snapshot| snapshot.why_unread(Part::Waits) == Some(&Reason::Refused));
    let unprobed = process.out_of_reach();
    let refusal =
        process.observed.refused.as_ref().filter(|_| !case.sighted || is_closed || quiet >= case.stall);
    let obstacle = match (refusal, unprobed) {
        (Some(refusal), _) => Some((refusal.cause.clone(), refusal.remedy.clone())),
        (None, Some(spot)) if is_closed || process.libraries.is_empty() => {
            Some(match spot.detail.split_once(". ") {
                Some((cause, remedy)) => (cause.into(), remedy.into()),
                None => (spot.detail.clone(), "run `cuspy doctor`".into()),
            })
        }
        _ => None,
    };
    if let Some((cause, remedy)) = obstacle {
        return unknown(NO_ACCESS, Confidence::Proven, format!("cuspy cannot see inside it: {cause}"))
            .with(lead)
            .with(case.gpu())
            .next(remedy);
    }
    if !case.uses_cuda() && process.identity.start_ticks != 0 {
        let summary = match process.exit {
            _ if process.libraries.iter().any(|library| library.api == Api::OpenCl) => {
                "it has loaded OpenCL, but was not seen to use a device"
            }
            Some(_) => "it ended without loading CUDA: no libcuda, libcudart or static runtime",
            None => "it does not use CUDA: it has loaded no libcuda, libcudart or static runtime",
        };
        let failed =
            process.failed_loads.iter().map(|(_, search)| Evidence::new("failed to load", &search.name));
        let next = "check that this is the process that uses the GPU: `nvidia-smi` lists those, and `cuspy why --all` looks at each";
        return unknown("no-cuda", Confidence::Proven, summary.into()).with(lead).with(failed).next(next);
    }

    let (summary, next) =
        if process.has_losses && process.sighted_since >= case.quiet_since() && quiet < case.stall {
            (
                "events were lost just now, so its state is not known".into(),
                "watch it for longer, or with a larger --buffer".into(),
            )
        } else if !case.sighted && quiet >= case.stall {
            (
                "snapshots show neither progress nor a stall, and not all its calls were traced".into(),
                "trace it with the default calls, as root or with `--backend ptrace`".into(),
            )
        } else {
            let length = case.open_calls().first().map_or(
                case.seen_for(case.still_since()).max(if quiet < case.stall { quiet } else { 0 }),
                |call| call.length,
            );
            (
                format!(
                    "it has shown no progress for {}, which is too short to call a stall ({})",
                    duration(length),
                    duration(case.stall)
                ),
                "watch it for longer, or lower --stall".to_owned(),
            )
        };
    let waited = case
        .open_calls()
        .first()
        .filter(|call| call.is_wait())
        .map(|call| Evidence::new("waits for", case.outstanding(&case.waited_for(call))));
    let finding = unknown(TOO_SHORT, Confidence::Possible, summary)
        .with(lead)
        .with(waited)
        .with(case.background(case.quiet_since()))
        .next(next);
    // The calls have stalled, and snapshots came late.
    let awaits_evidence = case.sighted
        && process.exit.is_none()
        && quiet.checked_sub(case.stall).is_some_and(|over| over < PATIENCE);
    Finding { awaits_evidence, ..finding }
}
