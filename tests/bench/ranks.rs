//! The time and the memory that judging a job of 10,000 ranks takes.
//!
//! The ranks are copies of the two ranks of a real job under torchrun, which was attached late: one waits in an
//! all-reduce, and the other stays away. Each host has eight ranks, and each rank is in three communicators.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use cuspy::event::{Addition, Event, Fact, Header};
use cuspy::file::{Reader, Writer, write_summary};
use cuspy::snapshot::{Details, NcclState};
use cuspy::timeline::Timeline;
use cuspy_tests::nccl::Build;
use cuspy_tests::{cli, frameworks};

use crate::running::Running;
use crate::scale::read;
use crate::stats::{Spread, goal};

const RANKS: u32 = 10_000;
const PER_HOST: u32 = 8;
const ABSENT: u32 = 7_777;
/// Whole traces take longer to read, so only this many hosts' are written.
const WHOLE_HOSTS: u32 = 50;

type Step = (Event, Option<Addition>);

struct Recording {
    header: Header,
    steps: Vec<Step>,
    /// The processes of the rank that waits, and of the rank that stays away.
    ranks: [u32; 2],
}

impl Recording {
    fn make(folder: &Path) -> Recording {
        let job =
            Build::newest().beneath(frameworks::on_sim("torch_nccl.py").arg("absent")).under_torchrun(2);
        let (mut job, trace) = (Running::spawn(job.command(), |_| {}), folder.join("two"));
        assert_eq!([job.line(), job.line()], ["ready"; 2]);
        let mut why = Command::new(cli::binary());
        let output =
            why.args(["why", "--json", "-p", &job.child.id().to_string(), "-o"]).arg(&trace).output();
        let processes = cli::json_lines(&output.unwrap()).remove(0)["processes"].take();
        let ranks = [1, 0].map(|index| processes[index]["pid"].as_u64().unwrap() as u32);
        let (mut reader, mut steps) = (Reader::new(File::open(trace).unwrap()).unwrap(), Vec::new());
        while let Some(event) = reader.next_event().unwrap() {
            steps.push((event, reader.addition().cloned()));
        }
        Recording { header: reader.header().clone(), steps, ranks }
    }

    fn header(&self, host: u32) -> Header {
        Header { host: format!("node{host}"), boot_id: format!("boot{host}"), ..self.header.clone() }
    }

    /// What one step of the recording becomes on a host.
    fn on_host(&self, host: u32, step: &Step) -> Vec<Step> {
        if !self.ranks.contains(&step.0.pid) {
            return vec![step.clone()];
        }
        let ranks = (host * PER_HOST..).take(PER_HOST as usize);
        ranks
            .filter(|&rank| self.ranks[usize::from(rank == ABSENT)] == step.0.pid)
            .map(|rank| as_rank(step, rank))
            .collect()
    }
}

fn as_rank((event, addition): &Step, rank: u32) -> Step {
    let pid = (1 << 22) + rank % PER_HOST;
    let renumber = |id: u32| if id == event.pid { pid } else { id };
    let mut event = Event { pid, tid: renumber(event.tid), ..event.clone() };
    let variables = [("RANK", rank), ("WORLD_SIZE", RANKS), ("LOCAL_WORLD_SIZE", PER_HOST)];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_string()));
    if let cuspy::event::Kind::Fact(fact) = &mut event.kind {
        match &mut **fact {
            Fact::Identity(identity) => {
                (identity.pid, identity.ns_pids) = (pid, vec![pid]);
                identity.env.extend(variables.clone());
            }
            Fact::Snapshot { snapshot, .. } => {
                let snapshot = Arc::make_mut(snapshot);
                snapshot.pid = pid;
                snapshot.threads.iter_mut().for_each(|thread| thread.tid = renumber(thread.tid));
            }
            _ => {}
        }
    }
    let Some(Addition::Details(details)) = addition else { return (event, None) };
    let mut details = Details::clone(details);
    details.variables.extend(variables);
    details.threads.iter_mut().for_each(|thread| thread.tid.0 = renumber(thread.tid.0));
    details.nccl = details.nccl.map(|state| in_three_communicators(&state, rank).into());
    (event, Some(Addition::Details(details.into())))
}

