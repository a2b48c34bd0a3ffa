//! Compares a new reading of a process with the modules that are known, and probes those that are new.

use std::path::Path;

use cuspy_format::Pid;
use cuspy_symbols::{agent, space::Module};
use rustc_hash::FxHashSet;

use super::reading::{Extent, READ_LIMIT, Reading};
use super::{KnownModule, Obstacle, Process, Reporter, Tracker, Tracking};
use crate::backend::ModuleProbes;
use crate::planner::{FilePlan, Purpose};
use crate::{Blindness, Change, clock, deadline, proc};

/// How long after its last library load a process that generates code has its whole map read.
const VERIFY_AFTER_NS: u64 = 1_000_000_000;

impl<T: Send + 'static> Tracking<T> {
    /// Scans a process that runs on meanwhile, and so may load more before its loader has a probe.
    pub(super) fn catch_up(&mut self, pid: u32, since: u64) -> Vec<String> {
        (0..4).map_while(|_| self.scan(pid, Extent::Whole, since)).flatten().collect()
    }

    /// Probes the modules that are new. Returns the paths of those with an API, or none if nothing has changed.
    /// If the process cannot be read, it is a blind spot from `since`.
    pub(super) fn scan(&mut self, pid: u32, extent: Extent, since: u64) -> Option<Vec<String>> {
        let (process, began) = (self.processes.get_mut(&pid)?, clock::now_ns());
        // What was loaded while the process could not be read may lie anywhere.
        let extent = if process.unread.is_some() || process.has_new_patches { Extent::Whole } else { extent };
        let reading = self.tracker.read(pid, process, extent, since)?;
        let has_missed_loads = std::mem::take(&mut process.has_unheld_load) || process.unread.is_some();
        if has_missed_loads && !self.tracker.backend.probes_survive_reloading() {
            // A library may have been loaded again at its old address, where it looks as it did and has no probes.
            process.known.retain(|_, known| !known.has_api);
            process.apis = 0;
        }
        if reading.space.latest_reading().end == u64::MAX {
            (process.read_whole_at, process.read_partly_at) = (began, None);
            (process.awaits_file_system, process.has_new_patches) = (false, false);
        } else {
            process.read_partly_at = Some(began);
        }
        let found = self.tracker.update(pid, process, &reading);
        process.space = Some(reading.space);
        self.tracker.end_blind_spot(pid, clock::now_ns(), process.unread.take());
        found
    }

    /// Scans a process whose last reading failed, or may have missed a library.
    pub(super) fn scan_again_if_due(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if process.unread.is_some()
            || process.awaits_file_system && self.tracker.planner.modules.stalled_reads() == 0
        {
            self.catch_up(pid, clock::now_ns());
        } else if let Some(since) =
            process.read_partly_at.take_if(|time| *time + VERIFY_AFTER_NS < clock::now_ns())
            && process.has_generated_code()
        {
            let found = self.catch_up(pid, since);
            self.report_late(pid, since, &found);
        }
    }

    pub(super) fn watch_paths(&mut self, pid: u32, on: bool) {
        let process = self.processes.get(&pid).filter(|process| process.takes_probes());
        let Some(space) = process.and_then(|process| process.space.as_ref()) else { return };
        if !on {
            return self.tracker.backend.remove_path_checks(Pid(pid));
        }
        let is_libc = |module: &&Module| module.elf.soname().is_some_and(|name| name.starts_with("libc."));
        let known = |module: &&Module| process.is_some_and(|process| process.knows(module));
        let Some(module) = space.modules().iter().filter(known).find(is_libc) else { return };
        let (libc, planner) = (module.clone(), self.tracker.planner.clone());
        let find = move || planner.modules.read(&libc, |elf| planner.path_checks(elf));
        if let Some(Ok(sites)) = deadline::run(READ_LIMIT, find) {
            self.tracker.backend.place_path_checks(&ModuleProbes {
                pid,
                space,
                module,
                sites: &sites,
                python: None,
            });
        }
    }
}

impl Process {
    fn knows(&self, module: &Module) -> bool {
        self.known.get(&module.range.start).is_some_and(|known| known.id == module.id)
    }

    /// Whether it has code that it can unmap without the loader, which can hide a load from a partial reading.
    fn has_generated_code(&self) -> bool {
        let Some(space) = &self.space else { return false };
        let code = space.mappings().iter().filter(|mapping| mapping.executable && !mapping.writable);
        let mut own = code.filter(|mapping| mapping.is_file() || mapping.is_labelled(""));
        own.any(|mapping| space.module_at(mapping.start).is_none())
    }
}

