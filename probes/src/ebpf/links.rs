//! Puts uprobes on one file for one process.

use std::{env, os::fd::AsRawFd, thread};

use cuspy_symbols::space::Module;
use libbpf_rs::{Link, UprobeMultiOpts, UprobeOpts};

use super::groups::{Group, Membership};
use super::{Ebpf, features, program, wire};
use crate::planner::{ProbeSite, Purpose};

/// How the kernel takes uprobes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// Many in one link.
    Multi,
    /// As perf events.
    Classic,
}

impl Attachment {
    pub(super) fn detect() -> Self {
        let forced = env::var_os("CUSPY_UPROBES").is_some_and(|kind| kind == "classic");
        if !forced && features::multi_attach_works() { Attachment::Multi } else { Attachment::Classic }
    }
}

/// Probes, which last until this is dropped. Dropping waits for the kernel, some milliseconds a link.
#[derive(Default)]
pub struct Links(Vec<ProgramLinks>);

/// The probes that run one program.
enum ProgramLinks {
    Multi(Link),
    Grouped(Membership),
    /// Classic uprobes without tracefs.
    OneByOne(Vec<Link>),
}

impl Drop for Links {
    fn drop(&mut self) {
        // Entry probes are removed first, so that no call is seen to begin without being able to end.
        while let Some(step) = self.0.pop() {
            match step {
                ProgramLinks::Multi(link) => drop(link),
                ProgramLinks::Grouped(membership) => drop(membership),
                ProgramLinks::OneByOne(links) => close_together(links),
            }
        }
    }
}

/// Closing a perf event waits for the kernel several times. Some of those waits can overlap.
fn close_together(mut links: Vec<Link>) {
    const THREADS: usize = 32;
    let share = links.len().div_ceil(THREADS);
    thread::scope(|scope| {
        while !links.is_empty() {
            let some = links.split_off(links.len().saturating_sub(share));
            // If the thread cannot be started, dropping its closure closes the links here.
            let _ = thread::Builder::new().spawn_scoped(scope, move || drop(some));
        }
    });
}

impl Ebpf {
    pub(super) fn attach(
        &self,
        pid: u32,
        module: &Module,
        sites: &[ProbeSite],
        returns: bool,
    ) -> libbpf_rs::Result<Links> {
        // The open file is the mapped one, whatever has become of its path and in whichever namespace.
        let file = module.elf.open_file()?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let is_loader = |site: &ProbeSite| site.spec.purpose == Purpose::Loader;
        let has_return = |site: &ProbeSite| returns && site.spec.plan.returns;
        // Returns come first: an entry whose return went unseen would look like a call that hangs.
        let steps: [(_, Vec<_>); 3] = [
            ("on_return", sites.iter().filter(|site| has_return(site)).collect()),
            (
                "on_entry",
                sites.iter().filter(|site| !is_loader(site) && site.spec.purpose != Purpose::Fork).collect(),
            ),
            ("on_loader", sites.iter().filter(|site| is_loader(site)).collect()),
        ];
        let object = self.object.lock().unwrap();
        let mut links = Links::default();
        for (name, sites) in steps {
            let (program, retprobe) = (program(&object, name), name == "on_return");
            let (offsets, cookies): (Vec<_>, Vec<_>) = sites
                .iter()
                .map(|site| (site.file_offset as usize, wire::cookie(&site.spec, returns)))
                .unzip();
            let step = match (self.attachment, &self.groups) {
                _ if offsets.is_empty() => continue,
                (Attachment::Multi, _) => {
                    let options = UprobeMultiOpts { offsets, cookies, retprobe, ..Default::default() };
                    ProgramLinks::Multi(
                        program.attach_uprobe_multi_with_opts(pid as i32, &path, "", options)?,
                    )
                }
                (Attachment::Classic, Some(groups)) => {
                    let sites = offsets.into_iter().zip(cookies).collect();
                    let group = Group { file: module.id, program: name, retprobe, sites };
                    ProgramLinks::Grouped(groups.join(pid, group, &path, &program)?)
                }
                (Attachment::Classic, None) => {
                    let attach = |(offset, cookie)| {
                        let options = UprobeOpts { cookie, retprobe, ..Default::default() };
                        program.attach_uprobe_with_opts(pid as i32, &path, offset, options)
                    };
                    ProgramLinks::OneByOne(
                        offsets.into_iter().zip(cookies).map(attach).collect::<Result<_, _>>()?,
                    )
                }
            };
            links.0.push(step);
        }
        Ok(links)
    }
}
