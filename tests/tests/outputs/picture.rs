//! Reads both drawn formats back, as a viewer would. The protobuf is taken apart by Perfetto's field numbers.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde_json::{Value, json};

/// A process's name, and a track's.
pub type Place = (String, String);

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub place: Place,
    pub name: String,
    pub category: String,
    pub start: u64,
    pub end: u64,
    pub args: Value,
}

#[derive(Debug, Default, PartialEq)]
pub struct Picture {
    /// By name: the id and the place in the order.
    pub processes: BTreeMap<String, (u64, i64)>,
    /// By track, then outermost first in the order of time.
    pub slices: Vec<Slice>,
    pub counters: BTreeMap<Place, Vec<(u64, u64)>>,
    /// The ends of each arrow, as indices of slices.
    pub flows: Vec<[usize; 2]>,
}

impl Picture {
    /// Exports to both formats, which must show the same.
    #[track_caller]
    pub fn of(folder: &Path, words: &str) -> Picture {
        let export = |format| crate::succeed(folder, &format!("{words} --format {format} -o -")).stdout;
        let (chrome, perfetto) = (read_chrome(&export("chrome")), read_perfetto(&export("perfetto")));
        chrome.slices.iter().zip(&perfetto.slices).for_each(|(one, other)| assert_eq!(one, other));
        assert_eq!(chrome, perfetto);
        chrome
    }

    pub fn named(&self, name: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.name == name).collect()
    }

    pub fn in_category(&self, category: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.category == category).collect()
    }

    pub fn counter(&self, process: &str, name: &str) -> &[(u64, u64)] {
        &self.counters[&(process.into(), name.into())]
    }
}

/// What a file says, by ids.
#[derive(Default)]
struct Sketch {
    processes: BTreeMap<u64, (String, i64)>,
    tracks: HashMap<u64, (u64, String)>,
    slices: Vec<(u64, Slice)>,
    counts: Vec<(u64, String, u64, u64)>,
    flows: BTreeMap<u64, Vec<(u64, u64)>>,
}

impl Sketch {
    fn slice(&mut self, track: u64, [name, category]: [&str; 2], (start, end): (u64, u64), args: Value) {
        let slice =
            Slice { place: Place::default(), name: name.into(), category: category.into(), start, end, args };
        self.slices.push((track, slice));
    }

    fn finish(mut self) -> Picture {
        self.slices.sort_by_key(|(track, slice)| (*track, slice.start, !slice.end));
        let mut around: Vec<&(u64, Slice)> = Vec::new();
        for own @ (track, slice) in &self.slices {
            around.retain(|(other, outer)| other == track && outer.end > slice.start);
            assert!(around.iter().all(|(_, outer)| outer.end >= slice.end), "{slice:?} crosses another");
            around.push(own);
        }
        let innermost = |&(track, time): &(u64, u64)| {
            let holds =
                |(own, slice): &(u64, Slice)| *own == track && (slice.start..slice.end).contains(&time);
            self.slices.iter().rposition(holds).expect("an arrow ends in a slice")
        };
        let flows = self.flows.values().map(|ends| [innermost(&ends[0]), innermost(&ends[1])]).collect();
        let mut picture = Picture { flows, ..Picture::default() };
        for (track, slice) in self.slices {
            let (pid, name) = &self.tracks[&track];
            picture.slices.push(Slice { place: (self.processes[pid].0.clone(), name.clone()), ..slice });
        }
        for (pid, name, time, value) in self.counts {
            picture.counters.entry((self.processes[&pid].0.clone(), name)).or_default().push((time, value));
        }
        picture.processes =
            self.processes.into_iter().map(|(pid, (name, order))| (name, (pid, order))).collect();
        picture
    }
}

fn read_chrome(bytes: &[u8]) -> Picture {
    let mut sketch = Sketch::default();
    for mut event in serde_json::from_slice::<Vec<Value>>(bytes).unwrap() {
        for key in ["grid", "block", "global_size", "local_size"] {
            if let Some(shape) = event["args"].get_mut(key) {
                *shape = format!("{}x{}x{}", shape[0], shape[1], shape[2]).into();
            }
        }
        let [start, length] =
            ["ts", "dur"].map(|key| (event[key].as_f64().unwrap_or(0.0) * 1e3).round() as u64);
        let [pid, tid] = ["pid", "tid"].map(|key| event[key].as_u64().unwrap());
        let [phase, name, category] =
            ["ph", "name", "cat"].map(|key| event[key].as_str().unwrap_or_default());
        let (args, given) = (&event["args"], event["args"]["name"].as_str().unwrap_or_default().to_owned());
        match (phase, name) {
            ("M", "process_name") => sketch.processes.entry(pid).or_default().0 = given,
            ("M", "process_sort_index") => {
                sketch.processes.entry(pid).or_default().1 = args["sort_index"].as_i64().unwrap()
            }
            ("M", "thread_name") => {
                assert!(sketch.tracks.insert(tid, (pid, given)).is_none_or(|(was, _)| was == pid))
            }
            ("M", "thread_sort_index") => {}
            ("X" | "i", _) => sketch.slice(tid, [name, category], (start, start + length), args.clone()),
            ("C", _) => {
                let value = args.as_object().unwrap().values().next().unwrap().as_u64().unwrap();
                sketch.counts.push((pid, name.into(), start, value));
            }
            ("s" | "f", _) => {
                sketch.flows.entry(event["id"].as_u64().unwrap()).or_default().push((tid, start))
            }
            _ => panic!("{event}"),
        }
    }
    sketch.finish()
}

