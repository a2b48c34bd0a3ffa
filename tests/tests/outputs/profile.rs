//! Time by line, steps, NVTX ranges and graphs in `report`, `why` and the exports, and `diff`.

use std::fs::File;
use std::path::Path;

use cuspy::event::AnnotationKind::{End, Mark, Pop, Push, Start};
use cuspy::event::{Fact, Header};
use cuspy::file::{Reader, Writer};
use cuspy::timeline::Timeline;
use cuspy_probes::catalogue::Role;
use cuspy_tests::cli;
use serde_json::{Value, json};

use crate::report::{self, table};
use crate::story::{self, MS, NASTY, Story};
use crate::{acts, assert_fails, cuspy, printed};

const STREAM: u64 = 0x5000;

/// Each of 12 steps loads at line 4, launches at line 5, and waits at line 6, for so many milliseconds.
fn train(story: &mut Story, loading: u64, waiting: u64) {
    for _ in 0..12 {
        story.annotate(Push, "data").at_line(4).compute(loading).annotate(Pop, "");
        story.at_line(5).launch("forward", 0).launch("backward", 0);
        story.annotate(Push, "wait").at_line(6);
        story.lasting("cudaStreamSynchronize", &[(Role::Stream, 0)], waiting * MS).annotate(Pop, "");
    }
}

/// Some fields of the first rows of a table, with times rounded to milliseconds.
fn rounded(report: &Value, name: &str, keys: &str, rows: usize) -> Value {
    let round = |(key, value): (&str, &Value)| match value.as_f64().filter(|_| key.ends_with("_ns")) {
        Some(time) => json!((time / MS as f64).round() as u64),
        None => value.clone(),
    };
    let row = |row: &Value| keys.split(' ').map(|key| (key, &row[key])).map(round).collect::<Value>();
    report[name].as_array().unwrap().iter().take(rows).map(row).collect()
}

#[test]
fn a_step_divides_into_idle_time_and_waits_by_the_user_s_line() {
    let report = report::of(|story| train(story, 30, 10));
    assert_eq!(rounded(&report, "steps", "steps step_ns", 9), json!([[12, 40]]));
    assert_eq!(
        rounded(&report, "lines", "line idle_ns waiting_ns step_ns", 2),
        json!([[4, 330, 0, 30], [6, 0, 120, 10]])
    );
    assert_eq!(
        rounded(&report, "ranges", "name count total_ns waiting_ns", 9),
        json!([["data", 12, 360, 0], ["wait", 12, 120, 120]])
    );
    let first = "The GPU has nothing to do for 75% of a step, 75% at train.py:4 in step";
    assert_eq!(rounded(&report, "utilisation", "rule summary", 1), json!([["gpu-idle", first]]));
}

#[test]
fn a_host_that_mostly_waits_is_not_blamed() {
    assert_eq!(
        table(&report::of(|story| train(story, 1, 50)), "utilisation", "rule"),
        json!([["gpu-bound"]])
    );
}

#[test]
fn the_gpu_is_never_called_idle_if_a_launch_may_have_been_missed() {
    let report = report::of(|story| train(story.fact(Fact::Lost { count: 1 }), 30, 10));
    assert!(!report["utilisation"].to_string().contains("gpu-idle"), "{report}");
    assert!(report["lines"].as_array().unwrap().iter().all(|line| line["idle_ns"] == 0), "{report}");
}

#[test]
fn diff_compares_steps_and_leads_with_the_largest_change() {
    let folder = cli::scratch();
    for (name, loading, waiting) in [("a", 30, 10), ("b", 28, 2)] {
        let mut story = Story::new(&folder.path().join(name), "train", Header::default());
        train(story.at_line(2).allocate(0x10, waiting << 20), loading, waiting);
        story.end();
    }
    let diff: Value = serde_json::from_str(&printed(folder.path(), "diff --json a b")).unwrap();
    let change = |row: &Value| row["b"]["value"].as_f64().unwrap() - row["a"]["value"].as_f64().unwrap();
    let lines = diff["lines"].as_array().unwrap().iter().take(2);
    let lines: Vec<_> = lines.map(|row| json!([row["name"], (change(row) / MS as f64).round()])).collect();
    assert_eq!(lines, [json!(["train.py:6 in step", -8.0]), json!(["train.py:4 in step", -2.0])]);
    assert_eq!((&diff["per_step"], change(&diff["memory"][0])), (&json!(true), -8.0 * 1024.0 * 1024.0));
    assert!(printed(folder.path(), "diff a b").starts_with("A step goes from 40.0 ms to 30.0 ms"));
    assert_fails(&mut cuspy(folder.path(), "diff a missing"), 1, "missing");
}

