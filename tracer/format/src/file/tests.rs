//! Round trips, and what is left of a file that is cut or damaged.

use crate::catalogue::{Api, Args, Call};
use proptest::prelude::*;

use super::*;
use crate::event::{Ending, Event, Fact, Function, FunctionId, Header, Kind, NameId, SiteId};

fn write(chunks: &[Vec<Event>]) -> (Vec<u8>, Vec<usize>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.as_file(), &Header { stall_ns: 5, ..Header::default() }).unwrap();
    let size = || file.as_file().metadata().unwrap().len() as usize;
    let mut ends = vec![size()];
    for chunk in chunks {
        chunk.iter().for_each(|event| writer.write(event).unwrap());
        writer.flush().unwrap();
        ends.push(size());
    }
    (std::fs::read(file.path()).unwrap(), ends)
}

/// A file with this header and one chunk of these contents.
pub(super) fn raw_file(header: &[u8], contents: &[u8]) -> Vec<u8> {
    let pack = |bytes| chunk::pack(&mut zstd::bulk::Compressor::new(1).unwrap(), bytes).unwrap();
    [&MAGIC[..], &VERSION.to_le_bytes(), &pack(header), &pack(contents)].concat()
}

fn read(bytes: &[u8]) -> Result<Vec<Event>, Error> {
    let mut reader = Reader::new(bytes)?;
    std::iter::from_fn(|| reader.next_event().transpose()).collect()
}

fn calls(events: &[Event]) -> Vec<Event> {
    events.iter().filter(|event| event.as_fact().is_none()).cloned().collect()
}

fn three_chunks() -> Vec<Vec<Event>> {
    let function = FunctionId(3);
    let enter = |time| Event {
        time,
        pid: 1,
        tid: 2,
        kind: Kind::Enter { function, args: Args::default(), name: None, returns: false },
    };
    let mut chunks: Vec<Vec<_>> =
        (0..3).map(|chunk| (0..20).map(|call| enter(chunk * 100 + call)).collect()).collect();
    chunks[0].insert(
        0,
        Event::fact(
            0,
            1,
            2,
            Fact::Function(Function::new(function, &Call::without_layout(Api::Driver, "cuInit"))),
        ),
    );
    chunks
}

fn any_event() -> impl Strategy<Value = Event> {
    let args = || {
        proptest::collection::vec((0..Args::CAPACITY, any::<u64>()), 0..6).prop_map(|values| {
            let mut args = Args::default();
            values.into_iter().for_each(|(index, value)| args.set(index, value));
            args
        })
    };
    let function = || prop_oneof![0..4u16, any::<u16>()].prop_map(FunctionId);
    let kind = prop_oneof![
        (function(), args(), any::<Option<u32>>(), any::<bool>()).prop_map(
            |(function, args, name, returns)| Kind::Enter { function, args, name: name.map(NameId), returns }
        ),
        (function(), args(), any::<Option<u32>>(), prop_oneof![Just(0), any::<i32>()]).prop_map(
            |(function, outs, site, result)| Kind::Return { function, outs, site: site.map(SiteId), result }
        ),
        function().prop_map(|function| Kind::Abandon { function }),
        Just(Kind::Tick),
        any::<String>().prop_map(|name| Kind::Fact(Box::new(Fact::ThreadName(name)))),
    ];
    (0..u64::MAX / 4, 0..3u32, prop_oneof![0..2u32, any::<u32>()], kind)
        .prop_map(|(time, pid, tid, kind)| Event { time, pid, tid, kind })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn events_come_back_as_written(mut events in proptest::collection::vec(any_event(), 0..60), per_chunk in 1..60usize) {
        events.push(Event::fact(9, 0, 0, Fact::End(Ending::Exit)));
        let chunks: Vec<_> = events.chunks(per_chunk).map(<[Event]>::to_vec).collect();
        prop_assert_eq!(read(&write(&chunks).0).unwrap(), events);
    }

    #[test]
    fn nonsense_in_a_sound_chunk_is_reported_as_damage(contents in proptest::collection::vec(any::<u8>(), 0..200)) {
        let mut bytes = write(&[]).0;
        bytes.extend(chunk::pack(&mut zstd::bulk::Compressor::new(1).unwrap(), &[&[7][..], &contents].concat()).unwrap());
        let events = read(&bytes).unwrap();
        let is_damage = matches!(events[0].as_fact(), Some(Fact::Damaged { .. }));
        prop_assert!(is_damage);
    }
}

