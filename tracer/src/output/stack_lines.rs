//! Stacks as lines of text, for the exports that attach a stack to each call.

use rustc_hash::FxHashMap;

use crate::event::SiteId;
use crate::snapshot::Stack;
use crate::timeline::Dictionary;

/// The cache is emptied once it takes about this many bytes.
const MAX_SIZE: usize = 16 << 20;
/// What a line or an entry takes besides its text.
const OVERHEAD: usize = 48;

/// A line for each frame, innermost first.
pub fn stack_lines(stack: &Stack) -> Vec<String> {
    stack.frames.iter().map(ToString::to_string).collect()
}

/// A cache of the lines of one trace's call sites.
#[derive(Default)]
pub struct SiteLines {
    sites: FxHashMap<SiteId, Vec<String>>,
    size: usize,
}

impl SiteLines {
    /// The lines of a call's site, if it has one.
    #[inline]
    pub fn get(&mut self, dictionary: &Dictionary, site: Option<SiteId>) -> Option<&[String]> {
        let id = site?;
        if !self.sites.contains_key(&id) {
            if self.size > MAX_SIZE {
                *self = SiteLines::default();
            }
            let lines = stack_lines(&dictionary.read_site(site)?);
            self.size += OVERHEAD + lines.iter().map(|line| line.capacity() + OVERHEAD).sum::<usize>();
            self.sites.insert(id, lines);
        }
        Some(&self.sites[&id])
    }
}
