//! Which device and context each thread's calls refer to. Most calls do not say.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The owner of memory and streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// The device, unless it was chosen before cuspy came.
    pub device: Option<u32>,
    /// The context, or 0 for the device's primary one.
    pub context: u64,
}

impl Scope {
    pub(super) fn primary(device: u64) -> Self {
        Scope { device: device.try_into().ok(), context: 0 }
    }
}

/// A thread's stack of contexts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Current(Vec<Scope>);

impl Current {
    pub fn set(&mut self, scope: Scope) {
        self.0.pop();
        self.0.push(scope);
    }

    pub fn push(&mut self, scope: Scope) {
        // A program that pushes and never pops must not make the timeline grow.
        if self.0.len() >= 64 {
            self.0.remove(0);
        }
        self.0.push(scope);
    }

    pub fn pop(&mut self) {
        self.0.pop();
    }

    pub fn remove(&mut self, scope: Scope) {
        self.0.pop_if(|top| *top == scope);
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Contexts {
    /// Whether every call was seen, so that a thread that chose no device has device 0.
    from_start: bool,
    known: FxHashMap<u64, Scope>,
    retained: FxHashMap<Scope, u64>,
}

impl Contexts {
    pub fn new(from_start: bool) -> Self {
        Contexts { from_start, known: FxHashMap::default(), retained: FxHashMap::default() }
    }

    #[inline]
    pub fn of_thread(&self, current: &Current) -> Scope {
        current.0.last().copied().unwrap_or(Scope { device: self.from_start.then_some(0), context: 0 })
    }

    /// A context that was never seen to be made is taken for a primary one, as nearly all are. The runtime
    /// gets hold of those by ways that cannot be traced.
    pub fn of_handle(&self, context: u64, current: &Current) -> Scope {
        self.known.get(&context).copied().unwrap_or(Scope { context: 0, ..self.of_thread(current) })
    }

    pub fn create(&mut self, context: u64, device: Option<u64>) -> Scope {
        let scope = Scope { device: device.and_then(|device| device.try_into().ok()), context };
        self.known.insert(context, scope);
        scope
    }

    pub fn destroy(&mut self, context: u64) -> Option<Scope> {
        self.known.remove(&context)
    }

    pub fn retain_primary(&mut self, context: u64, device: u64) {
        self.known.insert(context, Scope::primary(device));
        *self.retained.entry(Scope::primary(device)).or_default() += 1;
    }

    /// Whether that is known to have been the last reference.
    pub fn release_primary(&mut self, device: u64) -> bool {
        let count = self.retained.entry(Scope::primary(device)).or_default();
        let last = *count == 1 && self.from_start;
        *count = count.saturating_sub(1);
        last
    }
}
