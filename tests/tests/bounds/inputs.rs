//! Each trace is read once however often it is given, and what a reader leaves out gets one notice.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use cuspy::event::{Ending, Event, Fact, Function, FunctionId, Header, Kind};
use cuspy::file::Writer;
use cuspy::units::SECOND;
use cuspy::watch::{Limits, Recent};
use cuspy_probes::Origin;
use cuspy_probes::catalogue::{Api, Args, Call};
use flate2::{Compression, write::GzEncoder};

use crate::support::*;

fn header() -> Header {
    Header { boot_id: "boot".into(), monotonic_ns: 5, ..Header::default() }
}

/// The process `pid` makes one call at each second.
fn events(pid: u32, calls: u64) -> Vec<Event> {
    let function = FunctionId(0);
    let definition = Function::new(function, &Call::without_layout(Api::Runtime, "cudaDeviceSynchronize"));
    let mut events = [Fact::Started(Origin::Launched), Fact::Function(definition)]
        .map(|fact| Event::fact(0, pid, pid, fact))
        .to_vec();
    for second in 1..=calls {
        let kinds = [
            Kind::Enter { function, args: Args::default(), name: None, returns: true },
            Kind::Return { function, result: 0, outs: Args::default(), site: None },
            Kind::Tick,
        ];
        events.extend(kinds.map(|kind| Event { time: second * SECOND, pid, tid: pid, kind }));
    }
    events
}

