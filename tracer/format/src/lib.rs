//! Everything that a cuspy trace stores, and the code that reads and writes it.
//!
//! A trace [`file`] is a header and a stream of [`event`]s. Most events are the entries and returns of calls, whose
//! meaning the [`catalogue`] defines. The others are facts, such as a [`snapshot`] of a process's threads.
//!
//! This crate knows nothing of how calls are caught or how a process is inspected, so it builds on any host.

pub mod catalogue;
#[doc(hidden)]
pub mod checkpoint;
pub mod event;
pub mod file;
pub mod gpu;
mod host;
mod ids;
pub mod loader;
pub mod rank;
pub mod recording;
pub mod snapshot;
pub mod text;

#[doc(hidden)]
pub use host::SetupSource;
pub use ids::{Instant, Pid, Tid};

/// Facts leave out the fields that have their default value.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
