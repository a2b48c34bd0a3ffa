//! Runs the user's command for an incident. The command's text is never changed: the facts are passed in its
//! environment.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::{Incident, Stored};
use crate::output::verdict::word;
use crate::text::clean;
use crate::units::{SECOND, duration};

/// The kernel refuses to start a program with a variable of more than 128 KiB.
const MAX_CHARACTERS: usize = 8192;

/// A shell command.
#[derive(Clone, Debug)]
pub struct Hook {
    /// What `sh -c` is given.
    pub command: OsString,
    /// How long the command may run.
    pub timeout: Duration,
}

impl Hook {
    /// Runs the command, and kills its process group when the timeout passes. Any status but 0 is an error.
    pub fn run(&self, incident: &Incident, host: &str, stored: Option<&Stored>) -> io::Result<()> {
        let mut command = Command::new("/bin/sh");
        command
            .arg("-c")
            .arg(&self.command)
            .envs(facts(incident, host))
            .envs(files(stored))
            .stdin(Stdio::null())
            // Standard output is for verdicts.
            .stdout(io::stderr());
        let mut child = crate::spawn::in_own_group(&mut command)?;
        let began = Instant::now();
        while began.elapsed() < self.timeout {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(io::Error::other(format!("the command ended with {status}"))),
                None => thread::sleep(
                    (began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)),
                ),
            }
        }
        // The child has not been reaped, so its id cannot belong to another process.
        let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        // A command that is stuck in the GPU's driver may not die for a long time.
        crate::capture::deadline::run(Duration::from_secs(1), move || child.wait());
        let limit = duration(self.timeout.as_nanos() as u64);
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("the command was killed after {limit}; see --hook-timeout"),
        ))
    }
}

/// Every variable is always set, so that none is inherited from cuspy's own environment.
fn facts(Incident { trigger, report, pids }: &Incident, host: &str) -> [(&'static str, String); 13] {
    let finding = &report.findings[0];
    let facts = [
        ("CUSPY_TRIGGER", trigger.word().into()),
        ("CUSPY_HOST", host.into()),
        ("CUSPY_PID", report.pid.to_string()),
        ("CUSPY_PIDS", pids.iter().map(u32::to_string).collect::<Vec<_>>().join(" ")),
        ("CUSPY_NAME", report.name.clone()),
        ("CUSPY_RANK", report.rank.map(|rank| rank.to_string()).unwrap_or_default()),
        ("CUSPY_CONTAINER", report.container.clone().unwrap_or_default()),
        ("CUSPY_VERDICT", word(report.verdict)),
        ("CUSPY_CAUSE", finding.cause.into()),
        ("CUSPY_CONFIDENCE", crate::text::word(finding.confidence)),
        ("CUSPY_SECONDS", (finding.observed_ns / SECOND).to_string()),
        ("CUSPY_SUMMARY", finding.summary.clone()),
        ("CUSPY_NEXT_STEP", finding.next_step.clone()),
    ];
    facts.map(|(name, value)| (name, clean(&value).chars().take(MAX_CHARACTERS).collect()))
}

fn files(stored: Option<&Stored>) -> [(&'static str, PathBuf); 3] {
    let files = [
        ("CUSPY_TRACE", stored.map(|stored| stored.trace.clone())),
        ("CUSPY_VERDICT_FILE", stored.and_then(|stored| stored.text.clone())),
        ("CUSPY_JSON_FILE", stored.and_then(|stored| stored.json.clone())),
    ];
    files.map(|(name, path)| (name, path.unwrap_or_default()))
}
