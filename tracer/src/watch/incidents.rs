//! Turns a series of diagnoses into incidents: one for each job that gets into trouble, until it has recovered.

use crate::diagnose::{Diagnosis, Report, Verdict};
use crate::event::{Nanos, Subject};
use crate::job::Rank;
use crate::timeline::{Process, Timeline};

/// Why a trace is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A process is blocked, deadlocked or livelocked.
    Stall,
    /// A process has met an error that it does not get past.
    Error,
    /// The user sent SIGUSR1.
    Signal,
}

impl Trigger {
    /// Every trigger.
    pub const ALL: [Trigger; 3] = [Trigger::Stall, Trigger::Error, Trigger::Signal];

    /// The trigger as file names, metrics and hooks spell it.
    pub fn word(self) -> &'static str {
        match self {
            Trigger::Stall => "stall",
            Trigger::Error => "error",
            Trigger::Signal => "signal",
        }
    }

    fn of(report: &Report, process: &Process, stall: Nanos) -> Option<Trigger> {
        let is_fatal = match process.exit {
            _ if process.troubles.fatal.is_some() => true,
            Some(exit) => exit.status != Some(0) || report.is_odd,
            // A process in which CUDA never started may be meant to run on the CPU.
            None => {
                report.findings[0].observed_ns >= stall
                    && (process.has_initialised || process.forked_after_init)
            }
        };
        match report.verdict {
            Verdict::Failing => is_fatal.then_some(Trigger::Error),
            verdict => verdict.is_trouble().then_some(Trigger::Stall),
        }
    }
}

/// A job's trouble, at the moment when its trace is written.
#[derive(Clone, Debug)]
pub struct Incident {
    /// What was noticed first.
    pub trigger: Trigger,
    /// The process that the diagnosis blames most.
    pub report: Report,
    /// Every process of the job that is in trouble, beginning with the process of `report`.
    pub pids: Vec<u32>,
}

/// The incidents that are not over.
#[derive(Default)]
pub struct Incidents {
    open: Vec<OpenIncident>,
}

struct OpenIncident {
    noticed: Nanos,
    members: Vec<Member>,
    /// None once `take_due` has returned the incident.
    pending: Option<Incident>,
    /// Whether a process of the job may yet turn out to have stalled too.
    is_gathering: bool,
}

struct Member {
    pid: u32,
    since: Nanos,
    /// When the process was last seen in trouble.
    troubled: Nanos,
    /// Since when the process has looked healthy.
    healthy: Option<Nanos>,
}

impl Member {
    fn process<'a>(&self, timeline: &'a Timeline) -> Option<&'a Process> {
        timeline.process(self.pid).filter(|process| process.since == self.since)
    }

    /// Whether the process still belongs to the incident. An ended process does until the timeline forgets it, so that
    /// its last verdict opens no new incident.
    fn stays(&mut self, timeline: &Timeline, diagnosis: &Diagnosis) -> bool {
        let Some(process) = self.process(timeline) else { return false };
        let report = diagnosis.processes.iter().find(|report| report.pid == self.pid && !report.exited);
        let (verdict, now) = (report.map(|report| report.verdict), timeline.now);
        if process.exit.is_some() || verdict.is_some_and(Verdict::is_trouble) {
            (self.troubled, self.healthy) = (now, None);
            return true;
        }
        // A single snapshot can make a stuck process look busy, so only a completed call ends the incident at once.
        self.healthy = (verdict != Some(Verdict::Unknown)).then(|| self.healthy.unwrap_or(now));
        process.last_activity <= Some(self.troubled)
            && self.healthy.is_none_or(|since| now - since < diagnosis.stall_ns)
    }
}

impl OpenIncident {
    /// Whether trouble of `process` that began at `began` is part of this incident.
    fn covers(&self, timeline: &Timeline, diagnosis: &Diagnosis, process: &Process, began: Nanos) -> bool {
        let is_together = began <= self.noticed + diagnosis.stall_ns;
        let mut members = self.members.iter().filter_map(|member| member.process(timeline));
        process.since <= self.noticed
            && members.any(|member| match relation(timeline, diagnosis, member, process) {
                Relation::Job => is_together || member.exit.is_none(),
                Relation::Family => is_together,
                Relation::None => false,
            })
    }
}

