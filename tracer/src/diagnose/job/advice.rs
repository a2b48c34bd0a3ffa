//! The summary and the next step for each reason of a job's.

use cuspy_analysis::diagnosis::job::{Difference, JobReason, Suspect, Tally};
use cuspy_format::catalogue::Api;

use super::JobWords;
use crate::diagnose::finding::{Advice, NOTHING_TO_DO};
use crate::diagnose::nccl;
use crate::diagnose::phrases::{blocker_name, call_name, error, how_it_ended, progress};
use crate::job::ranks;
use crate::timeline::Lane;

const FIND_DEATH: &str = "see that rank's own output, and `dmesg` on its host for the out-of-memory killer";
const RESTART: &str = "NCCL does not notice a dead peer, so the job needs a restart";
const SAME_ORDER: &str = "make every rank issue the same operations in the same order: look for a branch or a size that \
    depends on the rank or its data, such as a short last batch. Only a restart ends this wait";
const TRACE_FROM_START: &str = "trace the job from its start, which compares every operation: `mpirun cuspy record -o job.%r.cuspy -- ...`";
const DESTROY_COMMUNICATORS: &str = "the work is done, so the job can be killed; have every rank destroy its \
    communicators before it exits (in PyTorch, `destroy_process_group()`), or use ncclCommAbort";

impl JobWords<'_> {
    pub(super) fn advice(&self) -> Advice {
        let after_death = format!("{FIND_DEATH}; {RESTART}");
        match &self.job.reason {
            JobReason::Mismatch { collective, difference, odd } => {
                self.mismatch(*collective, *difference, odd.as_deref())
            }
            JobReason::KindsDiffer { tally, odd } => self.kinds_differ(&self.job.tallies[*tally], odd),
            JobReason::Uneven { tally, odd, other } => self.uneven(&self.job.tallies[*tally], odd, *other),
            JobReason::OwnFinding { members } => {
                let own = self.processes[self.job.members[members[0]].process].first_finding();
                Advice::new(format!("{}: {}", self.who(members.clone()), own.summary), &own.next_step)
            }
            JobReason::KnownBug { members, bug } => Advice::new(
                format!(
                    "the stacks of {} match a known bug: {}",
                    self.who(members.clone()),
                    nccl::known_bug(bug)
                ),
                nccl::upgrade(bug),
            ),
            JobReason::CommunicatorFailed { members, error: code } => Advice::new(
                format!(
                    "a communicator of {} has failed with {}, and the ranks still wait",
                    self.who(members.clone()),
                    error(Api::Nccl, *code)
                ),
                "look for NCCL WARN in the output of those ranks, and check the network between their hosts. The \
                 communicator cannot be used again",
            ),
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
                TRACE_FROM_START,
            ),
            JobReason::CountsAgree => Advice::new(
                "every rank has launched as many collectives as the others, and all wait: they may have passed different \
                 arguments, or a transfer, a graph, a kernel or the network may hang",
                TRACE_FROM_START,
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
        let in_nccl = || self.job.members.iter().find_map(|member| member.nccl_call()).map(call_name);
        let unnumbered =
            on_host.map(str::to_owned).or_else(in_nccl).unwrap_or("what is probably a collective".into());
        let operation = suspects[0].collective.map_or(unnumbered, |it| self.operation(it));
        (self.who(suspects.iter().map(|suspect| suspect.member)), operation)
    }

    fn kinds_differ(&self, tally: &Tally, odd: &[usize]) -> Advice {
        let summary = match odd.first().and_then(|&member| tally.counts_of(member)).zip(tally.commonest()) {
            Some((own, usual)) => format!(
                "{} launched {} where the other ranks launched {}, at or before collective #{}",
                self.who(odd.to_vec()),
                nccl::excess(own, usual),
                nccl::excess(usual, own),
                own.total.min(usual.total)
            ),
            None => "the ranks have launched different kinds of collective, with no majority".into(),
        };
        Advice::new(summary, SAME_ORDER)
    }

    fn uneven(&self, tally: &Tally, odd: &[usize], other: usize) -> Advice {
        let [own, theirs] = [odd[0], other].map(|member| tally.counts_of(member).unwrap_or_default());
        let who = self.who(odd.to_vec());
        if own.total > theirs.total {
            let extra = nccl::excess(own, theirs);
            return Advice::new(
                format!("{who} launched {extra} more than the other ranks, and all wait"),
                format!(
                    "see whether only {who} issues that, as on a branch that depends on the rank. If not, the other ranks \
                     wait for a kernel or a transfer that they launched earlier"
                ),
            );
        }
        let call = self.job.members[odd[0]].nccl_call().and_then(|call| call.function.as_deref());
        let skipped = format!(
            "see whether {who} skipped a collective, as on a branch that depends on the rank or its data"
        );
        Advice::new(
            format!(
                "{who} launched {} fewer than the other ranks, and {} {}",
                nccl::excess(theirs, own),
                if odd.len() == 1 { "waits" } else { "wait" },
                call.map_or("for the GPU too".into(), |call| format!("in {call}")),
            ),
            match call {
                Some("ncclGroupEnd" | "ncclSend" | "ncclRecv") => {
                    "that call waits for a peer to issue the matching operation. See whether each send meets a receive: \
                     two ranks that both receive first, or both send first, wait for each other"
                        .into()
                }
                Some(_) => skipped,
                None => format!("{skipped}. If not, a kernel, a send or a receive that was launched earlier does not finish"),
            },
        )
    }

    fn elsewhere(&self, odd: &[usize]) -> Advice {
        let operation = |is_odd| {
            let mut members =
                self.job.members.iter().enumerate().filter(|(index, _)| odd.contains(index) == is_odd);
            members.find_map(|(_, member)| member.host_operation())
        };
        let (who, remedy) =
            (self.who(odd.to_vec()), "look for a branch that depends on the rank or its data");
        let splits = |&index: &usize| {
            self.job.members[index]
                .nccl_call()
                .is_some_and(|it| it.function.as_deref() == Some("ncclCommSplit"))
        };
        let (splitting, others): (Vec<_>, Vec<_>) = (0..self.job.members.len()).partition(splits);
        if !splitting.is_empty() && !others.is_empty() {
            return Advice::new(
                format!(
                    "ncclCommSplit was called by {}, and not by {}",
                    self.who(splitting),
                    self.who(others)
                ),
                "every rank of a communicator must take part in splitting it, also one that joins no new group. In \
                 PyTorch, call new_group on all ranks",
            );
        }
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
        Advice::new(summary, SAME_ORDER)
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
