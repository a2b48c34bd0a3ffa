//! The work that is outstanding on each stream, and the arrows from launches to the calls that waited for them.
//!
//! A span begins when work is queued on an idle stream, or where the span before it ends. It ends with the call
//! that proves some of that work finished. When the work really ran is not known.

use std::collections::VecDeque;
use std::io;

use cuspy_format::catalogue::Op;
use rustc_hash::FxHashMap;

use super::pen::Pen;
use super::{Canvas, Point, Purpose, Slice, Track};
use crate::event::Nanos;
use crate::output::call::{Value, kernel_name};
use crate::output::fields::Field;
use crate::text::clean;
use crate::timeline::{Call, Dictionary, Outstanding, StreamId, Streams, Work};

/// This many streams of a process get a track.
pub const MAX_STREAMS: usize = 256;
/// This much of a stream's work is remembered one by one. Beyond that, the newest entry stands for all that follows.
const MAX_QUEUED: usize = 4096;
/// A wait gets arrows from this many of the oldest launches that it waited for, and as many of the newest.
const FLOWS: usize = 4;
/// A span lists this many different kernels and operations.
const LISTED: usize = 16;

struct Queued {
    work: Work,
    /// A moment inside the call that queued it, unless that call took no time.
    call: Option<Point>,
    start: Nanos,
    /// How many launches, and how many operations in all, this entry stands for.
    launches: u64,
    operations: u64,
}

struct Lane {
    name: String,
    track: Option<Track>,
    queue: VecDeque<Queued>,
    drawn_until: Nanos,
}

/// How a span ends.
#[derive(Clone, Copy)]
pub enum End<'a> {
    /// This function proved its work finished.
    Proven(&'a str),
    /// The process or the trace ended first.
    Unseen,
    /// The window did.
    Cut,
}

/// The streams of one process.
#[derive(Default)]
pub struct Lanes {
    lanes: FxHashMap<StreamId, Lane>,
    /// Those with work outstanding.
    busy: Vec<StreamId>,
    latest: Option<StreamId>,
    seen: u64,
    /// Whether any stream went without a track.
    pub has_overflowed: bool,
    /// The launches that arrows may come from. It is kept only so that a wait needs no allocation.
    launches: Vec<Point>,
}

impl Lanes {
    /// Follows what a call on the track `thread` has queued, and draws what it has proven finished.
    #[inline]
    pub fn update(
        &mut self,
        pen: &mut Pen<impl Canvas>,
        dictionary: &Dictionary,
        streams: &Streams,
        (call, thread): (&Call, Track),
    ) -> io::Result<()> {
        if let Some((id, work)) = streams.queued_since(&mut self.seen, self.latest)
            && dictionary.function(work.function).op != Op::CreateUserEvent
        {
            self.queue(streams, id, work, (call, thread));
            if work.is_launch {
                return Ok(());
            }
        }
        let mut index = 0;
        while let Some(&id) = self.busy.get(index) {
            let (lane, below) =
                (self.lanes.get_mut(&id).expect("a busy stream has a lane"), streams.finished_below(id));
            let finished = lane.queue.partition_point(|queued| queued.work.serial < below);
            if finished > 0 {
                self.launches.extend(lane.queue.range(..finished).filter_map(Queued::launch));
                let end = End::Proven(&dictionary.function(call.function).name);
                lane.draw(pen, dictionary, thread.pid, finished, (call.end, end))?;
            }
            if lane.queue.is_empty() {
                self.busy.remove(index);
            } else {
                index += 1;
            }
        }
        self.connect(pen, call, thread)
    }

    fn queue(&mut self, streams: &Streams, id: StreamId, work: &Work, (call, thread): (&Call, Track)) {
        self.latest = Some(id);
        if self.lanes.len() >= MAX_STREAMS && !self.lanes.contains_key(&id) {
            self.has_overflowed = true;
            return;
        }
        let lane = self.lanes.entry(id).or_insert_with(|| {
            let device = streams.device_of(id).map(|device| format!("GPU {device} ")).unwrap_or_default();
            let stream =
                id.thread().map_or(Value::Handle(work.stream).to_string(), |tid| format!("of thread {tid}"));
            let name = format!("{device}stream {stream} (inferred)");
            Lane { name, track: None, queue: VecDeque::new(), drawn_until: 0 }
        });
        self.busy.extend(lane.queue.is_empty().then_some(id));
        let mut queued = Queued {
            work: work.clone(),
            call: (call.end - call.start > 1).then(|| (thread, call.start + 1)),
            start: call.start,
            launches: work.is_launch.into(),
            operations: 1,
        };
        let is_full = lane.queue.len() == MAX_QUEUED;
        if let Some(before) = lane.queue.pop_back_if(|_| is_full) {
            queued.start = before.start;
            queued.launches += before.launches;
            queued.operations += before.operations;
        }
        lane.queue.push_back(queued);
    }

