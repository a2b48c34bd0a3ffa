//! Places and removes probes through whichever back end is in use.

use std::thread::{self, JoinHandle};
use std::{collections::hash_map::Entry, ops::Range, sync::Arc};

use cuspy_symbols::space::{AddressSpace, FileId, Module};
use rustc_hash::FxHashMap;

use crate::ebpf::{Attachment, Ebpf, Links};
use crate::keeper::{Breakpoint, Keeper, SCRATCH_LEN};
use crate::survey::Site;
use crate::{Refusal, proc};

/// Whether returns are probed.
#[derive(Clone, Copy)]
pub enum Returns {
    Always,
    /// On this kernel they would kill a process under a seccomp filter, even from a link meant for another.
    RefusingSeccomp,
    /// With the reason.
    Never(&'static str),
}

enum Means {
    None,
    Ebpf(Arc<Ebpf>),
    Ptrace(Arc<Keeper>),
}

pub struct Placer {
    means: Means,
    returns: Returns,
    /// Closing a link waits for the kernel, so it happens on the side.
    closing: Vec<JoinHandle<()>>,
}

/// The probes of one process.
#[derive(Default)]
pub struct Placed {
    links: FxHashMap<FileId, Links>,
    /// Probes that will be removed again before the end.
    brief: Option<Links>,
    refused: bool,
    told_entry_only: bool,
}

impl Placed {
    /// The process cannot be probed, which has been reported.
    pub fn refuse(&mut self) {
        self.refused = true;
    }
}

#[derive(Default)]
pub struct Outcome {
    /// Whether the module had no probes until now.
    pub is_new: bool,
    /// Why returns are not probed, the first time that it applies to a process.
    pub entry_only: Option<&'static str>,
}

impl Placer {
    pub fn none() -> Self {
        Placer { means: Means::None, returns: Returns::Always, closing: Vec::new() }
    }

    pub fn ebpf(ebpf: Arc<Ebpf>, returns: Returns) -> Self {
        Placer { means: Means::Ebpf(ebpf), returns, closing: Vec::new() }
    }

    pub fn ptrace(keeper: Arc<Keeper>, returns: Returns) -> Self {
        Placer { means: Means::Ptrace(keeper), returns, closing: Vec::new() }
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.means, Means::None)
    }

    /// Has a running process's changes reported from now on.
    pub fn follow(&self, pid: u32) -> Result<(), Refusal> {
        match &self.means {
            Means::None => {}
            Means::Ebpf(ebpf) => {
                ebpf.follow(pid);
                crate::refusal::by_rival(pid).map_or(Ok(()), Err)?;
            }
            Means::Ptrace(keeper) => keeper.follow(pid)?,
        }
        Ok(())
    }

    pub fn answer_knock(&self, tid: u32) -> bool {
        matches!(&self.means, Means::Ebpf(ebpf) if ebpf.answer_knock(tid))
    }

