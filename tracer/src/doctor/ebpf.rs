//! Whether the eBPF back end works here, which only loading its programs settles.

use cuspy_probes::{AnyBackend, Attachment, Options, is_ported, try_ebpf};

use super::{Check, Status};

/// Tries the back end with these options. ptrace can stand in for eBPF, so a refusal is only a note.
pub fn check(options: &Options) -> Check {
    let works = |summary| Check::new("ebpf", Status::Ok, summary);
    match try_ebpf(options) {
        Ok(Attachment::Multi) => works("cuspy's BPF programs load, and uprobes attach many at a time"),
        Ok(Attachment::Classic) => works("cuspy's BPF programs load, with classic uprobes"),
        Err(error) => {
            let summary = match is_ported(AnyBackend::Ptrace) {
                true => {
                    "eBPF cannot be used, so a launched command is traced in-process, and a running one only by ptrace, which is far slower"
                }
                false => {
                    "eBPF cannot be used, so a launched command is traced in-process, and of a running one cuspy takes only snapshots"
                }
            };
            Check::new("ebpf", Status::Note, summary).fix(error.to_string())
        }
    }
}
