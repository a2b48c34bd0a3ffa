//! Puts nested calls into the order in which they began. The timeline hands them out as they end, innermost first.

use rustc_hash::FxHashMap;

use crate::timeline::Call;

/// An outer call with more nested calls than this is handed over after them, so that memory stays bounded.
const MAX_HELD: usize = 4096;

#[derive(Default)]
pub struct Nesting {
    held: FxHashMap<(u32, u32), Vec<Call>>,
    /// An emptied list, so that the next call needs no allocation.
    spare: Vec<Call>,
}

impl Nesting {
    /// Takes a call that has ended, and hands over any that are now complete, outermost first.
    pub fn add<E>(&mut self, call: &Call, mut each: impl FnMut(&Call) -> Result<(), E>) -> Result<(), E> {
        if call.depth == 0 {
            each(call)?;
        } else {
            let held =
                self.held.entry((call.pid, call.tid)).or_insert_with(|| std::mem::take(&mut self.spare));
            held.push(call.clone());
            if held.len() < MAX_HELD {
                return Ok(());
            }
        }
        let mut held = self.release(call.pid, call.tid);
        held.iter().try_for_each(each)?;
        if !held.is_empty() {
            held.clear();
            self.spare = held;
        }
        Ok(())
    }

    /// The calls that wait for a thread's outer call to end.
    pub fn release(&mut self, pid: u32, tid: u32) -> Vec<Call> {
        let mut held = self.held.remove(&(pid, tid)).unwrap_or_default();
        held.sort_by_key(|call| (call.start, call.depth));
        held
    }
}
