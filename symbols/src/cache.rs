//! Caches for what is parsed from a file. Threads share them.

use std::any::Any;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

/// Holds at most one value of each type, made on first use. The owner need not know the types.
#[derive(Default)]
pub(crate) struct CacheByType(OnceLock<Box<Entry>>);

struct Entry {
    value: Box<dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe>,
    next: CacheByType,
}

impl CacheByType {
    pub(crate) fn get<T: Any + Default + Send + Sync + UnwindSafe + RefUnwindSafe>(&self) -> &T {
        let new = || Box::new(Entry { value: Box::new(T::default()), next: CacheByType::default() });
        let entry = self.0.get_or_init(new);
        let value: &dyn Any = &*entry.value;
        value.downcast_ref().unwrap_or_else(|| entry.next.get())
    }
}

/// Holds values for up to `LIMIT` addresses. A full cache is emptied, which costs little because the stacks of a
/// process repeat few addresses.
pub(crate) struct CacheByAddress<V, const LIMIT: usize>(Mutex<FxHashMap<u64, V>>);

impl<V: Clone, const LIMIT: usize> CacheByAddress<V, LIMIT> {
    pub(crate) fn get_or(&self, address: u64, compute: impl FnOnce() -> V) -> V {
        if let Some(known) = self.lock().get(&address) {
            return known.clone();
        }
        let value = compute();
        let mut values = self.lock();
        if values.len() >= LIMIT {
            values.clear();
        }
        values.insert(address, value.clone());
        value
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<u64, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<V, const LIMIT: usize> Default for CacheByAddress<V, LIMIT> {
    fn default() -> Self {
        CacheByAddress(Mutex::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_keeps_its_own_value() {
        let cache = CacheByType::default();
        *cache.get::<Mutex<u8>>().lock().unwrap() = 1;
        *cache.get::<Mutex<u16>>().lock().unwrap() = 2;
        assert_eq!(*cache.get::<Mutex<u8>>().lock().unwrap(), 1);
        assert_eq!(*cache.get::<Mutex<u16>>().lock().unwrap(), 2);
    }
}
