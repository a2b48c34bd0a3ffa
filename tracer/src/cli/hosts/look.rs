//! Has one host look at its processes, and receives the trace.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cuspy::event::{Ending, Fact, Header};
use cuspy::file::{MAGIC, Reader};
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

const INTERRUPTED: &str = "cuspy was interrupted";

/// When a host is given up.
#[derive(Clone)]
pub struct Deadlines {
    /// For how long a host may send nothing.
    pub silence: Duration,
    pub total: Duration,
    /// Ctrl-C sets this.
    pub is_interrupted: Arc<AtomicBool>,
}

/// A host that has sent a whole trace.
pub struct Seen {
    pub header: Header,
    /// What its cuspy warned of.
    pub warnings: Vec<String>,
}

/// Fails with the reason why the host was not seen. A whole trace counts, however the launcher ends.
pub async fn look(command: Command, script: &str, trace: &Path, deadlines: Deadlines) -> Result<Seen> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    ensure!(!deadlines.is_interrupted.load(Ordering::Relaxed), INTERRUPTED);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let errors = tokio::spawn(read_errors(child.stderr.take().expect("it was piped")));
    let outcome = deadlines.limit(exchange(&mut child, script, trace, deadlines.silence)).await;
    let has_ended = child.id().is_none();
    if let Some(pid) = child.id() {
        let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
    }
    let said = timeout(CANCEL_LIMIT, errors).await.ok().and_then(Result::ok).unwrap_or_default();
    if let Some(header) = header_if_whole(trace) {
        let warnings = said.lines().filter_map(|line| line.strip_prefix("cuspy: warning: "));
        return Ok(Seen { header, warnings: warnings.map(str::to_owned).collect() });
    }
    let failure = outcome.err().unwrap_or(anyhow!("its trace is cut short or damaged"));
    Err(telling_line(&said).filter(|_| has_ended).map_or(failure, |line| anyhow!("{line}")))
}

impl Deadlines {
    async fn limit(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let (began, mut work) = (Instant::now(), pin!(work));
        loop {
            if let Ok(outcome) = timeout(Duration::from_millis(100), &mut work).await {
                return outcome;
            }
            ensure!(!self.is_interrupted.load(Ordering::Relaxed), INTERRUPTED);
            ensure!(began.elapsed() < self.total, "it had not finished after {}", shown(self.total));
        }
    }
}

fn header_if_whole(trace: &Path) -> Option<Header> {
    let mut reader = Reader::new(File::open(trace).ok()?).ok()?;
    while let Some(event) = reader.next_event().ok()? {
        if let Some(Fact::Damaged { .. } | Fact::End(Ending::Cut)) = event.as_fact() {
            return None;
        }
    }
    Some(reader.header().clone())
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
