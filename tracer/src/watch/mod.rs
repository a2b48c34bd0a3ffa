//! The flight recorder: keeps the recent past of a capture, and writes it out when something goes wrong.

mod hook;
mod incidents;
mod metrics;
mod recent;
mod server;
mod store;
#[cfg(test)]
mod tests;

pub use hook::Hook;
pub use incidents::{Incident, Incidents, Trigger};
pub use metrics::Metrics;
pub use recent::{Limits, Recent, Saved};
pub use server::{Server, parse_address};
#[doc(hidden)]
pub use store::IncidentBundle as Dossier;
pub use store::{IncidentBundle, Store, Stored, time_stamp};
