//! The flags of `record` and `trace`.

use std::path::PathBuf;

use clap::Args;

use super::Capture;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["pids", "pattern", "all", "command"]))]
#[command(after_help = "\
Examples:
  cuspy record -o run.cuspy -- ./app --size 100
  mpirun -n 4 cuspy record -o job.%r.cuspy -- ./app
  sudo cuspy record -p 11077 --duration 1m -o run.cuspy
  sudo cuspy record --user -o run.cuspy -- python train.py")]
pub struct Record {
    /// Where to write the trace; %r is the rank, %h the host, %p cuspy's pid, and - standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub capture: Capture,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["pids", "pattern", "all", "command"]))]
#[command(after_help = "\
Examples:
  cuspy trace -- ./app
  sudo cuspy trace -p 11077 --layer runtime --calls 'cudaMalloc*,cudaFree*'")]
pub struct Trace {
    /// Also write a trace
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print kernel names with their namespaces and parameters
    #[arg(long)]
    pub full_names: bool,
    #[command(flatten)]
    pub capture: Capture,
}