#[test]
fn diff_compares_equal_work_when_one_run_s_step_is_the_inner_loop() {
    let folder = cli::scratch();
    let runs = [("a", 48, 6, 1), ("b", 48, 6, 3), ("shorter", 24, 6, 1), ("fused", 96, 1, 0)];
    for (name, batches, layers, update) in runs {
        let mut story = Story::new(&folder.path().join(name), "train", Header::default());
        for batch in 1..=batches {
            story.at_line(4).compute(10).at_line(5);
            (0..layers).for_each(|layer| _ = story.launch(&format!("layer{layer}"), 0));
            (0..update).filter(|_| batch % 4 == 0).for_each(|it| _ = story.launch(&format!("update{it}"), 0));
        }
        story.end();
    }
    for (runs, steps, title) in [
        ("a b", [[48, 4], [12, 1]], "A step goes from 40."),
        ("b a", [[12, 1], [48, 4]], "A step goes from 40."),
        ("a fused", [[48, 1], [96, 1]], "A step goes from 10."),
        ("a shorter", [[48, 1], [24, 1]], "A step goes from 10."),
    ] {
        let diff: Value =
            serde_json::from_str(&printed(folder.path(), &format!("diff --json {runs}"))).unwrap();
        let found = ["a", "b"].map(|run| [&diff[run]["steps"], &diff[run]["steps_compared"]]);
        assert_eq!(json!(found), json!(steps), "{runs}");
        let line =
            diff["lines"].as_array().unwrap().iter().find(|it| it["name"] == "train.py:4 in step").unwrap();
        let [a, b] = ["a", "b"].map(|run| (line[run]["value"].as_f64().unwrap() / MS as f64).round());
        assert!(
            a == b && printed(folder.path(), &format!("diff {runs}")).starts_with(title),
            "{runs}: {diff}"
        );
    }
}

#[test]
fn a_long_start_up_is_a_gap_at_its_own_line_and_not_the_reason_for_an_idle_gpu() {
    let report = report::of(|story| {
        story.at_line(1).allocate(0x10, 1024).at_line(2);
        (0..10).for_each(|_| _ = story.compute(500));
        train(story, 30, 10);
    });
    let first = "The GPU has nothing to do for 75% of a step, 75% at train.py:4 in step";
    assert_eq!(table(&report, "utilisation", "summary")[0], json!([first]));
    assert!(report["gaps"][0].to_string().contains("train.py:2"), "{}", report["gaps"][0]);
}

#[test]
fn a_gap_does_not_put_a_thread_at_another_thread_s_line() {
    let report = report::of(|story| {
        story.tid += 1;
        story.at("engine").launch("backward", 0).tid -= 1;
        story.at_line(2).compute(100).launch("update", 0);
    });
    assert_eq!(rounded(&report, "gaps", "duration_ns site", 1), json!([[100, null]]));
}

#[test]
fn a_loop_that_runs_ahead_of_a_long_last_wait_is_bound_by_the_gpu() {
    let report = report::of(|story| {
        (0..50).for_each(|_| _ = story.at_line(4).compute(2).launch("solve", 0));
        story.at_line(6).lasting("cudaDeviceSynchronize", &[], 900 * MS);
    });
    assert_eq!(table(&report, "utilisation", "rule"), json!([["gpu-bound"]]));
}