    pub fn place(
        &self,
        pid: u32,
        placed: &mut Placed,
        space: &AddressSpace,
        module: &Module,
        sites: &[Site],
    ) -> Result<Outcome, String> {
        if sites.is_empty() || placed.refused {
            return Ok(Outcome::default());
        }
        let has_returns = sites.iter().any(|site| site.spec.plan.returns);
        let entry_only = match self.returns {
            Returns::Never(why) => Some(why),
            Returns::RefusingSeccomp
                if has_returns && proc::status(pid).is_some_and(|status| status.seccomp > Some(0)) =>
            {
                return Err("on this kernel a return probe would kill a process that has a seccomp filter \
                            (CVE-2025-21834); use --entry-only"
                    .into());
            }
            _ if matches!(self.means, Means::Ptrace(_)) && proc::has_shadow_stack(pid) => {
                Some("the process has a shadow stack, which a breakpoint on returns would violate")
            }
            _ => None,
        };
        let is_new = match (&self.means, placed.links.entry(module.id)) {
            (Means::None, _) => return Ok(Outcome::default()),
            (Means::Ebpf(_), Entry::Occupied(_)) => false,
            (Means::Ebpf(_), _) if let Some(refusal) = crate::refusal::by_rival(pid) => {
                return Err(refusal.to_string());
            }
            (Means::Ebpf(ebpf), Entry::Vacant(slot)) => {
                let attach = |sites: &[Site]| ebpf.attach(pid, module, sites, entry_only.is_none());
                match attach(sites) {
                    Ok(links) => slot.insert(links),
                    // The kernel refuses a whole link over one instruction that it cannot step.
                    Err(error) => {
                        let emulated: Vec<_> = sites.iter().filter(|site| site.emulated).cloned().collect();
                        slot.insert(attach(&emulated).map_err(|error| format!("{error:#}"))?);
                        let left = sites.len() - emulated.len();
                        return Err(format!(
                            "{left} of {} functions were left alone: {error:#}",
                            sites.len()
                        ));
                    }
                };
                true
            }
            (Means::Ptrace(keeper), _) => {
                plant(keeper, pid, space, module, sites, entry_only.is_none())?;
                true
            }
        };
        let entry_only =
            entry_only.filter(|_| has_returns && !std::mem::replace(&mut placed.told_entry_only, true));
        Ok(Outcome { is_new, entry_only })
    }

    /// Places entry probes that only add to the evidence, so a failure is not reported.
    pub fn place_briefly(
        &self,
        pid: u32,
        placed: &mut Placed,
        space: &AddressSpace,
        module: &Module,
        sites: &[Site],
    ) {
        match &self.means {
            _ if placed.refused || placed.brief.is_some() => {}
            Means::None => {}
            Means::Ebpf(ebpf) => placed.brief = ebpf.attach(pid, module, sites, false).ok(),
            Means::Ptrace(keeper) => drop(plant(keeper, pid, space, module, sites, false)),
        }
    }

    pub fn remove_brief(&mut self, pid: u32, placed: &mut Placed) {
        if let Means::Ptrace(keeper) = &self.means {
            keeper.retire_path_checks(pid);
        }
        self.close(placed.brief.take());
    }

    /// Uprobes belong to a file, and come back if it is loaded again. Breakpoints go with the mapping.
    pub fn unloaded(&self, pid: u32, ranges: Vec<Range<u64>>) {
        if let (Means::Ptrace(keeper), false) = (&self.means, ranges.is_empty()) {
            keeper.forget(pid, ranges);
        }
    }

    /// What is left of a process's probes after an exec.
    pub fn after_exec(&mut self, mut placed: Placed, by_main_thread: bool) -> Placed {
        // A link follows the task that was the main thread, and an exec by any other thread replaces that
        // task. The stale link must be gone before its successor comes, or both would report each call.
        if !by_main_thread
            || matches!(&self.means, Means::Ebpf(ebpf) if ebpf.attachment == Attachment::Classic)
        {
            placed.links.clear();
        }
        self.close(placed.brief.take());
        Placed { told_entry_only: false, ..placed }
    }

    pub fn remove(&mut self, placed: Placed) {
        self.close(placed.links.into_values().chain(placed.brief));
    }

    fn close(&mut self, links: impl IntoIterator<Item = Links>) {
        self.closing.retain(|thread| !thread.is_finished());
        // Where no thread can be had, the links close right here instead.
        let close =
            |links| thread::Builder::new().name("cuspy-detach".into()).spawn(move || drop(links)).ok();
        self.closing.extend(links.into_iter().filter_map(close));
    }

    pub fn finish(self) {
        self.closing.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn plant(
    keeper: &Keeper,
    pid: u32,
    space: &AddressSpace,
    module: &Module,
    sites: &[Site],
    returns: bool,
) -> Result<(), String> {
    let scratch =
        scratch(space).ok_or("no library of the process has room for the breakpoint that calls return to")?;
    keeper.plant(pid, scratch, sites.iter().filter_map(|site| breakpoint(module, site, returns)).collect())
}

fn breakpoint(module: &Module, site: &Site, returns: bool) -> Option<Breakpoint> {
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