enum Relation {
    /// One launcher started both as ranks, or one process started the other.
    Job,
    /// The two may be one job, or two jobs that the same shell started.
    Family,
    None,
}

fn relation(timeline: &Timeline, diagnosis: &Diagnosis, one: &Process, other: &Process) -> Relation {
    let descends =
        |child: &Process, ancestor: &Process| timeline.ancestor_pids(child).any(|pid| pid.0 == ancestor.pid);
    // Process 1 adopts the orphans of every job.
    let are_siblings = one.identity.parent > 1 && one.identity.parent == other.identity.parent;
    // Ranks that no launcher has numbered are known by their communicators.
    let job = |process: &Process| diagnosis.processes.iter().find(|report| report.pid == process.pid)?.job;
    match [one, other].map(|process| Rank::job_of(&process.identity.env)) {
        [None, None] if job(one).is_some() && job(one) == job(other) => Relation::Job,
        _ if descends(one, other) || descends(other, one) => Relation::Job,
        [Some(one), Some(other)] if one != other => Relation::None,
        [Some(_), Some(_)] if are_siblings => Relation::Job,
        [Some(_), Some(_)] => Relation::Family,
        _ if are_siblings || timeline.header.subject != Subject::Host => Relation::Family,
        _ => Relation::None,
    }
}

impl Incidents {
    /// Takes the latest diagnosis of `timeline`.
    pub fn update(&mut self, timeline: &Timeline, diagnosis: &Diagnosis) {
        let (now, stall) = (timeline.now, diagnosis.stall_ns);
        for open in &mut self.open {
            open.members.retain_mut(|member| member.stays(timeline, diagnosis));
            open.is_gathering = false;
        }
        self.open.retain(|open| !open.members.is_empty() || open.pending.is_some());

        let mut refreshed = Vec::new();
        for report in &diagnosis.processes {
            let Some(process) = timeline.process(report.pid).filter(|it| it.exit.is_some() == report.exited)
            else {
                continue;
            };
            let began =
                process.exit.map_or(now, |exit| exit.time).saturating_sub(report.findings[0].observed_ns);
            let Some(trigger) = Trigger::of(report, process, stall) else {
                // Processes in trouble are listed first, so every incident is open by now.
                if report.verdict == Verdict::Unknown && !report.exited {
                    let gathering = self.open.iter_mut().filter(|open| now < open.noticed + stall);
                    gathering.for_each(|open| {
                        open.is_gathering |= open.covers(timeline, diagnosis, process, began)
                    });
                }
                continue;
            };
            let incident = || Incident { trigger, report: report.clone(), pids: Vec::new() };
            let index = self.admit(timeline, diagnosis, process, began, incident);
            if let Some(pending) = &mut self.open[index].pending {
                if !refreshed.contains(&index) {
                    refreshed.push(index);
                    *pending = Incident { trigger: pending.trigger, ..incident() };
                }
                pending.pids.push(report.pid);
            }
        }
    }

    /// The index of the incident that a process in trouble belongs to. A new incident is opened if none covers it.
    fn admit(
        &mut self,
        timeline: &Timeline,
        diagnosis: &Diagnosis,
        process: &Process,
        began: Nanos,
        incident: impl Fn() -> Incident,
    ) -> usize {
        let (Process { pid, since, .. }, now) = (process, timeline.now);
        let has_it = |open: &OpenIncident| {
            open.members.iter().any(|member| (member.pid, member.since) == (*pid, *since))
        };
        if let Some(index) = self.open.iter().position(has_it) {
            return index;
        }
        let index = self.open.iter().position(|open| open.covers(timeline, diagnosis, process, began));
        let index = index.unwrap_or_else(|| {
            self.open.push(OpenIncident {
                noticed: now,
                members: Vec::new(),
                pending: Some(incident()),
                is_gathering: false,
            });
            self.open.len() - 1
        });
        self.open[index].members.push(Member { pid: *pid, since: *since, troubled: now, healthy: None });
        index
    }

