//! Reads the Python stack of a thread that runs on meanwhile, and is not disturbed by it.

use std::io::IoSliceMut;
use std::sync::Arc;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::walk::RawFrame;
use super::wire::MAX_FRAMES;
use super::{Layout, PythonStack, PythonThread, Stacks, Walker};

/// Python allows 1,000 frames by default, and each call from native code adds one more.
const MAX_WALKED: usize = 2048;

/// Reads the threads of one program. A reading blocks while a stuck thread holds the lock on the process's memory map.
#[derive(Default)]
#[doc(hidden)]
pub struct PythonSampler(Stacks);

#[doc(hidden)]
impl PythonSampler {
    /// The frames that two readings in a row agree on.
    pub fn sample(&mut self, tid: u32, thread: PythonThread) -> Option<Arc<PythonStack>> {
        let read = |address: u64, len: usize| {
            let (mut bytes, remote) = (vec![0; len], [RemoteIoVec { base: address as usize, len }]);
            let read =
                process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(&mut bytes)], &remote);
            bytes.truncate(read.unwrap_or(0));
            bytes
        };
        let walker = Walker { layout: Layout::of(thread.minor)?, thread_pointer: thread.pointer, read };
        let first = walker.frames(MAX_WALKED)?;
        let (frames, mut keys) = (agreed(&first, &walker.frames(MAX_WALKED)?), Vec::new());
        // A sample is for the user's line. Under a deep import or recursion, that is among the outer frames.
        let frames = &frames[frames.len().saturating_sub(MAX_FRAMES)..];
        for frame in frames {
            walker.record(frame, self.0.knows(frame.key), |record| self.0.add_frame(&record, &mut keys));
        }
        self.0.finish(&walker.end(frames), &keys)
    }
}

/// The outer frames of `first` that have not moved, and the next one if it is still running.
fn agreed<'a>(first: &'a [RawFrame], second: &[RawFrame]) -> &'a [RawFrame] {
    let pairs = || first.iter().rev().zip(second.iter().rev());
    let still = pairs().take_while(|(first, second)| first == second).count();
    let is_running = pairs().nth(still).is_some_and(|(a, b)| (a.address, a.code) == (b.address, b.code));
    &first[first.len() - still - usize::from(is_running)..]
}
