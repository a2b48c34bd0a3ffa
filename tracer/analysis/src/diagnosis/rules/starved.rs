//! The thread that everything waits for is runnable, and gets next to no CPU. That is neither progress nor a hang.

use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::{Outlook, ProcessContext};
use crate::diagnosis::{Cause, Confidence, Verdict};

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let quiet = cx.age(cx.quiet_since());
    if quiet < cx.stall || !cx.uses_gpu() || !cx.is_current() {
        return None;
    }
    let chain = Some(cx.chain(cx.key_tid()?)).filter(|chain| chain.outlook == Outlook::Starved)?;
    // A process that waits for a starved one is that one's victim.
    if chain.last().pid != cx.pid() && cx.other(chain.last().pid)?.uses_gpu() {
        return None;
    }
    let reason = Reason::Starved(cx.thread_name(chain.last()));
    let finding = Finding::new(Verdict::Unknown, Cause::CpuStarved, Confidence::Proven, reason);
    Some(finding.lasting(quiet, cx.was_quiet_before()).with([Evidence::Chain(chain)]))
}
