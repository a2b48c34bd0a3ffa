//! What the in-process back end costs the real PyTorch on the simulated GPU: in a training loop, and at its start.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Instant;

use cuspy_symbols::maps;
use cuspy_tests::frameworks::{self, Target};
use cuspy_tests::real::{self, Real};
use cuspy_tests::{call_log, cli, sim};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use serde_json::Value;

use crate::pytorch::LAUNCH_US;
use crate::running::{Running, children_of};
use crate::stats::{Estimate, Spread, goal, take_turns};

/// Turns are short, so that the machine's speed drifts little within a round, and so there are many.
const TURN_S: &str = "0.02";
const ROUNDS_PER_ROUND: usize = 100;

pub fn record(target: &Target, trace: &std::path::Path, flags: &[&str]) -> Command {
    let mut command = Command::new(cli::binary());
    command.args(["record", "--quiet", "--force", "--backend", "inprocess", "-o"]).arg(trace).args(flags);
    let inner = target.command();
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // cuspy itself must not load the simulated runtime.
    command.env_remove("LD_PRELOAD").arg("--").args(target.argv());
    command
}

/// A page of code that the agent has changed.
struct PatchedPage {
    address: u64,
    /// Without the patches, and with them.
    versions: [Vec<u8>; 2],
}

fn patched_pages(pid: u32, memory: &File) -> Vec<PatchedPage> {
    let is_cuda = |it: &&maps::Mapping| it.executable && it.path.to_string_lossy().contains("/libcuda");
    let mut pages = Vec::new();
    for mapping in maps::read(pid).unwrap().iter().filter(is_cuda) {
        let file = fs::read(&mapping.path).unwrap();
        for (address, original) in
            (mapping.start..mapping.end).step_by(4096).zip(file[mapping.offset as usize..].chunks(4096))
        {
            let mut patched = vec![0; original.len()];
            memory.read_exact_at(&mut patched, address).unwrap();
            if patched != original {
                pages.push(PatchedPage { address, versions: [original.into(), patched] });
            }
        }
    }
    pages
}

/// Two processes differ by more than 1% for no reason. So one process takes turns with and without the patches, which
/// are taken out and put back while it waits for its next command. A second untraced turn shows the method's own error.
pub fn slowdown(rounds: usize) {
    let target = frameworks::on_sim("../../gpu/programs/pytorch.py")
        .env("PYTHONPATH", real::source_path("frameworks"))
        .env(sim::LAUNCH_US_ENV, LAUNCH_US);
    let folder = cli::scratch();
    let trace = folder.path().join("trace");
    let mut job = Running::spawn(record(&target, &trace, &[]), |command| {
        command.env_remove(call_log::ENV).env_remove(sim::STATE_ENV);
    });
    assert_eq!(job.line(), "reply {}");
    let is_python =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().starts_with("python");
    let pid = children_of(job.child.id()).into_iter().find(is_python).unwrap();
    // The job hands work from thread to thread. On a core of its own, that takes a steady time.
    pin(pid, 0);
    pin(job.child.id(), 1);
    let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap();
    let mut train = |seconds: &str| {
        writeln!(job.child.stdin.as_ref().unwrap(), "train launch-bound {seconds}").unwrap();
        serde_json::from_str::<Value>(job.line().strip_prefix("reply ").unwrap()).unwrap()
    };
    train("1");
    let (pages, mut traced_steps) = (patched_pages(pid, &memory), 0);
    let steps = take_turns(&[false, true, false], rounds * ROUNDS_PER_ROUND, |&is_traced| {
        pages.iter().for_each(|page| {
            memory.write_all_at(&page.versions[usize::from(is_traced)], page.address).unwrap()
        });
        let reply = train(TURN_S);
        traced_steps += if is_traced { reply["steps"].as_u64().unwrap() } else { 0 };
        reply["step_ns"].as_f64().unwrap()
    });
    assert_eq!(job.exit_code(), Some(0));
    let (report, _) = cli::why(&trace);
    let launches = report["processes"][0]["launches"].as_u64().unwrap();
    assert!(report["lost_events"] == 0 && launches >= 54 * traced_steps, "{traced_steps} steps: {report}");

    let slower =
        |own: &[f64]| Estimate::of(own.iter().zip(&steps[0]).map(|(own, other)| 100.0 * (own / other - 1.0)));
    let (traced, control) = (slower(&steps[1]), slower(&steps[2]));
    println!(
        "\nPyTorch training, limited by the host, in-process: median (95% interval) of {} rounds",
        steps[0].len()
    );
    println!("  a step, untraced           {:.0} µs", Estimate::of(steps[0].iter().map(|step| step / 1e3)));
    println!("  % slower, both layers      {traced:.2}{}", goal("under 1", traced.high < 1.0));
    println!("  % slower, untraced again   {control:.2}");
}

fn pin(pid: u32, cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu).unwrap();
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        let tid = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
        let _ = sched_setaffinity(Pid::from_raw(tid), &cpus);
    }
}

/// The whole of `python -c "import torch"` with the wheel's own runtime, so cuspy's start and end are included.
pub fn import(rounds: usize) {
    let target = Target::new(Real::get().python("torch")).arg("-c").arg("import torch");
    let target =
        target.env("PYTHONPYCACHEPREFIX", frameworks::bytecode_cache()).env("PYTHONDONTWRITEBYTECODE", "");
    let target = target.env("LD_LIBRARY_PATH", Real::get().driver(595));
    let folder = cli::scratch();
    let trace = folder.path().join("trace");
    let time = |&is_traced: &bool| {
        let (mut command, began) =
            (if is_traced { record(&target, &trace, &[]) } else { target.command() }, Instant::now());
        assert!(command.status().unwrap().success());
        began.elapsed().as_secs_f64()
    };
    take_turns(&[false, true], 1, time);
    let times = take_turns(&[false, true], 4 * rounds, time);
    assert_eq!(cli::why(&trace).0["blind_spots"], serde_json::json!([]));
    let slower = Estimate::of(times[1].iter().zip(&times[0]).map(|(own, other)| 100.0 * (own / other - 1.0)));
    println!("\nimport torch, in-process: {} rounds", times[0].len());
    println!("  seconds, untraced                {:.2}", Spread::of(times[0].clone()));
    println!("  % slower: median (95% interval)  {slower:.1}{}", goal("under 3", slower.high < 3.0));
}
