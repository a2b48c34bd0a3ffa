//! With `CUSPY_PIN=write`, the scenarios' traces become the fixtures that the `rules` tests replay.

use std::fs::{self, File};
use std::path::Path;

use cuspy::event::{Fact, Header, Kind};
use cuspy::file::{Reader, Writer};
use cuspy_tests::cli::Backend;

use crate::support::{Trial, Way};

/// A scenario that makes calls at full rate has a larger trace, and is replayed from its other ways or not at all.
const MAX_BYTES: u64 = 48 << 10;

/// Saves the trace of a trial of the running test. Each back end records one of the ways.
pub fn pin(trial: &Trial) {
    let start = match trial.way {
        _ if std::env::var_os("CUSPY_PIN").is_none_or(|mode| mode != "write") => return,
        _ if fs::metadata(trial.trace()).unwrap().len() > MAX_BYTES => return,
        Way::Launch(Backend::Ptrace) => "launch",
        Way::Attach(Backend::Ebpf) => "attach",
        Way::Snapshots => "snapshots",
        _ => return,
    };
    let thread = std::thread::current();
    let (test, _way) = thread.name().unwrap().split_once(' ').unwrap();
    let name = format!("fixtures/rules/{}.{start}.cuspy", test.replace("::", "/"));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    fs::create_dir_all(fixture.parent().unwrap()).unwrap();
    copy_with_neutral_names(&trial.trace(), &fixture);
}

fn copy_with_neutral_names(from: &Path, to: &Path) {
    let mut reader = Reader::new(File::open(from).unwrap()).unwrap();
    let (host, boot_id, kernel) = ("gpu1".into(), "boot".into(), "6".into());
    let header = Header { host, boot_id, kernel, ..reader.header().clone() };
    let mut writer = Writer::new(File::create(to).unwrap(), &header).unwrap();
    while let Some(mut event) = reader.next_event().unwrap() {
        if let Kind::Fact(fact) = &mut event.kind {
            if let Fact::Identity(identity) = &mut **fact {
                identity.container = None;
            }
            *fact = serde_json::from_str(&neutral(&serde_json::to_string(fact).unwrap())).unwrap();
        }
        writer.write(&event).unwrap();
    }
}

fn neutral(text: &str) -> String {
    let text = text.replace(env!("CARGO_MANIFEST_DIR"), "/opt/job/src");
    replace_folder(&replace_folder(&text, "/tmp/cuspy-sim-", "/opt/job"), "/tmp/.tmp", "/opt/job/tmp")
}

/// Replaces each folder whose path begins with `prefix`.
fn replace_folder(text: &str, prefix: &str, replacement: &str) -> String {
    let mut parts = text.split(prefix);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        text + replacement + part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-')
    })
}
