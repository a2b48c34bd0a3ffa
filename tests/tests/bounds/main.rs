//! cuspy stays within bounds of memory and time on large targets, and tells its own failures from a target's.
//!
//! `make stress` runs the large cases at full size, and checks their peak memory.

mod descriptors;
mod inputs;
mod large;
mod stalled_files;
mod support;
