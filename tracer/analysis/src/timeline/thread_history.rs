//! What a series of snapshots shows about one thread: for how long it has been still, and in what way.
//!
//! CPU time, wake-ups and repeated polls are not progress. Bytes moved, pages touched and a stack that reaches
//! new places are.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};

use cuspy_format::Tid;
use cuspy_format::catalogue::Op;
use cuspy_format::checkpoint::{self as stored, Counters};
use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{Details, Origin, Stack, StackFrame, State, Thread, Wait, WaitOn};
use rustc_hash::FxBuildHasher;

use super::checkpoint::Checkpointed;
use crate::MILLISECOND;
use crate::libraries::{self, Recognised};

/// A loop that goes nowhere passes through fewer distinct stacks than this.
const REMEMBERED_STACKS: usize = 32;
/// A thread that uses less of a CPU than this is only waking up now and then.
pub(super) const BUSY: f64 = 0.05;
/// Fewer page faults than this between two snapshots are noise; a breakpoint alone can cause some.
const FAULTS: u64 = 32;
/// CPU time comes in ticks of 10 ms, so a shorter stretch than this would measure noise.
const MEASURABLE: Nanos = 250 * MILLISECOND;

/// One thread, over the snapshots so far.
#[derive(Clone, Debug, Default)]
pub struct ThreadHistory {
    /// Since when it has shown no sign of progress.
    pub still_since: Nanos,
    /// The two snapshots between which it last read or wrote.
    pub last_io: Option<(Nanos, Nanos)>,
    /// The two snapshots between which it last touched new memory, or its stack reached a new place.
    pub last_move: Option<(Nanos, Nanos)>,
    /// Since when it has been in its present state and wait, though it may have woken in between.
    pub waiting_since: Nanos,
    /// Since when it has not even woken.
    pub asleep_since: Option<Nanos>,
    /// Since when every snapshot has had it in a CUDA call made from the same place, and how many did.
    pub in_call: Option<(Nanos, u32)>,
    /// When a snapshot last had it in any CUDA call.
    pub last_in_call: Option<Nanos>,
    /// When a snapshot last had it in a query.
    pub last_query: Option<Nanos>,
    /// The share of a CPU that it used lately, once that can be told.
    pub cpu: Option<f64>,
    /// What the libraries' tables make of its latest stack.
    pub(crate) recognised: Recognised,
    /// Where the present measurement of `cpu` began.
    cpu_mark: (Nanos, u64),
    last_seen: Nanos,
    call_place: Option<u64>,
    stacks: VecDeque<u64>,
    own_place: Option<(u64, Nanos)>,
    last_yield: Option<Nanos>,
    /// As of the latest snapshot.
    counters: Counters,
    /// As of the start of the present stretch in which the thread has wanted a CPU and has made no progress.
    run_began: Option<Counters>,
}

/// What comes with a snapshot, for all its threads.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub details: Option<&'a Details>,
    /// Whether one of the process's calls has achieved something since the snapshot before.
    pub has_worked: bool,
}

impl ThreadHistory {
    /// Whether it uses more of a CPU than occasional wake-ups do.
    pub fn is_busy(&self) -> bool {
        self.cpu.is_some_and(|share| share >= BUSY)
    }

    /// Since when it has been on the same lines of the program's own code, and in the same wait.
    pub(crate) fn placed_since(&self) -> Nanos {
        self.own_place.map_or(self.last_seen, |(_, since)| since)
    }

    /// What it has used since it last made progress, if it has wanted a CPU all that time.
    pub(crate) fn run(&self) -> Option<Counters> {
        self.run_began.map(|began| growth(began, self.counters))
    }

    /// Whether it spins while it waits for something: it yields, or keeps making system calls that move no data.
    pub(crate) fn is_polling(&self) -> bool {
        let Some((began, run)) = self.run_began.zip(self.run()) else { return false };
        self.last_yield >= Some(began.time)
            || self.recognised.spins()
            || run.cpu >= MEASURABLE
                && run.system >= run.cpu / 7
                && run.sleeps <= run.time / (100 * MILLISECOND)
    }

