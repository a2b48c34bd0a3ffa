//! The lines of evidence about a job.

use cuspy_analysis::diagnosis::job::{Absence, CycleStep, JobEvidence, Suspect, Tally};
use cuspy_format::catalogue::Api;

use super::{JobWords, LISTED};
use crate::diagnose::phrases::{error, operation_args, operation_name};
use crate::diagnose::{Evidence, nccl};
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
            JobEvidence::Counts { tally } => self.counts(&self.job.tallies[*tally]),
            JobEvidence::GraphsUncounted => line(
                "doubt",
                "CUDA graphs hold operations of that communicator, and NCCL does not count their replays",
            ),
            JobEvidence::CountsAgree => line(
                "compared",
                "NCCL's counts agree, but they leave out sends, receives and graph replays, and do not show arguments",
            ),
            JobEvidence::CountsUnread { member } => {
                let why = self.job.members[*member].nccl.as_deref().and_then(nccl::unread);
                why.into_iter().map(|why| Evidence::new("not counted", why)).collect()
            }
            JobEvidence::EndedPeers(peers) => {
                let name = |(member, pid): &(usize, _)| {
                    format!("process {pid} on {}", self.job.members[*member].host)
                };
                let names: Vec<_> = peers.iter().map(name).collect();
                line("ended", &format!("of the peers that NCCL lists: {}", crate::snapshot::list(&names, 0)))
            }
            JobEvidence::Errors(members) => {
                let first = self.job.members[members[0]].nccl_error().map(|code| error(Api::Nccl, code));
                line("error", &format!("{}: {}", self.who(members.clone()), first.unwrap_or_default()))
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
                "the rank is running, and a long computation looks the same as an endless loop; check its line",
            ),
            JobEvidence::MayCallUnseen => line(
                "doubt",
                "the rank wakes between its sleeps, and without probes the work that it gives its GPU is not seen",
            ),
            JobEvidence::TooFewSnapshots => {
                line("doubt", "there are too few snapshots to show whether the rank was working on the host")
            }
            JobEvidence::ClocksUncertain => line("doubt", "the hosts' clocks may be out by more than that"),
        }
    }

    /// The rarest counts come first.
    fn counts(&self, tally: &Tally) -> Vec<Evidence> {
        let mut groups: Vec<_> = tally.groups.iter().collect();
        groups.sort_by_key(|(_, members)| members.len());
        groups.drain(groups.len().min(LISTED) - 1..groups.len() - 1);
        let line = |(counts, members): &(_, Vec<usize>)| {
            let (who, counts) = (self.who(members.clone()), nccl::counts(*counts));
            Evidence::new("launched", format!("{who}: {counts} (communicator {:#x})", tally.hash))
        };
        groups.into_iter().map(line).collect()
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
