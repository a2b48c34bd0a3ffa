//! Has one host look at its processes, and receives the trace.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cuspy::file::MAGIC;
use cuspy::units::{bytes, duration};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::time::timeout;

const MAX_TRACE: u64 = 256 << 20;
/// The most that login scripts and signs of life may take before the trace, and the most of a host's errors that is kept.
const MAX_TEXT: usize = 64 << 10;
/// How long a launcher gets to cancel what it has started.
const CANCEL_LIMIT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub struct Deadlines {
    /// For how long a host may send nothing.
    pub silence: Duration,
    pub total: Duration,
}

/// Fails with the reason why the host was not seen.
pub async fn look(command: Command, script: &str, trace: &Path, deadlines: Deadlines) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let errors = tokio::spawn(read_errors(child.stderr.take().expect("it was piped")));
    let outcome = timeout(deadlines.total, exchange(&mut child, script, trace, deadlines.silence)).await;
    let failure = match outcome
        .unwrap_or_else(|_| Err(anyhow!("it had not finished after {}", shown(deadlines.total))))
    {
        Ok(()) => return Ok(()),
        Err(failure) => failure,
    };
    let has_ended = child.id().is_none();
    if let Some(pid) = child.id() {
        let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
    }
    let said = timeout(CANCEL_LIMIT, errors).await.ok().and_then(Result::ok).unwrap_or_default();
    Err(telling_line(&said).filter(|_| has_ended).map_or(failure, |line| anyhow!("{line}")))
}

async fn exchange(child: &mut Child, script: &str, trace: &Path, silence: Duration) -> Result<()> {
    // A launcher that fails at once does not read its input, and its own error says more.
    let _ = child.stdin.take().expect("it was piped").write_all(script.as_bytes()).await;
    let has_trace = receive(child.stdout.take().expect("it was piped"), trace, silence).await?;
    let status = child.wait().await?;
    ensure!(status.success(), "the command ended with {status}");
    ensure!(
        has_trace,
        "it sent no trace. The command of --via must pass its standard input on, as `kubectl exec -i` does"
    );
    Ok(())
}

/// Writes what comes from the trace's first bytes on, and says whether those came.
async fn receive(mut output: ChildStdout, path: &Path, silence: Duration) -> Result<bool> {
    let (mut buffer, mut trace, mut size) = (Vec::with_capacity(MAX_TEXT), None, 0);
    loop {
        match timeout(silence, output.read_buf(&mut buffer)).await {
            Ok(Ok(0)) => return Ok(trace.is_some()),
            Ok(read) => size += read? as u64,
            Err(_) if size > 0 => bail!("it stopped answering for {}", shown(silence)),
            Err(_) => bail!("it did not answer within {}", shown(silence)),
        }
        ensure!(size <= MAX_TRACE, "its trace is larger than {}", bytes(MAX_TRACE));
        if trace.is_none()
            && let Some(start) = memchr::memmem::find(&buffer, &MAGIC)
        {
            buffer.drain(..start);
            trace = Some(File::create(path).context("its trace cannot be stored")?);
        }
        match &mut trace {
            Some(file) => {
                file.write_all(buffer.drain(..).as_slice()).context("its trace cannot be stored")?
            }
            None => ensure!(buffer.len() < MAX_TEXT, "it sent something that is no trace"),
        }
    }
}

async fn read_errors(mut errors: ChildStderr) -> String {
    let mut text = Vec::new();
    let _ = (&mut errors).take(MAX_TEXT as u64).read_to_end(&mut text).await;
    let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
    String::from_utf8_lossy(&text).into_owned()
}

/// cuspy's own error, or else the last line that is not srun's echo of the exit status. Banners come first.
fn telling_line(said: &str) -> Option<&str> {
    let mut lines = said.lines().map(str::trim).filter(|line| !line.is_empty());
    let own =
        lines.clone().find_map(|line| line.strip_prefix("cuspy: error: ").or(line.strip_prefix("error: ")));
    own.or_else(|| lines.rfind(|line| !line.contains("Exited with exit code")))
}

fn shown(length: Duration) -> String {
    duration(length.as_nanos() as u64)
}
