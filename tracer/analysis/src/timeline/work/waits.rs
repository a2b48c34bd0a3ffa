//! Which work a synchronise or a query waits for, and which it proves finished.

use cuspy_format::checkpoint::{Scope, StreamKey, StreamPoint, WaitTarget};
use cuspy_format::event::Nanos;
use rustc_hash::FxHashMap;

use super::{BusyStream, Forgotten, MANY_STREAMS, Outstanding, Streams, Wanted};

/// The streams of one context that may have work: all of them, or only the blocking ones.
fn busy_range(scope: Scope, only_blocking: bool) -> std::ops::RangeInclusive<BusyStream> {
    BusyStream { scope, blocking: only_blocking, key: StreamKey::Legacy(Scope::default()) }..=BusyStream {
        scope,
        blocking: true,
        key: StreamKey::Created(u64::MAX),
    }
}

impl Streams {
    /// Adds the points that a wait which began at `mark` names directly.
    #[inline]
    fn add_points(&self, target: WaitTarget, mark: u64, points: &mut Vec<StreamPoint>) {
        let at_mark = |stream: &BusyStream| StreamPoint(stream.key, mark);
        // An event that was recorded again meanwhile stands for more than was waited for.
        let of_event = |event: &u64| self.events.get(event).filter(|point| point.1 <= mark).copied();
        match target {
            WaitTarget::Stream(key) => points.push(StreamPoint(key, mark)),
            WaitTarget::Event(event) => points.extend(of_event(&event)),
            WaitTarget::Commands(queue, events) => {
                points.extend(events.iter().filter_map(of_event));
                points.push(StreamPoint(StreamKey::Created(queue), mark));
            }
            WaitTarget::Scope(scope) => {
                points.extend(self.index.0.busy.range(busy_range(scope, false)).map(at_mark))
            }
            WaitTarget::Everything => points.extend(self.index.0.busy.iter().map(at_mark)),
        }
    }

    /// The streams that `key` implicitly synchronises with: the legacy stream does so with all blocking streams of its
    /// context, and each of those with it.
    pub(super) fn partners(&self, key: StreamKey) -> impl Iterator<Item = StreamKey> {
        let (of_legacy, of_blocking) = match key {
            StreamKey::Legacy(scope) => (Some(self.index.0.busy.range(busy_range(scope, true))), None),
            _ => (None, self.streams.get(&key).filter(|stream| stream.blocking)),
        };
        let blocking =
            of_legacy.into_iter().flatten().map(|stream| stream.key).filter(move |&other| other != key);
        blocking.chain(of_blocking.map(|stream| StreamKey::Legacy(stream.scope)))
    }

    /// A blocking copy that began at `mark` is done. It ran on its stream, and so after that stream's partners.
    pub(in crate::timeline) fn finish_copy(&mut self, key: StreamKey, mark: u64, time: Nanos) {
        for key in self.partners(key).chain([key]).collect::<Vec<_>>() {
            self.retire(Wanted(WaitTarget::Stream(key)), mark, time);
            self.unindex_if_idle(key);
        }
    }

