//! The ptrace back end as the tracker sees it: turns probe sites into breakpoints for the helper to insert.

use std::sync::Arc;

use cuspy_symbols::space::{AddressSpace, Module};

use super::protocol::Breakpoint;
use super::{PtraceHelper, SCRATCH_LEN};
use crate::backend::{BackendConfig, BackendHandle, ENTRY_ONLY_REQUESTED, ModuleProbes, Placement, Started};
use crate::planner::ProbeSite;
use crate::{Chosen, Error, Refusal, proc};

struct PtraceBackend {
    helper: Arc<PtraceHelper>,
    entry_only: bool,
}

pub fn start(config: &BackendConfig, chosen: &mut Chosen) -> Result<Started, Error> {
    let helper = config.helper.clone();
    chosen.roots.iter().try_for_each(|&pid| helper.follow(pid))?;
    let records = helper.records().map_err(Error::Keeper)?;
    Ok((Arc::new(PtraceBackend { helper, entry_only: config.options.entry_only }), Box::new(records)))
}

impl PtraceBackend {
    fn insert(&self, probes: &ModuleProbes, returns: bool) -> Result<(), String> {
        let scratch = scratch(probes.space)
            .ok_or("no library of the process has room for the breakpoint that calls return to")?;
        let breakpoints = probes.sites.iter().filter_map(|site| breakpoint(probes.module, site, returns));
        self.helper.insert(probes.pid, scratch, breakpoints.collect())
    }
}

impl BackendHandle for PtraceBackend {
    fn follow(&self, pid: u32) -> Result<(), Refusal> {
        self.helper.follow(pid)
    }

    fn place(&self, probes: &ModuleProbes) -> Result<Placement, String> {
        let entry_only = if self.entry_only {
            Some(ENTRY_ONLY_REQUESTED)
        } else if proc::has_shadow_stack(probes.pid) {
            Some("the process has a shadow stack, which a breakpoint on returns would violate")
        } else {
            None
        };
        self.insert(probes, entry_only.is_none())?;
        Ok(Placement { is_new: true, entry_only })
    }

    fn place_path_checks(&self, probes: &ModuleProbes) {
        let _ = self.insert(probes, false);
    }

    fn remove_path_checks(&self, pid: u32) {
        self.helper.remove_path_checks(pid);
    }

    fn on_unload(&self, pid: u32, module: &Module) {
        self.helper.forget(pid, vec![module.range.clone()]);
    }
}

fn breakpoint(module: &Module, site: &ProbeSite, returns: bool) -> Option<Breakpoint> {
    // The longest instruction has 15 bytes. The segment may end sooner.
    let code = (1..=15).rev().find_map(|len| module.elf.read(site.address, len))?;
    let mut spec = site.spec;
    spec.plan.returns &= returns;
    spec.plan.callback = spec.plan.callback.filter(|_| returns);
    Some(Breakpoint { address: site.address.wrapping_add(module.bias), code, spec })
}

/// Unused bytes after the code of a module that is never unloaded. No unwinding table covers them.
fn scratch(space: &AddressSpace) -> Option<u64> {
    let stays = |module: &&Module| {
        module.elf.soname().is_none_or(|name| name.starts_with("ld-") || name.starts_with("libc."))
            && module.path.is_absolute()
    };
    let mut modules: Vec<_> = space.modules().iter().filter(stays).collect();
    // A plug-in may have no name either, so the loader and libc come before the executable.
    modules.sort_by_key(|module| module.elf.soname().is_none());
    modules.into_iter().find_map(|module| {
        let slack = module.elf.text_slack().filter(|slack| slack.end - slack.start >= SCRATCH_LEN as u64)?;
        Some((slack.end - SCRATCH_LEN as u64).wrapping_add(module.bias))
    })
}
