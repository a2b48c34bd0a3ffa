//! Small files that unpack to too much are refused by name, under a cap on memory.

use cuspy::event::{Event, Fact, Header, Kind, NameId, SiteId};
use cuspy_probes::catalogue::Role;
use cuspy_tests::cli::shown;

use crate::checkpoints::carrying;
use crate::support::{Caller, READERS, fact, pack, run_capped, write};

#[track_caller]
fn assert_refused(file: &[u8], cap_mib: u64, commands: &[&[&str]], phrase: &str) {
    for command in commands {
        let output = run_capped(file, cap_mib, command);
        assert!(output.status.code() == Some(1) && shown(&output).contains(phrase), "{}", shown(&output));
    }
    cuspy_tests::stress::figures(format_args!(
        "{} bytes, under {cap_mib} MiB: refused for `{phrase}`",
        file.len()
    ));
}

/// A fact of process 1, as the format has it.
fn encoded(json: &str) -> Vec<u8> {
    let len = (0..4).map(|group| (json.len() >> (7 * group)) as u8 & 0x7f | if group < 3 { 0x80 } else { 0 });
    [4 | 1 << 3, 0, 1, 1].into_iter().chain(len).chain(json.bytes()).collect()
}

fn with_facts(facts: &[&str]) -> Vec<u8> {
    let chunks = [r#"{"started":{"how":"launched"}}"#].iter().chain(facts).map(|json| encoded(json));
    pack(&[br#"{"roots":[1]}"#.to_vec()].into_iter().chain(chunks).collect::<Vec<_>>())
}

fn list(entry: &str, count: usize) -> String {
    format!("[{}]", vec![entry; count].join(","))
}

fn snapshot(member: &str, value: &str) -> String {
    format!(r#"{{"snapshot":{{"unstoppable":[],"snapshot":{{"{member}":{value}}}}}}}"#)
}

#[test]
fn one_fact_or_header_that_is_too_large() {
    let frames = list(r#"{"kind":"native"}"#, 70_000);
    let crowd = format!(r#"{{"children":{}}}"#, list("{}", 1000));
    for (fact, phrase) in [
        (format!(r#"{{"thread_name":"{}"}}"#, "a".repeat(2 << 20)), "1 MiB in one string"),
        (snapshot("children", &r#"[{"children":"#.repeat(10_000)), "64 levels of nesting"),
        (snapshot("threads", &list("{}", 5_000_000)), "entries in one list"),
        (format!(r#"{{"site":{{"id":0,"stack":{{"frames":{frames}}}}}}}"#), "entries in one list"),
        (snapshot("children", &list(&crowd, 1000)), "lists and objects in one fact"),
    ] {
        assert_refused(&with_facts(&[&fact]), 256, &READERS, phrase);
    }
    let header = format!(r#"{{"roots":{}}}"#, list("1", 1 << 20));
    assert_refused(&pack(&[header]), 256, &READERS, "entries in one list");
}

#[test]
fn a_chunk_that_is_too_large_is_skipped() {
    let output = run_capped(&pack(&[b"{}".to_vec(), vec![3; 33 << 20], vec![3, 0]]), 256, &["replay"]);
    assert!(output.status.success() && shown(&output).contains("were skipped"), "{}", shown(&output));
}

/// The events that `each` makes of the numbers from 1 on, with their process and thread.
fn repeated<const N: usize>(
    callers: &[&Caller],
    count: u32,
    each: impl Fn(u32) -> (u32, u32, [Kind; N]),
) -> Vec<u8> {
    let definitions =
        callers.iter().map(|caller| Event { time: 0, pid: 0, tid: 0, kind: caller.definition() });
    let events = (1..=count)
        .map(each)
        .flat_map(|(pid, tid, kinds)| kinds.map(|kind| Event { time: 0, pid, tid, kind }));
    write(&Header::default(), definitions.chain(events))
}

#[test]
fn too_many_processes_or_threads() {
    let sync = Caller::new(0, "cudaDeviceSynchronize");
    let processes = repeated(&[&sync], 90_000, |id| (id, id, [sync.enter(&[])]));
    assert_refused(&processes, 4096, &READERS[..1], "65,536 processes");
    assert_refused(&processes, 192, &READERS, "of memory");
    let threads = repeated(&[&sync], 160_000, |id| (1, id, [sync.enter(&[])]));
    assert_refused(&threads, 4096, &READERS[..1], "131,072 threads");
}

/// Reaching these counts takes a while, so the quick size meets the cap on memory first.
#[track_caller]
fn assert_count_refused(phrase: &str, [quick, full]: [u32; 2], file: impl Fn(u32) -> Vec<u8>) {
    assert_refused(&file(quick), 160, &READERS[..1], "of memory");
    if cuspy_tests::stress::is_on() {
        assert_refused(&file(full), 4608, &READERS[..1], phrase);
    }
}

/// The timeline sums up past its limits, so only a cap on memory makes a reader refuse these.
#[test]
fn too_many_blocks_or_streams() {
    let (malloc, launch) = (Caller::new(0, "cudaMalloc"), Caller::new(1, "cudaLaunchKernel"));
    let blocks = |count| {
        repeated(&[&malloc], count, |id| {
            (1, 1, [malloc.enter(&[(Role::Address, id.into())]), malloc.leave()])
        })
    };
    let streams = |count| {
        repeated(&[&launch], count, |id| (1, 1, [launch.enter(&[(Role::Stream, id.into())]), launch.leave()]))
    };
    assert_refused(&blocks(900_000), 160, &READERS[..1], "of memory");
    assert_refused(&streams(200_000), 160, &READERS[..1], "of memory");
    if cuspy_tests::stress::is_on() {
        for (file, phrase) in
            [(blocks(3_400_000), "too many live allocations"), (streams(700_000), "too many streams")]
        {
            let output = run_capped(&file, 4608, READERS[0]);
            assert!(output.status.code() != Some(1) && shown(&output).contains(phrase), "{}", shown(&output));
        }
    }
}

#[test]
fn too_many_names_or_sites() {
    let name = |id, len| fact(Fact::Name { id: NameId(id), text: "k".repeat(len), inferred: false });
    assert_count_refused("2,097,152 names", [2000, 2_100_000], |count| {
        repeated(&[], count, |id| (1, 1, [name(id, if count < 1 << 20 { 32 << 10 } else { 1 })]))
    });
    let site = |id| fact(Fact::Site { id: SiteId(id), stack: Default::default() });
    assert_refused(
        &repeated(&[], 270_000, |id| (1, 1, [site(id)])),
        1024,
        &READERS[..1],
        "262,144 call sites",
    );
}

/// No count covers events, which stand here for whatever else can grow.
#[test]
fn too_much_of_anything_else() {
    let record = Caller::new(0, "cudaEventRecord");
    let file = repeated(&[&record], 1_000_000, |id| {
        (1, 1, [record.enter(&[(Role::Event, id.into())]), record.leave()])
    });
    assert_refused(&file, 160, &READERS[..1], "of memory");
}

/// In MessagePack one byte is an empty map, and so a whole structure with its defaults.
#[test]
fn a_checkpoint_of_empty_structures() {
    let name = |name: &str| [&[0xa0 + name.len() as u8], name.as_bytes()].concat();
    let file = |parts: &[&[u8]]| write(&Header::default(), carrying(0, &parts.concat()));
    let count = 250_000u32;
    let ended =
        file(&[&[0x81], &name("displaced"), &[0xdd], &count.to_be_bytes(), &vec![0x80; count as usize]]);
    let output = run_capped(&ended, 320, &["why"]);
    assert!(shown(&output).contains("are damaged and were skipped"), "{}", shown(&output));

    let count = 500_000u32;
    let threads: Vec<_> =
        (0..count).flat_map(|tid| [&[0xce][..], &tid.to_be_bytes(), &[0x80]].concat()).collect();
    let process = [&[0x81][..], &name("processes"), &[0x81, 0, 0x81], &name("threads"), &[0xdf]].concat();
    assert_refused(&file(&[&process, &count.to_be_bytes(), &threads]), 160, &READERS[..1], "of memory");
}
