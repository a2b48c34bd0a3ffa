//! Gives each distinct kernel name, or other string of a call, one id in the trace.

use rustc_hash::FxHashMap;

use super::digest::{Digest, Digester};
use crate::event::{Fact, NameId};

/// The most names, and the most bytes of them, that are defined at once. A reader accepts twice as many names.
pub const MAX_NAMES: usize = 1 << 20;
pub const MAX_NAME_BYTES: usize = 64 << 20;
/// The name that all share which come after those limits.
const OVERFLOW: &[u8] = b"(too many names)";

struct Defined {
    id: NameId,
    bytes: u32,
}

/// The names that are defined. Their text is in the timeline, and is not kept a second time here.
#[derive(Default)]
pub struct Names {
    defined: FxHashMap<Digest, Defined>,
    digester: Digester,
    bytes: usize,
    last_id: u32,
    /// Whether a name has been refused for lack of room.
    pub has_overflowed: bool,
}

impl Names {
    /// Makes room for new names. An expired name is defined anew if it is met again.
    pub fn expire(&mut self, has_expired: impl Fn(NameId) -> bool) {
        let expired = self.defined.extract_if(|_, name| has_expired(name.id));
        self.bytes -= expired.map(|(_, name)| name.bytes as usize).sum::<usize>();
    }

    /// The id of `text`, which is given to `define` if it is new.
    pub fn intern(&mut self, text: &[u8], inferred: bool, define: &mut impl FnMut(Fact)) -> NameId {
        let key = self.digester.digest((text, inferred));
        if let Some(name) = self.defined.get(&key) {
            return name.id;
        }
        let lossy = String::from_utf8_lossy(text);
        if (text, inferred) != (OVERFLOW, false) && !self.has_room(&lossy) {
            return self.intern(OVERFLOW, false, define);
        }
        let id = self.reserve();
        self.insert(key, id, &lossy);
        define(Fact::Name { id, text: lossy.into_owned(), inferred });
        id
    }

    /// An id for a name that may be found later.
    pub fn reserve(&mut self) -> NameId {
        self.last_id = self.last_id.wrapping_add(1);
        NameId(self.last_id)
    }

    /// Defines the name that was found for a reserved id, if there is room.
    pub fn define_reserved(&mut self, id: NameId, text: String, define: &mut impl FnMut(Fact)) {
        if self.has_room(&text) {
            self.insert(self.digester.digest(id), id, &text);
            define(Fact::Name { id, text, inferred: true });
        }
    }

    fn has_room(&mut self, text: &str) -> bool {
        let has_room = self.defined.len() < MAX_NAMES && self.bytes + text.len() <= MAX_NAME_BYTES;
        self.has_overflowed |= !has_room;
        has_room
    }

    fn insert(&mut self, key: Digest, id: NameId, text: &str) {
        self.bytes += text.len();
        self.defined.insert(key, Defined { id, bytes: text.len() as u32 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The name's id, and its text if it was defined by this call.
    fn intern(names: &mut Names, text: &str) -> (NameId, Option<String>) {
        let mut defined = None;
        let id = names.intern(text.as_bytes(), false, &mut |fact| {
            let Fact::Name { text, .. } = fact else { panic!("{fact:?}") };
            defined = Some(text);
        });
        (id, defined)
    }

    #[test]
    fn names_past_the_limit_share_one_until_others_expire() {
        let mut names = Names::default();
        let long = |number: usize| format!("{number:04}{}", "k".repeat(MAX_NAME_BYTES / 1024 - 4));
        let ids: Vec<_> = (0..1024).map(|number| intern(&mut names, &long(number)).0).collect();
        assert!(!names.has_overflowed);

        let (shared, text) = intern(&mut names, "first");
        assert_eq!((text.as_deref(), names.has_overflowed), (Some("(too many names)"), true));
        assert_eq!(intern(&mut names, "second"), (shared, None));
        assert_eq!(intern(&mut names, &long(7)), (ids[7], None));
        let reserved = names.reserve();
        names.define_reserved(reserved, "late".into(), &mut |fact| panic!("{fact:?}"));

        names.expire(|id| id == ids[7]);
        assert_eq!(intern(&mut names, "second").1.as_deref(), Some("second"));
    }
}