    /// Draws the arrows to a wait that never returned.
    pub fn await_forever(
        &mut self,
        pen: &mut Pen<impl Canvas>,
        outstanding: &Outstanding,
        (call, thread): (&Call, Track),
    ) -> io::Result<()> {
        let is_awaited = |queued: &&Queued| {
            outstanding.work.binary_search_by_key(&queued.work.serial, |work| work.serial).is_ok()
        };
        let queues = self.busy.iter().flat_map(|id| &self.lanes[id].queue);
        self.launches.extend(queues.filter(is_awaited).filter_map(Queued::launch));
        self.connect(pen, call, thread)
    }

    #[inline]
    fn connect(&mut self, pen: &mut Pen<impl Canvas>, wait: &Call, thread: Track) -> io::Result<()> {
        self.launches.sort_by_key(|&(_, time)| time);
        if self.launches.len() > 2 * FLOWS {
            self.launches.drain(FLOWS..self.launches.len() - FLOWS);
        }
        self.launches.drain(..).try_for_each(|launch| pen.flow(launch, thread, (wait.start, wait.end)))
    }

    /// Draws the work that is still outstanding, and forgets all streams.
    pub fn close(
        &mut self,
        pen: &mut Pen<impl Canvas>,
        dictionary: &Dictionary,
        pid: u32,
        end: (Nanos, End),
    ) -> io::Result<()> {
        let Lanes { mut lanes, busy, has_overflowed, .. } = std::mem::take(self);
        self.has_overflowed = has_overflowed;
        busy.iter()
            .filter_map(|id| lanes.remove(id))
            .try_for_each(|mut lane| lane.draw(pen, dictionary, pid, lane.queue.len(), end))
    }
}

impl Queued {
    fn launch(&self) -> Option<Point> {
        self.call.filter(|_| self.work.is_launch)
    }
}

fn work_name(dictionary: &Dictionary, work: &Work) -> String {
    match dictionary.function(work.function) {
        function if function.op == Op::Launch => kernel_name(dictionary, work.name, work.handle),
        function => clean(&function.name).into_owned(),
    }
}

impl Lane {
    /// Takes the oldest `count` entries off the queue, as one span.
    fn draw(
        &mut self,
        pen: &mut Pen<impl Canvas>,
        dictionary: &Dictionary,
        pid: u32,
        count: usize,
        (time, end): (Nanos, End),
    ) -> io::Result<()> {
        let start = self.queue[0].start.max(self.drawn_until);
        self.drawn_until = time.max(start);
        let entries = self.queue.drain(..count);
        if !pen.has_reached(self.drawn_until) {
            return Ok(());
        }
        let (mut launches, mut operations, mut kinds) = (0, 0, Vec::<Work>::new());
        for Queued { work, launches: own_launches, operations: own_operations, .. } in entries {
            let is_like = |other: &Work| (other.function, other.handle) == (work.function, work.handle);
            let is_first_launch = work.is_launch && kinds.iter().all(|other| !other.is_launch);
            (launches, operations) = (launches + own_launches, operations + own_operations);
            if is_first_launch || kinds.len() < LISTED && !kinds.iter().any(is_like) {
                kinds.push(work);
            }
        }
        let names: Vec<_> = kinds.iter().map(|work| work_name(dictionary, work)).collect();
        let oldest = &names[kinds.iter().position(|work| work.is_launch).unwrap_or(0)];
        let all = match (operations - 1, &names[..]) {
            (0, _) => oldest.clone(),
            (1, [first, second]) => format!("{first} and {second}"),
            (more, _) => format!("{oldest} and {more} more"),
        };
        let name =
            if matches!(end, End::Unseen) { format!("not known to have finished: {all}") } else { all };
        let track = match self.track {
            Some(track) => track,
            None => *self.track.insert(pen.lane(pid, &self.name, Purpose::Stream)?),
        };
        let fields = [
            ("inferred", Field::Flag(true)),
            ("launches", launches.into()),
            ("operations", operations.into()),
            ("work", Field::Lines(&names)),
        ];
        let proof = if let End::Proven(function) = end { Some(("proven_by", function.into())) } else { None };
        let slice = Slice {
            track,
            name: &name,
            category: "inferred",
            start,
            end: Some(self.drawn_until),
            is_trouble: false,
        };
        pen.draw(slice, matches!(end, End::Cut), fields.into_iter().chain(proof))
    }
}
