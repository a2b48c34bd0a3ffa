//! Works out why the kernel keeps cuspy from a process, and what lifts that.

use std::{fs, io, os::unix::fs::MetadataExt};

use nix::unistd::geteuid;

use crate::{Refusal, proc, ptrace};

/// Works out why `pid` could not be read or seized.
#[unsafe(export_name = "cuspy_explain_refusal")]
pub fn explain(pid: u32) -> Refusal {
    let new = |cause: String, remedy: &str| Refusal { cause, remedy: remedy.into() };
    let status = proc::status(pid);
    let own = proc::status(std::process::id());
    let may_trace_any = own.as_ref().is_some_and(|own| own.capeff & (1 << CAP_SYS_PTRACE) != 0);
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (&status, yama.trim()) {
        (Some(status), _) if status.tracerpid != 0 && !is_own_helper(status.tracerpid as u32) => {
            traced_by(pid, status.tracerpid as u32)
        }
        (_, "3") => new(
            "Yama forbids ptrace on this host (kernel.yama.ptrace_scope is 3)".into(),
            "Only a reboot lifts that; eBPF still works for root",
        ),
        (Some(status), _) if !may_trace_any && status.euid != geteuid().as_raw() => new(
            format!("process {pid} belongs to user {}", status.euid),
            "Run cuspy as that user or with sudo; in a container, add `--cap-add SYS_PTRACE`",
        ),
        (Some(status), _) if !may_trace_any && !is_dumpable(pid, status.euid) => new(
            format!("process {pid} is not dumpable, which closes it to a tracer without CAP_SYS_PTRACE"),
            "Run cuspy with sudo; in a container, add `--cap-add SYS_PTRACE`",
        ),
        (_, scope @ ("1" | "2")) if !may_trace_any => new(
            format!("Yama keeps this user from process {pid} (kernel.yama.ptrace_scope is {scope})"),
            "Run cuspy with sudo, or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`",
        ),
        _ if !may_trace_any => new(
            format!("process {pid} is closed to a tracer without CAP_SYS_PTRACE"),
            "Run cuspy with sudo; in a container, add `--cap-add SYS_PTRACE`",
        ),
        _ => new(
            format!("a security policy (seccomp, AppArmor or SELinux) keeps cuspy from process {pid}"),
            "Run cuspy outside that policy, for instance on the container's host",
        ),
    }
}

/// Explains a failure that is cuspy's own, and says nothing about the process.
pub(crate) fn own_failure(pid: u32, error: &io::Error) -> Refusal {
    let (cause, remedy) = match error.raw_os_error() {
        Some(libc::EMFILE) => {
            ("cuspy has run out of file descriptors".into(), "Raise the hard limit of `ulimit -n`")
        }
        Some(libc::ENFILE) => ("the host has run out of file descriptors".into(), "Raise fs.file-max"),
        Some(libc::ENOMEM) => ("cuspy has run out of memory".into(), "Free some, or raise `ulimit -v`"),
        Some(libc::EFBIG) => (
            "cuspy's buffer is over the limit on a file's size".into(),
            "Raise `ulimit -f`, or give a smaller --buffer",
        ),
        Some(libc::EAGAIN) => {
            ("cuspy cannot start a thread".into(), "Raise `ulimit -u`, or the cgroup's pids.max")
        }
        _ => (format!("a system call of cuspy's failed with \"{error}\""), "Try again"),
    };
    Refusal { cause: format!("{cause}, so it cannot look into process {pid}"), remedy: remedy.into() }
}

/// Explains a failure to read a process that has not ended.
pub(crate) fn from_error(pid: u32, error: &io::Error) -> Refusal {
    if error.kind() == io::ErrorKind::PermissionDenied { explain(pid) } else { own_failure(pid, error) }
}

/// The kernel gives root the files in /proc of a process that is not dumpable.
fn is_dumpable(pid: u32, euid: u32) -> bool {
    !fs::metadata(format!("/proc/{pid}/mem")).is_ok_and(|file| file.uid() != euid)
}

/// Whether `tracer` is this process, or the helper that it started.
fn is_own_helper(tracer: u32) -> bool {
    let own = std::process::id();
    tracer == own
        || proc::status(tracer).is_some_and(|status| is_helper(&status) && status.ppid as u32 == own)
}

/// Refuses eBPF a process that has another cuspy's breakpoints. The kernel would take their traps for
/// uprobe hits, and the other cuspy would miss every call without knowing it.
pub(crate) fn by_rival(pid: u32) -> Option<Refusal> {
    let tracer = proc::status(pid)?.tracerpid as u32;
    has_breakpoints(tracer).then(|| traced_by(pid, tracer))
}

fn traced_by(pid: u32, tracer: u32) -> Refusal {
    let who = match proc::status(tracer) {
        Some(helper) if is_helper(&helper) => {
            format!("cuspy[{}], through its helper {}[{tracer}]", helper.ppid, helper.name)
        }
        other => format!("{}[{tracer}]", other.map(|it| it.name).unwrap_or_default().escape_debug()),
    };
    let remedy = if has_breakpoints(tracer) {
        "No other probe can share a function with its breakpoints: end that cuspy first, or read its trace"
    } else {
        "A process has one ptrace tracer at a time: end that tracer, or use eBPF by running as root"
    };
    Refusal { cause: format!("process {pid} is already traced by {who}"), remedy: remedy.into() }
}

fn is_helper(status: &procfs::process::Status) -> bool {
    status.name.as_bytes() == ptrace::NAME.to_bytes()
}

/// Whether `tracer` is a ptrace helper that owns breakpoints. A helper that is only a gate opens no memory.
fn has_breakpoints(tracer: u32) -> bool {
    let descriptors = || fs::read_dir(format!("/proc/{tracer}/fd")).into_iter().flatten().flatten();
    proc::status(tracer).is_some_and(|status| is_helper(&status))
        && descriptors().any(|entry| fs::read_link(entry.path()).is_ok_and(|file| file.ends_with("mem")))
}

const CAP_SYS_PTRACE: u32 = 19;
