//! The summary and the next step for each reason of a job's.

use cuspy_analysis::diagnosis::job::{Difference, JobReason, Suspect};

use super::JobWords;
use crate::diagnose::finding::{Advice, NOTHING_TO_DO};
use crate::diagnose::phrases::{blocker_name, how_it_ended, progress};
use crate::job::ranks;
use crate::timeline::Lane;

const FIND_DEATH: &str = "see that rank's own output, and `dmesg` on its host for the out-of-memory killer";
const RESTART: &str = "NCCL does not notice a dead peer, so the job needs a restart";
const DESTROY_COMMUNICATORS: &str = "the work is done, so the job can be killed; have every rank destroy its \
    communicators before it exits (in PyTorch, `destroy_process_group()`), or use ncclCommAbort";

impl JobWords<'_> {
    pub(super) fn advice(&self) -> Advice {
        let after_death = format!("{FIND_DEATH}; {RESTART}");
        match &self.job.reason {
            JobReason::Mismatch { collective, difference, odd } => {
                self.mismatch(*collective, *difference, odd.as_deref())
            }
            JobReason::Dead { suspects, exit } => {
                let (who, what) = self.subject(suspects);
                let summary = match exit {
                    Some(exit) if suspects.len() == 1 => {
                        format!("{who} {}, and the others wait for it in {what}", how_it_ended(*exit))
                    }
                    Some(_) => format!("{who} have ended, and the others wait for them in {what}"),
                    None => format!(
                        "the trace of {who} breaks off, as when a host or a cgroup is killed, and the others wait in {what}"
                    ),
                };
                Advice::new(summary, after_death)
            }
            JobReason::Vanished { is_at_exit } => Advice::new(
                format!(
                    "{} had ended before cuspy attached, and the others wait",
                    ranks(self.job.ranks_not_seen.clone())
                ),
                if *is_at_exit { DESTROY_COMMUNICATORS } else { &after_death },
            ),
            JobReason::DiedFirst { suspect, exit } => {
                let ((who, what), how) = (self.subject(&[*suspect]), how_it_ended(*exit));
                let summary = format!(
                    "{who} {how} first, and the others were ended while they waited for it in {what}"
                );
                Advice::new(summary, FIND_DEATH)
            }
            JobReason::Failed { first, exit } => Advice::new(
                match first {
                    Some(first) => format!("{} failed first: it {}", self.who([*first]), how_it_ended(*exit)),
                    None => format!(
                        "{} failed together: each {}",
                        ranks(self.job.odd_ranks.clone()),
                        how_it_ended(*exit)
                    ),
                },
                "read that rank's error or traceback in the job's output, and not the errors that the others gave afterwards",
            ),
            JobReason::Serving { suspects } => {
                let (who, what) = self.subject(suspects);
                Advice::new(
                    format!("{who} waits for a request, and the others wait in {what} until one comes"),
                    NOTHING_TO_DO,
                )
            }
            JobReason::NeverJoined => {
                let missing = ranks(self.job.ranks_not_seen.clone());
                Advice::new(
                    format!("the rendezvous lacks {missing}, for which no process was seen"),
                    format!(
                        "if the job runs only on this host, {missing} never started: check WORLD_SIZE. Otherwise look on \
                         the other hosts, and check that they can reach MASTER_ADDR"
                    ),
                )
            }
            JobReason::MissedAtExit { suspects, exit, call } => {
                let how = match exit {
                    Some(exit) => format!("{} without destroying its communicator", how_it_ended(*exit)),
                    None => "did not destroy the communicator".into(),
                };
                let ((who, _), call) =
                    (self.subject(suspects), call.as_ref().map_or("NCCL".into(), blocker_name));
                Advice::new(
                    format!("{who} {how}, and the others wait for that in {call}"),
                    DESTROY_COMMUNICATORS,
                )
            }
            JobReason::Absent { suspects, has_issued, has_own_trouble } => {
                self.absent(suspects, *has_issued, *has_own_trouble)
            }
            JobReason::Slow { suspects, progress: sign } => {
                let (who, what) = self.subject(suspects);
                Advice::new(
                    format!(
                        "the others wait in {what} for {who}, which is slow but not stuck: {}",
                        progress(sign)
                    ),
                    format!(
                        "if {who} should have caught up by now, see what it spends its time on; a framework's own \
                         timeout may end the job first"
                    ),
                )
            }
            JobReason::SlowOrStuck { suspects } => {
                let (who, what) = self.subject(suspects);
                let summary = format!(
                    "the others wait in {what} for {who}, and it is too early to tell whether that rank is slow or stuck"
                );
                Advice::new(summary, "watch the job for longer")
            }
            JobReason::Cycle { odd, is_joining } => {
                let who = match odd.is_empty() {
                    true => "the ranks".into(),
                    false => format!("{} and the others", self.who(odd.clone())),
                };
                let next_step = if *is_joining {
                    "have all ranks create their communicators in the same order, each from an id that one rank made \
                     and passed on"
                } else {
                    "use the communicators in the same order on all ranks, and put sends and receives that depend on \
                     each other in one group. Only a restart ends this wait"
                };
                Advice::new(format!("{who} wait for each other in different operations"), next_step)
            }
            JobReason::Transport { collective } => self.transport(*collective),
            JobReason::Elsewhere { odd } => self.elsewhere(odd),
            JobReason::NotCounted if self.job.members.iter().any(|it| it.host_operation().is_some()) => {
                Advice::new(
                    "the ranks all wait in the same operation on the host: they may have passed different arguments or \
                 groups, or the network between them may be down",
                    "compare the ranks' arguments (in PyTorch, with TORCH_DISTRIBUTED_DEBUG=DETAIL), and check that the hosts \
                 can reach each other",
                )
            }
            JobReason::NotCounted => Advice::new(
                "the ranks all wait at the same place, and their collectives were not all counted: they may have \
                 passed different arguments, or a transfer or a kernel may hang",
                "trace the job from its start, which compares every operation: `mpirun cuspy record -o job.%r.cuspy -- ...`",
            ),
            JobReason::NotTraced { ranks: missing } => {
                let (who, verb) = (ranks(missing.clone()), if missing.len() == 1 { "was" } else { "were" });
                Advice::new(
                    format!("no traced rank is at fault, and {who} {verb} not traced during the stall"),
                    format!(
                        "trace {who} too, and judge all the traces together; a rank that no longer runs is the cause"
                    ),
                )
            }
            JobReason::WorstRank { worst, others_alike } => {
                let own = self.processes[self.job.members[*worst].process].first_finding();
                let others = match others_alike {
                    0 => String::new(),
                    more => format!(", and {more} more like it"),
                };
                Advice::new(format!("{}{others}: {}", self.who([*worst]), own.summary), &own.next_step)
            }
        }
    }

    /// The name of an operation whose arguments differ between ranks.
    pub(super) fn disputed_operation(&self, collective: usize, difference: Difference) -> String {
        let instance = &self.job.collectives[collective];
        match (instance.name.lane, difference) {
            (Lane::Collectives, Difference::Operation) => format!("collective #{}", instance.sequence),
            _ => self.operation(collective),
        }
    }

    /// The suspects, and the operation in which the others wait for the first of them.
    fn subject(&self, suspects: &[Suspect]) -> (String, String) {
        let on_host = self.job.members.iter().find_map(|member| member.host_operation());
        let unnumbered = on_host.unwrap_or("what is probably a collective").into();
        let operation = suspects[0].collective.map_or(unnumbered, |it| self.operation(it));
        (self.who(suspects.iter().map(|suspect| suspect.member)), operation)
    }

    fn elsewhere(&self, odd: &[usize]) -> Advice {
        let operation = |is_odd| {
            let mut members =
                self.job.members.iter().enumerate().filter(|(index, _)| odd.contains(index) == is_odd);
            members.find_map(|(_, member)| member.host_operation())
        };
        let (who, remedy) =
            (self.who(odd.to_vec()), "look for a branch that depends on the rank or its data");
        let summary = match (operation(true), operation(false)) {
            _ if odd.is_empty() => {
                "the ranks wait for each other in different operations, with no majority".into()
            }
            (Some(own), Some(others)) if own != others => {
                format!("{who} waits in {own}, and the others in {others}")
            }
            _ => {
                return Advice::new(
                    format!(
                        "the wait of {who} is at another place in the code than the other ranks', and may be in another collective"
                    ),
                    format!(
                        "unless the ranks are meant to do different things, {remedy}. With NCCL, a trace from the start of the job would prove it"
                    ),
                );
            }
        };
        Advice::new(summary, format!("make every rank issue the same operations in the same order: {remedy}"))
    }

    fn mismatch(&self, collective: usize, difference: Difference, odd: Option<&[usize]>) -> Advice {
        let what = self.disputed_operation(collective, difference);
        let argument = match difference {
            Difference::RankCount => "number of ranks",
            Difference::Operation => "operation",
            Difference::DataType => "data type",
            Difference::Count => "count",
            Difference::Root => "root",
            Difference::Reduction => "reduction",
        };
        let summary = match odd {
            Some(odd) => {
                format!("{} passed another {argument} than the other ranks to {what}", self.who(odd.to_vec()))
            }
            None => format!("the ranks disagree on the {argument} of {what}, with no majority"),
        };
        let next_step = "make every rank issue the same operations in the same order: look for a branch or a size that \
                         depends on the rank or its data, such as a short last batch. Only a restart ends this wait";
        Advice::new(summary, next_step)
    }

    fn absent(&self, suspects: &[Suspect], has_issued: bool, has_own_trouble: bool) -> Advice {
        let (who, what) = self.subject(suspects);
        let failure = if has_issued { "cannot finish" } else { "never arrived at" };
        let summary = format!("{who} {failure} {what}, in which the others wait");
        if has_own_trouble {
            let process = &self.processes[self.job.members[suspects[0].member].process];
            let own = process.without_peers.as_ref().unwrap_or(process.first_finding());
            return Advice::new(format!("{summary}; {}", own.summary), &own.next_step);
        }
        let next_step = format!(
            "see where {who} is: either something holds the rank up there, or the rank has taken a path without that \
             operation, as after an exception or with fewer batches than the others"
        );
        Advice::new(summary, next_step)
    }

    fn transport(&self, collective: usize) -> Advice {
        let (suspect, next_step) = match self.job.collectives[collective].name.lane {
            Lane::Join | Lane::Splits | Lane::Leave => (
                "the network between them",
                "run again with NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME and the firewalls between the hosts",
            ),
            _ => (
                "peer-to-peer transfers (IOMMU, ACS) or the network, unless a kernel queued before it never ends",
                "run again with NCCL_P2P_DISABLE=1: if that works, turn off the IOMMU or PCI ACS (`lspci -vvv | grep \
                 ACSCtl`); between hosts, try NCCL_IB_DISABLE=1 and read NCCL_DEBUG=INFO",
            ),
        };
        let name = self.operation(collective);
        Advice::new(
            format!("all ranks agree on {name}, and yet it does not finish: suspect {suspect}"),
            next_step,
        )
    }
}