    /// Whether it wants a CPU, and has had too little of one to show whether it would get anywhere. A thread that
    /// polls gives its CPU away, so it has little on any busy host.
    pub(crate) fn is_starved(&self, stall: Nanos) -> bool {
        self.run().is_some_and(|run| {
            // The kernel adds a wait for a CPU to the delay only once that wait ends.
            let is_held_back = run.sleeps == 0 || run.delay >= Some(run.time / 2);
            run.time >= MEASURABLE && is_held_back && run.cpu < run.time.min(stall) / 20
        }) && !self.is_polling()
    }

    pub(super) fn update(&mut self, time: Nanos, before: Option<&Thread>, thread: &Thread, reading: Reading) {
        // A stack that could not be read this time leaves the thread what it was.
        self.recognised = match thread.stack {
            Some(_) => libraries::recognise(thread),
            None => Recognised { wait: None, ..self.recognised },
        };
        let is_new_place = self.follow_stack(time, thread);
        let interval = Some((std::mem::replace(&mut self.last_seen, time), time));
        let is_asleep = thread.state != State::Running;
        let wants_cpu = self.follow_counters(time, thread, reading.details);
        let Some(before) = before else {
            (self.still_since, self.waiting_since) = (time, time);
            (self.asleep_since, self.cpu_mark) = (is_asleep.then_some(time), (time, thread.cpu_ns()));
            self.run_began = wants_cpu.then_some(self.counters);
            return;
        };
        let elapsed = time.saturating_sub(self.cpu_mark.0);
        if elapsed >= MEASURABLE {
            self.cpu =
                Some((thread.cpu_ns().saturating_sub(self.cpu_mark.1) as f64 / elapsed as f64).min(1.0));
            self.cpu_mark = (time, thread.cpu_ns());
        }
        let woke =
            thread.voluntary_switches != before.voluntary_switches || thread.cpu_ns() != before.cpu_ns();
        self.asleep_since = is_asleep.then(|| self.asleep_since.filter(|_| !woke).unwrap_or(time));

        if has_moved_data(before, thread) {
            (self.last_io, self.still_since) = (interval, time);
        }
        // A loop that mostly sleeps is caught awake now and then, at a place never seen before.
        let is_caught_awake = !is_asleep && before.state != State::Running && !self.is_busy();
        let has_run = woke || !is_asleep;
        let has_touched_memory = thread.minor_faults.saturating_sub(before.minor_faults) >= FAULTS;
        // A new place does not begin a new run, or a loop that polls at many places would never be measured.
        let begins_anew = reading.has_worked || has_touched_memory || self.last_io == interval;
        self.run_began = wants_cpu.then(|| self.run_began.filter(|_| !begins_anew).unwrap_or(self.counters));
        if is_new_place && has_run && !is_caught_awake && !self.is_polling() || has_touched_memory {
            (self.last_move, self.still_since) = (interval, time);
        }
        let same_wait = match (&before.wait, &thread.wait) {
            (Some(before), Some(now)) => is_same_wait(&before.on, &now.on),
            _ => true,
        };
        if !same_wait
            || before.state != thread.state && ![before.state, thread.state].contains(&State::Running)
        {
            self.waiting_since = time;
        }
    }

    /// Says whether the thread wants a CPU now, or did for most of the time since the snapshot before.
    fn follow_counters(&mut self, time: Nanos, thread: &Thread, details: Option<&Details>) -> bool {
        let delay = details.and_then(|details| details.thread(Tid(thread.tid))?.run_delay_ns);
        let (cpu, system, sleeps) = (thread.cpu_ns(), thread.system_ns, thread.voluntary_switches);
        let before = std::mem::replace(&mut self.counters, Counters { time, cpu, system, delay, sleeps });
        let lately = growth(before, self.counters);
        thread.state == State::Running
            || before.time > 0 && lately.cpu.saturating_add(lately.delay.unwrap_or(0)) > lately.time / 2
    }

