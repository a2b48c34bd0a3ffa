//! The threads of a snapshot and their stacks, as plain text.

use std::borrow::Cow;
use std::fmt::Write;

use cuspy_analysis::libraries;

use super::list;
use super::{NativeFrame, Object, Origin, Part, Snapshot, Stack, StackFrame, State, Thread, WaitOn, group};
use crate::text::clean;
use crate::units::count;

/// A brief view begins no further group of threads once it has this many lines.
const SCREEN_LINES: usize = 32;
const BRIEF_FRAMES: usize = 8;
const BRIEF_WIDTH: usize = 100;

/// How much to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// About a screen: idle helpers are counted, and long stacks keep their most informative frames.
    #[default]
    Brief,
    /// Every thread and every frame, with whole paths and kernel stacks.
    Full,
}

/// Describes the threads of a snapshot, in lines that are indented by two spaces.
pub fn render(snapshot: &Snapshot, view: View) -> String {
    let mut page = Page { text: String::new(), view };
    let (helpers, mut groups): (Vec<_>, Vec<_>) =
        group(&snapshot.threads).into_iter().partition(|group| is_helper(group[0], snapshot));
    groups.sort_by_cached_key(|group| {
        let in_call = group[0].stack.as_ref().is_some_and(|stack| !stack.calls_in_flight().is_empty());
        let notable = in_call || group[0].state == State::Uninterruptible;
        (!notable, group[0].tid != snapshot.pid, group.len())
    });
    if view == View::Full {
        groups.extend(helpers.iter().cloned());
    }
    let mut left_out = 0;
    for group in &groups {
        if view == View::Brief && page.text.lines().count() >= SCREEN_LINES {
            left_out += group.len();
        } else {
            page.group(group, snapshot);
        }
    }
    if left_out > 0 {
        page.row("not shown", &count(left_out as u64, "more thread"));
    }
    if view == View::Brief && !helpers.is_empty() {
        let threads = helpers.concat();
        page.row("idle", &format!("{} ({})", count(threads.len() as u64, "helper thread"), names(&threads)));
    }
    page.notes(snapshot);
    page.text.truncate(page.text.trim_end().len());
    page.text + "\n"
}

fn is_helper(thread: &Thread, snapshot: &Snapshot) -> bool {
    let is_known = || thread.state != State::Uninterruptible && libraries::recognise(thread).is_background();
    thread.is_idle_helper() || thread.tid != snapshot.pid && is_known()
}

/// `std::vector<…>::push_back`
fn without_template_arguments(function: &str) -> String {
    // An operator's name may have a bracket of its own.
    if function.contains("operator") {
        return function.into();
    }
    let (mut text, mut depth) = (String::new(), 0usize);
    for character in function.chars() {
        match (character, depth) {
            ('<', 0) => text.push_str("<…>"),
            (_, 0) => text.push(character),
            _ => {}
        }
        depth = (depth + usize::from(character == '<')).saturating_sub(usize::from(character == '>'));
    }
    text
}

fn names(threads: &[&Thread]) -> String {
    let mut names: Vec<Cow<'_, str>> = threads.iter().map(|thread| clean(&thread.name)).collect();
    names.sort();
    names.dedup();
    list(&names, 0)
}

struct Page {
    text: String,
    view: View,
}

