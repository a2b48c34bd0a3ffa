//! The lines of evidence that many rules share.

use cuspy_format::catalogue::{Api, Op};

use super::Evidence;
use super::case::{Case, Seen};
use crate::event::{Nanos, SiteId};
use crate::output::call::kernel_name;
use crate::snapshot::{Origin, Peer, Stack, StackFrame, State};
use crate::timeline::{Holding, Outstanding, Work};
use crate::units::{MILLISECOND, bytes, count, duration};

/// How many kernels or call sites a line names.
const LISTED: usize = 3;

impl Case<'_> {
    /// `python[11077]`
    pub fn title(&self) -> String {
        Peer { pid: self.process.pid, name: self.name().to_owned() }.to_string()
    }

    /// What a thread is doing, in one phrase.
    pub fn doing(&self, tid: u32) -> String {
        let call = self.call_of(tid);
        // The calls beneath the outermost repeat its arguments.
        let calls = call.map(|call| {
            let inner = call.calls.iter().skip(1).filter_map(|(words, _)| words.split('(').next());
            call.calls
                .first()
                .map(|(words, _)| words.as_str())
                .into_iter()
                .chain(inner)
                .collect::<Vec<_>>()
                .join(" > ")
        });
        let state = self.seen_now(tid).map(state);
        let parts: Vec<_> = calls.into_iter().chain(state).collect();
        if parts.is_empty() { format!("in no {} call", self.api()) } else { parts.join(", ") }
    }

    /// What a thread is doing, and on which of the user's lines.
    pub fn thread_evidence(&self, tid: u32) -> Vec<Evidence> {
        let place = self.seen_now(tid).and_then(|seen| seen.thread.stack.as_ref()?.user_frame());
        let mut lines = vec![Evidence::new(format!("thread {tid}"), self.doing(tid))];
        lines.extend(place.map(|frame| Evidence::new("at", frame.to_string())));
        lines
    }

    /// A thread, unless it has achieved something or entered its present call since the latest snapshot.
    pub fn seen_now(&self, tid: u32) -> Option<Seen<'_>> {
        let last_activity = self.process.threads.get(&tid).map_or(0, |thread| thread.last_activity);
        self.seen_since(tid, self.call_of(tid).map_or(last_activity, |call| call.since))
    }

    /// The user's line that made a call.
    pub fn site(&self, site: Option<SiteId>) -> Option<String> {
        // An offset into an installed library, such as Python's ctypes, tells nobody anything.
        let is_telling = |frame: &&StackFrame| frame.origin() == Origin::User || frame.function().is_some();
        self.timeline
            .dictionary
            .site(site)
            .and_then(Stack::user_frame)
            .filter(is_telling)
            .map(ToString::to_string)
    }

    pub fn work_name(&self, work: &Work) -> String {
        let function = self.function(work.function);
        match function.op {
            Op::Launch => kernel_name(&self.timeline.dictionary, work.name, work.handle),
            Op::LaunchGraph => format!("graph {:#x}", work.handle),
            Op::LaunchHost => "a host function".into(),
            Op::CreateUserEvent => format!("user event {:#x}", work.handle),
            _ => function.name.clone(),
        }
    }

    pub fn is_launch(&self, work: &Work) -> bool {
        work.is_launch
    }

    /// `3 launches not known to have finished; the oldest is reduce_kernel<512, 1, float>`
    pub fn outstanding(&self, outstanding: &Outstanding) -> String {
        let launches: Vec<_> = outstanding.work.iter().copied().filter(|work| self.is_launch(work)).collect();
        let (listed, noun) =
            if launches.is_empty() { (&outstanding.work, "operation") } else { (&launches, "launch") };
        let earlier = if self.process.predates_trace() {
            "; what was launched before cuspy attached is unknown"
        } else {
            ""
        };
        let Some(oldest) = listed.first() else {
            return match (self.sighted, self.process.predates_trace()) {
                (_, true) => "work launched before cuspy attached, which it cannot name".into(),
                (true, false) => "nothing that cuspy saw launched".into(),
                (false, false) => "work whose launch was not traced".into(),
            };
        };
        let mut names = vec![self.work_name(oldest)];
        for name in listed.iter().map(|work| self.work_name(work)) {
            if !names.contains(&name) && names.len() <= LISTED + 1 {
                names.push(name);
            }
        }
        let which = match (listed.len(), outstanding.forgotten) {
            (1, 0) => ":",
            (_, 0) => "; the oldest is",
            _ => "; the oldest remembered is",
        };
        let then = match &names[1..] {
            [] => String::new(),
            rest if rest.len() > LISTED => format!(", then {} and others", rest[..LISTED].join(", ")),
            rest => format!(", then {}", rest.join(", ")),
        };
        let total = count(listed.len() as u64 + outstanding.forgotten, noun);
        let place = match (self.function(oldest.function).api, oldest.stream) {
            (Api::OpenCl, 0) => String::new(),
            (Api::OpenCl, queue) => format!(" on queue {queue:#x}"),
            (_, handle) => format!(" on stream {}", stream(handle)),
        };
        format!("{total} not known to have finished{which} {}{place}{then}{earlier}", names[0])
    }

    /// The memory held, the last launch and the GPU's state, around a stall that began at `since`.
    pub fn background(&self, since: Nanos) -> Vec<Evidence> {
        let before = |time: Nanos| match since.checked_sub(time) {
            Some(..MILLISECOND) => "just before the stall".into(),
            Some(gap) => format!("{} before the stall", duration(gap)),
            None => format!("{} ago", duration(self.age(time))),
        };
        let mut lines = Vec::new();
        if let Some(last) = &self.process.ledger.last {
            let site = self.site(last.site).map(|site| format!(", at {site}")).unwrap_or_default();
            let text =
                format!("{}; the last was {}, {}{site}", self.held(), bytes(last.bytes), before(last.time));
            lines.push(Evidence::new("allocated", text));
        }
        match &self.process.streams.last_launch {
            Some(last) => {
                let launches = count(self.process.streams.launches, "launch");
                lines.push(Evidence::new(
                    "launched",
                    format!(
                        "{launches} in all; the last was {}, {}",
                        self.work_name(last),
                        before(last.time)
                    ),
                ));
            }
            None if self.saw_everything() => lines.push(Evidence::new("launched", "nothing")),
            None => {}
        }
        lines.extend(self.gpu());
        lines
    }

    /// `15.1 GiB in 12 blocks`, with all that qualifies the figure.
    pub fn held(&self) -> String {
        let ledger = &self.process.ledger;
        let blocks = ledger.blocks().filter(|block| block.is_on_device()).count() as u64;
        let mut text = format!("{} in {}", bytes(ledger.held()), count(blocks, "block"));
        let devices: Vec<_> = ledger.held_by_device().filter(|(_, held)| *held > 0).collect();
        if devices.len() > 1 {
            let share = |(device, held): &(Option<u32>, u64)| match device {
                Some(device) => format!("{} on device {device}", bytes(*held)),
                None => format!("{} on an unknown device", bytes(*held)),
            };
            text += &format!(" ({})", devices.iter().map(share).collect::<Vec<_>>().join(", "));
        }
        if ledger.host_bytes > 0 {
            text += &format!(", and {} of pinned host memory", bytes(ledger.host_bytes));
        }
        if self.process.predates_trace() {
            text += " since cuspy attached";
        }
        if self.process.has_losses {
            text += &match ledger.uncertain() {
                0 => " (events were lost, so more may be held)".into(),
                part => format!(
                    " (events were lost, so {} of it may have been freed, and more may be held)",
                    bytes(part)
                ),
            };
        }
        text
    }

    /// The largest holders of memory, a line each.
    pub fn holders(&self, holders: &[(Option<SiteId>, Holding)], at: Nanos) -> Vec<Evidence> {
        let line = |(site, holding): &(Option<SiteId>, Holding)| {
            let site = self.site(*site).map_or("calls from an unknown place".into(), |site| site.to_string());
            let (size, blocks, age) = (
                bytes(holding.bytes),
                count(holding.blocks, "block"),
                duration(at.saturating_sub(holding.oldest)),
            );
            let doubt = perhaps_freed(holding.uncertain);
            Evidence::new("held by", format!("{site}: {size} in {blocks}{doubt}, the oldest for {age}"))
        };
        holders.iter().take(LISTED).map(line).collect()
    }
}

/// What follows a size of which this much is older than a loss of events.
pub fn perhaps_freed(uncertain: u64) -> String {
    match uncertain {
        0 => String::new(),
        part => format!(" ({} of it may have been freed in lost events)", bytes(part)),
    }
}

pub fn stream(handle: u64) -> String {
    if handle <= 2 { handle.to_string() } else { format!("{handle:#x}") }
}

fn state(Seen { thread, watch }: Seen) -> String {
    match (thread.state, &thread.wait, watch.cpu) {
        (State::Running, _, Some(share)) if watch.is_busy() => {
            format!("spinning at {:.0}% CPU", share * 100.0)
        }
        (State::Sleeping, Some(_), _) if thread.waits_for_gil() => "waiting for Python's GIL".into(),
        (State::Sleeping, Some(wait), _) => format!("asleep in {wait}"),
        (State::Uninterruptible, Some(wait), _) => format!("in uninterruptible sleep in {wait}"),
        (state, ..) => state.to_string(),
    }
}