#[test]
fn ranges_may_overlap_cross_threads_stay_open_and_have_any_name() {
    let folder = story::told(|story| {
        story.annotate(Pop, "").annotate(End(9), "").annotate(Start(1), "request").until(10);
        story.annotate(Push, NASTY).annotate(Mark, "saved").until(30).tid += 1;
        story.annotate(End(1), "").annotate(Pop, "").until(50);
    });
    let report = report::json(folder.path(), "t");
    assert_eq!(
        rounded(&report, "ranges", "kind count total_ns unfinished", 9),
        json!([["range", 1, 40, 1], ["range", 1, 30, 0], ["mark", 1, 0, 0]])
    );
    for command in ["report t", "replay t"] {
        let text = printed(folder.path(), command);
        assert!(text.contains("request") && !text.contains(acts), "{text}");
    }
    let drawn = printed(folder.path(), "export t --format chrome -o -");
    assert!(
        ["request", "saved"].iter().all(|name| drawn.contains(&format!(r#""name":"{name}""#))),
        "{drawn}"
    );
}

#[test]
fn only_many_numbered_names_share_a_row() {
    let report = report::of(|story| {
        let names = (1..=20).map(|step| format!("step {step}")).chain(["resnet18".into(), "resnet50".into()]);
        for (name, end) in names.zip(1..) {
            story.annotate(Push, &name).until(end * end).annotate(Pop, "");
        }
    });
    assert_eq!(
        table(&report, "ranges", "name count"),
        json!([["step N", 20], ["resnet50", 1], ["resnet18", 1]])
    );
}

/// Captures these kernels at `line`, and makes the instance `graph + 1`.
fn capture(story: &mut Story, line: u32, graph: u64, kernels: &[&str]) {
    story.at_line(line).call("cudaStreamBeginCapture", &[(Role::Stream, STREAM)]).at_line(line + 1);
    kernels.iter().for_each(|kernel| _ = story.launch(kernel, STREAM));
    story.call("cudaStreamEndCapture", &[(Role::Stream, STREAM), (Role::Graph, graph)]);
    story.call("cudaGraphInstantiateWithFlags", &[(Role::Graph, graph + 1), (Role::Original, graph)]);
}

fn replay_and_hang(story: &mut Story) {
    capture(story.allocate(0x10, 1024), 10, 0xa0, &["attention", "attention", "fused_reduce"]);
    capture(story, 20, 0xb0, &["never_replayed"]);
    story.annotate(Push, "serve").annotate(Push, "decode").at_line(30);
    story
        .call("cudaGraphLaunch", &[(Role::Graph, 0xa1), (Role::Stream, STREAM)])
        .begin_wait(STREAM)
        .until(3000);
}

#[track_caller]
fn assert_names_the_replay(folder: &Path, trace: &str) {
    let said = String::from_utf8(cuspy(folder, &format!("why {trace}")).output().unwrap().stdout).unwrap();
    for phrase in ["1 launch not known", "attention", "fused_reduce", "0xa1 at train.py:10", "serve > decode"]
    {
        assert!(said.contains(phrase), "no {phrase} in {said}");
    }
    assert!(!said.contains("never_replayed"), "{said}");
}

#[test]
fn a_replay_names_what_was_captured_and_a_capture_is_no_work() {
    let folder = story::told(replay_and_hang);
    assert_names_the_replay(folder.path(), "t");
    let graphs = report::json(folder.path(), "t")["graphs"].to_string();
    assert!(graphs.contains("fused_reduce") && graphs.contains("train.py:10"), "{graphs}");
}

#[test]
fn graphs_and_ranges_outlive_the_events_that_a_checkpoint_replaces() {
    let folder = story::told(replay_and_hang);
    let mut reader = Reader::new(File::open(folder.path().join("t")).unwrap()).unwrap();
    let mut writer = Writer::new(File::create(folder.path().join("rest")).unwrap(), reader.header()).unwrap();
    let mut earlier = Some(Timeline::new(reader.header().clone()));
    while let Some(event) = reader.next_event().unwrap() {
        if let Some(timeline) = earlier.take_if(|_| event.time > 100 * MS) {
            timeline.checkpoint(|event| writer.write(&event)).unwrap();
        }
        match &mut earlier {
            Some(timeline) => timeline.apply_with(&event, reader.addition()),
            None => writer.write(&event).unwrap(),
        }
    }
    writer.flush().unwrap();
    assert_names_the_replay(folder.path(), "rest");
}
