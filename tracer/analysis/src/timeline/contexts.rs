//! Which device and context each thread's calls refer to. Most calls do not say.

use cuspy_format::checkpoint::{self as stored, Scope};
use rustc_hash::FxHashMap;

use super::checkpoint::Checkpointed;

/// A thread's stack of contexts.
#[derive(Debug, Default)]
pub(super) struct ContextStack(pub Vec<Scope>);

impl ContextStack {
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

#[derive(Debug)]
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
    pub fn of_thread(&self, current: &ContextStack) -> Scope {
        current.0.last().copied().unwrap_or(Scope { device: self.from_start.then_some(0), context: 0 })
    }

    /// A context whose creation was not seen is assumed to be a primary context, as nearly all are: the runtime
    /// obtains primary contexts without a call that can be traced.
    pub fn of_handle(&self, context: u64, current: &ContextStack) -> Scope {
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

impl Checkpointed for Contexts {
    type Stored = stored::Contexts;

    fn save(&self) -> Self::Stored {
        let Self { from_start, known, retained } = self;
        stored::Contexts {
            from_start: *from_start,
            known: known.iter().map(|(&key, &value)| (key, value)).collect(),
            retained: retained.iter().map(|(&key, &value)| (key, value)).collect(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Contexts { from_start, known, retained } = saved;
        Self { from_start, known: known.into_iter().collect(), retained: retained.into_iter().collect() }
    }
}