    /// Returns, once, each incident whose trace should be written now. Unless the capture is `ending`, a stall waits
    /// for verdicts on the rest of its job, for at most another threshold.
    pub fn take_due(&mut self, ending: bool) -> Vec<Incident> {
        let take = |open: &mut OpenIncident| {
            open.pending
                .take_if(|incident| ending || !open.is_gathering || incident.trigger == Trigger::Error)
        };
        self.open.iter_mut().filter_map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use cuspy_format::catalogue::Api;
    use cuspy_format::recording::Origin;

    use super::Verdict::*;
    use super::*;
    use crate::diagnose::diagnose;
    use crate::event::{Event, Fact, Header};
    use crate::snapshot::Identity;
    use crate::units::SECOND;

    /// A node on which one shell has started two ranks of a job, 1 and 2, and another job, 3. The closure takes a time
    /// and the three verdicts, and gives the processes of each incident that is then due.
    fn node() -> impl FnMut(u64, [Verdict; 3]) -> Vec<Vec<u32>> {
        let mut timeline = Timeline::new(Header { subject: Subject::Host, ..Header::default() });
        for (pid, job) in [(1, "a"), (2, "a"), (3, "b")] {
            let env = [("SLURM_PROCID", &pid.to_string()[..]), ("SLURM_JOB_ID", job)]
                .map(|(a, b)| (a.into(), b.into()));
            let identity = Identity { pid, parent: 99, env: env.into(), ..Identity::default() };
            let library = Fact::Library { path: String::new(), api: Api::Driver, probed: 1, stepped: 0 };
            for fact in [Fact::Started(Origin::Discovered), Fact::Identity(identity), library] {
                timeline.apply(&Event::fact(0, pid, 0, fact));
            }
        }
        let mut incidents = Incidents::default();
        move |second, verdicts| {
            timeline.now = second * SECOND;
            let mut diagnosis = diagnose(&timeline, 10 * SECOND);
            for report in &mut diagnosis.processes {
                (report.verdict, report.findings[0].observed_ns) =
                    (verdicts[report.pid as usize - 1], SECOND);
            }
            diagnosis.processes.sort_by_key(|report| !report.verdict.is_trouble());
            incidents.update(&timeline, &diagnosis);
            incidents.take_due(false).into_iter().map(|incident| incident.pids).collect()
        }
    }

    #[test]
    fn a_stall_waits_for_the_rest_of_its_job_and_for_no_other() {
        let mut due = node();
        assert!(due(20, [Blocked, Unknown, Progressing]).is_empty());
        assert_eq!(due(21, [Blocked, Unknown, Deadlocked]), [[3]]);
        assert_eq!(due(22, [Blocked, Livelocked, Deadlocked]), [[1, 2]]);
        assert!(due(3600, [Blocked, Blocked, Blocked]).is_empty());
    }

    #[test]
    fn a_stall_waits_no_longer_than_the_threshold_and_a_late_rank_opens_no_incident() {
        let mut due = node();
        assert!([20, 29].iter().all(|&second| due(second, [Blocked, Unknown, Idle]).is_empty()));
        assert_eq!(due(30, [Blocked, Unknown, Idle]), [[1]]);
        assert!(due(100, [Blocked, Blocked, Idle]).is_empty());
    }

    #[test]
    fn a_verdict_that_wavers_is_one_incident_and_a_recovery_ends_it() {
        let mut due = node();
        let seen =
            [(20, Blocked), (21, Progressing), (22, Blocked), (23, Unknown), (90, Unknown), (91, Deadlocked)];
        let then = [(92, Idle), (102, Idle), (103, Blocked)];
        let mut is_new = |&(second, verdict): &(u64, Verdict)| !due(second, [Idle, Idle, verdict]).is_empty();
        let times: Vec<_> = seen.iter().chain(&then).filter(|it| is_new(it)).map(|it| it.0).collect();
        assert_eq!(times, [20, 103]);
    }
}
