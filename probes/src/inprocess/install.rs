//! Puts the agent into a file that the loader can map, and opens the socket that it reports to.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use super::wire::Secret;
use crate::{Refusal, libraries};

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));

/// The socket's file is removed when this is dropped.
pub struct Installation {
    agent: PathBuf,
    socket: PathBuf,
    /// The agent presents the password, and the recorder the proof.
    pub password: Secret,
    pub proof: Secret,
}

fn random() -> u64 {
    RandomState::new().hash_one(0)
}

impl Installation {
    /// Takes the first temporary folder whose file system may hold code.
    pub fn new() -> Result<(Self, UnixListener), Refusal> {
        libraries::in_temporary_folder(Self::in_folder).map_err(|failures| Refusal {
            cause: format!("cuspy has nowhere to put its agent ({failures})"),
            remedy: "Set TMPDIR to a folder that can be written to, and is not mounted noexec".into(),
        })
    }

    fn in_folder(folder: &Path) -> io::Result<(Self, UnixListener)> {
        let agent = libraries::write(folder, cuspy_symbols::agent::FILE_PREFIX, AGENT)?;
        let socket = folder.join(format!("{:016x}.socket", random()));
        let listener = UnixListener::bind(&socket)?;
        let [password, proof] = [(); 2].map(|()| [random(), random()]);
        let installation = Installation { agent, socket, password, proof };
        fs::set_permissions(&installation.socket, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        Ok((installation, listener))
    }

    /// The variables that load the agent into a command, as agent/environment.h reads them.
    pub fn variables(&self) -> Vec<OsString> {
        let mut preload = OsString::from("LD_PRELOAD=");
        if let Some(own) = std::env::var_os("LD_PRELOAD") {
            preload.extend([own, ":".into()]);
        }
        preload.push(&self.agent);
        let words = [self.password, self.proof].concat().into_iter().chain([0]);
        let mut settings = OsString::from("CUSPY_AGENT=");
        settings.extend(words.map(|word| OsString::from(format!("{word:016x}"))));
        settings.push(&self.socket);
        vec![preload, settings]
    }

    pub fn touch(&self) {
        libraries::touch(&self.agent);
    }

    pub fn remove_socket(&self) {
        let _ = fs::remove_file(&self.socket);
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        self.remove_socket();
    }
}
