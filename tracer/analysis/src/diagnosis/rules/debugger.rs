//! A thread is at a debugger's prompt, which a launcher often hides.

use super::background;
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::libraries::WaitKind;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let view = cx.threads().find(|view| view.wait_kind() == Some(WaitKind::Debugger))?;
    let since = cx.quiet_since().max(view.history.still_since).max(view.history.waiting_since);
    let finding =
        Finding::new(Verdict::Blocked, Cause::DebuggerPrompt, Confidence::Proven, Reason::AtDebugger)
            .lasting(cx.seen_for(since), cx.was_quiet_before())
            .with([Evidence::Thread(view.tid()), background(since)]);
    (cx.is_current() && cx.seen_for(since) >= cx.stall).then_some(finding)
}
