//! Every command that reads a trace gives, for each of the release's traces, the values that the release gave.

use std::process::Output;

use cuspy_tests::cli::{json_lines, shown};
use serde_json::{Map, Value, json};

use crate::picture::Picture;
use crate::pinned::Tables;
use crate::{cuspy, release};

/// Runs a command on the traces, and pins its exit status.
fn run(tables: &mut Tables, command: &str, traces: &str) -> Output {
    let output = cuspy(&format!("{command} {traces}"));
    assert!(!matches!(output.status.code(), None | Some(1 | 2 | 101)), "{command}: {}", shown(&output));
    tables.add("exit status", usize::MAX, [json!({"command": command, "status": output.status.code()})]);
    output
}

fn documents(tables: &mut Tables, command: &str, traces: &str, listed: usize) {
    for document in json_lines(&run(tables, command, traces)) {
        tables.add_document(command, listed, document);
    }
}

fn csv(tables: &mut Tables, traces: &str) {
    let output = run(tables, "report --csv", traces);
    let mut reader = csv::Reader::from_reader(&output.stdout[..]);
    let columns = reader.headers().unwrap().clone();
    assert_eq!(&columns[0], "table");
    for record in reader.records().map(Result::unwrap) {
        let cells = columns.iter().zip(&record).filter(|(_, cell)| !cell.is_empty());
        let row: Map<_, _> = cells.map(|(column, cell)| (column.into(), cell.into())).collect();
        tables.add("report --csv", 0, [Value::Object(row)]);
    }
}

fn json_export(tables: &mut Tables, traces: &str) {
    for line in json_lines(&run(tables, "export --format jsonl -o -", traces)) {
        let kind = line["type"].as_str().unwrap();
        tables.add(&format!("export --format jsonl: {kind}"), usize::from(kind == "call"), [line.clone()]);
    }
}

fn folded(tables: &mut Tables, traces: &str) {
    for weight in ["bytes", "peak", "time"] {
        let command = format!("export --format folded --by {weight} -o -");
        let text = String::from_utf8(run(tables, &command, traces).stdout).unwrap();
        let mut rows: Vec<_> = text.lines().map(|line| line.rsplit_once(' ').unwrap()).collect();
        rows.sort_by_key(|&(stack, weight)| (!weight.parse::<u64>().unwrap(), stack));
        tables.add(&command, 1, rows.iter().map(|(stack, weight)| json!({"stack": stack, "weight": weight})));
    }
}

/// The Chrome and Perfetto exports, which `Picture` requires to show the same.
fn drawing(tables: &mut Tables, name: &str, words: &str) {
    let picture = Picture::of(&release(), words);
    let processes = picture.processes.iter().map(|(name, (_, order))| json!({"name": name, "order": order}));
    tables.add(&format!("{name}: processes"), 0, processes);
    // The order of tracks follows from ids that an export makes up.
    let mut slices: Vec<_> = picture.slices.iter().collect();
    slices.sort_by_key(|slice| (&slice.place, slice.start));
    for slice in slices {
        let mut row =
            json!({"track": slice.place, "start": slice.start, "end": slice.end, "args": slice.args});
        let mut kind = slice.category.as_str();
        // The other slices are named by sentences.
        if ["runtime", "driver", "nccl", "opencl"].contains(&kind) {
            (row["name"], row["category"], kind) = (json!(slice.name), json!(kind), "calls");
        }
        // Each thread's stack has a field of its own. The snapshots of the JSON lines pin those stacks.
        if let Some(args) = row["args"].as_object_mut() {
            args.retain(|key, _| !key.starts_with("stack_of_thread_"));
        }
        tables.add(&format!("{name}: {kind}"), 0, [row]);
    }
    let counters = picture.counters.iter().map(|(track, points)| json!({"track": track, "points": points}));
    tables.add(&format!("{name}: counters"), 0, counters);
    let mut arrows: Vec<_> =
        picture.flows.iter().map(|ends| ends.map(|end| picture.slices[end].start)).collect();
    arrows.sort();
    tables.add(
        &format!("{name}: arrows"),
        0,
        arrows.iter().map(|[from, to]| json!({"from": from, "to": to})),
    );
}

/// `replay` takes one file, where the other commands also take a folder.
fn all_outputs(traces: &str, one_trace: &str) -> Tables {
    let mut tables = Tables::default();
    documents(&mut tables, "why --json", traces, usize::MAX);
    documents(&mut tables, "replay --json", one_trace, 2);
    documents(&mut tables, "report --json", traces, 2);
    csv(&mut tables, traces);
    json_export(&mut tables, traces);
    folded(&mut tables, traces);
    drawing(&mut tables, "export --format chrome and perfetto", traces);
    for command in ["why", "replay", "report"] {
        run(&mut tables, command, one_trace);
    }
    tables
}

macro_rules! traces {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        fn $test() {
            all_outputs(concat!($name, ".cuspy"), concat!($name, ".cuspy")).check($name);
        }
    )*};
}

traces! {
    calls_in_flight_behind_queued_work: "queued",
    a_deadlock_in_python: "python",
    a_missing_driver: "no-driver",
    running_out_of_memory: "out-of-memory",
    every_call_of_a_healthy_program: "healthy",
    calls_without_returns: "entry-only",
    an_unset_opencl_event: "opencl",
    snapshots_alone: "attached",
    a_checkpoint_of_a_whole_host: "checkpoint",
    a_checkpoint_after_an_attach: "checkpoint-attached",
}

#[test]
fn a_job_with_an_absent_rank() {
    all_outputs("job", "job/rank-0.cuspy").check("job");
}

#[test]
fn flags_that_choose_a_part_of_a_trace() {
    let mut tables = Tables::default();
    documents(&mut tables, "why --json --stall 1m", "queued.cuspy", 1);
    documents(&mut tables, "replay --json --at 900ms", "queued.cuspy", 1);
    documents(&mut tables, "report --json --table calls --tid 613", "queued.cuspy", 1);
    documents(&mut tables, "report --json --table calls --calls cudaMemcpy*", "healthy.cuspy", 1);
    documents(&mut tables, "report --json --table memory -p 727", "checkpoint.cuspy", 1);
    documents(&mut tables, "report --json --table calls,gaps --rank 0-1 --from 1s --to 2s", "job", 1);
    drawing(&mut tables, "export --from 400ms --to 1s", "queued.cuspy --from 400ms --to 1s");
    tables.check("filters");
}