    /// Says whether the thread is somewhere that it has not been seen lately.
    fn follow_stack(&mut self, time: Nanos, thread: &Thread) -> bool {
        let Some(stack) = &thread.stack else { return false };
        let call = stack.calls_in_flight().into_iter().next();
        if matches!(call.as_ref().and_then(|call| call.op()), Some(Op::QueryStream | Op::QueryEvent)) {
            self.last_query = Some(time);
        }
        if call.is_none() && yields(stack) {
            self.last_yield = Some(time);
        }
        self.last_in_call = call.as_ref().map(|_| time).or(self.last_in_call);
        // The frames inside a call or a library's wait are left out, so that spinning there does not count as moving.
        let inside = call.as_ref().map(|call| call.frame).or(self.recognised.wait.map(|wait| wait.frame));
        let skipped = inside.map_or_else(|| runtime_frames(stack), |it| it + 1);
        let place = fingerprint(stack.frames.iter().skip(skipped));
        let call_place = call.map(|_| place);
        let (since, samples) = self.in_call.filter(|_| self.call_place == call_place).unwrap_or((time, 0));
        (self.in_call, self.call_place) =
            (call_place.map(|_| (since, samples.saturating_add(1))), call_place);
        let waits_in = self.recognised.wait.map(|wait| stack.frames[wait.frame].function());
        let python = || stack.frames.iter().skip(skipped).filter(|it| matches!(it, StackFrame::Python(_)));
        let is_python = python().next().is_some();
        let own_place =
            FxBuildHasher.hash_one((if is_python { fingerprint(python()) } else { place }, waits_in));
        let stayed = self.own_place.filter(|(known, _)| *known == own_place);
        self.own_place = stayed.or(Some((own_place, time)));

        // A thread that is caught between two Python lines is in a loop there, so its line says nothing.
        let outside = &stack.frames[runtime_frames(stack)..];
        let region = match outside.first() {
            Some(StackFrame::Python(frame)) if thread.state == State::Running && inside.is_none() => {
                FxBuildHasher.hash_one((&frame.function, fingerprint(outside[1..].iter())))
            }
            _ => place,
        };
        let is_new = !self.stacks.contains(&region);
        if is_new {
            self.stacks.truncate(REMEMBERED_STACKS - 1);
            self.stacks.push_front(region);
        }
        // One Python line passes through countless places in an extension, even if it loops for ever.
        is_new && self.stacks.len() > 1 && stayed.is_none()
    }
}

fn growth(before: Counters, now: Counters) -> Counters {
    Counters {
        time: now.time.saturating_sub(before.time),
        cpu: now.cpu.saturating_sub(before.cpu),
        system: now.system.saturating_sub(before.system),
        delay: now.delay.zip(before.delay).map(|(now, before)| now.saturating_sub(before)),
        sleeps: now.sleeps.saturating_sub(before.sleeps),
    }
}

/// How many innermost frames are the C library's, if the interpreter called that. One Python line has many of those.
fn runtime_frames(stack: &Stack) -> usize {
    let count = stack.frames.iter().take_while(|frame| frame.origin() == Origin::System).count();
    if matches!(stack.frames.get(count), Some(StackFrame::Python(_))) { count } else { 0 }
}

/// Whether the thread gives its CPU away. OpenMP does that too, between the parts of a computation.
fn yields(stack: &Stack) -> bool {
    let is_yield = |frame: &StackFrame| match frame {
        StackFrame::Python(frame) => frame.text.as_ref().is_some_and(|text| text.contains("sched_yield(")),
        _ => frame.function().is_some_and(|name| name.ends_with("sched_yield")),
    };
    let mut innermost = stack.frames.iter().take(3);
    innermost.clone().any(is_yield) && !innermost.any(|frame| frame.origin() == Origin::ThreadPool)
}

