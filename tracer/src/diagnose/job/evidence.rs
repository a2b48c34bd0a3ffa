//! The lines of evidence about a job.

use cuspy_analysis::diagnosis::job::{Absence, CycleStep, JobEvidence, Suspect};

use super::{JobWords, LISTED};
use crate::diagnose::Evidence;
use crate::diagnose::phrases::{operation_args, operation_name};
use crate::timeline::Lane;
use crate::units::duration;

impl JobWords<'_> {
    pub(super) fn evidence(&self, evidence: &JobEvidence) -> Vec<Evidence> {
        let line = |label, text: &str| vec![Evidence::new(label, text)];
        match evidence {
            JobEvidence::Suspects(suspects) => {
                suspects.iter().take(LISTED).filter_map(|it| self.suspect(it)).collect()
            }
            JobEvidence::ComparedByPlace => {
                line("compared", "the ranks' stacks, since their collectives were not all counted")
            }
            JobEvidence::Mismatch { collective, difference, passed } => {
                let name = self.disputed_operation(*collective, *difference);
                let mut lines = line("pending", &self.on_communicator(name, *collective));
                for (args, members) in passed.iter().take(LISTED) {
                    lines.push(Evidence::new(
                        "passed",
                        format!("{}: {}", self.who(members.clone()), operation_args(*args)),
                    ));
                }
                lines
            }
            JobEvidence::Cycle(steps) => {
                steps.iter().take(LISTED).map(|step| self.cycle_step(step)).collect()
            }
            JobEvidence::IssuedByAll { collective } => {
                let arrived = &self.job.collectives[*collective].arrived;
                let args = arrived.iter().find_map(|it| it.args).filter(|args| args.kind.is_some());
                let args = args.map(|args| format!(": {}", operation_args(args))).unwrap_or_default();
                let who = self.who(arrived.iter().map(|it| it.member));
                line("pending", &format!("{}, reached by {who}{args}", self.full_name(*collective)))
            }
            JobEvidence::Outlived(length) => {
                line("outlived", &format!("the others were still waiting {} later", duration(*length)))
            }
            JobEvidence::LauncherLacksRanks => line(
                "missing",
                "the launcher ran every rank on this host, and has no process for these ranks",
            ),
            JobEvidence::MayBeLoop => {
                line("doubt", "without probes, one endless call and a loop around it look the same")
            }
            JobEvidence::MayCompute => line(
                "doubt",
                "the rank is running, so it may be computing alone; if it is still there when you ask again, it probably loops",
            ),
            JobEvidence::TooFewSnapshots => {
                line("doubt", "there are too few snapshots to show whether the rank was working on the host")
            }
            JobEvidence::ClocksUncertain => line("doubt", "the hosts' clocks may be out by more than that"),
        }
    }

    fn on_communicator(&self, name: String, collective: usize) -> String {
        format!("{name} (communicator {:#x})", self.job.collectives[collective].communicator)
    }

    fn full_name(&self, collective: usize) -> String {
        self.on_communicator(self.operation(collective), collective)
    }

    fn cycle_step(&self, step: &CycleStep) -> Evidence {
        let (waiting, lacking) = (self.who(step.waiting.clone()), self.who(step.lacking.clone()));
        Evidence::new(
            "pending",
            format!("{waiting}: {}, not reached by {lacking}", self.full_name(step.collective)),
        )
    }

    fn suspect(&self, &Suspect { member, collective }: &Suspect) -> Option<Evidence> {
        let (instance, name) = (&self.job.collectives[collective?], self.full_name(collective?));
        let instead = match instance.behind.iter().find(|(index, _)| *index == member) {
            Some((_, absence)) => what_instead(*absence),
            None => "has issued it, and not finished it".into(),
        };
        let others = self.who(instance.arrived.iter().map(|it| it.member).filter(|&index| index != member));
        Some(Evidence::new(
            "pending",
            format!("{name}, reached by {others}; {} {instead}", self.who([member])),
        ))
    }
}

fn what_instead(absence: Absence) -> String {
    match absence {
        Absence::NotJoined => "has not joined that communicator".into(),
        Absence::InOpenGroup => "has put it in a group, and has not called ncclGroupEnd".into(),
        Absence::NotIssued { lane, last, has_left } => {
            let words = match (lane, last) {
                (Lane::Join, _) => "failed to join that communicator".into(),
                (Lane::Leave, _) => "has not destroyed its side of that communicator".into(),
                (_, Some(last)) => format!("got as far as {}", operation_name(last)),
                (_, None) => "has issued no such operation".into(),
            };
            if has_left { words + ", and has gone on to destroy that communicator" } else { words }
        }
    }
}
