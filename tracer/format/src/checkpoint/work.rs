//! A process's streams and queued work in a checkpoint.

#![allow(missing_docs, reason = "the timeline documents the fields that it has too")]

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Scope;
use crate::event::{FunctionId, NameId, Nanos, SiteId};
use crate::is_default;

/// A stream. The default ones exist once in each context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StreamKey {
    Legacy(Scope),
    PerThread(Scope, u32),
    Created(u64),
}

impl StreamKey {
    /// The stream that a call of thread `tid` means by `handle`.
    #[inline]
    pub fn new(handle: u64, per_thread_default: bool, scope: Scope, tid: u32) -> Self {
        match (handle, per_thread_default) {
            (0, false) | (1, _) => Self::Legacy(scope),
            (0, true) | (2, _) => Self::PerThread(scope, tid),
            _ => Self::Created(handle),
        }
    }
}

/// All of a stream's work up to a serial number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StreamPoint(pub StreamKey, pub u64);

/// What a synchronise or a query is about.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum WaitTarget {
    Stream(StreamKey),
    Event(u64),
    /// What an OpenCL call waits for: all that is on a queue, and some events. 0 is none.
    Commands(u64, [u64; 4]),
    Scope(Scope),
    Everything,
}

/// Something queued on a stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct Work {
    pub function: FunctionId,
    pub name: Option<NameId>,
    pub handle: u64,
    pub stream: u64,
    pub time: Nanos,
    pub is_launch: bool,
    pub serial: u64,
    pub after: Option<StreamPoint>,
    #[serde(default)]
    pub tid: u32,
    #[serde(default)]
    pub began: Nanos,
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_since: Option<Nanos>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub site: Option<SiteId>,
}

/// The launches that were captured into a CUDA graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Graph {
    /// Where and when the capture began.
    pub site: Option<SiteId>,
    pub time: Nanos,
    /// Each different one, in the order in which they first came.
    pub nodes: Vec<GraphNode>,
    /// How many launches those leave out.
    pub unlisted: u64,
}

/// A kernel, a collective or a host function in a graph, with where it was first launched and how often.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GraphNode {
    pub function: FunctionId,
    pub name: Option<NameId>,
    pub handle: u64,
    pub site: Option<SiteId>,
    pub count: u64,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Graphs {
    pub capturing: BTreeMap<StreamKey, Graph>,
    pub by_handle: BTreeMap<u64, Arc<Graph>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stream {
    pub scope: Scope,
    pub blocking: bool,
    pub destroyed: bool,
    pub capture: Option<StreamKey>,
    pub queue: Vec<Work>,
    /// How much work is only counted, and the serial number of the last of it.
    pub forgotten: (u64, u64),
    /// No work up to this serial number is among that.
    #[serde(skip_serializing_if = "is_default")]
    pub finished_up_to: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub created: Nanos,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Streams {
    pub streams: BTreeMap<StreamKey, Stream>,
    pub events: BTreeMap<u64, StreamPoint>,
    pub serial: u64,
    pub launches: u64,
    pub last_launch: Option<Work>,
    pub last_progress: Option<Nanos>,
    /// For each context, the work of streams that were dropped, as in [`Stream::forgotten`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub forgotten: BTreeMap<Scope, (u64, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    pub markers_off: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub graphs: Graphs,
}
