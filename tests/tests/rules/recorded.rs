//! The scenarios of the diagnosis tests, replayed from their traces. tests/fixtures/README.md says how to record them.

use std::fs::File;
use std::path::{Path, PathBuf};

use cuspy::diagnose::Verdict::{self, Compiling, Idle, Progressing};
use cuspy::file::Reader;
use cuspy::timeline::Timeline;
use serde_json::json;

use crate::answer::{Answer, replay};
use crate::expected::Late::{Exits, Gone, Lesser, Probed, Same};
use crate::expected::{Expected, Start};

/// Stands for each scenario's scratch folder.
const SCRATCH: &str = "/opt/job/tmp";

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/rules")
}

pub fn answer(trace: &Path) -> Answer {
    let mut reader = Reader::new(File::open(trace).unwrap()).unwrap();
    let mut timeline = Timeline::new(reader.header().clone());
    while let Some(event) = reader.next_event().unwrap() {
        timeline.apply(&event);
    }
    Answer::about(&timeline)
}

/// The traces of one row of a table.
fn traces(table: &str, name: &str) -> Vec<(Start, PathBuf)> {
    let starts = [(Start::Launch, "launch"), (Start::Attach, "attach"), (Start::Snapshots, "snapshots")];
    let traces = starts.map(|(start, word)| (start, folder().join(format!("{table}/{name}.{word}.cuspy"))));
    let traces: Vec<_> = traces.into_iter().filter(|(_, path)| path.exists()).collect();
    assert!(!traces.is_empty(), "{table}/{name} has not been recorded");
    traces
}

fn check_trouble(name: &str, expected: Expected) {
    for (start, trace) in traces("trouble", name) {
        expected.check(&answer(&trace), start, SCRATCH);
    }
}

fn check_healthy(name: &str, line: &str, state: Verdict) {
    for (_, trace) in traces("healthy", name) {
        let mut was_seen = false;
        replay(&trace, |diagnosis| {
            assert_ne!(diagnosis.exit_code(), 3, "{diagnosis:#?}");
            // A loop that spins looks like work until all its places have been seen.
            let fits = |verdict| verdict == state || line.ends_with("spin") && verdict == Progressing;
            was_seen |= diagnosis.processes.iter().any(|report| fits(report.verdict));
        });
        let answer = answer(&trace);
        assert!(answer.status == 0 && was_seen, "never {state:?}:\n{}", answer.text);
    }
}

macro_rules! table {
    ($($section:ident { $($name:ident: $line:literal, $verdict:literal, $cause:literal, $words:expr, $late:expr;)* })*) => {$($(
        #[test]
        fn $name() {
            check_trouble(stringify!($name), Expected($verdict, $cause, &$words, $late));
        }
    )*)*};
}

macro_rules! healthy_table {
    ($($section:ident { $($name:ident: $line:literal, $state:expr;)* })*) => {$($(
        #[test]
        fn $name() {
            check_healthy(stringify!($name), $line, $state);
        }
    )*)*};
}

include!("trouble_table.rs");
include!("healthy_table.rs");

#[test]
fn the_traces_say_nothing_about_the_host_that_recorded_them() {
    let neutral =
        ["/opt/job", "/usr/", "/lib", "/bin/", "/etc/", "/dev/", "/proc/", "/sys/", "/nonexistent/"];
    let traces: Vec<_> =
        folder().read_dir().unwrap().flat_map(|it| it.unwrap().path().read_dir().unwrap()).collect();
    assert!(traces.len() > 100);
    for trace in traces.into_iter().map(|entry| entry.unwrap().path()) {
        let mut reader = Reader::new(File::open(&trace).unwrap()).unwrap();
        assert_eq!(
            (&*reader.header().host, &*reader.header().boot_id, &*reader.header().kernel),
            ("gpu1", "boot", "6")
        );
        while let Some(event) = reader.next_event().unwrap() {
            let text = json!(event.as_fact()).to_string();
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/._-+".contains(c));
            for path in words.filter(|word| word.starts_with('/') && word[1..].contains('/')) {
                assert!(neutral.iter().any(|folder| path.starts_with(folder)), "{path} in {trace:?}");
            }
        }
    }
}
