//! Jobs of many ranks: which rank a process is, what its trace is called, and how the clocks of its hosts relate.

mod clock;
mod pattern;
mod ranges;

pub use clock::wall_clock_error;
pub use cuspy_analysis::placement::{Placement, place};
pub use cuspy_format::rank::{Rank, is_rank_variable};
pub use pattern::{PatternError, Recorder};
pub use ranges::ranks;
