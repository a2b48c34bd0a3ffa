//! When cuspy runs out of descriptors it says so, and draws no conclusion about the target from that.

use std::fs;
use std::time::Duration;

use cuspy::snapshot::{Detail, Inspector, Owner, Part, Reason, Request, Snapshot, StackFrame, WaitOn};

use crate::support::*;

const LIBRARIES: usize = 200;

/// `sh` arguments that run cuspy with at most `limit` descriptors.
fn limited(limit: u32, arguments: &str) -> Vec<std::ffi::OsString> {
    vec!["-c".into(), format!(r#"ulimit -n {limit} && exec "$0" {arguments}"#).into(), cli::binary().into()]
}

fn snapshot(inspector: &mut Inspector, pid: u32) -> Snapshot {
    let snapshot = inspector.snapshot(&Request::new(pid, Detail::Stacks), Duration::from_secs(120));
    snapshot.expect("the target is alive")
}

fn lacks_descriptors(snapshot: &Snapshot, part: Part) -> bool {
    matches!(snapshot.why_unread(part), Some(Reason::Failed { message }) if message.contains("out of file descriptors"))
}

#[test]
fn the_inspector_survives_more_libraries_than_it_may_open() {
    let folder = Folder::new();
    let copies = (0..LIBRARIES).map(|number| folder.path(&format!("lib{number}.so")));
    let copies = copies.inspect(|copy| _ = fs::copy(Sim::get().bin("bounds/constants.so"), copy).unwrap());
    let mut target = folder.start(Sim::get().command("bounds/many_libraries").args(copies));
    target.wait_for_output("ready");
    let futex = libc::SYS_futex.to_string();
    wait_until("the wait", || {
        fs::read_to_string(format!("/proc/{}/syscall", target.pid())).unwrap().starts_with(&futex)
    });

    for limit in [5, 6, 20, 40, 41, 42, 100] {
        let mut inspector = Inspector::new("sh".into(), limited(limit, "helper inspector"));
        // The second snapshot finds what the first has left open.
        for snapshot in [(); 2].map(|()| snapshot(&mut inspector, target.pid())) {
            // With 40 there is room to open each library while it is read.
            let is_short = lacks_descriptors(&snapshot, Part::NativeStacks);
            assert_eq!(is_short, limit < 40, "{limit}: {:?}", snapshot.unread);
            let [waiter, holder] = &snapshot.threads[..] else { panic!("{limit}: {:?}", snapshot.threads) };
            assert_eq!(snapshot.children.len(), 1);
            let on = &waiter.wait.as_ref().unwrap().on;
            assert!(
                matches!(on, WaitOn::Mutex { owner: Owner::Thread { tid }, .. } if *tid == holder.tid),
                "{on:?}"
            );
            if !is_short {
                let mut functions =
                    waiter.stack.iter().flat_map(|it| &it.frames).filter_map(StackFrame::function);
                assert!(functions.any(|name| name == "wait_for_the_mutex"), "{:?}", waiter.stack);
            }
        }
    }
}

#[test]
fn doctor_takes_no_lack_of_descriptors_for_a_missing_driver() {
    let mut summaries = Vec::new();
    for limit in 8..20 {
        // The helper needs a descriptor for each folder on the way to the driver, and so runs out before doctor does.
        let folder = cli::scratch();
        let deep = folder.path().join("a/b/c/d/e/f");
        fs::create_dir_all(&deep).unwrap();
        fs::copy(Sim::get().root().join("lib/libcuda.so.1"), deep.join("libcuda.so.1")).unwrap();
        let mut doctor = Backend::Ptrace.command("sh");
        let output =
            doctor.args(limited(limit, "doctor --json")).env("LD_LIBRARY_PATH", deep).output().unwrap();
        let report = cli::json_lines(&output).pop().unwrap_or_else(|| panic!("{}", cli::shown(&output)));
        let driver =
            report["checks"].as_array().unwrap().iter().find(|check| check["id"] == "driver").unwrap();
        assert_ne!(driver["status"], "failed", "{limit}: {driver}");
        summaries.push(driver["summary"].to_string());
    }
    assert!(summaries.iter().any(|summary| summary.contains("out of file descriptors")), "{summaries:?}");
    assert!(summaries.last().unwrap().contains("libcuda.so.1"), "{summaries:?}");
}
