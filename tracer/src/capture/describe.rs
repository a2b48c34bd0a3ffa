//! Reads a process's identity and its view of the driver, at its start, after each `exec` and for each CUDA library.
//!
//! The back end runs this under a deadline, on a thread of its own, and holds a launched process meanwhile.

use std::sync::Arc;

use cuspy_symbols::space::AddressSpace;

use super::target_files::OpenFiles;
use super::warnings::Warning;
use crate::loader::{Setup, View};
use crate::shortage::{self, Shortage};
use crate::snapshot::Identity;

#[derive(Default)]
pub struct Description {
    pub identity: Option<Identity>,
    pub view: Option<OpenFiles<View>>,
    pub setup: Option<Setup>,
    /// Why nothing was read. A search without descriptors would find no driver, and blame the target for that.
    pub shortage: Option<Shortage>,
}

pub fn describe(pid: u32, space: Option<&AddressSpace>, has_cuda: bool) -> Description {
    let read = || {
        let identity = Identity::read(pid).ok();
        let view = identity
            .as_ref()
            .zip(space)
            .and_then(|(identity, space)| shortage::noted(View::of_process(pid, space, &identity.env)).ok());
        let setup = view.as_ref().filter(|_| has_cuda).map(Setup::read);
        Description { identity, view: view.map(Arc::new).map(OpenFiles::new), setup, shortage: None }
    };
    shortage::guard(read)
        .unwrap_or_else(|shortage| Description { shortage: Some(shortage), ..Description::default() })
}

/// The warning for a description that is missing.
pub fn warning(shortage: Shortage) -> Warning {
    Warning::Failed {
        what: "a process's environment and driver installation were not read",
        why: shortage.to_string(),
    }
}
