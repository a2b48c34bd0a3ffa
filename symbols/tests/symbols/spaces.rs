//! Finding and opening a process's modules.

use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::Arc;

use cuspy_symbols::space::{AddressSpace, Modules};

use crate::support::{Build, LIBRARY, Target, library_in, skip, without_map_files};

fn has_first_build(space: &AddressSpace) -> bool {
    let file =
        format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(library_in(space).unwrap().elf.file()));
    fs::read(file).unwrap().windows(11).any(|bytes| bytes == b"first build")
}

#[test]
fn lists_each_load_and_no_other_code() {
    let build = Build::new();
    let target = build.start(&["oddities", build.path(LIBRARY).to_str().unwrap()]);
    let (generated, greeting) = target.printed;
    let spaces = [target.space(), without_map_files(|| target.space())];
    drop(target);
    for space in spaces {
        let loads: Vec<_> =
            space.modules().iter().filter(|module| module.path == build.path(LIBRARY)).collect();
        assert_eq!(loads.len(), 2);
        assert!(loads[0].bias != loads[1].bias && Arc::ptr_eq(&loads[0].elf, &loads[1].elf));
        assert_eq!(space.unreadable(), []);
        assert!(space.mapping_at(generated).is_some() && space.module_at(generated).is_none());
        assert_eq!(space.file_string(greeting).unwrap(), b"first build");

        let function = loads[1].elf.functions(|name| name == "__enter")[0].address + loads[1].bias;
        assert_eq!(space.symbol_at(function + 2), Some(("enter_library".into(), 2)));
    }
}

#[test]
fn processes_share_a_file_until_nobody_uses_it() {
    let (build, modules) = (Build::new(), Modules::default());
    let targets = [build.start(&[]), build.start(&[])];
    let spaces = targets.each_ref().map(|target| AddressSpace::read(target.pid, &modules, None).unwrap());
    let [first, second] = spaces.each_ref().map(|space| Arc::downgrade(&library_in(space).unwrap().elf));
    assert!(first.ptr_eq(&second));
    drop(spaces);
    assert_eq!(first.strong_count(), 0);
}

#[test]
fn a_rescan_keeps_a_file_that_can_no_longer_be_opened() {
    let build = Build::new();
    let target = build.start(&[]);
    let before = target.space();
    fs::remove_file(build.path(LIBRARY)).unwrap();
    let after =
        without_map_files(|| AddressSpace::read(target.pid, &Modules::default(), Some(&before)).unwrap());
    let (old, new) = (library_in(&before).unwrap(), library_in(&after).unwrap());
    assert!(Arc::ptr_eq(&old.elf, &new.elf) && !old.deleted && new.deleted);
}

/// Unloading leaves holes, so later libraries land between earlier ones.
#[test]
fn partial_readings_add_up_to_a_whole_one() {
    let (build, modules, pid) = (Build::new(), Modules::default(), std::process::id());
    let loads = |space: &AddressSpace| {
        Vec::from_iter(space.modules().iter().map(|module| (module.path.clone(), module.range.clone())))
    };
    let mut space = AddressSpace::read(pid, &modules, None).unwrap();
    let (mut handles, mut partial_readings) = (Vec::new(), 0);
    for step in 0..60 {
        if step % 4 == 3 {
            // SAFETY: the handle is open, and nothing of its library is in use.
            assert_eq!(unsafe { libc::dlclose(handles.remove(handles.len() / 2)) }, 0);
        } else {
            let copy = build.path(&format!("copy{step}.so"));
            fs::copy(build.path(LIBRARY), &copy).unwrap();
            let path = CString::new(copy.as_os_str().as_bytes()).unwrap();
            // SAFETY: the library has no constructor.
            let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
            assert!(!handle.is_null());
            handles.push(handle);
        }
        space = space.read_changes(pid, &modules).unwrap();
        partial_readings += u32::from(space.latest_reading().end != u64::MAX);
        assert_eq!(loads(&space), loads(&AddressSpace::read(pid, &modules, None).unwrap()), "step {step}");
    }
    assert!(partial_readings > 0);
}

#[test]
fn a_replaced_library_is_never_mistaken_for_the_loaded_one() {
    let build = Build::new();
    let target = build.start(&[]);
    build.library("-DGREETING=\"second\"", "new.so");
    fs::copy(build.path("new.so"), build.path(&format!("{LIBRARY} (deleted)"))).unwrap();
    fs::rename(build.path("new.so"), build.path(LIBRARY)).unwrap();

    let limited = without_map_files(|| target.space());
    assert!(library_in(&limited).is_none());
    let [(path, why)] = limited.unreadable() else { panic!("{:?}", limited.unreadable()) };
    assert!(*path == build.path(LIBRARY) && why.contains("replaced"), "{path:?}: {why}");

    if !nix::unistd::geteuid().is_root() {
        return skip("opening a replaced library needs root");
    }
    assert!(has_first_build(&target.space()));
}

#[test]
fn a_deleted_program_is_opened_and_a_fifo_in_a_librarys_place_is_not() {
    let build = Build::new();
    let target = build.start(&[]);
    build.run(&format!("rm target {LIBRARY}"));
    build.run(&format!("mkfifo {LIBRARY}"));
    let space = without_map_files(|| target.space());
    assert!(space.modules().iter().any(|module| module.path == build.path("target") && module.deleted));
    assert_eq!(space.unreadable().len(), 1);
}

#[test]
fn opens_a_library_with_an_odd_name() {
    let build = Build::new();
    let odd = build.path("").join(OsStr::from_bytes(b"a b\n\xff (deleted)"));
    fs::copy(build.path(LIBRARY), &odd).unwrap();
    let target = Target::start(Command::new(build.path("target")).arg("oddities").arg(&odd)).unwrap();
    assert_eq!(without_map_files(|| target.space()).file_string(target.printed.1).unwrap(), b"first build");
}

#[test]
fn opens_files_on_an_overlay_in_another_mount_namespace() {
    let build = Build::new();
    build.run("mkdir lower other merged");
    build.run(&format!("mv target {LIBRARY} lower"));
    build.library("-DGREETING=\"second\"", &format!("merged/{LIBRARY}"));
    // Layers on two file systems make `stat` and the memory map disagree.
    let script = "mount -t tmpfs none other && mount -t overlay -o lowerdir=other:lower none merged && exec merged/target";
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).current_dir(build.path(""));
    let Some(target) = Target::start(&mut command) else {
        return skip("cannot mount an overlay in a namespace");
    };
    for space in [target.space(), without_map_files(|| target.space())] {
        assert_eq!(library_in(&space).unwrap().path, build.path("merged").join(LIBRARY));
        assert!(has_first_build(&space));
    }
}