    /// A wait that began at `mark` has succeeded. Says whether that proved any work finished.
    pub(in crate::timeline) fn retire(&mut self, Wanted(target): Wanted, mark: u64, time: Nanos) -> bool {
        let (mut points, mut any) = (std::mem::take(&mut self.index.0.points), false);
        self.add_points(target, mark, &mut points);
        while let Some(StreamPoint(key, upto)) = points.pop() {
            let Some(stream) = self.streams.get_mut(&key) else { continue };
            let mut newest = None;
            while let Some(work) = stream.queue.pop_front_if(|work| work.serial <= upto) {
                newest = Some(work.serial);
                points.extend(work.after);
                // Copies alone are no progress: a program that thrashes makes many.
                if work.is_launch {
                    self.last_progress = Some(time);
                }
            }
            if stream.forgotten.last_serial <= upto {
                stream.forgotten = Forgotten::default();
            } else {
                stream.finished_up_to = stream.finished_up_to.max(upto);
            }
            if let Some(since) = stream
                .queue
                .front_mut()
                .and_then(|next| next.first_since.as_mut())
                .filter(|_| newest.is_some())
            {
                *since = time;
            }
            let is_spent = stream.destroyed && stream.queue.is_empty();
            let has_other_partners = stream.blocking && !covers(target, stream.scope);
            match newest {
                Some(newest) if has_other_partners => {
                    points.extend(self.partners(key).map(|partner| StreamPoint(partner, newest)));
                }
                Some(_) => {}
                // A visit that found nothing to do is not worth repeating.
                None => self.unindex_if_idle(key),
            }
            any |= newest.is_some();
            if is_spent {
                self.remove(key);
            }
        }
        self.index.0.points = points;
        if !self.forgotten.is_empty() {
            let before = self.forgotten.len();
            self.forgotten.retain(|&scope, work| !covers(target, scope) || work.last_serial > mark);
            any |= self.forgotten.len() < before;
        }
        any
    }

    fn unindex_if_idle(&mut self, key: StreamKey) {
        let is_crowded = self.streams.len() > MANY_STREAMS;
        if let Some(stream) = self.streams.get_mut(&key).filter(|it| it.is_indexed.0 && it.is_idle()) {
            stream.is_indexed.0 = false;
            self.index.0.busy.remove(&stream.index_entry(key));
            if is_crowded {
                stream.queue.shrink_to_fit();
            }
        }
    }

    /// What a wait that began at `mark` may be waiting for.
    pub(in crate::timeline) fn outstanding(&self, Wanted(target): Wanted, mark: u64) -> Outstanding<'_> {
        let (mut points, mut reached) = (Vec::new(), FxHashMap::<StreamKey, u64>::default());
        self.add_points(target, mark, &mut points);
        if let WaitTarget::Stream(key @ StreamKey::Legacy(_)) = target {
            points.extend(self.partners(key).map(|partner| StreamPoint(partner, mark)));
            // With the legacy stream first, its partners do not each lead back to a little more of it.
            points.push(StreamPoint(key, mark));
        }
        let (mut work, mut forgotten) = (Vec::new(), 0u64);
        // The wait may be for a stream that was dropped.
        let is_unknown = matches!(target, WaitTarget::Stream(key) if !self.streams.contains_key(&key));
        for (_, dropped) in self.forgotten.iter().filter(|&(&scope, _)| is_unknown || covers(target, scope)) {
            forgotten = forgotten.saturating_add(dropped.count);
        }
        while let Some(StreamPoint(key, upto)) = points.pop() {
            let (Some(stream), from) = (self.streams.get(&key), reached.get(&key).copied()) else { continue };
            if from >= Some(upto) {
                continue;
            }
            reached.insert(key, upto);
            if from.is_none() {
                forgotten = forgotten.saturating_add(stream.forgotten.count);
            }
            let new = stream.queue.iter().filter(|work| Some(work.serial) > from && work.serial <= upto);
            points.extend(new.clone().filter_map(|work| work.after));
            if let Some(newest) = new.clone().next_back().filter(|_| !covers(target, stream.scope)) {
                points.extend(self.partners(key).map(|partner| StreamPoint(partner, newest.serial)));
            }
            work.extend(new.filter(|work| work.after.is_none()));
        }
        work.sort_by_key(|work| work.serial);
        Outstanding { work, forgotten }
    }

    /// What a wait that began now would be waiting for.
    pub fn pending(&self, wanted: Wanted) -> Outstanding<'_> {
        self.outstanding(wanted, self.serial)
    }
}

/// Whether a wait for `target` is a wait for every stream of `scope`.
fn covers(target: WaitTarget, scope: Scope) -> bool {
    matches!(target, WaitTarget::Everything) || matches!(target, WaitTarget::Scope(own) if own == scope)
}
