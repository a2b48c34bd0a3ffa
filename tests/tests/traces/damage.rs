//! What the commands make of a real trace that is cut, damaged or from a later release.

use std::fs;

use cuspy::event::{Ending, Event, Fact};
use cuspy::file::{Error, MAGIC, Reader, VERSION};
use cuspy_tests::cli::shown;
use cuspy_tests::stress::{figures, size};

use crate::fuzz::play;
use crate::support::{READERS, fixture, pack, run_capped, unpack};

fn events(file: &[u8]) -> Result<Vec<Event>, Error> {
    let mut reader = Reader::new(file)?;
    std::iter::from_fn(|| reader.next_event().transpose()).collect()
}

/// The fixture, and where each of its chunks ends.
fn sound() -> (Vec<u8>, Vec<usize>) {
    let chunks = unpack(&fs::read(fixture("format-1.cuspy")).unwrap());
    assert!(chunks.len() > 2);
    (pack(&chunks), (1..=chunks.len()).map(|count| pack(&chunks[..count]).len()).collect())
}

#[track_caller]
fn assert_each_says(file: &[u8], fails: bool, phrase: &str) {
    for command in READERS {
        let output = run_capped(file, 256, command);
        let has_failed = !matches!(output.status.code(), Some(0 | 3 | 4));
        assert!(has_failed == fails && shown(&output).contains(phrase), "{command:?}: {}", shown(&output));
    }
}

#[test]
fn a_cut_at_any_byte_leaves_the_whole_chunks() {
    let (file, ends) = sound();
    let all = events(&file).unwrap();
    for len in (1..file.len()).step_by(size(13, 1)) {
        let Some(&end) = ends.iter().rfind(|&&end| end <= len) else {
            assert!(matches!(events(&file[..len]), Err(Error::NoHeader)), "{len}");
            continue;
        };
        let mut found = events(&file[..len]).unwrap();
        assert_eq!(found, events(&file[..end]).unwrap(), "{len}");
        assert_eq!(found.pop().unwrap().as_fact(), Some(&Fact::End(Ending::Cut)), "{len}");
        assert!(all.starts_with(&found) && found.is_empty() == (end == ends[0]), "{len}");
    }
    assert_each_says(&file[..ends[0] - 1], true, "ends before its header");
    ends[..ends.len() - 1].iter().for_each(|end| assert_each_says(&file[..end + 1], false, "is cut short"));
    figures(format_args!("{} cuts, each leaving its whole chunks and no more", file.len() - 1));
}

#[test]
fn damage_to_any_byte_costs_one_chunk_and_is_reported() {
    let (file, ends) = sound();
    let (first, damaged) =
        (MAGIC.len() + 4, |at: usize| [&file[..at], &[!file[at]], &file[at + 1..]].concat());
    assert!((first..ends[0]).all(|at| events(&damaged(at)).is_err()));
    assert_each_says(&damaged(first), true, "its header is unreadable");
    // Damage to the last chunk looks like a cut.
    for (&start, &end) in ends.iter().zip(&ends[1..ends.len() - 1]) {
        let mut expected = events(&[&file[..start], &file[end..]].concat()).unwrap();
        expected.retain(|event| !matches!(event.as_fact(), Some(Fact::Damaged { .. })));
        for at in (start..end).step_by(size(29, 1)) {
            let mut found = events(&damaged(at)).unwrap();
            let report = Fact::Damaged { bytes: (end - start) as u64 };
            assert_eq!(found.extract_if(.., |event| event.as_fact() == Some(&report)).count(), 1, "{at}");
            assert_eq!(found, expected, "{at}");
        }
        play(&damaged(start));
        assert_each_says(&damaged(start), false, "are damaged and were skipped");
    }
    figures(format_args!("{} bytes damaged in turn, each costing one chunk", ends[ends.len() - 2] - ends[0]));
}

#[test]
fn a_newer_format_an_empty_file_and_an_export_are_refused_by_name() {
    let (file, _) = sound();
    let newer = [&MAGIC[..], &(VERSION + 1).to_le_bytes(), &file[MAGIC.len() + 4..]].concat();
    assert_each_says(&newer, true, &format!("trace format {}", VERSION + 1));
    assert_each_says(b"", true, "it is empty");
    for format in ["chrome", "jsonl"] {
        let export = run_capped(&file, 256, &["export", "--format", format, "-o", "-"]);
        assert_each_says(&export.stdout, true, "it is JSON, such as `cuspy export` writes");
    }
    figures("every command names each");
}
