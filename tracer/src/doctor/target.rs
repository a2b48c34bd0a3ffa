//! The process that `doctor` was asked about. It is never stopped or attached to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};

use cuspy_symbols::space::{AddressSpace, Modules};

use super::kernel::{status_field, yama_scope};
use super::{Check, Status};
use crate::loader::View;

pub(super) fn view(host: &View, pid: u32) -> io::Result<View> {
    let env = environment(host, pid)?;
    View::of_process(pid, &AddressSpace::read(pid, &Modules::default(), None)?, &env)
}

/// The variables that a process started with.
pub(super) fn environment(host: &View, pid: u32) -> io::Result<BTreeMap<String, String>> {
    let bytes = through_any_thread(host, pid, |task| fs::read(host.host(&format!("{task}/environ"))))?;
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    Ok(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// A main thread that has ended before the others no longer leads to the process's memory.
fn through_any_thread<T>(host: &View, pid: u32, read: impl Fn(&str) -> io::Result<T>) -> io::Result<T> {
    let tasks = fs::read_dir(host.host(&format!("proc/{pid}/task")))?.map_while(Result::ok);
    let mut tasks = tasks.map(|task| format!("{pid}/task/{}", task.file_name().display()));
    let is_live = |task: &String| status_field(host, task, "VmSize").is_some();
    read(&format!("proc/{}", tasks.find(is_live).ok_or(ErrorKind::NotFound)?))
}

pub(super) fn ptrace(host: &View, pid: u32) -> io::Result<Check> {
    let process = pid.to_string();
    // The kernel guards this file by the same test as an attach, security modules included.
    match through_any_thread(host, pid, |task| File::open(host.host(&format!("{task}/mem")))) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(refused(host, &process)),
        result => drop(result?),
    }
    let Some(tracer) = status_field(host, &process, "TracerPid").filter(|tracer| tracer != "0") else {
        return Ok(Check::new("ptrace", Status::Ok, format!("cuspy may read and trace process {pid}")));
    };
    let name = status_field(host, &tracer, "Name").unwrap_or_default();
    Ok(Check::new("ptrace", Status::Note, format!("{name}[{tracer}] already traces process {pid}"))
        .fix("A process has one tracer at a time. Detach the other tracer, or use the eBPF back end."))
}

fn refused(host: &View, process: &str) -> Check {
    let uid = |process| Some(status_field(host, process, "Uid")?.split_whitespace().next()?.to_owned());
    let (theirs, ours) = (uid(process).unwrap_or_default(), uid("self").unwrap_or_default());
    let why = match yama_scope(host) {
        _ if theirs != ours => format!("it runs as user {theirs}, and cuspy as user {ours}"),
        Some(scope @ 1..) => format!("kernel.yama.ptrace_scope is {scope}"),
        _ => "it has changed its privileges or is not dumpable, or a security module protects it".to_owned(),
    };
    Check::new("ptrace", Status::Failed, format!("cuspy may not read or trace process {process}"))
        .evidence([why])
        .fix("Run cuspy as root, and in a container with CAP_SYS_PTRACE. Or start the program under cuspy.")
}