fn has_moved_data(before: &Thread, now: &Thread) -> bool {
    let total = |thread: &Thread| thread.read_bytes.saturating_add(thread.written_bytes);
    let waits = || [before, now].into_iter().filter_map(|thread| thread.wait.as_ref());
    // A loop that reads a lock's owner or prints "waiting" between sleeps moves a few bytes too.
    let is_pause =
        |wait: &Wait| wait.on == WaitOn::Sleep || wait.timed && matches!(wait.on, WaitOn::Futex { .. });
    let least = if waits().any(is_pause) { 1024 } else { 1 };
    // The kernel does not count what `recv` and `send` move, but nothing else wakes a thread from them.
    let is_transfer =
        |wait: &Wait| !wait.timed && ["recv", "send"].iter().any(|name| wait.syscall.starts_with(name));
    let transfers = waits().any(is_transfer)
        && waits().all(is_transfer)
        && now.voluntary_switches.saturating_sub(before.voluntary_switches) >= 3;
    total(now).saturating_sub(total(before)) >= least || now.major_faults != before.major_faults || transfers
}

fn fingerprint<'a>(frames: impl Iterator<Item = &'a StackFrame>) -> u64 {
    #[derive(Hash)]
    enum Place<'a> {
        Address(u64),
        Line(&'a str, u32),
    }
    let places = frames.map(|frame| match frame {
        StackFrame::Native(frame) => Place::Address(frame.address),
        StackFrame::Python(frame) => Place::Line(&frame.file, frame.line),
        StackFrame::Other => Place::Address(0),
    });
    FxBuildHasher.hash_one(places.collect::<Vec<_>>())
}

/// The processes at the other end of a descriptor may come and go without changing the wait.
fn is_same_wait(before: &WaitOn, now: &WaitOn) -> bool {
    match (before, now) {
        (WaitOn::Descriptors { descriptors: before, .. }, WaitOn::Descriptors { descriptors: now, .. }) => {
            before.iter().map(|descriptor| descriptor.fd).eq(now.iter().map(|descriptor| descriptor.fd))
        }
        // A condition variable takes turns between two words, and the GIL has a mutex beside it.
        (WaitOn::Futex { address: before, .. }, WaitOn::Futex { address: now, .. }) => {
            before.abs_diff(*now) <= 8
        }
        _ => before == now,
    }
}

impl Checkpointed for ThreadHistory {
    type Stored = stored::ThreadHistory;

    fn save(&self) -> Self::Stored {
        // `recognised` is worked out again from the latest snapshot.
        let Self {
            still_since,
            last_io,
            last_move,
            waiting_since,
            asleep_since,
            in_call,
            last_in_call,
            last_query,
            cpu,
            cpu_mark,
            last_seen,
            call_place,
            own_place,
            last_yield,
            counters,
            run_began,
            ref stacks,
            recognised: _,
        } = *self;
        stored::ThreadHistory {
            still_since,
            last_io,
            last_move,
            waiting_since,
            asleep_since,
            in_call,
            last_in_call,
            last_query,
            cpu,
            cpu_mark,
            last_seen,
            call_place,
            own_place,
            last_yield,
            counters,
            run_began,
            stacks: stacks.clone().into(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::ThreadHistory {
            still_since,
            last_io,
            last_move,
            waiting_since,
            asleep_since,
            in_call,
            last_in_call,
            last_query,
            cpu,
            cpu_mark,
            last_seen,
            call_place,
            own_place,
            last_yield,
            counters,
            run_began,
            stacks,
        } = saved;
        Self {
            still_since,
            last_io,
            last_move,
            waiting_since,
            asleep_since,
            in_call,
            last_in_call,
            last_query,
            cpu,
            cpu_mark,
            last_seen,
            call_place,
            own_place,
            last_yield,
            counters,
            run_began,
            stacks: stacks.into(),
            recognised: Recognised::default(),
        }
    }
}
