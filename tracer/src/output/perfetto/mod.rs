//! Perfetto's own format: a series of protobuf packets, each with a track's description or one event on it.

mod messages;
mod strings;

use std::fmt::Write as _;
use std::io::{self, Write};
use std::mem::take;

use prost::Message;

use self::messages::*;
use self::strings::{Strings, Table};
use super::drawing::{Canvas, Point, Purpose, Slice, Track, Unit};
use super::fields::Field;
use crate::event::Nanos;

/// The key of `Trace.packet`, the only field of a file.
const PACKET: u8 = 0x0a;
const SEQUENCE: u32 = 0x63;
/// How every Perfetto export begins: a packet that starts the sequence, and has the processes put in order.
pub(super) const START: &[u8] = b"\x0a\x0c\x50\x63\x68\x01\xe2\x03\x05\x08\x00\x98\x01\x01";

/// Writes a drawing as Perfetto's protobuf.
pub struct Protobuf<W> {
    out: W,
    strings: Strings,
    // These three buffers are kept between calls so that a call needs no allocation.
    bytes: Vec<u8>,
    annotations: Vec<DebugAnnotation>,
    text: String,
}

/// A track's uuid is its 32-bit id, so the uuids of processes lie above all of those.
fn process_uuid(pid: u32) -> u64 {
    1 << 32 | u64::from(pid)
}

impl<W: Write> Protobuf<W> {
    /// Writes the first packet.
    pub fn new(out: W) -> io::Result<Self> {
        let mut protobuf = Protobuf {
            out,
            strings: Strings::default(),
            bytes: Vec::new(),
            annotations: Vec::new(),
            text: String::new(),
        };
        protobuf.restart().map(|()| protobuf)
    }

    /// Forgets all strings, and tells the reader to forget them too.
    fn restart(&mut self) -> io::Result<()> {
        self.strings = Strings::default();
        let root = TrackDescriptor { process_ordering: PROCESS_ORDERING_EXPLICIT, ..Default::default() };
        self.write(&mut TracePacket {
            sequence_flags: SEQ_INCREMENTAL_STATE_CLEARED,
            track_descriptor: Some(root.into()),
            ..Default::default()
        })
    }

    fn write(&mut self, packet: &mut TracePacket) -> io::Result<()> {
        (packet.trusted_packet_sequence_id, packet.interned_data) = (SEQUENCE, self.strings.new.take());
        self.bytes.clear();
        self.bytes.push(PACKET);
        packet.encode_length_delimited(&mut self.bytes)?;
        self.out.write_all(&self.bytes)
    }

    fn describe(&mut self, track: TrackDescriptor) -> io::Result<()> {
        self.write(&mut TracePacket { track_descriptor: Some(track.into()), ..Default::default() })
    }

    fn event(&mut self, (track, time): Point, event: TrackEvent) -> io::Result<()> {
        let mut packet = TracePacket {
            timestamp: Some(time.min(i64::MAX as Nanos)),
            sequence_flags: if event.name_iid > 0 { SEQ_NEEDS_INCREMENTAL_STATE } else { 0 },
            track_event: Some(TrackEvent { track_uuid: track.id.into(), ..event }),
            ..Default::default()
        };
        self.write(&mut packet)?;
        if let Some(event) = packet.track_event.filter(|event| event.debug_annotations.capacity() > 0) {
            self.annotations = event.debug_annotations;
        }
        Ok(())
    }

    fn annotation(&mut self, name_iid: u64, field: Field) -> DebugAnnotation {
        let value = match field {
            Field::Number(number @ ..0) => Value::Int(number as i64),
            Field::Number(number) => Value::Uint(number as u64),
            Field::Handle(handle) => Value::Pointer(handle),
            Field::Flag(flag) => Value::Bool(flag),
            Field::Text(text) => Value::StringIid(self.strings.id(Table::Values, &text)),
            Field::Shape([x, y, z]) => {
                self.text.clear();
                let _ = write!(self.text, "{x}x{y}x{z}");
                Value::StringIid(self.strings.id(Table::Values, &self.text))
            }
            Field::Lines(lines) => {
                let array_values =
                    lines.iter().map(|line| self.annotation(0, line.as_str().into())).collect();
                return DebugAnnotation { name_iid, value: None, array_values };
            }
        };
        DebugAnnotation { name_iid, value: Some(value), array_values: Vec::new() }
    }
}