impl Page {
    fn row(&mut self, label: &str, value: &str) {
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.text, "  {label:<11}  {value}");
    }

    fn rows(&mut self, label: &str, values: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, value) in values.into_iter().enumerate() {
            self.row(if index == 0 { label } else { "" }, value.as_ref());
        }
    }

    fn group(&mut self, group: &[&Thread], snapshot: &Snapshot) {
        let thread = group[0];
        let id = |thread: &&Thread| match thread.inner_tid {
            Some(inner) if group.len() == 1 => format!("{} ({inner} in its namespace)", thread.tid),
            _ => thread.tid.to_string(),
        };
        let ids: Vec<String> = group.iter().map(id).collect();
        let ids = if self.view == View::Full { ids.join(", ") } else { list(&ids, 0) };
        let noun = if group.len() == 1 { "thread".to_owned() } else { format!("{} threads:", group.len()) };
        let holder = snapshot.gil.as_ref().and_then(|gil| gil.holder);
        let gil = match holder.filter(|&holder| group.iter().any(|thread| thread.tid == holder)) {
            Some(_) if group.len() == 1 => ", holds the GIL".to_owned(),
            Some(holder) => format!(", {holder} holds the GIL"),
            None => String::new(),
        };
        let _ = writeln!(self.text, "  {noun} {ids} ({}): {}{gil}", names(group), thread.state);

        if let Some(stack) = &thread.stack {
            if let Some(frame) = stack.user_frame() {
                self.row("  at", &self.frame(frame));
            }
            let mut calls: Vec<String> = stack.calls_in_flight().iter().map(ToString::to_string).collect();
            if stack.is_in_callback() {
                let before = stack.calls_in_flight().iter().filter(|call| call.calls_back).count();
                calls.insert(before, "a callback from the driver".to_owned());
            }
            if !calls.is_empty() {
                self.row("  in", &calls.join(" > "));
            }
        }
        match (&thread.wait, &thread.wchan, holder) {
            (Some(wait), _, Some(holder)) if thread.waits_for_gil() => {
                self.row("  waits in", &format!("{wait}, held by thread {holder}"));
            }
            (Some(wait), ..) => self.row("  waits in", &wait.to_string()),
            (None, Some(wchan), _) => self.row("  waits in", &format!("the kernel's {}", clean(wchan))),
            (None, None, _) => {}
        }
        if self.view == View::Full {
            self.rows("  kernel", thread.kernel_stack.iter().map(|name| clean(name)));
        } else if thread.state == State::Uninterruptible {
            self.rows("  kernel", thread.kernel_stack.iter().take(BRIEF_FRAMES / 2).map(|name| clean(name)));
        }
        if let Some(stack) = &thread.stack {
            self.rows("  stack", self.stack(stack));
        }
        self.text.push('\n');
    }

    fn frame(&self, frame: &StackFrame) -> String {
        if self.view == View::Full {
            return format!("{frame:#}");
        }
        // A frame of the C library is shown with its module. A file and line would hide that it is the C library's.
        let text = match frame.native() {
            Some(native) => {
                let file = native.file.clone().filter(|_| frame.origin() != Origin::System);
                let function = native.function.as_deref().map(without_template_arguments);
                StackFrame::Native(NativeFrame { file, function, ..native.clone() }).to_string()
            }
            None => frame.to_string(),
        };
        text.char_indices()
            .nth(BRIEF_WIDTH)
            .map_or_else(|| text.clone(), |(end, _)| format!("{}...", &text[..end]))
    }

    fn stack(&self, stack: &Stack) -> Vec<String> {
        let shown = if self.view == View::Full {
            (0..stack.frames.len()).collect()
        } else {
            informative_frames(stack)
        };
        let mut lines = Vec::new();
        let mut next = shown.first().copied().unwrap_or(0);
        for index in shown {
            match index - next {
                0 => {}
                1 => lines.push(self.frame(&stack.frames[next])),
                skipped => lines.push(format!("... {skipped} frames")),
            }
            lines.push(self.frame(&stack.frames[index]));
            next = index + 1;
        }
        if stack.frames[next..].iter().any(|frame| frame.origin() != Origin::System) {
            lines.push(format!("... {}", count((stack.frames.len() - next) as u64, "frame")));
        }
        if !stack.complete {
            lines.push("[native stack incomplete]".to_owned());
        } else if self.view == View::Brief && stack.frames.iter().any(StackFrame::is_guessed) {
            lines.push("[native stack partly guessed]".to_owned());
        }
        lines
    }

    fn notes(&mut self, snapshot: &Snapshot) {
        if let Some(cgroup) = &snapshot.frozen {
            self.row("frozen by", &clean(cgroup));
        }
        self.rows("kernel log", snapshot.xid_lines.iter().map(|line| clean(line)));
        // Without root, kernel stacks and peers can rarely be read. They are mentioned only where they would help.
        let matters = |part| match part {
            _ if self.view == View::Full => true,
            Part::KernelStacks => snapshot.threads.iter().any(|it| it.state == State::Uninterruptible),
            Part::Peers => snapshot.threads.iter().any(|it| lacks_peer(it) && !it.is_idle_helper()),
            _ => true,
        };
        let mut reasons: Vec<(String, Vec<String>)> = Vec::new();
        for unread in snapshot.unread.iter().filter(|unread| matters(unread.what)) {
            let (why, what) = (unread.why.to_string(), unread.what.to_string());
            match reasons.iter_mut().find(|(reason, _)| *reason == why) {
                Some((_, parts)) => parts.push(what),
                None => reasons.push((why, vec![what])),
            }
        }
        self.rows("not read", reasons.iter().map(|(why, parts)| format!("{} ({why})", parts.join(", "))));
    }
}

fn lacks_peer(thread: &Thread) -> bool {
    match thread.wait.as_ref().map(|wait| &wait.on) {
        Some(WaitOn::FileLock { holders, .. }) => holders.is_empty(),
        Some(WaitOn::Descriptors { descriptors, .. }) => descriptors.iter().any(|it| {
            use Object::*;
            it.peers.is_empty()
                && matches!(
                    it.object,
                    Pipe { .. }
                        | Socket { .. }
                        | Unix { listening: false, .. }
                        | Inet { listening: false, .. }
                )
        }),
        _ => false,
    }
}

