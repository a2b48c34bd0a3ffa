//! The flags with which `why` looks at other hosts.

use clap::Args;

use crate::cli::hosts::launchers::{self, Via};
use crate::cli::hosts::list::{self, HostList};

#[derive(Args)]
#[command(next_help_heading = "Other hosts")]
#[group(id = "host_flags")]
pub struct Hosts {
    /// Look at the processes of --match or --all on these hosts, such as a,b or node[01-16], through ssh
    #[arg(long, value_name = "HOST,...", value_parser = list::parse, conflicts_with_all = ["pids", "command", "files", "slurm", "kill", "user"])]
    pub on: Vec<HostList>,
    /// Reach each of --on by this command instead, such as 'kubectl exec -i {} --'
    #[arg(long, value_name = "'COMMAND {}'", value_parser = launchers::via, requires = "on")]
    pub via: Option<Via>,
    /// Look at this Slurm job on all its nodes, through srun --overlap
    #[arg(long, value_name = "JOBID", value_parser = job_id, conflicts_with_all = ["kill", "user"])]
    pub slurm: Option<String>,
    /// The most hosts to look at at once
    #[arg(long, value_name = "NUMBER", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    pub fan_out: u16,
    /// Look on behalf of a cuspy on another host, which judges the trace
    #[arg(long, hide = true)]
    pub for_other_host: bool,
}

impl Hosts {
    pub fn are_named(&self) -> bool {
        !self.for_other_host && (!self.on.is_empty() || self.slurm.is_some())
    }
}

/// `123`, `123_4` for a task of an array, or `123+1` for a part of a heterogeneous job.
fn job_id(text: &str) -> Result<String, String> {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
    match text.trim() {
        id if id.splitn(2, ['_', '+']).all(is_number) => Ok(id.into()),
        _ => Err("expected a job's id as squeue lists it, such as 4711".into()),
    }
}
