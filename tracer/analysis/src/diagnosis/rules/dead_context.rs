//! A fault on the device has ruined the context. The call that reports the fault is usually innocent.

use crate::diagnosis::finding::{Evidence, Finding, Reason, Suspect};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::timeline::{Outcome, Outstanding};

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let troubles = &cx.process.troubles;
    let (call, work) = troubles.fatal.as_ref()?;
    let Outcome::Returned(result) = call.outcome else { return None };
    let launches: Vec<_> = work.iter().filter(|work| work.is_launch).collect();
    let suspect = match launches[..] {
        [only] if cx.saw_everything() => Suspect::Launch(only),
        [] => Suspect::Unseen,
        _ => Suspect::OneOfSeveral,
    };
    let reason = Reason::DeadContext { call, suspect };
    let mut finding = Finding::new(Verdict::Failing, Cause::DeadContext, Confidence::Proven, reason)
        .lasting(cx.age(call.end), cx.was_quiet_before())
        .with([
            Evidence::FatalError(call),
            Evidence::Suspects(Outstanding { work: work.iter().collect(), forgotten: 0 }),
        ]);
    let failures: u64 =
        troubles.counts.iter().filter(|((_, code), _)| *code == result).map(|(_, times)| times).sum();
    if failures > 1 {
        finding.evidence.push(Evidence::RepeatedError(failures - 1));
    }
    Some(finding)
}