#[test]
fn a_file_cut_at_any_byte_gives_its_whole_chunks() {
    let chunks = three_chunks();
    let (bytes, ends) = write(&chunks);
    for len in 1..=bytes.len() {
        match ends.iter().filter(|&&end| end <= len).count().checked_sub(1) {
            None => assert!(matches!(read(&bytes[..len]), Err(Error::NoHeader)), "{len}"),
            Some(whole) => {
                let events = read(&bytes[..len]).unwrap();
                assert_eq!(calls(&events), calls(&chunks[..whole].concat()), "{len}");
                assert_eq!(events.last().unwrap().as_fact(), Some(&Fact::End(Ending::Cut)));
            }
        }
    }
}

#[test]
fn a_damaged_chunk_is_skipped_and_later_ones_still_have_their_functions() {
    let chunks = three_chunks();
    let (bytes, ends) = write(&chunks);
    for at in ends[0]..ends[1] {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x10;
        let events = read(&bytes).unwrap();
        assert_eq!(events[0].as_fact(), Some(&Fact::Damaged { bytes: (ends[1] - ends[0]) as u64 }), "{at}");
        assert_eq!(events[1].as_fact(), chunks[0][0].as_fact());
        assert_eq!(calls(&events), chunks[1..].concat());
    }
}

#[test]
fn an_unreadable_header_is_refused() {
    let (mut bytes, ends) = write(&three_chunks());
    bytes[ends[0] - 1] ^= 1;
    let malformed = [&b"[]"[..], b"{", br#"{"stall_ns":"long"}"#, br#"{"backend":7}"#, &[3, 0]];
    for file in malformed.map(|header| raw_file(header, &[])).into_iter().chain([bytes]) {
        assert!(read(&file).unwrap_err().to_string().contains("its header is unreadable"));
    }
}

#[test]
fn other_files_are_refused_by_name() {
    let message = |bytes: &[u8]| read(bytes).unwrap_err().to_string();
    assert!(message(b"").contains("empty"));
    assert!(message(b"[\n{\"name\":\"cudaMalloc\"}").contains("JSON"));
    assert!(message(b"hello, world\n").contains("it is text"));
    assert!(message(&[&MAGIC[..], &2u32.to_le_bytes()].concat()).contains("format 2"));
}

#[test]
fn a_file_of_false_markers_is_given_up_on() {
    let mut bytes = write(&[]).0;
    let false_head = [*b"\xc5CHK", (1u32 << 20).to_le_bytes(), [0; 4], [0; 4]].concat();
    bytes.extend(false_head.repeat(1 << 17));
    assert!(matches!(read(&bytes), Err(Error::Excessive(_))));
}

#[test]
fn a_writer_marks_as_lost_what_no_reader_would_take() {
    let name = |len| Event::fact(1, 2, 3, Fact::ThreadName("a".repeat(len)));
    let events = read(&write(&[vec![name(1), name(2 << 20), name(3)]]).0).unwrap();
    assert_eq!(events[..3], [name(1), Event::fact(1, 2, 3, Fact::Lost { count: 1 }), name(3)]);
}

#[test]
fn a_writer_produces_no_time_and_no_header_that_a_reader_refuses() {
    let blind = Fact::Blind {
        from: None,
        until: Some(u64::MAX),
        why: crate::recording::Blindness::ProbesLate,
        detail: String::new(),
    };
    let late = Event { time: u64::MAX, pid: 2, tid: 3, kind: Kind::Tick };
    let events = read(&write(&[vec![Event::fact(1, 2, 3, blind), late]]).0).unwrap();
    let facts: Vec<_> = events.iter().filter_map(Event::as_fact).collect();
    assert_eq!(facts, [&Fact::Lost { count: 1 }, &Fact::Lost { count: 1 }, &Fact::End(Ending::Cut)]);

    let crowded = Header { roots: (0..100_000).collect(), ..Header::default() };
    assert!(Writer::new(Vec::new(), &crowded).err().unwrap().to_string().contains("65,536"));
}
