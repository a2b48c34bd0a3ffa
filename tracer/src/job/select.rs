//! Finds a job's processes on this host, by their command lines or by their Slurm job.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cuspy_format::catalogue::Api;
use cuspy_symbols::maps;
use regex::Regex;

use super::Rank;
use crate::snapshot::Identity;

/// Reading a command line or a memory map blocks while a thread that is stuck in the kernel holds the map's lock.
const READ_LIMIT: Duration = Duration::from_secs(2);

/// Which processes are meant.
#[derive(Clone)]
pub enum Selector {
    /// Those whose command line matches, as `pgrep -f` finds them.
    Pattern(Regex),
    /// The tasks of this Slurm job's steps, except the step that cuspy itself runs in.
    SlurmJob(String),
}

/// The processes that were found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// None of these is a descendant of another.
    pub roots: Vec<u32>,
    /// The processes that did not answer in time, and are no descendants of `roots`.
    pub unread: Vec<u32>,
}

/// What is known of one process on the host.
#[derive(Default)]
struct Candidate {
    parent: u32,
    /// None if the process did not answer in time.
    reading: Option<Reading>,
}

#[derive(Clone, Copy, Default)]
struct Reading {
    is_match: bool,
    /// The process is Slurm's daemon for a step of the job, so its children are that step's tasks.
    runs_step: bool,
    /// The process has loaded a GPU's API, or is a rank.
    takes_part: bool,
}

impl Selector {
    /// Finds the processes that run now.
    pub fn select(&self) -> io::Result<Selection> {
        let (selector, (sender, readings)) = (Arc::new(self.clone()), mpsc::channel());
        let mut candidates = BTreeMap::new();
        let processes = procfs::process::all_processes().map_err(io::Error::other)?;
        for stat in processes.filter_map(|it| it.ok()?.stat().ok()).filter(|stat| stat.state != 'Z') {
            let (pid, selector, sender) = (stat.pid.cast_unsigned(), selector.clone(), sender.clone());
            candidates.insert(pid, Candidate { parent: stat.ppid.cast_unsigned(), reading: None });
            let read = move || _ = sender.send((pid, selector.read(pid)));
            // The user's limit on threads may be close.
            if std::thread::Builder::new().spawn(read.clone()).is_err() {
                read();
            }
        }
        drop(sender);
        let deadline = Instant::now() + READ_LIMIT;
        while let Ok((pid, reading)) =
            readings.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            candidates.entry(pid).or_default().reading = Some(reading);
        }
        let own = std::process::id();
        let askers = match self {
            Selector::Pattern(_) => vec![own],
            Selector::SlurmJob(_) => lineage(&candidates, own).collect(),
        };
        Ok(choose(&candidates, &askers))
    }

    fn read(&self, pid: u32) -> Reading {
        let Ok(identity) = Identity::read(pid) else { return Reading::default() };
        let has_api = |it: &maps::Mapping| Api::of_library(&it.path.to_string_lossy()).is_some();
        let variable = |name| identity.env.get(name);
        let is_batch_script = variable("SLURM_JOB_ID").is_some() && variable("SLURM_STEP_ID").is_none();
        let takes_part = Rank::of(&identity.env).is_some() && !is_batch_script
            || maps::read(pid).is_ok_and(|mappings| mappings.iter().any(has_api));
        let line = identity.cmdline.join(" ");
        let (is_match, runs_step) = match self {
            // The command that asks holds the pattern too, and so do sudo and the shells around that command.
            Selector::Pattern(pattern) => {
                (pattern.is_match(&line) && !(line.contains("cuspy") && line.contains("--match")), false)
            }
            // A task may overwrite its environment with a title, and `/proc` may hide Slurm's daemon from the user.
            Selector::SlurmJob(job) => (
                variable("SLURM_JOB_ID") == Some(job),
                line.starts_with(&format!("slurmstepd: [{job}.")) && !line.contains(".extern"),
            ),
        };
        Reading { is_match, runs_step, takes_part }
    }
}

/// A process and its ancestors.
fn lineage(candidates: &BTreeMap<u32, Candidate>, pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |pid| Some(candidates.get(pid)?.parent)).take(candidates.len())
}

/// An editor or a `tail` may match too, so if any match has a rank or a user of a GPU beneath it, only those count.
fn choose(candidates: &BTreeMap<u32, Candidate>, askers: &[u32]) -> Selection {
    let reading = |pid: u32| candidates.get(&pid).and_then(|it| it.reading).unwrap_or_default();
    let is_match = |pid: &u32| {
        let is_task = candidates.get(pid).is_some_and(|it| reading(it.parent).runs_step);
        (reading(*pid).is_match || is_task) && !askers.contains(pid)
    };
    let root_of = |pid: u32| lineage(candidates, pid).filter(is_match).last();
    let (mut roots, mut with_part, mut unread) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for (&pid, candidate) in candidates {
        let root = root_of(pid);
        roots.extend(root);
        with_part.extend(root.filter(|_| candidate.reading.is_none_or(|it| it.takes_part)));
        if root.is_none() && candidate.reading.is_none() {
            unread.push(pid);
        }
    }
    Selection { roots: if with_part.is_empty() { roots } else { with_part }.into_iter().collect(), unread }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process with its parent, and letters for: matches, runs a step, takes part, did not answer.
    fn select(processes: &[(u32, u32, &str)], askers: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let candidate = |&(pid, parent, traits): &(u32, u32, &str)| {
            let [is_match, runs_step, takes_part, is_stuck] =
                ['m', 's', 'p', '?'].map(|it| traits.contains(it));
            (
                pid,
                Candidate {
                    parent,
                    reading: (!is_stuck).then_some(Reading { is_match, runs_step, takes_part }),
                },
            )
        };
        let selection = choose(&processes.iter().map(candidate).collect(), askers);
        (selection.roots, selection.unread)
    }

    #[test]
    fn a_launcher_stands_for_its_ranks_and_an_editor_is_left_out() {
        let host = [(1, 0, ""), (2, 1, "m"), (3, 2, ""), (4, 3, "mp"), (5, 1, "m"), (6, 1, "p")];
        assert_eq!(select(&host, &[]), (vec![2], vec![]));
    }

    #[test]
    fn matches_that_have_no_gpu_yet_count_if_there_are_no_others() {
        assert_eq!(select(&[(1, 0, ""), (2, 1, "m"), (3, 1, "m")], &[3]), (vec![2], vec![]));
    }

    #[test]
    fn a_process_that_does_not_answer_is_found_by_its_parent_or_else_reported() {
        let host = [(1, 0, ""), (2, 1, "m"), (3, 2, "?"), (4, 1, "mp"), (5, 1, "?")];
        assert_eq!(select(&host, &[]), (vec![2, 4], vec![5]));
    }

    #[test]
    fn the_tasks_of_every_step_but_the_askers_are_found() {
        let host =
            [(1, 0, ""), (2, 1, "s"), (3, 2, "p"), (4, 2, "mp"), (5, 1, "s"), (6, 5, "mp"), (7, 6, "mp")];
        assert_eq!(select(&host, &[7, 6, 5, 1]), (vec![3, 4], vec![]));
    }
}
