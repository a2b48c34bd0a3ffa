//! Gives each rank's trace a name of its own, since a launcher starts every rank with the same command line.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::Rank;

/// What `%r`, `%h` and `%p` stand for.
pub struct Recorder {
    rank: Option<Rank>,
    host: String,
    pid: u32,
}

/// Why a pattern cannot be expanded.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// The pattern has `%r`, and no launcher gave a rank.
    #[error(
        "%r stands for the rank, but none of {} holds one. Put the launcher first, as in `mpirun -n 4 cuspy record \
         ...`, or use %h and %p",
        Rank::VARIABLES
    )]
    NoRank,
    /// A `%` is followed by something else.
    #[error("a % must be followed by r (the rank), h (the host), p (cuspy's process id) or another %")]
    Unknown,
}

impl Recorder {
    /// The values for the running process.
    pub fn own() -> Self {
        Self::with_pid(std::process::id())
    }

    /// The values for the running process, except that `%p` stands for `pid`.
    #[doc(hidden)]
    pub fn with_pid(pid: u32) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        Recorder { rank: Rank::own(), host, pid }
    }

    /// Replaces `%r`, `%h`, `%p` and `%%`.
    pub fn expand(&self, pattern: &Path) -> Result<PathBuf, PatternError> {
        let (mut bytes, mut name) = (pattern.as_os_str().as_bytes().iter(), Vec::new());
        while let Some(&byte) = bytes.next() {
            if byte != b'%' {
                name.push(byte);
                continue;
            }
            name.extend(
                match bytes.next() {
                    Some(b'r') => self.rank.ok_or(PatternError::NoRank)?.rank.to_string(),
                    Some(b'h') => self.host.replace('/', "_"),
                    Some(b'p') => self.pid.to_string(),
                    Some(b'%') => "%".into(),
                    _ => return Err(PatternError::Unknown),
                }
                .bytes(),
            );
        }
        Ok(OsString::from_vec(name).into())
    }

    /// Whether the other ranks seem to have been given the same file. Rank 0 cannot tell, since a batch script has the
    /// same variables as rank 0.
    pub fn shares(&self, pattern: &Path) -> bool {
        let Some(Rank { rank: rank @ 1.., .. }) = self.rank else { return false };
        let text = pattern.to_string_lossy().replace("%%", "");
        let is_stream = text == "-" || text.starts_with("/dev/") || text.starts_with("/proc/");
        !is_stream && !["%r", "%h", "%p", &rank.to_string()].iter().any(|mark| text.contains(mark))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    fn recorder(rank: Option<u32>) -> Recorder {
        Recorder { rank: rank.map(|rank| Rank { rank, size: None }), host: "a/b".into(), pid: 77 }
    }

    #[test]
    fn every_mark_is_replaced_once() {
        let name = recorder(Some(3)).expand(Path::new("%h/job.%r.%p.%%r%%%r"));
        assert_eq!(name, Ok("a_b/job.3.77.%r%3".into()));
        let not_text = Path::new(OsStr::from_bytes(b"\xff.cuspy"));
        assert_eq!(recorder(None).expand(not_text), Ok(not_text.into()));
    }

    #[test]
    fn what_cannot_be_replaced_is_an_error() {
        assert_eq!(recorder(None).expand(Path::new("job.%r")), Err(PatternError::NoRank));
        for pattern in ["100%", "%q{RANK}", "%R"] {
            assert_eq!(recorder(Some(0)).expand(Path::new(pattern)), Err(PatternError::Unknown));
        }
    }

    #[test]
    fn a_name_without_the_rank_is_shared() {
        let shares = |rank, pattern| recorder(rank).shares(Path::new(pattern));
        assert!(shares(Some(2), "job.cuspy") && shares(Some(2), "job.%%r"));
        assert!(!shares(Some(0), "job.cuspy") && !shares(None, "job.cuspy"));
        assert!(["job.%r", "job.%p", "job.2", "-"].into_iter().all(|pattern| !shares(Some(2), pattern)));
    }

    #[test]
    fn fuzz_patterns() {
        cuspy_fuzz::bytes(&["%h/job.%r.%p.%%r"], |pattern| {
            let Ok(name) = recorder(Some(3)).expand(Path::new(OsStr::from_bytes(pattern))) else { return };
            let slashes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'/').count();
            assert_eq!(slashes(name.as_os_str().as_bytes()), slashes(pattern));
        });
    }
}
