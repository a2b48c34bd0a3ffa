//! The commands that reach the hosts: ssh, srun, or the user's own.
//!
//! Some launchers pass their arguments to a shell on the host, and some do not. So the only word that goes through a
//! launcher is `sh`, and that shell reads its script from standard input.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::list;

/// One host, and the command that runs `sh` on it.
pub struct Host {
    pub name: String,
    pub command: Command,
    /// The flag that says which processes to look at there.
    pub target: String,
}

/// The words of `--via`.
#[derive(Clone)]
pub struct Via(Vec<String>);

pub fn via(text: &str) -> Result<Via, String> {
    let words = shlex::split(text).ok_or("a quotation mark is not closed")?;
    if !words.iter().any(|word| word.contains("{}")) {
        return Err("put {} where the host's name goes, as in 'kubectl exec -i {} --'".into());
    }
    Ok(Via(words))
}

pub fn by_name(names: Vec<String>, via: Option<&Via>, target: &str) -> Vec<Host> {
    // Nobody could answer the prompts of many hosts at once.
    let ssh = Via(["ssh", "-T", "-o", "BatchMode=yes", "{}"].map(String::from).into());
    let host = |name: String| {
        let mut words = via.unwrap_or(&ssh).0.iter().map(|word| word.replace("{}", &name));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).arg("sh");
        Host { name, command, target: target.into() }
    };
    names.into_iter().map(host).collect()
}

/// Each node gets a step of its own, since a step over all nodes fails as a whole if one of them is down.
pub fn of_slurm_job(job: &str) -> Result<Vec<Host>> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--states=all", "--format=%A %T %N", &format!("--jobs={job}")]);
    let output = squeue
        .stdin(Stdio::null())
        .output()
        .context("cannot run squeue. Use --slurm where Slurm's commands work")?;
    ensure!(
        output.status.success(),
        "squeue cannot find job {job}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let (mut hosts, mut other_state) = (Vec::new(), None);
    // An array or a heterogeneous job has a line for each part.
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [id, "RUNNING", nodes] => {
                let nodes = list::parse(nodes)
                    .map_err(anyhow::Error::msg)
                    .context("cannot read squeue's list of nodes")?;
                hosts.extend(nodes.0.into_iter().map(|node| step(id, node)));
            }
            [_, state, ..] => other_state = Some(state.to_lowercase()),
            _ => {}
        }
    }
    match other_state {
        _ if !hosts.is_empty() => Ok(hosts),
        Some(state) => bail!("job {job} is {state}, and not running"),
        None => bail!("squeue does not list job {job}"),
    }
}

fn step(job: &str, node: String) -> Host {
    let mut command = Command::new("srun");
    command.args([format!("--jobid={job}"), format!("--nodelist={node}")]);
    command.args([
        "--overlap",
        "--nodes=1",
        "--ntasks=1",
        "--cpu-bind=none",
        "--mpi=none",
        "--job-name=cuspy",
    ]);
    command.args(["--chdir=/", "--quiet", "sh"]);
    // Inside an allocation, these would give the step that allocation's shape.
    let is_kept =
        |name: &str| ["SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT"].iter().any(|it| name.starts_with(it));
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("SLURM_") && !is_kept(name)) {
            command.env_remove(name);
        }
    }
    Host { name: node, command, target: format!("--slurm={job}") }
}

/// Runs cuspy with `arguments`. A cuspy at this one's path comes first, since hosts often share their home folders and a
/// shell that is not interactive has a short PATH.
pub fn script(arguments: &[String]) -> Result<String> {
    let own = std::env::current_exe().context("cannot find cuspy's own path")?;
    let own = own.to_string_lossy();
    let missing = format!("cuspy is neither at {own} nor in PATH there");
    let [own, missing] = [&*own, &missing].map(shlex::try_quote);
    let (own, missing, arguments) = (own?, missing?, shlex::try_join(arguments.iter().map(String::as_str))?);
    Ok(format!(
        "cuspy={own}; [ -x \"$cuspy\" ] || cuspy=$(command -v cuspy) || {{ printf '%s\\n' {missing} >&2; exit 127; }}\n\
         exec \"$cuspy\" {arguments} </dev/null\n"
    ))
}