/// The whole job, the host's ranks, and the ranks with the same place on every host.
fn in_three_communicators(state: &NcclState, rank: u32) -> NcclState {
    let (mut state, host, place) = (state.clone(), rank / PER_HOST, rank % PER_HOST);
    let sides = [(0, rank, RANKS), (1 + host, place, PER_HOST), (RANKS + place, host, RANKS / PER_HOST)];
    let template = state.communicators[0].clone();
    let side = |(offset, rank, size): (u32, u32, u32)| {
        let mut side = template.clone();
        (side.hash, side.rank, side.size) = (side.hash ^ u64::from(offset), rank, size);
        side
    };
    state.communicators = sides.map(side).into();
    state
}

/// The traces as `why --on` gets them. Replaying every snapshot for every host would take minutes, so the usual host is
/// replayed once, and each host then gives its ranks their own numbers with the last snapshots.
fn write_summaries(recording: &Recording, folder: &Path) {
    let replay = |timeline: &mut Timeline, host, steps: &mut dyn Iterator<Item = &Step>| {
        for (event, addition) in steps.flat_map(|step| recording.on_host(host, step)) {
            timeline.apply_with(&event, addition.as_ref());
        }
    };
    let is_last_snapshot = |step: &&Step| step.0.pid == recording.ranks[0] && step.1.is_some();
    let last = recording.steps.iter().rfind(is_last_snapshot).unwrap();
    let [mut usual, mut odd] = [0, ABSENT / PER_HOST].map(|host| {
        let mut timeline = Timeline::new(recording.header(host));
        replay(&mut timeline, host, &mut recording.steps.iter());
        timeline
    });
    for host in 0..RANKS / PER_HOST {
        let timeline = if host == ABSENT / PER_HOST { &mut odd } else { &mut usual };
        timeline.header = recording.header(host);
        replay(timeline, host, &mut [last].into_iter());
        write_summary(timeline, File::create(folder.join(format!("node{host}.cuspy"))).unwrap()).unwrap();
    }
}

fn write_whole(recording: &Recording, folder: &Path) {
    for host in (ABSENT / PER_HOST..).take(WHOLE_HOSTS as usize) {
        let file = File::create(folder.join(format!("node{host}.cuspy"))).unwrap();
        let mut writer = Writer::new(file, &recording.header(host)).unwrap();
        for (event, addition) in recording.steps.iter().flat_map(|step| recording.on_host(host, step)) {
            writer.write_with(&event, addition.as_ref()).unwrap();
        }
    }
}

pub fn run(rounds: usize) {
    let [scratch, summaries, whole] = [(); 3].map(|()| cli::scratch());
    let recording = Recording::make(scratch.path());
    write_summaries(&recording, summaries.path());
    write_whole(&recording, whole.path());

    let output = Command::new(cli::binary()).arg("why").arg(summaries.path()).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(report.contains(&format!("rank {ABSENT} never arrived at ncclAllReduce")), "{report}");
    let lines: usize = report.lines().map(|line| line.len().div_ceil(120).max(1)).sum();
    let rounds = rounds.min(5);
    let measure = |folder: &Path| {
        let (seconds, memory): (Vec<_>, Vec<_>) = (0..rounds).map(|_| read("why", folder, 3)).unzip();
        let bytes: u64 = folder.read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
        (
            Spread::of(seconds),
            Spread::of(memory).greatest,
            bytes / folder.read_dir().unwrap().count() as u64 / 1024,
        )
    };
    let (seconds, memory, size) = measure(summaries.path());
    println!(
        "\n{report}\n{RANKS} ranks of PyTorch, from the traces that `why --on` gets, on one core: {rounds} rounds"
    );
    println!("  seconds     {seconds:.1}{}", goal("under 20", seconds.median < 20.0));
    println!("  MiB         {memory:.0}{}", goal("under 500", memory < 500.0));
    println!("  lines       {lines}{}", goal("at most 40", lines <= 40));
    println!("  KiB a host  {size}");
    let (seconds, memory, size) = measure(whole.path());
    println!("{} ranks, from traces with every snapshot, as `record -p` writes them", WHOLE_HOSTS * PER_HOST);
    println!("  seconds     {seconds:.1}\n  MiB         {memory:.0}\n  KiB a host  {size}");
}
