//! Stacks and threads for unit tests, written as `"FILE FUNCTION"` for each frame. `?` marks a guess.

use super::{NativeFrame, PythonFrame, Stack, StackFrame, State, Thread};

/// A complete stack with these frames, innermost first.
pub fn stack(frames: &[&str]) -> Stack {
    let frame = |text: &&str| {
        let (file, function) =
            text.split_once(' ').map_or((*text, None), |(file, name)| (file, Some(name.to_owned())));
        if file.ends_with(".py") {
            let function = function.unwrap_or_default();
            StackFrame::Python(PythonFrame { file: file.to_owned(), line: 7, function, text: None })
        } else {
            StackFrame::Native(NativeFrame {
                module: Some(file.trim_start_matches('?').into()),
                guessed: file.starts_with('?'),
                offset: 0x10,
                function,
                ..NativeFrame::default()
            })
        }
    };
    Stack { frames: frames.iter().map(frame).collect(), complete: true }
}

/// A sleeping thread with that stack.
pub fn thread(tid: u32, frames: &[&str]) -> Thread {
    Thread {
        tid,
        name: "job".to_owned(),
        state: State::Sleeping,
        stack: Some(stack(frames)),
        ..Thread::default()
    }
}
