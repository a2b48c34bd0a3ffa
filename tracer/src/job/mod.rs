//! Jobs of many ranks: which rank a process is, what its trace is called, and how the clocks of its hosts relate.

mod clock;
mod launcher;
mod pattern;
mod ranges;
mod select;

pub use clock::wall_clock_error;
pub use cuspy_analysis::placement::{Placement, place};
pub use cuspy_format::rank::{Rank, is_rank_variable};
#[doc(hidden)]
pub use launcher::is_launcher;
pub use pattern::{PatternError, Recorder};
pub use ranges::ranks;
#[doc(hidden)]
pub use select::{Selection, Selector};
