//! The files of /proc that never wait for the process they describe.

use std::fs;

use procfs::{FromRead, process::Stat, process::Status};
use rustc_hash::FxHashMap;

/// A name may hold any bytes, which the parsers would refuse.
fn parse<T: FromRead>(id: u32, file: &str) -> Option<T> {
    let bytes = fs::read(format!("/proc/{id}/{file}")).ok()?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// The status of a process or a thread.
pub fn status(id: u32) -> Option<Status> {
    parse(id, "status")
}

fn stat(id: u32) -> Option<Stat> {
    parse(id, "stat")
}

/// When the process started, if it still lives. With its id, this names it for good.
pub fn started(pid: u32) -> Option<u64> {
    // The main thread is a zombie from its own exit on, while other threads may still run.
    stat(pid)
        .filter(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
        .map(|stat| stat.starttime)
}

/// Whether the thread is on a CPU or waits for one.
pub fn is_running(tid: u32) -> bool {
    parse::<Stat>(tid, &format!("task/{tid}/stat")).is_some_and(|stat| stat.state == 'R')
}

/// The number of pages mapped, which changes when a library is loaded.
pub fn size(pid: u32) -> Option<u64> {
    fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').next()?.parse().ok()
}

fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn processes() -> Vec<u32> {
    numbers_in("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

/// The living descendants of `roots`, each with its parent and after it. cuspy and its helpers are left out.
pub fn descendants(roots: &[u32]) -> Vec<(u32, u32)> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for pid in processes().into_iter().filter(|&pid| pid != std::process::id() && !roots.contains(&pid)) {
        if let Some(stat) = stat(pid).filter(|stat| stat.state != 'Z') {
            children.entry(stat.ppid as u32).or_default().push(pid);
        }
    }
    let (mut found, mut parents) = (Vec::new(), roots.to_vec());
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            found.push((child, parent));
            parents.push(child);
        }
    }
    found
}

/// Whether the ids in /proc are those of this process's PID namespace.
pub fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == std::process::id().to_string().as_str())
}

/// Whether the process has a seccomp filter.
pub fn may_have_seccomp_filter(pid: u32) -> bool {
    status(pid).is_some_and(|status| status.seccomp > Some(0))
}

/// Whether the processor checks this process's return addresses, so that replacing one would kill it.
pub fn has_shadow_stack(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    status.lines().any(|line| line.starts_with("x86_Thread_features:") && line.contains("shstk"))
}
