//! How the news of `--device-progress` changes a process.

use cuspy_format::catalogue::Op;
use cuspy_format::event::{Header, Nanos, StreamProgress};

use super::{Dictionary, Process, Work};

impl Process {
    pub(super) fn note_stream_progress(
        &mut self,
        progress: &StreamProgress,
        time: Nanos,
        dictionary: &Dictionary,
        header: &Header,
    ) {
        let is_deferred = |work: &Work| matches!(dictionary.function(work.function).op, Op::Collective(_));
        let find = |queued| self.streams.marked(progress, queued, is_deferred);
        let (finished, next) = (progress.finished.and_then(find), progress.next.and_then(find));
        if finished.is_some() || progress.finished.is_some() && self.streams.has_forgotten_work(progress) {
            // A call that is waiting for this work is getting somewhere, however long it has lasted.
            let waits_for_it = |tid: &&u32| {
                let Some(frame) = self.threads[*tid].frames.first() else { return false };
                let awaited = self.waited_for(**tid, frame, dictionary.function(frame.function));
                match finished {
                    Some((_, serial)) => {
                        awaited.work.binary_search_by_key(&serial, |work| work.serial).is_ok()
                    }
                    None => awaited.forgotten > 0,
                }
            };
            for tid in self.threads.keys().filter(waits_for_it).copied().collect::<Vec<_>>() {
                self.threads.entry(tid).and_modify(|thread| thread.last_activity = time);
            }
            self.note_activity(time, header.stall_ns);
        }
        if let Some((key, serial)) = finished {
            // One call can launch several kernels, and its work is done when the last of them is.
            self.streams.finish_marked(key, serial - u64::from(finished == next), time);
        }
        // Work or a wait that was lost or left out may be ahead of it.
        if let Some(next) = next.filter(|_| !self.has_losses && header.calls.covers_default()) {
            self.streams.note_unfinished(next, progress.finished.map(|_| time), is_deferred);
        }
    }
}