impl<T: Send + 'static> Tracker<T> {
    fn update(
        &self,
        pid: u32,
        process: &mut Process,
        Reading { space, plans }: &Reading,
    ) -> Option<Vec<String>> {
        let (latest, time) = (space.latest_reading(), clock::now_ns());
        latest.unreadable.iter().for_each(|(path, why)| self.note_unreadable(pid, process, path, why));
        let mut new = Vec::new();
        for (module, plan) in latest.modules.iter().zip(plans) {
            match plan {
                _ if process.knows(module) => {}
                Ok(plan) => new.push((module, plan)),
                Err(error) => self.note_unreadable(pid, process, &module.path, &error.to_string()),
            }
        }
        let loaded: FxHashSet<_> =
            latest.modules.iter().map(|module| (module.range.start, module.id)).collect();
        let is_unloaded = |&start: &u64, known: &mut KnownModule| !loaded.contains(&(start, known.id));
        let unloaded: Vec<_> = process.known.extract_if(..latest.end, is_unloaded).collect();
        process.apis += new.iter().filter(|(_, plan)| plan.api.is_some()).count();
        process.apis -= unloaded.iter().filter(|(_, known)| known.has_api).count();
        self.describe(pid, process, Some(space));
        if new.is_empty() && unloaded.is_empty() {
            return None;
        }

        self.events.notify(time, pid, Change::Mapped(space.clone()));
        unloaded.into_iter().for_each(|(_, known)| self.backend.on_unload(Pid(pid), known.range));
        let takes_breakpoints =
            self.backend.catches_calls() && !self.backend.patches_code() && process.takes_probes();
        if takes_breakpoints && new.iter().any(|(module, _)| agent::is_file(&module.path)) {
            let detail = Obstacle::RivalAgent.refusal(pid).to_string();
            process.let_go = Some(self.begin_blind_spot(pid, time, Blindness::OutOfReach, detail));
        }
        process.python = process.python.or(new.iter().find_map(|(_, plan)| plan.python));
        let (python, mut found) = (process.python, Vec::new());
        for (module, plan) in new {
            let known =
                KnownModule { id: module.id, range: module.range.clone(), has_api: plan.api.is_some() };
            process.known.insert(module.range.start, known);
            if self.probe(
                process,
                &ModuleProbes { pid, space, module, sites: &plan.sites, python },
                plan,
                time,
            ) {
                found.push(module.path.display().to_string());
            }
            match &plan.read_failure {
                Some(why) => self.note_unreadable(pid, process, &module.path, why),
                None => self.end_blind_spot(pid, clock::now_ns(), process.unreadable.remove(&module.path)),
            }
        }
        Some(found)
    }

    /// Returns whether the module has an API that had no probes until now.
    fn probe(&self, process: &mut Process, probes: &ModuleProbes, plan: &FilePlan, time: u64) -> bool {
        let (pid, path) = (probes.pid, &probes.module.path);
        if let Some(api) = plan.api {
            let sites =
                if self.backend.catches_calls() && process.let_go.is_none() { probes.sites } else { &[] };
            let calls = sites.iter().filter(|site| site.spec.purpose == Purpose::Call);
            let (probed, stepped) = (calls.clone().count(), calls.filter(|site| !site.emulated).count());
            self.events.notify(time, pid, Change::Found { path: path.clone(), api, probed, stepped });
        }
        if probes.sites.is_empty() || !process.takes_probes() {
            return false;
        }
        process.has_new_patches |= self.backend.patches_code();
        let blind = |why, detail| self.events.blind(pid, time, why, detail);
        match self.backend.place(probes) {
            Ok(placement) if plan.api.is_some() => {
                if let Some(why) = placement.entry_only
                    && probes.sites.iter().any(|site| site.spec.plan.returns)
                    && !std::mem::replace(&mut process.reported_entry_only, true)
                {
                    blind(Blindness::EntryOnly, why.into());
                }
                return placement.is_new;
            }
            Err(why) if !proc::has_ended(pid) => {
                blind(Blindness::NotProbed, format!("{}: {why}", path.display()))
            }
            _ => {}
        }
        false
    }

    fn note_unreadable(&self, pid: u32, process: &mut Process, path: &Path, why: &str) {
        process.awaits_file_system |= self.planner.modules.stalled_reads() > 0;
        if !process.unreadable.contains_key(path) {
            let detail = format!("{}: {why}", path.display());
            let spot = self.begin_blind_spot(pid, clock::now_ns(), Blindness::NotProbed, detail);
            process.unreadable.insert(path.to_owned(), spot);
        }
    }
}
