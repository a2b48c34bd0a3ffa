//! The two ends of each stream's queue, for those who follow the work from call to call.

use cuspy_format::checkpoint::StreamKey;

use super::{Streams, Work};

/// A stream of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(StreamKey);

impl StreamId {
    /// The thread, if this is a thread's own default stream.
    pub fn thread(self) -> Option<u32> {
        if let StreamKey::PerThread(_, tid) = self.0 { Some(tid) } else { None }
    }
}

impl Streams {
    /// The work that was queued last and its stream, if its serial number is above `seen`, which then becomes that.
    /// A wait for an event is no work. The last argument is not used.
    #[inline]
    pub fn queued_since(&self, seen: &mut u64, _likely: Option<StreamId>) -> Option<(StreamId, &Work)> {
        if std::mem::replace(seen, self.serial) == self.serial {
            return None;
        }
        let key = self.index.0.latest?;
        let work = self.streams.get(&key)?.queue.back()?;
        (work.serial == self.serial && work.after.is_none()).then_some((StreamId(key), work))
    }

    /// The stream's work with a lower serial number than this is proven finished.
    #[inline]
    pub fn finished_below(&self, id: StreamId) -> u64 {
        match self.streams.get(&id.0) {
            Some(stream) if stream.forgotten.count > 0 => 0,
            stream => stream.and_then(|stream| stream.queue.front()).map_or(u64::MAX, |work| work.serial),
        }
    }

    /// The device that a stream belongs to, if that is known.
    pub fn device_of(&self, id: StreamId) -> Option<u32> {
        self.streams.get(&id.0)?.scope.device
    }
}
