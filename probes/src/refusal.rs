//! Works out why the kernel keeps cuspy from a process, and what lifts that.

use std::fs;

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
        (Some(status), _) if status.tracerpid != 0 => traced_by(pid, status.tracerpid as u32),
        (_, "3") => new(
            "Yama forbids ptrace on this host (kernel.yama.ptrace_scope is 3)".into(),
            "Only a reboot lifts that; eBPF still works for root",
        ),
        (Some(status), _) if !may_trace_any && status.euid != geteuid().as_raw() => new(
            format!("process {pid} belongs to user {}", status.euid),
            "Run cuspy as that user or with sudo; in a container, add `--cap-add SYS_PTRACE`",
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
