//! Streams and their work in a checkpoint.

use cuspy_format::checkpoint as stored;
use rustc_hash::FxHashMap;

use super::{Derived, Forgotten, Graphs, Index, Stream, Streams, Wanted, Work};
use crate::timeline::checkpoint::{Checkpointed, restore_all, save_all};

impl Checkpointed for Work {
    type Stored = stored::Work;

    fn save(&self) -> Self::Stored {
        let Self {
            function,
            name,
            handle,
            stream,
            time,
            is_launch,
            serial,
            after,
            tid,
            began,
            first_since,
            site,
        } = self;
        stored::Work {
            function: *function,
            name: *name,
            handle: *handle,
            stream: *stream,
            time: *time,
            is_launch: *is_launch,
            serial: *serial,
            after: *after,
            tid: *tid,
            began: *began,
            first_since: *first_since,
            site: *site,
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Work {
            function,
            name,
            handle,
            stream,
            time,
            is_launch,
            serial,
            after,
            tid,
            began,
            first_since,
            site,
        } = saved;
        Self { function, name, handle, stream, time, is_launch, serial, after, tid, began, first_since, site }
    }
}

impl Checkpointed for Wanted {
    type Stored = stored::WaitTarget;

    fn save(&self) -> Self::Stored {
        self.0
    }

    fn restore(saved: Self::Stored) -> Self {
        Wanted(saved)
    }
}

impl Checkpointed for Forgotten {
    type Stored = (u64, u64);

    fn save(&self) -> Self::Stored {
        (self.count, self.last_serial)
    }

    fn restore((count, last_serial): Self::Stored) -> Self {
        Forgotten { count, last_serial }
    }
}

impl Checkpointed for Stream {
    type Stored = stored::Stream;

    fn save(&self) -> Self::Stored {
        let Self {
            scope,
            blocking,
            created,
            destroyed,
            capture,
            queue,
            forgotten,
            finished_up_to,
            is_indexed: _,
        } = self;
        stored::Stream {
            scope: *scope,
            blocking: *blocking,
            created: *created,
            destroyed: *destroyed,
            capture: *capture,
            queue: queue.iter().map(Work::save).collect(),
            forgotten: forgotten.save(),
            finished_up_to: *finished_up_to,
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Stream { scope, blocking, created, destroyed, capture, queue, forgotten, finished_up_to } =
            saved;
        Self {
            scope,
            blocking,
            created,
            destroyed,
            capture,
            queue: queue.into_iter().map(Work::restore).collect(),
            forgotten: Forgotten::restore(forgotten),
            finished_up_to,
            is_indexed: Derived(false),
        }
    }
}

impl Checkpointed for Streams {
    type Stored = stored::Streams;

    fn save(&self) -> Self::Stored {
        let Self {
            streams,
            events,
            forgotten,
            serial,
            launches,
            last_launch,
            last_progress,
            markers_off,
            graphs,
            index: _,
        } = self;
        stored::Streams {
            streams: save_all(streams),
            events: events.iter().map(|(&key, &value)| (key, value)).collect(),
            forgotten: save_all(forgotten),
            serial: *serial,
            launches: *launches,
            last_launch: last_launch.as_ref().map(Work::save),
            last_progress: *last_progress,
            markers_off: markers_off.clone(),
            graphs: graphs.save(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Streams {
            streams,
            events,
            forgotten,
            serial,
            launches,
            last_launch,
            last_progress,
            markers_off,
            graphs,
        } = saved;
        let (mut streams, mut index): (FxHashMap<_, Stream>, _) = (restore_all(streams), Index::default());
        for (&key, stream) in &mut streams {
            if !stream.is_idle() {
                stream.is_indexed.0 = index.busy.insert(stream.index_entry(key));
            }
            if stream.capture.is_some() {
                index.capturing.push(key);
            }
            if stream.last_serial() == serial {
                index.latest = Some(key);
            }
        }
        Self {
            streams,
            events: events.into_iter().collect(),
            forgotten: restore_all(forgotten),
            serial,
            launches,
            last_launch: last_launch.map(Work::restore),
            last_progress,
            markers_off,
            graphs: Graphs::restore(graphs),
            index: Derived(index),
        }
    }
}
