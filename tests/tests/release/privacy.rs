//! The pinned traces say nothing about the host that recorded them.

use std::collections::BTreeSet;
use std::path::Path;

use cuspy::event::Fact;
use serde_json::json;

use crate::{read, traces};

/// The folders that record.sh uses, and those that every Linux host has.
const NEUTRAL: [&str; 8] =
    ["/opt/job", "bin/", "/usr/bin/", "/usr/lib", "/lib", "/etc/ld.so.cache", "/dev/", "/proc/"];

/// The header and the facts as JSON, and the checkpoint's data as the text that its bytes would be.
fn contents(trace: &Path) -> String {
    let (header, events) = read(trace);
    assert_eq!((&*header.host, &*header.boot_id), ("gpu1", "00000000-0000-4000-8000-000000000001"));
    assert!(header.kernel.split('.').all(|number| number.parse::<u32>().is_ok()), "{}", header.kernel);
    let (mut text, mut checkpoint) = (json!(header).to_string(), Vec::new());
    for fact in events.iter().filter_map(|event| event.as_fact()) {
        match fact {
            Fact::Checkpoint { data, .. } => checkpoint.extend(
                (0..data.len()).step_by(2).map(|at| u8::from_str_radix(&data[at..at + 2], 16).unwrap()),
            ),
            Fact::Identity(identity) if identity.container.is_some() => panic!("{identity:?}"),
            _ => text += &json!(fact).to_string(),
        }
    }
    text + &String::from_utf8_lossy(&checkpoint)
}

/// The paths that lie outside the neutral folders.
fn other_paths(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/._-+".contains(c));
    // MessagePack puts a string's length before it, and that byte may be any character, even a slash.
    let is_neutral =
        |word: &str| NEUTRAL.iter().any(|folder| word.starts_with(folder) || word[1..].starts_with(folder));
    // Its numbers may hold a slash too, but not a name after that.
    let is_path = |word: &str| word.split('/').skip(1).any(|name| name.len() >= 3);
    words.filter(|word| is_path(word) && !is_neutral(word)).collect()
}

#[test]
fn traces_hold_only_neutral_names_and_paths() {
    assert_eq!(other_paths(r#"["/opt/job/a","/home/ann/a"]"#), BTreeSet::from(["/home/ann/a"]));
    let traces = traces();
    assert_eq!(traces.len(), 13);
    for trace in traces {
        assert_eq!(other_paths(&contents(&trace)), BTreeSet::new(), "{trace:?}");
    }
}
