//! A healthy target with a library on a FUSE file system that has stopped answering cuspy.

use std::fs;
use std::process::Command;

use crate::support::*;

fn start_target(folder: &Folder) -> Option<Running> {
    if !cli::needs_root("mounting FUSE") {
        return None;
    }
    fs::create_dir(folder.path("mount")).unwrap();
    let mut target = folder.start(Sim::get().command("bounds/stalled_library").arg(folder.path("mount")));
    wait_until("the target", || target.stdout().contains("ready") || !target.is_running());
    if !target.is_running() {
        target.exits_with(77);
        cli::skip("the kernel has no FUSE");
        return None;
    }
    Some(target)
}

fn stall(target: &mut Running) {
    target.send("\n");
    target.wait_for_output("stalled");
}

/// Waits for `cuspy` to exit, and then ends the file system, without which a stuck process could not be reaped.
fn exit_status(cuspy: &mut Running, target: Running) -> Option<i32> {
    let _ends_even_on_a_panic = target;
    cuspy.wait().code()
}

#[test]
fn why_exits_and_closes_its_output() {
    let folder = Folder::new();
    let Some(mut target) = start_target(&folder) else { return };
    stall(&mut target);
    let script = r#"verdict=$("$0" why --stall 1s -p "$1"); status=$?; echo "$verdict"; exit $status"#;
    let mut why = folder
        .start(Command::new("sh").args(["-c", script]).arg(cli::binary()).arg(target.pid().to_string()));
    // The library's stall may keep probes from being placed, and the verdict is then that cuspy cannot tell.
    assert!(matches!(exit_status(&mut why, target), Some(0 | 4)));
    assert!(why.stdout().contains("stalled_library["));
}

#[test]
fn calls_are_recorded_past_a_name_that_cannot_be_read() {
    let folder = Folder::new();
    let Some(target) = start_target(&folder) else { return };
    let mut record = Backend::Ebpf.cuspy("record");
    let mut record =
        folder.start(record.args(["--duration", "1h", "-o", "trace", "-p", &target.pid().to_string()]));
    // Declared again, so that a panic ends the file system before it waits for the recorder.
    let mut target = target;
    let has_call = |name: &str| {
        let trace = folder.path("trace");
        trace.metadata().is_ok_and(|file| file.len() > 0)
            && cli::calls(&trace).iter().any(|call| call["name"] == name)
    };
    wait_until("a launch", || has_call("cuLaunchKernel"));
    stall(&mut target);
    wait_until("a call after the stall", || has_call("cuStreamQuery"));
    record.signal(nix::sys::signal::Signal::SIGINT);
    assert_eq!(exit_status(&mut record, target), Some(0));
    assert!(record.stderr().contains("cuspy: wrote "));
}
