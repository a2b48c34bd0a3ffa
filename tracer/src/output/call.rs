//! A call's arguments, named and typed once for every format.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter, Write};

use cuspy_format::catalogue::{Args, Op, Role, data_type_name, reduction_name};

use crate::event::{Function, NameId};
use crate::text::clean;
use crate::timeline::{Dictionary, Name};
use crate::units;

/// One argument.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// A plain number.
    Number(i128),
    /// A size.
    Bytes(u64),
    /// An address or a handle.
    Handle(u64),
    /// A grid or a block.
    Shape([u64; 3]),
    /// One of a few words.
    Word(&'static str),
    /// A string of the program's.
    Text(&'a str),
    /// A kernel's name, if it is known, and its handle.
    Kernel(Option<&'a Name>, u64),
}

const DIRECTIONS: [&str; 5] =
    ["host_to_host", "host_to_device", "device_to_host", "device_to_device", "default"];

/// The known arguments of a call, each with its key.
pub fn arguments<'a>(
    dictionary: &'a Dictionary,
    function: &'a Function,
    args: &'a Args,
    name: Option<NameId>,
) -> impl Iterator<Item = (&'static str, Value<'a>)> {
    args.iter().filter_map(move |(index, value)| {
        let role = *function.roles.get(index)?;
        let shape = |y, z| {
            Value::Shape([value, function.arg(args, y).unwrap_or(1), function.arg(args, z).unwrap_or(1)])
        };
        let word = |name: Option<&'static str>| name.map_or(Value::Number(value.into()), Value::Word);
        Some(match role {
            Role::DataType => (role.into(), word(data_type_name(value))),
            Role::Reduction => (role.into(), word(reduction_name(value))),
            Role::Communicator | Role::Parent | Role::UniqueId => (role.into(), Value::Handle(value)),
            Role::GridX => ("grid", shape(Role::GridY, Role::GridZ)),
            Role::BlockX => ("block", shape(Role::BlockY, Role::BlockZ)),
            Role::GridY | Role::GridZ | Role::BlockY | Role::BlockZ => return None,
            Role::GlobalX => ("global_size", shape(Role::GlobalY, Role::GlobalZ)),
            Role::LocalX => ("local_size", shape(Role::LocalY, Role::LocalZ)),
            Role::GlobalY | Role::GlobalZ | Role::LocalY | Role::LocalZ => return None,
            Role::After | Role::After2 | Role::After3 | Role::After4 => (role.into(), Value::Handle(value)),
            Role::Kernel if function.op == Op::Launch => {
                ("kernel", Value::Kernel(dictionary.name(name), value))
            }
            Role::Kernel => ("kernel_handle", Value::Handle(value)),
            Role::Text => ("text", Value::Text(&dictionary.name(name)?.text)),
            Role::Direction => {
                ("direction", Value::Word(DIRECTIONS.get(value as usize).unwrap_or(&"invalid")))
            }
            Role::Bytes | Role::SharedBytes | Role::FreeBytes | Role::TotalBytes => {
                (role.into(), Value::Bytes(value))
            }
            Role::Address
            | Role::Handle
            | Role::Stream
            | Role::Event
            | Role::StartEvent
            | Role::Context
            | Role::Pool
            | Role::Module
            | Role::Graph
            | Role::Callback
            | Role::Original
            | Role::Destination
            | Role::Source => (role.into(), Value::Handle(value)),
            _ if role.is_signed() => (role.into(), Value::Number((value as i64).into())),
            _ => (role.into(), Value::Number(value.into())),
        })
    })
}

/// The placeholder for a kernel whose name is unknown. It is the same at every launch of that kernel.
pub fn unnamed_kernel(handle: u64) -> String {
    format!("kernel@{handle:#x}")
}

/// A kernel's short name, safe to print.
pub fn kernel_name(dictionary: &Dictionary, name: Option<NameId>, handle: u64) -> String {
    Value::Kernel(dictionary.name(name), handle).to_string()
}

impl Display for Value<'_> {
    /// The alternate form gives a kernel's full name.
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Value::Number(number) => write!(f, "{number}"),
            Value::Bytes(bytes @ ..1024) | Value::Handle(bytes @ ..=2) => write!(f, "{bytes}"),
            Value::Bytes(bytes) => write!(f, "{bytes} ({})", units::bytes(bytes)),
            Value::Handle(handle) => write!(f, "{handle:#x}"),
            Value::Shape([x, y, z]) => write!(f, "{x}x{y}x{z}"),
            Value::Word(word) => f.write_str(word),
            Value::Text(text) => write!(f, "\"{}\"", clean(text)),
            Value::Kernel(None, handle) => f.write_str(&unnamed_kernel(handle)),
            Value::Kernel(Some(name), _) => {
                let text = clean(if f.alternate() { name.full() } else { name.short() });
                write!(f, "{text}{}", if name.inferred { " (inferred)" } else { "" })
            }
        }
    }
}

/// `cudaStreamSynchronize(stream 0)`: a call with the few arguments that say what it is about.
pub fn signature(dictionary: &Dictionary, function: &Function, args: &Args, name: Option<NameId>) -> String {
    let mut parts: Vec<Cow<str>> = Vec::new();
    for argument in arguments(dictionary, function, args, name) {
        parts.push(match argument {
            ("count", value) if matches!(function.op, Op::Collective(_)) => format!("count {value}").into(),
            ("data_type" | "reduction", Value::Word(word)) => word.into(),
            ("bytes", _) if matches!(function.op, Op::Collective(_)) => continue,
            (key @ ("rank" | "size" | "color" | "root" | "peer"), value) => format!("{key} {value}").into(),
            ("bytes", Value::Bytes(bytes)) => units::bytes(bytes).into(),
            ("direction", Value::Word(word)) => word.replace('_', " ").into(),
            ("kernel" | "text", value) => value.to_string().into(),
            ("stream", value) => format!("{} {value}", function.api.family().stream_word).into(),
            ("after" | "after2" | "after3" | "after4", value) if function.op == Op::SyncEvent => {
                format!("event {value}").into()
            }
            (key @ ("event" | "device"), value) => format!("{key} {value}").into(),
            ("address", value) if matches!(function.op, Op::Free(_)) => value.to_string().into(),
            _ => continue,
        });
    }
    let mut text = clean(&function.name).into_owned();
    if !parts.is_empty() {
        let _ = write!(text, "({})", parts.join(", "));
    }
    text
}
