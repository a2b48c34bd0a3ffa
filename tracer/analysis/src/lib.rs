//! What the events of a cuspy trace add up to. Everything here is a pure function of those events, with no I/O and no
//! clock, so a live run and its recording give the same results.
//!
//! A [`timeline`] folds events into the state of each process, from which [`diagnosis`] draws a verdict.

pub mod diagnosis;
#[doc(hidden)]
pub mod libraries;
#[doc(hidden)]
pub mod loader;
pub mod placement;
pub mod results;
#[doc(hidden)]
pub mod sums;
pub mod timeline;

use cuspy_format::event::Nanos;

/// A millisecond.
pub const MILLISECOND: Nanos = 1_000_000;
/// A second.
pub const SECOND: Nanos = 1_000 * MILLISECOND;
