//! The parts that no report shows by itself. The tables are tested through `cuspy report`.

use cuspy_format::Pid;
use cuspy_format::snapshot::{NativeFrame, Stack, StackFrame};

use super::processes::{LiveProcess, LiveProcesses};
use super::{CallSite, ProcessRef};

#[test]
fn a_live_process_is_found_after_another_is_removed() {
    let mut processes = LiveProcesses::default();
    for pid in 1..=3 {
        processes.insert(LiveProcess::new(ProcessRef { pid, ..ProcessRef::default() }, true, 0));
    }
    assert!(processes.get_mut(Pid(1)).is_some());
    assert_eq!(processes.remove(Pid(1)).map(|it| it.pid()), Some(Pid(1)));
    let found = [1, 2, 3].map(|pid| processes.get_mut(Pid(pid)).map(|it| it.pid().0));
    assert_eq!(found, [None, Some(2), Some(3)]);
    assert_eq!(processes.remove(Pid(3)).map(|it| it.pid()), Some(Pid(3)));
}

#[test]
fn a_call_site_is_the_same_at_another_address_and_in_another_folder() {
    let site = |address, folder: &str, line| {
        let frame = NativeFrame {
            address,
            offset: address,
            module: Some(format!("{folder}/app")),
            function: Some("step".into()),
            file: Some(format!("{folder}/app.c")),
            line: Some(line),
            ..NativeFrame::default()
        };
        CallSite::of(&Stack { frames: vec![StackFrame::Native(frame)], complete: true }).unwrap()
    };
    assert_eq!(site(0x10, "/a", 7), site(0x20, "/b", 7));
    assert_ne!(site(0x10, "/a", 7), site(0x10, "/a", 8));
}
