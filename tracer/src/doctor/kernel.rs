//! What the kernel's settings and cuspy's privileges allow. Only trying a back end settles whether it works, so an
//! obstacle to only one back end is a note and not a failure.

use super::{Check, Status};
use crate::loader::View;

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;
/// The first kernel with attach cookies.
const EBPF_KERNEL: (u32, u32) = (5, 15);

fn without_ebpf() -> &'static str {
    match cuspy_probes::is_ported(cuspy_probes::AnyBackend::Ptrace) {
        true => "The in-process and ptrace back ends work without it.",
        false => "The in-process back end and snapshots work without it.",
    }
}

pub(super) fn checks(host: &View) -> Vec<Check> {
    vec![version(host), btf(host), privileges(host), lockdown(host), yama(host)]
}

fn version(host: &View) -> Check {
    let release = host.host_text("proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
    match numbers.next().zip(numbers.next()) {
        Some(version) if version >= EBPF_KERNEL => {
            Check::new("kernel", Status::Ok, format!("Linux {release}"))
        }
        Some(_) => Check::new(
            "kernel",
            Status::Note,
            format!("Linux {release} may be too old for the eBPF back end"),
        )
        .fix(format!("eBPF needs 5.15, or a kernel with its features backported. {}", without_ebpf())),
        None => {
            Check::new("kernel", Status::Unknown, "The kernel's version cannot be read").fix("Mount /proc.")
        }
    }
}

fn btf(host: &View) -> Check {
    if host.host("sys/kernel/btf/vmlinux").exists() {
        return Check::new("btf", Status::Ok, "The kernel describes its own types");
    }
    Check::new("btf", Status::Note, "There is no /sys/kernel/btf/vmlinux, which the eBPF back end needs").fix(
        format!(
            "Use a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys in a container. {}",
            without_ebpf()
        ),
    )
}

/// The value of a line such as `TracerPid: 0` in a process's `status`.
pub(super) fn status_field(host: &View, process: &str, name: &str) -> Option<String> {
    let status = host.host_text(&format!("proc/{process}/status"))?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

fn capable(host: &View, capability: u32) -> bool {
    let set = status_field(host, "self", "CapEff").and_then(|set| u64::from_str_radix(&set, 16).ok());
    set.is_some_and(|set| set >> capability & 1 == 1)
}

fn privileges(host: &View) -> Check {
    let note = |summary: String, fix| Check::new("privileges", Status::Note, summary).fix(fix);
    let whole_range = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    if !host.host_text("proc/self/uid_map").is_none_or(whole_range) {
        let summary = "cuspy runs in a user namespace, where no capability is enough for eBPF";
        return note(summary.into(), format!("Run cuspy as root on the host. {}", without_ebpf()));
    }
    let admin = capable(host, CAP_SYS_ADMIN);
    let wanted = [
        ("CAP_BPF", admin || capable(host, CAP_BPF)),
        ("CAP_PERFMON", admin || capable(host, CAP_PERFMON)),
        ("CAP_SYS_PTRACE", capable(host, CAP_SYS_PTRACE)),
    ];
    let lacking: Vec<_> = wanted.iter().filter(|(_, held)| !held).map(|(name, _)| *name).collect();
    if lacking.is_empty() {
        return Check::new("privileges", Status::Ok, "cuspy may load eBPF programs and read any process");
    }
    let fix = "Run cuspy as root, or give its container these capabilities. Without them cuspy can still trace, \
               by ptrace, a command that it starts.";
    note(format!("cuspy lacks {}", lacking.join(", ")), fix.into())
}

fn lockdown(host: &View) -> Check {
    let modes = host.host_text("sys/kernel/security/lockdown").unwrap_or_default();
    let summary = match modes.split_whitespace().find_map(|mode| mode.strip_prefix('[')?.strip_suffix(']')) {
        Some("confidentiality") => {
            return Check::new(
                "lockdown",
                Status::Note,
                "Lockdown keeps eBPF programs from reading kernel memory",
            )
            .evidence([format!("/sys/kernel/security/lockdown: {modes}")])
            .fix(format!("Boot with lockdown=integrity. {}", without_ebpf()));
        }
        Some("none") => "The kernel is not locked down".to_owned(),
        Some(mode) => format!("Lockdown is at \"{mode}\", which allows tracing"),
        None => "The kernel shows no lockdown".to_owned(),
    };
    Check::new("lockdown", Status::Ok, summary)
}

pub(super) fn yama_scope(host: &View) -> Option<u32> {
    host.host_text("proc/sys/kernel/yama/ptrace_scope")?.parse().ok()
}

fn yama(host: &View) -> Check {
    let check = |status, summary: &str| Check::new("yama", status, summary);
    let fix = "Run cuspy as root, or set sysctl kernel.yama.ptrace_scope=0.";
    match yama_scope(host) {
        None | Some(0) => check(Status::Ok, "Yama does not restrict ptrace"),
        Some(1 | 2) if capable(host, CAP_SYS_PTRACE) => {
            check(Status::Ok, "Yama restricts ptrace, but not for cuspy")
        }
        Some(1) => {
            check(Status::Note, "Yama (scope 1) lets cuspy read only a command that it starts").fix(fix)
        }
        Some(2) => check(Status::Failed, "Yama (scope 2) allows ptrace only with CAP_SYS_PTRACE").fix(fix),
        Some(_) => check(
            Status::Failed,
            "Yama (scope 3) forbids ptrace and the reading of stacks, even to root",
        )
        .fix(
            "Lower kernel.yama.ptrace_scope in /etc/sysctl.d and reboot; it cannot be lowered while running.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;

    use super::*;
    use Status::{Failed, Note, Ok as Fine, Unknown};

    fn statuses(files: &[(&str, &str)]) -> Vec<Status> {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let checks = checks(&View::of_folder(folder.path(), &BTreeMap::new()).unwrap());
        assert!(checks.iter().all(|check| check.status == Fine || check.fix.is_some()));
        checks.iter().map(|check| check.status).collect()
    }

    const ROOT: (&str, &str) = ("proc/self/status", "Name:\tx\nCapEff:\t000001ffffffffff\n");
    const SCOPE: &str = "proc/sys/kernel/yama/ptrace_scope";
    const RELEASE: &str = "proc/sys/kernel/osrelease";
    const LOCKDOWN: &str = "sys/kernel/security/lockdown";

    #[test]
    fn root_on_a_recent_kernel_is_fine() {
        let modes = (LOCKDOWN, "none [integrity] confidentiality\n");
        let files =
            [ROOT, (RELEASE, "6.1.0-13-amd64\n"), ("sys/kernel/btf/vmlinux", ""), modes, (SCOPE, "2\n")];
        assert_eq!(statuses(&files), [Fine; 5]);
    }

    #[test]
    fn an_obstacle_to_one_back_end_is_a_note() {
        let files = [(RELEASE, "5.4.0"), (LOCKDOWN, "none integrity [confidentiality]"), (SCOPE, "1")];
        assert_eq!(statuses(&files), [Note; 5]);
        assert_eq!(statuses(&[ROOT, ("proc/self/uid_map", "0 1000 1\n")])[2], Note);
    }

    #[test]
    fn an_obstacle_to_every_back_end_is_a_failure() {
        assert_eq!(statuses(&[(SCOPE, "2")]), [Unknown, Note, Note, Fine, Failed]);
        assert_eq!(statuses(&[ROOT, (SCOPE, "3")])[4], Failed);
    }
}
