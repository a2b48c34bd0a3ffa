//! Reads a process's place in its job from the variables that launchers set.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// No job is larger, so a greater number is something else's.
const MAX_RANKS: u32 = 1 << 24;

/// A process's place in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// From 0.
    pub rank: u32,
    /// How many ranks the job has, if the launcher says.
    pub size: Option<u32>,
}

/// The variables of one launcher.
struct Launcher {
    rank: &'static str,
    /// The first that is set counts.
    size: &'static [&'static str],
    /// Together they tell one job from another.
    job: &'static [&'static str],
}

const TORCHRUN: Launcher =
    Launcher { rank: "RANK", size: &["WORLD_SIZE"], job: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"] };
const MPI: [Launcher; 2] = [
    Launcher { rank: "OMPI_COMM_WORLD_RANK", size: &["OMPI_COMM_WORLD_SIZE"], job: &["PMIX_NAMESPACE"] },
    Launcher { rank: "PMI_RANK", size: &["PMI_SIZE"], job: &["PMI_JOBID"] },
];
const OUTERMOST: [Launcher; 2] = [
    Launcher {
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    Launcher { rank: "PMIX_RANK", size: &[], job: &["PMIX_NAMESPACE"] },
];

type Variables = BTreeMap<String, String>;

/// Whether a rank is read from the variable.
pub fn is_rank_variable(name: &str) -> bool {
    let mut launchers = MPI.iter().chain(&OUTERMOST).chain([&TORCHRUN]);
    launchers.any(|it| it.rank == name || it.size.contains(&name) || it.job.contains(&name))
}

impl Launcher {
    fn read(&self, variables: &Variables) -> Option<(&Self, Rank)> {
        let number = |name: &&str| variables.get(*name)?.trim().parse().ok().filter(|&it| it <= MAX_RANKS);
        let rank = number(&self.rank)?;
        Some((self, Rank { rank, size: self.size.iter().find_map(number).filter(|&size| size > rank) }))
    }

    /// A process inherits the variables of every launcher above it, as of `srun` above `torchrun`.
    fn innermost(variables: &Variables) -> Option<(&'static Self, Rank)> {
        let mpi = MPI.iter().find_map(|launcher| launcher.read(variables));
        // Cluster managers give `RANK` to a whole host, on which `mpirun` then starts more processes.
        let torchrun = TORCHRUN.read(variables).filter(|(_, own)| {
            variables.contains_key("TORCHELASTIC_RUN_ID") || mpi.is_none_or(|(_, mpi)| mpi.size <= own.size)
        });
        torchrun.or(mpi).or_else(|| OUTERMOST.iter().find_map(|launcher| launcher.read(variables)))
    }
}

impl Rank {
    /// The variables that give a rank, for a message.
    pub const VARIABLES: &str = "OMPI_COMM_WORLD_RANK, PMI_RANK, PMIX_RANK, SLURM_PROCID and RANK";

    /// What the innermost launcher says in this environment.
    pub fn of(variables: &Variables) -> Option<Rank> {
        Launcher::innermost(variables).map(|(_, rank)| rank)
    }

    /// That of the running process, which a command that it starts inherits.
    pub fn own() -> Option<Rank> {
        let as_text = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Rank::of(&as_text.collect())
    }

    /// Text that is the same for all ranks of a job. Different jobs may share it too.
    pub fn job_of(variables: &Variables) -> Option<String> {
        let (launcher, _) = Launcher::innermost(variables)?;
        let values = launcher.job.iter().map(|name| variables.get(*name).map_or("", String::as_str));
        Some(std::iter::once(launcher.rank).chain(values).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> Variables {
        let pairs = text.split_whitespace().filter_map(|entry| entry.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn rank(text: &str) -> Option<(u32, Option<u32>)> {
        assert!(variables(text).keys().all(|name| is_rank_variable(name)), "{text}");
        Rank::of(&variables(text)).map(|Rank { rank, size }| (rank, size))
    }

    #[test]
    fn each_launcher_is_read() {
        for text in [
            "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=2",
            "PMI_RANK=2 PMI_SIZE=4",
            "SLURM_PROCID=2 SLURM_NTASKS=4",
            "SLURM_PROCID=2 SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=4",
            "RANK=2 WORLD_SIZE=4",
        ] {
            assert_eq!(rank(text), Some((2, Some(4))), "{text}");
        }
        assert_eq!(rank("PMIX_RANK=2"), Some((2, None)));
    }

    #[test]
    fn the_innermost_launcher_wins() {
        for text in [
            "SLURM_PROCID=1 SLURM_NTASKS=2 PMI_RANK=1 PMI_SIZE=2 RANK=5 WORLD_SIZE=8",
            "SLURM_PROCID=0 SLURM_NTASKS=16 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8",
            "RANK=0 WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8",
            "PMI_RANK=1 PMI_SIZE=16 RANK=5 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=none",
        ] {
            assert_eq!(rank(text), Some((5, Some(8))), "{text}");
        }
    }

    #[test]
    fn what_is_no_rank_is_passed_over() {
        for text in ["", "RANK=", "RANK=-1", "RANK=captain", "WORLD_SIZE=4", "PMI_RANK=4000000000"] {
            assert_eq!(rank(text), None, "{text}");
        }
        assert_eq!(rank("RANK=x SLURM_PROCID=3"), Some((3, None)));
        assert_eq!(rank("RANK=4 WORLD_SIZE=4"), Some((4, None)));
    }

    #[test]
    fn jobs_are_told_apart() {
        let job = |text| Rank::job_of(&variables(text));
        assert_eq!(job("SLURM_PROCID=0 SLURM_JOB_ID=7"), job("SLURM_PROCID=1 SLURM_JOB_ID=7"));
        assert_ne!(job("SLURM_PROCID=0 SLURM_JOB_ID=7"), job("SLURM_PROCID=1 SLURM_JOB_ID=8"));
        assert_ne!(job("RANK=0"), job("PMI_RANK=1"));
    }
}
