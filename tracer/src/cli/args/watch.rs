//! The flags of `watch`.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use cuspy::event::Nanos;
use cuspy::units::parse_bytes;
use cuspy::watch::parse_address;

use super::Capture;
use super::values::positive_duration;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["pids", "pattern", "all", "command"]))]
#[command(mut_arg("force", |force| force.hide(true)))]
#[command(after_help = "\
Examples:
  sudo cuspy watch -o traces -- python train.py
  sudo cuspy watch -p 11077 --stall 2m --on-stall 'mail -s \"$CUSPY_NAME hangs\" me < \"$CUSPY_VERDICT_FILE\"'
  sudo cuspy watch --all -o /var/lib/cuspy --listen 19400

SIGUSR1 makes it write a trace at once.")]
pub struct Watch {
    /// The folder to write traces and verdicts to
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    pub output: PathBuf,
    /// How much of the time before a stall a trace holds in full; all that is older is summarised
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = positive_duration)]
    pub keep: Nanos,
    /// The most memory that those calls may take, packed
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size)]
    pub keep_bytes: u64,
    /// The most that its files may take in DIR; the oldest are deleted first
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub quota: u64,
    /// Run this with sh after each stall or fatal error, with CUSPY_TRACE, CUSPY_PID and others in its environment
    #[arg(long, value_name = "COMMAND")]
    pub on_stall: Option<OsString>,
    /// Kill that command after this long
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = positive_duration, requires = "on_stall")]
    pub hook_timeout: Nanos,
    /// Serve Prometheus metrics; a port alone is on loopback
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// Print each verdict as one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub capture: Capture,
}

fn size(text: &str) -> Result<u64, String> {
    Some(parse_bytes(text)?).filter(|&size| size >= 4096).ok_or_else(|| "it must be at least 4KiB".into())
}