fn trace(pid: u32, calls: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header()).unwrap();
    let end = Event::fact(calls * SECOND, 0, 0, Fact::End(Ending::Duration));
    events(pid, calls).iter().chain([&end]).for_each(|event| writer.write(event).unwrap());
    drop(writer);
    bytes
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn folder_with(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = cli::scratch();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

/// How many calls the shell command `script` exports, and its notices. `$0` exports its arguments.
fn exported(folder: &Path, script: &str) -> (usize, String) {
    let script = script.replace("$0", r#""$0" export --format jsonl -o -"#);
    let output =
        Command::new("sh").args(["-c", &script]).arg(cli::binary()).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", cli::shown(&output));
    let calls = cli::json_lines(&output).iter().filter(|line| line["type"] == "call").count();
    (calls, String::from_utf8(output.stderr).unwrap())
}

fn note(text: &str) -> String {
    format!("cuspy: note: {text}, and is not read a second time\n")
}

#[test]
fn a_file_under_several_names_is_read_once() {
    let folder = folder_with(&[("a.cuspy", &trace(1, 10))]);
    let path = folder.path();
    assert_eq!(exported(path, "$0 a.cuspy a.cuspy"), (10, note("a.cuspy is named twice")));
    assert_eq!(exported(path, "$0 a.cuspy - < a.cuspy"), (10, note("- is the same file as a.cuspy")));
    fs::hard_link(path.join("a.cuspy"), path.join("b.cuspy")).unwrap();
    std::os::unix::fs::symlink("a.cuspy", path.join("c.cuspy")).unwrap();
    let notes = ["b", "c"].map(|name| note(&format!("./{name}.cuspy is the same file as ./a.cuspy")));
    assert_eq!(exported(path, "$0 ."), (10, notes.concat()));
}

#[test]
fn a_copy_is_read_once_even_if_it_is_compressed_or_piped() {
    let whole = trace(1, 10);
    let folder = folder_with(&[("a.cuspy", &whole), ("b.cuspy", &whole), ("a.cuspy.gz", &gzipped(&whole))]);
    let notes =
        ["b.cuspy", "a.cuspy.gz"].map(|name| note(&format!("./{name} is the same trace as ./a.cuspy")));
    assert_eq!(exported(folder.path(), "$0 ."), (10, notes.concat()));
    assert_eq!(
        exported(folder.path(), "cat b.cuspy | $0 - a.cuspy"),
        (10, note("a.cuspy is the same trace as -"))
    );

    // A copy that is not read is still an input, which no output may replace.
    let mut export = Command::new(cli::binary());
    export.args(["export", "a.cuspy", "b.cuspy", "--force", "-o", "b.cuspy"]).current_dir(folder.path());
    assert_eq!(export.output().unwrap().status.code(), Some(1));
    assert_eq!(fs::read(folder.path().join("b.cuspy")).unwrap(), whole);
}

#[test]
fn a_copy_of_a_growing_trace_gives_way_to_the_whole() {
    let whole = trace(1, 100);
    let folder = folder_with(&[("early", &whole[..whole.len() / 2]), ("whole", &whole)]);
    for script in ["$0 early whole", "$0 whole early"] {
        assert_eq!(exported(folder.path(), script), (100, note("early is the beginning of whole")));
    }
}

#[test]
fn different_traces_are_all_read_whatever_their_names_and_headers() {
    let folder = folder_with(&[("a.cuspy", &trace(1, 10)), ("a.cuspy.gz", &gzipped(&trace(2, 10)))]);
    assert_eq!(exported(folder.path(), "$0 .").0, 20);
    fs::write(folder.path().join("went-on"), trace(1, 20)).unwrap();
    assert_eq!(exported(folder.path(), "$0 a.cuspy went-on").0, 30, "the first has an end of its own");
}

#[test]
fn a_save_of_watch_is_read_unless_a_later_save_repeats_all_of_it() {
    let folder = cli::scratch();
    let mut recent = Recent::new(&header(), Limits { age: 30 * SECOND, ..Limits::default() }).unwrap();
    for event in events(1, 100) {
        recent.push(&event).unwrap();
        let second = event.time / SECOND;
        if event.kind == Kind::Tick && [10, 20, 100].contains(&second) {
            recent
                .save()
                .unwrap()
                .write_to(File::create(folder.path().join(second.to_string())).unwrap())
                .unwrap();
        }
    }
    assert_eq!(exported(folder.path(), "$0 10 20"), (20, note("10 is the beginning of 20")));
    let ((latest, _), (all, notices)) =
        (exported(folder.path(), "$0 100"), exported(folder.path(), "$0 10 20 100"));
    assert!((30..40).contains(&latest) && all == 20 + latest, "{latest} and {all}");
    assert!(notices.contains("20 and 100 are different parts of one recording"), "{notices}");
}

/// A trace whose header has these fields of a later version.
fn with_later_fields(fields: &[String]) -> Vec<u8> {
    let mut header = serde_json::to_value(header()).unwrap();
    fields.iter().for_each(|field| header[field] = 1.into());
    let contents = header.to_string().into_bytes();
    let packed = zstd::bulk::compress(&contents, 1).unwrap();
    let lengths = [packed.len(), contents.len()].map(|len| (len as u32).to_le_bytes()).concat();
    let checksum = crc32fast::hash(&[&lengths[..], &packed].concat()).to_le_bytes();
    let original = trace(1, 3);
    let chunks: Vec<_> = (0..original.len()).filter(|&at| original[at..].starts_with(b"\xc5CHK")).collect();
    [&original[..chunks[0] + 4], &lengths, &checksum, &packed, &original[chunks[1]..]].concat()
}

#[test]
fn every_command_gives_one_clean_and_bounded_notice_of_what_it_skipped() {
    let fields: Vec<_> = (0..20).map(|number| format!("new\x1b[2J{number:02}")).collect();
    let folder = folder_with(&[("later", &with_later_fields(&fields))]);
    for command in ["why", "report", "replay", "export -o -", "export --format jsonl -o -"] {
        let mut cuspy = Command::new(cli::binary());
        let output = cuspy.args(command.split(' ')).arg("later").current_dir(folder.path()).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        let [notice] = said.lines().collect::<Vec<_>>()[..] else { panic!("{command}: {said}") };
        assert!(
            notice.starts_with("cuspy: warning: in later, skipped what only a newer cuspy knows"),
            "{notice}"
        );
        assert!(notice.contains(r"new\x1b[2J00") && notice.ends_with("and 12 more"), "{notice}");
    }
}
