//! Finds the processes that have a GPU open, and the facts that show who started them.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use procfs::FromRead;
use procfs::process::Stat;

use super::kernel::status_field;
use super::target::environment;
use crate::loader::View;

/// The flag of a process that has forked and not called `exec` since.
const PF_FORKNOEXEC: u32 = 0x40;

#[derive(Debug, Default)]
pub(super) struct Scan {
    pub(super) holders: Vec<Holder>,
    /// How many processes do not let cuspy see their files.
    pub(super) hidden: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) name: String,
    pub(super) group: u32,
    pub(super) session: u32,
    /// Where its main stack begins, if cuspy may read that. A fork keeps the address, and each `exec` randomises it.
    pub(super) stack: Option<u64>,
}

/// A process with `/dev/nvidia*` open.
#[derive(Clone, Debug, Default)]
pub(super) struct Holder {
    pub(super) process: Process,
    pub(super) parent: Process,
    pub(super) files: Vec<String>,
    /// Whether it is a fork that has not called `exec`.
    pub(super) forked: bool,
    /// Whether the parent is the first process of a PID namespace, which adopts all orphans there.
    pub(super) parent_is_init: bool,
    pub(super) group_leader_lives: bool,
    /// Whether its input is `/dev/null`.
    pub(super) no_input: bool,
    /// Whether it also discards its output or has `/` as its working directory, as daemons do.
    pub(super) detached: bool,
    /// Whether Python's `multiprocessing` or `torchrun` started it.
    pub(super) launched_as_worker: bool,
}

pub(super) fn scan(host: &View) -> io::Result<Scan> {
    let mut scan = Scan::default();
    let entries = fs::read_dir(host.host("proc"))?.map_while(Result::ok);
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()) {
        match gpu_files(&host.host(&format!("proc/{pid}/fd"))) {
            Ok(files) if !files.is_empty() && pid != std::process::id() => {
                scan.holders.extend(holder(host, pid, files));
            }
            // A kernel thread has no memory and no files.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                scan.hidden += usize::from(status_field(host, &pid.to_string(), "VmSize").is_some());
            }
            _ => {}
        }
    }
    scan.holders.sort_by_key(|holder| holder.process.pid);
    Ok(scan)
}

fn gpu_files(descriptors: &Path) -> io::Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in crate::shortage::noted(fs::read_dir(descriptors))?.map_while(Result::ok) {
        match fs::read_link(entry.path()) {
            Ok(path) => {
                files.extend(path.to_str().filter(|it| it.starts_with("/dev/nvidia")).map(str::to_owned))
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
            Err(_) => {}
        }
    }
    files.sort();
    files.dedup();
    Ok(files)
}

fn stat(host: &View, pid: u32) -> Option<Stat> {
    Stat::from_read(host.host_text(&format!("proc/{pid}/stat"))?.as_bytes()).ok()
}

fn process(stat: Stat) -> Process {
    let [pid, group, session] = [stat.pid, stat.pgrp, stat.session].map(i32::cast_unsigned);
    Process { pid, name: stat.comm, group, session, stack: Some(stat.startstack).filter(|&start| start != 0) }
}

/// None if the process has ended, or if cuspy cannot see its parent.
fn holder(host: &View, pid: u32, files: Vec<String>) -> Option<Holder> {
    let own = stat(host, pid)?;
    let parent = process(stat(host, own.ppid.cast_unsigned())?);
    let forked = own.flags & PF_FORKNOEXEC != 0;
    let process = process(own);
    let leads_to = |link: &str, path: &str| {
        fs::read_link(host.host(&format!("proc/{pid}/{link}"))).is_ok_and(|target| target == Path::new(path))
    };
    let no_input = leads_to("fd/0", "/dev/null");
    let inner_parent = status_field(host, &parent.pid.to_string(), "NSpid").unwrap_or_default();
    // These two reads need the process's memory and can block, so they are made only if it may have been adopted.
    let launched_as_worker = !forked
        && super::orphans::only_adopts(&parent.name)
        && (host
            .host_text(&format!("proc/{pid}/cmdline"))
            .is_some_and(|it| it.contains("\0--multiprocessing-fork"))
            || environment(host, pid).is_ok_and(|env| env.contains_key("TORCHELASTIC_RUN_ID")));
    Some(Holder {
        files,
        forked,
        parent_is_init: parent.pid == 1 || inner_parent.split_whitespace().last() == Some("1"),
        group_leader_lives: process.group == 0 || stat(host, process.group).is_some_and(|it| it.state != 'Z'),
        no_input,
        detached: no_input && (leads_to("fd/1", "/dev/null") || leads_to("cwd", "/")),
        launched_as_worker,
        process,
        parent,
    })
}
