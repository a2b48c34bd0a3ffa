//! Reads the [`Details`] that need no interpreter.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use cuspy_format::{Pid, Tid};
use cuspy_symbols::space::{AddressSpace, Module};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use super::identity::is_launcher_variable;
use super::proc::{self, Fields, Memory};
use super::variables::Variables;
use super::waits::lock_takers;
use crate::snapshot::{Details, LockedFile, Object, Snapshot, State, ThreadDetails, WaitOn};

/// The kernel keeps this many bytes of a process's name.
const NAME_BYTES: usize = 15;
const MAX_TITLE_BYTES: u64 = 128;
const MAX_VARIABLES: usize = 4096;
const MAX_VARIABLE_BYTES: usize = 256;
const MAX_PEERS: usize = 32;
/// A few batches of images need more shared memory than this. Docker gives a container 64 MiB.
const SCARCE_SHARED_BYTES: u64 = 256 << 20;

/// The entry for a thread, which is added if there is none.
pub fn thread(details: &mut Details, tid: u32) -> &mut ThreadDetails {
    let index =
        details.threads.iter().position(|thread| thread.tid.0 == tid).unwrap_or(details.threads.len());
    if index == details.threads.len() {
        details.threads.push_mut(ThreadDetails::default()).tid = Tid(tid);
    }
    &mut details.threads[index]
}

/// How long the main thread and the running threads have waited for a CPU.
pub fn read_run_delays(details: &mut Details, snapshot: &Snapshot) {
    for seen in snapshot.threads.iter().filter(|it| it.tid == snapshot.pid || it.state == State::Running) {
        let line =
            proc::text(format!("/proc/{}/task/{}/schedstat", snapshot.pid, seen.tid)).unwrap_or_default();
        thread(details, seen.tid).run_delay_ns = line.split(' ').nth(1).and_then(|word| word.parse().ok());
    }
}

/// `setproctitle` writes over the arguments and the environment, after it has pointed `environ` at a copy.
pub fn read_title_and_variables(
    details: &mut Details,
    snapshot: &Snapshot,
    space: &AddressSpace,
    symbols: &mut Variables,
    live_tid: u32,
) {
    let line = proc::bytes(format!("/proc/{live_tid}/cmdline"), MAX_TITLE_BYTES).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let (title, name) = (line.trim_end_matches(['\0', ' ']), &snapshot.threads[0].name);
    if name.len() == NAME_BYTES
        && title.len() > NAME_BYTES
        && title.starts_with(name)
        && !title.contains('\0')
    {
        details.title = Some(title.to_owned());
    }

    let (memory, exe) = (Memory(live_tid), proc::link(format!("/proc/{live_tid}/exe")).unwrap_or_default());
    let may_define = |module: &&Module| {
        module.path == *exe || module.elf.soname().is_some_and(|it| it.starts_with("libc."))
    };
    // If the executable has a copy of the variable, the C library's own stays null.
    let mut lists = (space.modules().iter().filter(may_define))
        .filter_map(|module| memory.word(symbols.environ(module)?));
    let list = lists.find(|&list| list != 0).and_then(|list| memory.up_to(list, 8 * MAX_VARIABLES));
    let entries = list.iter().flat_map(|list| list.as_chunks().0).map(|&word| u64::from_ne_bytes(word));
    // Scripts often set that variable themselves, and it changes what NCCL counts.
    let is_wanted = |name: &str| is_launcher_variable(name) || name == "CUDA_LAUNCH_BLOCKING";
    for address in entries.take_while(|&address| address != 0) {
        let bytes = memory.up_to(address, MAX_VARIABLE_BYTES).unwrap_or_default();
        let entry = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
        if let Some((name, value)) = entry.split_once('=').filter(|(name, _)| is_wanted(name)) {
            details.variables.entry(name.into()).or_insert(value.into());
        }
    }
}

/// The locks on `polled_paths`, the activity of the processes that may be waited for, and the room in `/dev/shm`.
pub fn read_surroundings(details: &mut Details, snapshot: &Snapshot, polled_paths: &[String], live_tid: u32) {
    for path in polled_paths {
        let file = fs::metadata(format!("/proc/{live_tid}/root{path}"));
        if let Some(takers) = file.ok().and_then(|file| lock_takers(file.ino())) {
            let locked = details.locked_files.push_mut(LockedFile::default());
            (locked.path, locked.holders) = (path.clone(), takers.into_iter().map(proc::peer).collect());
        }
    }

    let mut peers: BTreeSet<_> =
        details.locked_files.iter().flat_map(|it| &it.holders).map(|it| it.pid).collect();
    for wait in snapshot.threads.iter().filter_map(|thread| thread.wait.as_ref()) {
        match &wait.on {
            WaitOn::FileLock { holders, .. } => peers.extend(holders.iter().map(|peer| peer.pid)),
            WaitOn::Child { pids } => peers.extend(pids),
            WaitOn::Descriptors { descriptors, .. } => {
                let pipes = descriptors.iter().filter(|it| matches!(it.object, Object::Pipe { .. }));
                peers.extend(pipes.flat_map(|pipe| &pipe.peers).map(|peer| peer.pid));
            }
            _ => {}
        }
    }
    peers.remove(&snapshot.pid);
    let bytes = |pid: u32| {
        let io = Fields::read(format!("/proc/{pid}/io")).ok()?;
        Some((Pid(pid), io.number::<u64>("rchar")?.saturating_add(io.number("wchar")?)))
    };
    details.peer_bytes = peers.into_iter().take(MAX_PEERS).filter_map(bytes).collect();

    if !snapshot.children.is_empty()
        && let Ok(shared) = statfs(format!("/proc/{live_tid}/root/dev/shm").as_str())
        && shared.filesystem_type() == TMPFS_MAGIC
    {
        let bytes = |blocks: u64| blocks.saturating_mul(shared.block_size() as u64);
        let (free, total) = (bytes(shared.blocks_available()), bytes(shared.blocks()));
        // A file system without a limit has no blocks.
        details.scarce_shared_memory = (free < SCARCE_SHARED_BYTES && total > 0).then_some((free, total));
    }
}
