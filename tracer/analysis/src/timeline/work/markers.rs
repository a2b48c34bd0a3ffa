//! What the markers of `--device-progress` prove about a stream's work: what has finished, and what is next.

use cuspy_format::checkpoint::{StreamKey, WaitTarget};
use cuspy_format::event::{Nanos, StreamProgress};

use super::{Outstanding, Streams, Wanted, Work};

/// The handles up to this one name a default stream.
const LAST_DEFAULT_STREAM: u64 = 2;

/// The work at the head of a stream, which the device has shown to be unfinished.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Running<'a> {
    /// The work.
    pub work: &'a Work,
    /// Since when nothing has been known to be ahead of it.
    pub since: Nanos,
}

impl<'a> Outstanding<'a> {
    /// The oldest of the work, if a marker shows that it has not finished. It waits for no other work that was seen.
    pub fn running(&self) -> Option<Running<'a>> {
        let work = self.work.first().filter(|_| self.forgotten == 0)?;
        // Of two calls that overlapped, either may have reached the stream first.
        let overlaps =
            |other: &&Work| other.tid != work.tid && other.stream == work.stream && other.began < work.time;
        self.work.iter().all(|other| !overlaps(other)).then_some(())?;
        Some(Running { work, since: work.first_since? })
    }
}

/// The runtime and the driver may name a default stream differently.
fn is_on_stream(work: &Work, progress: &StreamProgress) -> bool {
    work.stream == progress.stream || work.stream.max(progress.stream) <= LAST_DEFAULT_STREAM
}

impl Streams {
    /// The work that was followed by the marker that a thread queued at `time`.
    ///
    /// That is the work of the call that it was in. A group of collectives is launched only when the group ends, and
    /// `is_deferred` tells those.
    pub(in crate::timeline) fn marked(
        &self,
        progress: &StreamProgress,
        time: Nanos,
        is_deferred: impl Fn(&Work) -> bool,
    ) -> Option<(StreamKey, u64)> {
        let is_meant = |work: &&Work| {
            work.tid == progress.tid
                && is_on_stream(work, progress)
                && (work.time >= time || is_deferred(work))
        };
        let of_stream = |key| {
            let queue = &self.streams.get(&key)?.queue;
            // Other threads' calls can overlap, so the queue is in order only for each thread.
            let earlier = queue.iter().take_while(|work| work.tid != progress.tid || work.began <= time);
            Some((key, earlier.filter(is_meant).last()?.serial))
        };
        self.index.0.busy.iter().filter_map(|stream| of_stream(stream.key)).max_by_key(|&(_, serial)| serial)
    }

    /// Whether the marker's stream has work that is only counted, which `marked` cannot find.
    pub(in crate::timeline) fn has_forgotten_work(&self, progress: &StreamProgress) -> bool {
        let mut busy = self.index.0.busy.iter().filter_map(|stream| self.streams.get(&stream.key));
        busy.any(|it| {
            it.forgotten.count > 0 && it.queue.front().is_some_and(|work| is_on_stream(work, progress))
        })
    }

    /// The work up to `serial` has finished by `time`. Whatever was waiting for it can have begun only then.
    pub(in crate::timeline) fn finish_marked(&mut self, key: StreamKey, serial: u64, time: Nanos) {
        let followers: Vec<_> = self.partners(key).chain([key]).collect();
        self.retire(Wanted(WaitTarget::Stream(key)), serial, time);
        for key in self.index.0.busy.iter().map(|stream| stream.key).collect::<Vec<_>>() {
            let front = |streams: &Self| streams.streams.get(&key)?.queue.front().map(|work| work.serial);
            let before = front(self);
            self.prune(key);
            if front(self) != before || followers.contains(&key) && before > Some(serial) {
                self.restart_head(key, time);
            }
        }
    }

    fn restart_head(&mut self, key: StreamKey, time: Nanos) {
        let queue = self.streams.get_mut(&key).into_iter().flat_map(|stream| &mut stream.queue);
        let marked = queue.filter(|work| work.after.is_none()).map_while(|work| work.first_since.as_mut());
        marked.for_each(|since| *since = time);
    }

    /// The work at `serial` has not finished, and nor have the collectives of its group. `since` is when the work before
    /// it was seen to finish, if that is new.
    pub(in crate::timeline) fn note_unfinished(
        &mut self,
        (key, serial): (StreamKey, u64),
        since: Option<Nanos>,
        is_deferred: impl Fn(&Work) -> bool,
    ) {
        let Some(stream) = self.streams.get_mut(&key) else { return };
        let end = stream.queue.partition_point(|work| work.serial <= serial);
        let mut earlier = stream.queue.range_mut(..end).rev();
        let Some(work) = earlier.next().filter(|work| work.serial == serial) else { return };
        let (tid, is_in_group) = (work.tid, is_deferred(work));
        let group = earlier.take_while(|other| is_in_group && other.tid == tid && is_deferred(other));
        for work in group.chain([work]) {
            work.first_since = Some(since.unwrap_or(work.time));
        }
    }
}
