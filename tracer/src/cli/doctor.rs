//! `cuspy doctor`.

use anyhow::Result;
use cuspy::capture::{Error, Helper};
use cuspy::doctor;

use super::args::{self, Role};
use super::{helper, live, print, style};

pub fn run(args: &args::Doctor) -> Result<u8> {
    if let Some(pid) = args.pid.filter(|pid| !std::path::Path::new(&format!("/proc/{pid}")).exists()) {
        return Err(Error::NoProcess(pid).into());
    }
    let Helper { program, args: helper_args } = helper(Role::Doctor);
    let report = doctor::run(doctor::Options {
        pid: args.pid,
        program,
        args: helper_args,
        tracing: vec![doctor::check_ebpf(&live::default_options())],
        deadline: doctor::DEADLINE,
    });
    print(&if args.json { report.json() + "\n" } else { report.text(style(false).colour) })?;
    Ok(report.exit_code())
}