/// The positions of the most informative frames: the innermost, the API calls, the user's code and named functions.
fn informative_frames(stack: &Stack) -> Vec<usize> {
    let origins: Vec<Origin> = stack.frames.iter().map(StackFrame::origin).collect();
    let end =
        origins.iter().rposition(|&origin| origin != Origin::System).map_or(origins.len(), |last| last + 1);
    let calls: Vec<usize> = stack.calls_in_flight().iter().map(|call| call.frame).collect();
    let outermost_user = origins.iter().rposition(|&origin| origin == Origin::User);
    let innermost_user = origins.iter().position(|&origin| origin == Origin::User);
    // Of the C library's innermost frames, only the function that the program called is informative.
    let inside = origins.iter().position(|&origin| origin != Origin::System).unwrap_or(0);
    let start = stack.frames[..inside].iter().rposition(|frame| frame.function().is_some()).unwrap_or(0);
    let mut positions: Vec<usize> = (start..end).collect();
    positions.sort_by_key(|&index| match origins[index] {
        _ if calls.contains(&index) => 0,
        _ if [Some(start), Some(inside), innermost_user, outermost_user].contains(&Some(index)) => 0,
        Origin::User => 1,
        Origin::System => 5,
        _ if matches!(stack.frames[index], StackFrame::Python(_)) => 2,
        _ if stack.frames[index].function().is_some() => 3,
        _ => 4,
    });
    positions.truncate(BRIEF_FRAMES);
    positions.sort_unstable();
    positions
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::thread;
    use super::super::{Descriptor, Gil, Peer, Reason, Wait};
    use super::*;

    fn hung() -> Snapshot {
        let mut frames = vec!["libc.so.6 __syscall_cancel", "libc.so.6 recvmsg"];
        frames.extend(["libcuda.so.1"; 9]);
        frames.extend([
            "libcuda.so.1 cuInit",
            "libcudart.so.13 cudaFree",
            "/a/train.py step",
            "libc.so.6",
            "/app _start",
        ]);
        let socket = Descriptor {
            object: Object::Unix {
                path: Some("/mps\n".into()),
                listening: false,
                accepted: false,
                pending: true,
            },
            peers: vec![Peer { pid: 9, name: "\x1b[2J".into() }],
            ..Descriptor::default()
        };
        let wait = |syscall: &str, on| Some(Wait { syscall: syscall.into(), timed: false, on });
        let descriptors = WaitOn::Descriptors { descriptors: vec![socket], more: 0 };
        let mut snapshot = Snapshot {
            pid: 1,
            threads: vec![
                Thread { wait: wait("futex", WaitOn::Gil), ..thread(1, &["a.py main"]) },
                Thread { wait: wait("recvmsg", descriptors), ..thread(2, &frames) },
                thread(3, &["libc.so.6 poll", "libcuda.so.1", "libc.so.6"]),
            ],
            gil: Some(Gil { holder: Some(2), addresses: None }),
            ..Snapshot::default()
        };
        snapshot.lacks(Part::KernelStacks, Reason::Refused);
        snapshot.lacks(Part::Peers, Reason::Refused);
        snapshot.lacks(Part::SourceLines, Reason::TimedOut);
        snapshot
    }

    #[test]
    fn the_brief_view_leads_with_the_call_and_folds_the_rest() {
        let expected = r"  thread 2 (job): asleep, holds the GIL
    at         train.py:7 in step
    in         cudaFree > cuInit
    waits in   recvmsg on Unix socket /mps\n, not yet accepted by \x1b[2J[9]
    stack      recvmsg (libc.so.6)
               libcuda.so.1+0x10
               libcuda.so.1+0x10
               libcuda.so.1+0x10
               libcuda.so.1+0x10
               ... 5 frames
               cuInit (libcuda.so.1)
               cudaFree (libcudart.so.13)
               train.py:7 in step

  thread 1 (job): asleep
    at         a.py:7 in main
    waits in   futex on Python's GIL, held by thread 2
    stack      a.py:7 in main

  idle         1 helper thread (job)
  not read     source lines (timed out)
";
        assert_eq!(render(&hung(), View::Brief), expected);
    }

    #[test]
    fn the_full_view_leaves_nothing_out() {
        let text = render(&hung(), View::Full);
        assert_eq!(text.matches("libcuda.so.1+0x10").count(), 10);
        assert!(
            text.contains("/a/train.py:7") && text.contains("thread 3") && text.contains("kernel stacks"),
            "{text}"
        );
    }

    #[test]
    fn a_guess_is_marked_even_where_its_frame_is_left_out() {
        let threads = vec![thread(1, &["/app work", "?libc.so.6"])];
        let text = render(&Snapshot { pid: 1, threads, ..Snapshot::default() }, View::Brief);
        assert!(text.ends_with("[native stack partly guessed]\n"), "{text}");
    }

    #[test]
    fn many_different_threads_still_fit_a_screen() {
        let threads = (1..=100).map(|tid| thread(tid, &[&format!("/app work{tid}")])).collect();
        let text = render(&Snapshot { pid: 1, threads, ..Snapshot::default() }, View::Brief);
        assert!(text.lines().count() <= 40 && text.ends_with("92 more threads\n"), "{text}");
    }
}
