//! The process has ended, and no other rule finds trouble in it.

use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, ExitStatus, Verdict};

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let status = cx.exit_status().filter(|_| cx.uses_gpu())?;
    let mut finding = match status {
        ExitStatus::Signal(signal) if status.is_crash() => {
            let calls = cx
                .open_calls()
                .iter()
                .map(|call| Evidence::CrashedIn { tid: call.tid, call: call.name().clone() });
            Finding::new(Verdict::Failing, Cause::Crashed, Confidence::Proven, Reason::Crashed { signal })
                .with(calls)
        }
        // The process may have been killed because it hung.
        ExitStatus::Signal(_) if !cx.is_ordinary_pause() && !cx.open_calls().is_empty() => return None,
        _ => Finding::new(Verdict::Finished, Cause::Exited, Confidence::Proven, Reason::Exited(status)),
    };
    if cx.sees_calls && !cx.process.entry_only {
        finding.evidence.push(Evidence::Totals);
    }
    Some(finding.lasting(cx.age(cx.process.since), false))
}
