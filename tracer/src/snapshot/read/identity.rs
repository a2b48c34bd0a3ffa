//! Reads a process's identity. Traces get passed around, so only the variables on an allow list are kept.

use std::io;

use super::cgroup;
use super::proc::{self, Fields, Stat};
use crate::job::is_rank_variable;
use crate::snapshot::Identity;

const MAX_CMDLINE: usize = 4096;
const MAX_ENVIRONMENT: u64 = 2 << 20;
const MAX_VALUE: usize = 16 << 10;

const PREFIXES: &[&str] = &["CUDA", "NVIDIA_", "NCCL_"];
const LOADER: &[&str] = &["LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT"];
/// Launchers' variables, besides those that a rank is read from.
#[rustfmt::skip]
const RANKS: &[&str] = &[
    "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
    "SLURM_LOCALID", "SLURM_NODEID", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE",
];
const SECRETS: &[&str] = &["KEY", "TOKEN", "SECRET", "PASS", "PWD", "CRED", "AUTH", "COOKIE", "PRIVATE"];

/// Reads what does not need the process's memory: all but `exe`, `cmdline` and `env`.
#[unsafe(export_name = "cuspy_read_basic_identity")]
pub fn read_basic(pid: u32) -> io::Result<Identity> {
    let stat = Stat::process(pid)?;
    let status = Fields::status(pid, pid)?;
    let file = |name: &str| proc::text(format!("/proc/{pid}/{name}")).unwrap_or_default();
    Ok(Identity {
        pid,
        start_ticks: stat.start_ticks,
        name: stat.name,
        parent: stat.parent,
        uid: status.number("Uid").unwrap_or(u32::MAX),
        ns_pids: status.numbers("NSpid"),
        container: cgroup::container_by_cgroup(&file("cgroup"))
            .or_else(|| cgroup::container_by_mounts(&file("mountinfo"))),
        seccomp: status.number::<u32>("Seccomp").is_some_and(|mode| mode != 0),
        ..Identity::default()
    })
}

/// Reads everything that is permitted. This blocks for as long as a stuck thread holds the memory map's lock.
#[unsafe(export_name = "cuspy_read_identity")]
pub fn read(pid: u32) -> io::Result<Identity> {
    let basic = read_basic(pid)?;
    let live_tid = proc::living_thread(pid).unwrap_or(pid);
    let file = |name: &str, limit| proc::bytes(format!("/proc/{live_tid}/{name}"), limit).unwrap_or_default();
    let environment = file("environ", MAX_ENVIRONMENT);
    // Of two entries with one name, `getenv` finds the first.
    let env = environment.rsplit(|&byte| byte == 0).filter_map(kept_variable).collect();
    Ok(Identity {
        exe: proc::link(format!("/proc/{live_tid}/exe")).ok(),
        cmdline: arguments(&file("cmdline", MAX_CMDLINE as u64 + 1)),
        env,
        ..basic
    })
}

fn arguments(bytes: &[u8]) -> Vec<String> {
    let kept = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_CMDLINE)]);
    // A process that sets its own title pads it with zeros.
    let mut arguments: Vec<_> =
        kept.trim_end_matches('\0').split_terminator('\0').map(str::to_owned).collect();
    if bytes.len() > MAX_CMDLINE {
        arguments.push("...".to_owned());
    }
    arguments
}

pub fn is_launcher_variable(name: &str) -> bool {
    RANKS.contains(&name) || is_rank_variable(name)
}

fn kept_variable(entry: &[u8]) -> Option<(String, String)> {
    let entry = String::from_utf8_lossy(&entry[..entry.len().min(MAX_VALUE)]);
    let (name, value) = entry.split_once('=')?;
    let wanted = PREFIXES.iter().any(|it| name.starts_with(it))
        || LOADER.contains(&name)
        || is_launcher_variable(name);
    let secret = || SECRETS.iter().any(|word| name.to_ascii_uppercase().contains(word));
    (wanted && !secret()).then(|| (name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_variables_are_kept() {
        for kept in ["CUDA_VISIBLE_DEVICES=", "NCCL_DEBUG=a=b", "LD_PRELOAD=x", "RANK=3", "SLURM_PROCID=1"] {
            assert!(kept_variable(kept.as_bytes()).is_some(), "{kept}");
        }
        for dropped in ["HOME=/", "NVIDIA_API_KEY=x", "NCCL_auth=x", "SLURM_JWT=x", "RANKS=1", "CUDA"] {
            assert_eq!(kept_variable(dropped.as_bytes()), None, "{dropped}");
        }
    }

    #[test]
    fn arguments_are_bounded() {
        assert_eq!(arguments(b"a\0\0b\0\0\0"), ["a", "", "b"]);
        assert_eq!(arguments(b""), [""; 0]);
        assert_eq!(arguments(&[b'x'; MAX_CMDLINE + 1]), ["x".repeat(MAX_CMDLINE), "...".to_owned()]);
    }

    #[test]
    fn fuzz_arguments_and_variables() {
        cuspy_fuzz::bytes(
            &["python\0train.py\0\0", "NCCL_DEBUG=a=b", "CUDA_TOKEN=x", "WORLD_SIZE=8"],
            |bytes| {
                assert!(arguments(bytes).len() <= MAX_CMDLINE + 1);
                assert!(kept_variable(bytes).is_none_or(|(name, _)| !name.contains("TOKEN")));
            },
        );
    }
}
