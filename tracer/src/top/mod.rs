//! The full-screen view of CUDA processes, live or from a trace.
//!
//! A source makes [`Moment`]s of a timeline and hands them to a [`Screen`], which draws on a thread of its own
//! and hands back [`Request`]s. Only `terminal` and `screen` touch the terminal: `keys` turns keys into
//! actions, `state` applies those, and `draw` paints the state into a buffer.

mod changes;
mod draw;
mod keys;
mod moment;
mod player;
mod rates;
mod screen;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

pub use moment::Moment;
pub use player::{Player, Position, Seek};
pub use rates::Rates;
pub use screen::Screen;
#[doc(hidden)]
pub use state::MomentSource as Source;
pub use state::{MomentSource, Request};