impl<W: Write> Canvas for Protobuf<W> {
    fn process(&mut self, pid: u32, name: &str, order: i32) -> io::Result<()> {
        self.describe(TrackDescriptor {
            uuid: process_uuid(pid),
            process: Some(ProcessDescriptor { pid, process_name: name.into() }),
            child_ordering: CHILD_ORDERING_EXPLICIT,
            sibling_order_rank: order,
            ..Default::default()
        })
    }

    fn track(&mut self, track: Track, name: &str, purpose: Purpose) -> io::Result<()> {
        let mut descriptor = TrackDescriptor { uuid: track.id.into(), ..Default::default() };
        if purpose == Purpose::Thread {
            descriptor.thread =
                Some(ThreadDescriptor { pid: track.pid, tid: track.id, thread_name: name.into() });
            return self.describe(descriptor);
        }
        descriptor.counter = match purpose {
            Purpose::Counter(Unit::Bytes) => {
                Some(CounterDescriptor { unit: UNIT_SIZE_BYTES, ..Default::default() })
            }
            Purpose::Counter(unit) => Some(CounterDescriptor { unit: 0, unit_name: unit.name().into() }),
            _ => None,
        };
        self.describe(TrackDescriptor {
            name: name.into(),
            parent_uuid: process_uuid(track.pid),
            sibling_order_rank: purpose.order(),
            description: purpose.description().into(),
            ..descriptor
        })
    }

    fn slice<'a>(
        &mut self,
        slice: Slice,
        fields: impl Iterator<Item = (&'a str, Field<'a>)>,
    ) -> io::Result<()> {
        if self.strings.is_full() {
            self.restart()?;
        }
        let mut debug_annotations = take(&mut self.annotations);
        debug_annotations.clear();
        fields.for_each(|(key, field)| {
            let name_iid = self.strings.id(Table::Keys, key);
            debug_annotations.push(self.annotation(name_iid, field));
        });
        let begin = TrackEvent {
            r#type: if slice.end.is_some() { TYPE_SLICE_BEGIN } else { TYPE_INSTANT },
            name_iid: self.strings.id(Table::Names, slice.name),
            category_iids: self.strings.id(Table::Categories, slice.category),
            debug_annotations,
            ..Default::default()
        };
        self.event((slice.track, slice.start), begin)?;
        let Some(end) = slice.end else { return Ok(()) };
        self.event((slice.track, end), TrackEvent { r#type: TYPE_SLICE_END, ..Default::default() })
    }

    fn count(&mut self, at: Point, _: &str, _: Unit, value: u64) -> io::Result<()> {
        let counter_value = Some(value.try_into().unwrap_or(i64::MAX));
        self.event(at, TrackEvent { r#type: TYPE_COUNTER, counter_value, ..Default::default() })
    }

    /// `flow_ids` would have to be written with the launch, long before it is known what waits for that.
    /// Chrome's legacy flow event is used instead, because it finds its slice by time.
    fn flow(&mut self, id: u64, from: Point, to: Point) -> io::Result<()> {
        for (phase, at) in [(b's', from), (b'f', to)] {
            let event = TrackEvent {
                name_iid: self.strings.id(Table::Names, "waited for"),
                category_iids: self.strings.id(Table::Categories, "flow"),
                legacy_event: Some(LegacyEvent {
                    phase: phase.into(),
                    unscoped_id: id,
                    bind_to_enclosing: true,
                }),
                ..Default::default()
            };
            self.event(at, event)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
