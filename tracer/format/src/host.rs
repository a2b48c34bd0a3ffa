//! The methods of stored types that look at the running host, kept for programs written against the first release.
//!
//! Rust requires a type's methods to be in the type's own crate, but the code behind these is in `cuspy-probes` and
//! `cuspy`. Each method therefore calls a symbol that one of those crates defines. The methods are `#[inline]`, so
//! only a program that calls one needs that symbol. Add nothing here, and call the functions behind them directly.

use std::io;
use std::ops::Deref;

use crate::catalogue::{Api, Call};
use crate::loader::Setup;
use crate::recording::Refusal;
use crate::snapshot::{Identity, InFlight};

// SAFETY: each symbol is defined once, with this signature, in the file that is named.
unsafe extern "Rust" {
    // probes/src/catalogue/mod.rs
    safe fn cuspy_lookup_call(api: Api, symbol: &str) -> Call;
    // probes/src/refusal.rs
    safe fn cuspy_explain_refusal(pid: u32) -> Refusal;
    // tracer/src/snapshot/read/identity.rs
    safe fn cuspy_read_basic_identity(pid: u32) -> io::Result<Identity>;
    safe fn cuspy_read_identity(pid: u32) -> io::Result<Identity>;
}

impl InFlight {
    /// The function, laid out for this host's calling convention. Needs `cuspy-probes`.
    #[inline]
    pub fn call(&self) -> Option<Call> {
        self.symbol.as_deref().map(|symbol| cuspy_lookup_call(self.api, symbol))
    }
}

impl Refusal {
    /// Works out why `pid` could not be read or seized. Needs `cuspy-probes`.
    #[inline]
    pub fn explain(pid: u32) -> Self {
        cuspy_explain_refusal(pid)
    }
}

impl Identity {
    /// Reads what does not need the process's memory: all but `exe`, `cmdline` and `env`. Needs `cuspy`.
    #[inline]
    pub fn read_basic(pid: u32) -> io::Result<Self> {
        cuspy_read_basic_identity(pid)
    }

    /// Reads everything that is permitted. This blocks for as long as a stuck thread holds the memory map's lock.
    /// Needs `cuspy`.
    #[inline]
    pub fn read(pid: u32) -> io::Result<Self> {
        cuspy_read_identity(pid)
    }
}

/// What a [`Setup`] can be read from. `cuspy::loader::View` implements it.
pub trait SetupSource {
    /// Reads the facts as they are now.
    fn read_setup(&self) -> Setup;
}

impl<P: Deref<Target: SetupSource>> SetupSource for P {
    fn read_setup(&self) -> Setup {
        (**self).read_setup()
    }
}

impl Setup {
    /// Reads the facts as they are now, from a `cuspy::loader::View`.
    pub fn read(view: &impl SetupSource) -> Setup {
        view.read_setup()
    }
}
