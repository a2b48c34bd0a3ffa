//! A CUDA call tracer that says where a process blocks, and why.
//!
//! A [`capture`] or a trace [`file`] yields [`event`]s. A [`timeline`] folds them into the state of each
//! process, from which [`diagnose`] draws a verdict and [`output`] makes listings and exports.

pub mod capture;
pub mod diagnose;
pub mod doctor;
pub mod file;
pub mod gpu;
pub mod job;
pub mod loader;
pub mod output;
pub mod report;
mod shortage;
pub mod snapshot;
mod spawn;
pub mod top;
pub mod units;
pub mod watch;

pub use cuspy_analysis::{results, timeline};
pub use cuspy_format::{event, text};
