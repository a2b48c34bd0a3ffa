//! Stands in for a long key, such as a stack or a kernel's name, where only its equality with other keys matters.

use std::hash::{BuildHasher, Hash, RandomState};

/// 128 bits of keyed hashes. Among a million keys, the chance that any two collide is below 2^-88.
pub type Digest = [u64; 2];

/// Makes digests. Its keys are random, so a target cannot choose names that collide.
#[derive(Default)]
pub struct Digester([RandomState; 2]);

impl Digester {
    pub fn digest(&self, key: impl Hash) -> Digest {
        self.0.each_ref().map(|state| state.hash_one(&key))
    }
}