/// The fields of a message, each as a number or as bytes.
struct Message<'a>(Vec<(u64, u64, &'a [u8])>);

fn varint(bytes: &mut &[u8]) -> u64 {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0).unwrap()).unwrap();
    digits.iter().rev().fold(0, |number, digit| number << 7 | u64::from(digit & 0x7f))
}

impl<'a> Message<'a> {
    fn new(mut bytes: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (key, number) = (varint(&mut bytes), varint(&mut bytes));
            assert!(matches!(key & 7, 0 | 2));
            fields.push((
                key >> 3,
                number,
                bytes.split_off(..if key & 7 == 2 { number as usize } else { 0 }).unwrap(),
            ));
        }
        Message(fields)
    }

    fn number(&self, tag: u64) -> Option<u64> {
        self.0.iter().find(|field| field.0 == tag).map(|field| field.1)
    }

    fn text(&self, tag: u64) -> String {
        let bytes = self.0.iter().find(|field| field.0 == tag).map_or(&[][..], |field| field.2);
        String::from_utf8(bytes.into()).unwrap()
    }

    fn all(&self, tag: u64) -> Vec<Message<'a>> {
        self.0.iter().filter(|field| field.0 == tag).map(|field| Message::new(field.2)).collect()
    }
}

/// By the table's field number in `InternedData`, and the id.
type Strings = HashMap<(u64, u64), String>;

fn annotation(message: &Message, strings: &Strings) -> Value {
    match message.0.iter().find(|field| field.0 != 1).unwrap() {
        (2, flag, _) => json!(*flag == 1),
        (3 | 7, number, _) => json!(number),
        (4, number, _) => json!(*number as i64),
        (17, id, _) => json!(strings[&(29, *id)]),
        _ => message.all(12).iter().map(|item| annotation(item, strings)).collect(),
    }
}

fn read_perfetto(bytes: &[u8]) -> Picture {
    let (mut sketch, mut strings) = (Sketch::default(), Strings::new());
    let (mut pids, mut edges) = (HashMap::new(), Vec::new());
    for packet in Message::new(bytes).all(1) {
        if packet.number(13).is_some_and(|flags| flags & 1 != 0) {
            strings.clear();
        }
        for (table, _, entry) in packet.all(12).into_iter().flat_map(|interned| interned.0) {
            let entry = Message::new(entry);
            assert_eq!(strings.insert((table, entry.number(1).unwrap()), entry.text(2)), None);
        }
        for track in packet.all(60) {
            let uuid = track.number(1).unwrap();
            if let Some(process) = track.all(3).pop() {
                let pid = process.number(1).unwrap();
                pids.insert(uuid, pid);
                sketch.processes.insert(pid, (process.text(6), track.number(12).unwrap_or(0) as i64));
            } else if let Some(thread) = track.all(4).pop() {
                sketch.tracks.insert(uuid, (thread.number(1).unwrap(), thread.text(5)));
            } else if let Some(parent) = track.number(5) {
                sketch.tracks.insert(uuid, (pids[&parent], track.text(2)));
            }
        }
        let Some(event) = packet.all(11).pop() else { continue };
        let (time, track) = (packet.number(8).unwrap(), event.number(11).unwrap());
        let (pid, track_name) = sketch.tracks[&track].clone();
        let word = |table, tag| strings[&(table, event.number(tag).unwrap())].clone();
        let args = event
            .all(4)
            .into_iter()
            .map(|it| (strings[&(3, it.number(1).unwrap())].clone(), annotation(&it, &strings)));
        match event.number(9) {
            Some(1) => edges.push((track, time, Some((word(2, 10), word(1, 3), args.collect::<Value>())))),
            Some(2) => edges.push((track, time, None)),
            Some(3) => sketch.slice(track, [&word(2, 10), &word(1, 3)], (time, time), args.collect()),
            Some(4) => sketch.counts.push((pid, track_name, time, event.number(30).unwrap())),
            _ => sketch.flows.entry(event.all(6)[0].number(6).unwrap()).or_default().push((track, time)),
        }
    }
    // Perfetto sorts by time alone, and an end closes whatever began last on its track.
    edges.sort_by_key(|&(track, time, _)| (track, time));
    let (mut open, mut closed) = (Vec::new(), Vec::new());
    for (index, (track, time, begun)) in edges.into_iter().enumerate() {
        match begun {
            Some(begun) => open.push((index, time, begun)),
            None => closed.push((open.pop().unwrap(), track, time)),
        }
    }
    assert!(open.is_empty());
    closed.sort_by_key(|((index, ..), ..)| *index);
    for ((_, start, (name, category, args)), track, end) in closed {
        sketch.slice(track, [&name, &category], (start, end), args);
    }
    sketch.finish()
}
