//! Starts a command, and lets the back end get ready between its fork and its exec.

use std::io::{self, Read, Write};
use std::os::{fd::AsRawFd, unix::process::CommandExt};
use std::process::{Child, Command};
use std::{ffi::OsString, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{self, Gid, Uid};

use crate::Error;

/// A command to trace from its start. It shares cuspy's terminal, process group and standard streams.
#[derive(Debug)]
pub struct Launch {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// Whom to run it as, if not as cuspy's own user.
    pub user: Option<User>,
    /// The signals that cuspy was started with ignored, as under `nohup`. The command ignores them too.
    pub ignored_signals: Vec<Signal>,
}

/// An account to run a command as.
#[derive(Clone, Debug)]
pub struct User {
    /// Its entry in the user database.
    pub account: unistd::User,
    /// All its groups.
    pub groups: Vec<Gid>,
}

/// The limit on open files that cuspy was started with.
#[derive(Clone, Copy)]
pub(crate) struct FileLimit(u64, u64);

impl FileLimit {
    /// Each traced process costs descriptors, so cuspy raises its soft limit to the hard limit.
    pub fn raise() -> Option<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok()?;
        Some(FileLimit(soft, hard))
    }
}

/// A forked child that waits to exec. If cuspy dies meanwhile, it goes on untraced.
pub(crate) struct Paused {
    pub pid: u32,
    program: String,
    go: io::PipeWriter,
    /// `Command::spawn` returns only after the exec.
    spawn: thread::JoinHandle<io::Result<Child>>,
}

impl Launch {
    pub(crate) fn fork(&self, file_limit: Option<FileLimit>) -> Result<Paused, Error> {
        let program = self.argv.first().cloned().unwrap_or_default();
        let name = program.to_string_lossy().into_owned();
        let failed = |why| Error::Launch { program: name.clone(), why };
        let (mut forked, mut announce) = io::pipe().map_err(failed)?;
        let (mut wait, go) = io::pipe().map_err(failed)?;
        let (go_fd, tracer) = (go.as_raw_fd(), std::process::id());

        let mut command = Command::new(program);
        command.args(self.argv.iter().skip(1));
        if let Some(User { account, .. }) = &self.user {
            command.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
        }
        let identity =
            self.user.as_ref().map(|user| (user.account.uid, user.account.gid, user.groups.clone()));
        let ignored = self.ignored_signals.clone();
        let prepare = move || {
            // SAFETY: this is the child's copy of the descriptor, and nothing in the child uses it again.
            // Yama lets the named process and its descendants trace this one; without Yama the call fails.
            unsafe {
                libc::close(go_fd);
                libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(tracer), 0, 0, 0);
            }
            for &ignored in &ignored {
                // SAFETY: ignoring a signal runs no code.
                unsafe { signal(ignored, SigHandler::SigIgn)? };
            }
            if let Some(FileLimit(soft, hard)) = file_limit {
                setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            }
            announce.write_all(&std::process::id().to_ne_bytes())?;
            let mut verdict = [GO];
            let _ = wait.read_exact(&mut verdict);
            if verdict != [GO] {
                return Err(io::Error::from_raw_os_error(libc::ECANCELED));
            }
            identity.as_ref().map_or(Ok(()), |(uid, gid, groups)| become_user(*uid, *gid, groups))
        };
        // SAFETY: the closure makes system calls only, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };

        let spawn = thread::spawn(move || command.spawn());
        let mut pid = [0; 4];
        match forked.read_exact(&mut pid) {
            Ok(()) => Ok(Paused { pid: u32::from_ne_bytes(pid), program: name, go, spawn }),
            Err(error) => Err(failed(spawn.join().ok().and_then(Result::err).unwrap_or(error))),
        }
    }
}

const GO: u8 = 1;

fn become_user(uid: Uid, gid: Gid, groups: &[Gid]) -> io::Result<()> {
    if uid != unistd::geteuid() {
        unistd::setgroups(groups)?;
        unistd::setgid(gid)?;
        unistd::setuid(uid)?;
    }
    Ok(())
}

impl Paused {
    pub fn exec(self) -> Result<Child, Error> {
        self.answer(GO)
    }

    pub fn cancel(self) {
        let _ = self.answer(0);
    }

    fn answer(mut self, verdict: u8) -> Result<Child, Error> {
        // If the child has been killed, the spawning thread says so.
        let _ = self.go.write_all(&[verdict]);
        let child =
            self.spawn.join().unwrap_or_else(|_| Err(io::Error::other("the launching thread panicked")));
        child.map_err(|why| Error::Launch { program: self.program, why })
    }
}
