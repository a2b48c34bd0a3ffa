//! Tells workers that outlived their parent from daemons and services, which also have init for a parent.
//!
//! The kernel keeps no record of an adoption, so this module weighs the signs and says how sure it is.

use super::processes::{Holder, Scan};
use super::{Check, Status};

/// Programs that adopt orphans and start no workers of their own. The kernel cuts a process's name to 15 bytes.
const ADOPTERS: &[&str] = &[
    "systemd",
    "init",
    "tini",
    "docker-init",
    "dumb-init",
    "catatonit",
    "conmon",
    "containerd-shim",
    "pause",
    "sleep",
    "tail",
    "s6-svscan",
];
/// The beginnings of the names of daemons that legitimately hold a GPU open.
const DAEMONS: &[&str] = &["nvidia-", "nv-", "dcgm", "Xorg", "Xwayland"];
const MAX_SHOWN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Suspicion {
    Likely,
    Possible,
}

pub(super) fn only_adopts(name: &str) -> bool {
    ADOPTERS.contains(&name)
}

fn judge(holder: &Holder) -> Option<(Suspicion, &'static str)> {
    let Holder { process, parent, .. } = holder;
    if DAEMONS.iter().any(|start| process.name.starts_with(start)) {
        return None;
    }
    let adopts = holder.parent_is_init || only_adopts(&parent.name);
    let leads_session = process.session == process.pid;
    if !holder.forked {
        return if holder.launched_as_worker {
            Some((Suspicion::Likely, "a worker whose launcher has gone"))
        } else {
            let left_behind = adopts && !holder.group_leader_lives && !holder.detached;
            left_behind
                .then_some((Suspicion::Possible, "what started it has gone; it may be a background job"))
        };
    }
    let adopted = match process.stack.zip(parent.stack) {
        Some((own, parents)) => own != parents,
        None => adopts && process.name != parent.name,
    };
    // A daemon starts a session, and either leads it or forks once more.
    let own_session = leads_session || (process.group == process.session && !holder.group_leader_lives);
    if !adopted || (own_session && holder.detached) {
        None
    } else if own_session && (leads_session || holder.no_input) {
        Some((Suspicion::Possible, "a fork whose parent has gone; it may have left on purpose, as a daemon"))
    } else if adopts {
        Some((Suspicion::Likely, "a fork whose parent has gone"))
    } else {
        Some((Suspicion::Possible, "a fork of another program than its parent now runs"))
    }
}

pub(super) fn check(scan: &Scan) -> Check {
    let mut suspects: Vec<_> =
        scan.holders.iter().filter_map(|holder| Some((judge(holder)?, holder))).collect();
    suspects.sort_by_key(|((suspicion, _), _)| *suspicion);
    let pids = |wanted| -> Vec<String> {
        let chosen = suspects.iter().filter(|((suspicion, _), _)| *suspicion == wanted);
        chosen.map(|(_, holder)| holder.process.pid.to_string()).collect()
    };
    let (likely, possible) = (pids(Suspicion::Likely), pids(Suspicion::Possible));
    let check = |status, summary: &str| Check::new("orphans", status, summary);
    let check = if !likely.is_empty() {
        let check = Check {
            cause: Some("orphans".into()),
            ..check(Status::Failed, "Workers keep a GPU open after their parent died")
        };
        check.fix(format!(
            "Their GPU memory stays taken until they end. If no job needs them: kill {}",
            likely.join(" ")
        ))
    } else if !possible.is_empty() {
        check(Status::Note, "Processes keep a GPU open after what started them has gone")
            .fix(format!("See whether they are still wanted: ps -fp {}", possible.join(",")))
    } else if scan.hidden > 0 {
        check(Status::Note, "No orphan holds a GPU among the processes that cuspy may read")
            .fix("Run cuspy as root to see all.")
    } else {
        check(Status::Ok, "No orphan holds a GPU")
    };
    let lines =
        suspects.iter().take(MAX_SHOWN).map(|((suspicion, why), Holder { process, parent, files, .. })| {
            let sure = if *suspicion == Suspicion::Likely { "likely" } else { "possible" };
            let (name, pid, files) = (&process.name, process.pid, files.join(", "));
            format!("{sure}: {name}[{pid}], now under {}[{}], holds {files}: {why}", parent.name, parent.pid)
        });
    let more = suspects.len().checked_sub(MAX_SHOWN + 1).map(|more| format!("and {} more", more + 1));
    let hidden = (scan.hidden > 0).then(|| format!("processes that could not be read: {}", scan.hidden));
    check.evidence(lines.chain(more).chain(hidden))
}

#[cfg(test)]
mod tests {
    use super::super::processes::Process;
    use super::*;

    /// A forked worker under systemd, whose job has gone, after `change`.
    fn suspicion(change: impl FnOnce(&mut Holder)) -> Option<Suspicion> {
        let mut holder = Holder {
            process: Process { pid: 51, name: "python".into(), group: 50, session: 40, stack: Some(0x7000) },
            parent: Process { pid: 1, name: "systemd".into(), group: 1, session: 1, stack: Some(0x9000) },
            forked: true,
            parent_is_init: true,
            ..Holder::default()
        };
        change(&mut holder);
        judge(&holder).map(|(suspicion, _)| suspicion)
    }

    #[test]
    fn a_fork_under_another_program_is_an_orphan() {
        assert_eq!(suspicion(|_| {}), Some(Suspicion::Likely));
        assert_eq!(suspicion(|it| it.parent.stack = None), Some(Suspicion::Likely));
        assert_eq!(
            suspicion(|it| (it.parent.name, it.parent_is_init) = ("x".into(), false)),
            Some(Suspicion::Possible)
        );
    }

    #[test]
    fn a_worker_of_a_containers_first_process_is_none() {
        assert_eq!(
            suspicion(|it| (it.parent.name, it.parent.stack) = ("train".into(), it.process.stack)),
            None
        );
    }

    #[test]
    fn daemons_and_services_are_none() {
        assert_eq!(suspicion(|it| it.process.name = "nvidia-persiste".into()), None);
        assert_eq!(suspicion(|it| (it.process.session, it.no_input, it.detached) = (50, true, true)), None);
        assert_eq!(suspicion(|it| (it.forked, it.group_leader_lives) = (false, true)), None);
    }

    #[test]
    fn a_background_job_is_never_more_than_possible() {
        assert_eq!(suspicion(|it| it.forked = false), Some(Suspicion::Possible));
        assert_eq!(suspicion(|it| it.process.session = 51), Some(Suspicion::Possible));
    }
}
