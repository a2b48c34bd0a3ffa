//! A thread looks for the same file between sleeps, as when a dead process has left a lock file behind.

use cuspy_format::text::file_name;

use super::background;
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::{ProcessContext, WaitClass};
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::timeline::PathCheck;

/// A thread that looks at more files than this is scanning, and not waiting for a file.
const MOST_PATHS: usize = 3;
const FEWEST_CHECKS: u64 = 3;
/// Libraries look at files in these folders in passing, and no program keeps a lock there.
const SYSTEM_FOLDERS: [&str; 6] = ["/etc/", "/usr/", "/lib/", "/proc/", "/sys/", "/dev/pts/"];

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let since = cx.still_since();
    if !cx.is_current() || cx.seen_for(since) < cx.stall || has_other_purpose(cx) {
        return None;
    }
    let tid = cx.key_thread()?.tid();
    let is_relevant = |check: &&PathCheck| {
        let (_, last) = check.span;
        let is_recent = cx.age(last) < cx.stall && last > since;
        check.tid == tid.0 && is_recent && !SYSTEM_FOLDERS.iter().any(|folder| check.path.starts_with(folder))
    };
    let checks: Vec<_> = cx.process.observed.path_checks.iter().filter(is_relevant).collect();
    let check = *checks.iter().max_by_key(|check| check.count)?;
    // A lock that a living process holds is a wait for that process.
    let is_held =
        cx.details().is_some_and(|details| details.locked_files.iter().any(|it| it.path == check.path));
    let was_checked = cx.process.observed.previous_time > Some(check.span.0);
    if check.count < FEWEST_CHECKS || checks.len() > MOST_PATHS || is_held || !was_checked {
        return None;
    }
    let (verdict, confidence) = match check.exists {
        Some(true) if file_name(&check.path).to_lowercase().contains("lock") => {
            (Verdict::Blocked, Confidence::Likely)
        }
        Some(true) => (Verdict::Blocked, Confidence::Possible),
        _ if !cx.uses_gpu() && cx.children().any(|child| child.uses_gpu()) => return None,
        // Many healthy workers take their orders by waiting for a file to appear.
        _ => (Verdict::Unknown, Confidence::Possible),
    };
    let mut finding = Finding::new(verdict, Cause::StaleLock, confidence, Reason::PollsFile(check))
        .lasting(cx.seen_for(since), cx.was_quiet_before())
        .with([Evidence::Thread(tid), Evidence::PathCheck(check)]);
    if cx.uses_gpu() {
        finding.evidence.push(background(since));
    }
    Some(finding)
}

/// A supervisor looks at files while its workers do the job, and a server looks at its configuration now and then.
fn has_other_purpose(cx: &ProcessContext) -> bool {
    let mut children = cx.timeline.processes().filter(|other| other.parent() == Some(cx.process.pid));
    children.any(|child| child.last_activity.is_some_and(|time| cx.age(time) < cx.stall))
        || cx.carries_on()
        || cx
            .working_threads()
            .any(|view| view.tid() == cx.main_tid() && view.wait_class() == WaitClass::Listening)
}
