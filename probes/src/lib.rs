//! Which calls cuspy traces, and the two ways to catch them: eBPF uprobes and ptrace.
//!
//! [`Probes`] is the way in. Whichever back end it uses, it delivers the same [`Message`]s.

pub mod catalogue;
pub mod clock;
pub mod deadline;
mod decoder;
mod delivery;
mod ebpf;
mod error;
pub mod keeper;
mod launch;
mod message;
mod options;
mod proc;
mod record;
mod refusal;
mod sampler;
mod session;
mod survey;
mod tracker;
mod x86_64;

pub use ebpf::{Attachment, try_ebpf};
pub use error::{Error, Refusal};
pub use launch::{Launch, User};
pub use message::{Blindness, Change, Message, Notice, Origin, Place};
pub use options::{Backend, Calls, Helper, Options, Stacks, Target};
pub use sampler::{Sampled, Sampler, SeenThread};
pub use session::{Chosen, Describe, Gauge, Probes};
pub use survey::Probe;
