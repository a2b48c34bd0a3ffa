//! Unwinding sleeping threads, from only their `pc` and `sp`.

use std::fs;

use cuspy_symbols::unwind::{self, Hijack, LiveMemory, MAX_FRAMES, Registers, StackCopy};

use crate::support::{Build, LIBRARY, Stack, skip, wait_for, without_map_files};

const PLAIN: &str = "in_libc ? enter_library plain main";
const TRAMPOLINE: u64 = 0x7fff_ffff_e000;

#[test]
fn passes_through_a_stripped_library_without_borrowing_an_exports_name() {
    let stack = Build::new().start(&[]).stack(&[]);
    stack.assert_complete(PLAIN);
    assert_eq!(stack.frames[0].function.as_deref(), Some("pause"));
    assert_eq!(stack.frames.last().unwrap().function.as_deref(), Some("_start"));
}

#[test]
fn needs_no_index_and_no_eh_frame() {
    let named = "in_libc hidden enter_library plain main";
    for (flags, outline) in [
        ("-s -Wl,--no-eh-frame-hdr", PLAIN),
        ("-g1 -fno-asynchronous-unwind-tables", named),
        ("-fno-asynchronous-unwind-tables", named),
    ] {
        Build::with(flags, "").start(&[]).stack(&[]).assert_complete(outline);
    }
}

#[test]
fn follows_frame_pointers_where_there_is_nothing_else() {
    let build =
        Build::with("-s -fno-asynchronous-unwind-tables -fno-omit-frame-pointer", "-fno-omit-frame-pointer");
    build.start(&[]).stack(&[]).assert_complete(PLAIN);
}

#[test]
fn unwinds_a_static_program() {
    let build = Build::new();
    build.gcc("library.c", "-c -o library.o");
    build.gcc("target.c", "library.o -DSTATIC -static -pthread -o target");
    build.start(&[]).stack(&[]).assert_complete("pause in_libc hidden enter_library plain main");
}

#[test]
fn works_out_a_frame_that_needs_an_unknown_rbp() {
    Build::new().start(&["fixed"]).stack(&[]).assert_complete("sleeper fixed_frame main");
}

#[test]
fn searches_a_variable_frame_and_passes_over_stale_return_addresses() {
    Build::new()
        .start(&["variable"])
        .stack(&[])
        .assert_complete("sleeper variable_frame ~over_stale_frames main");
}

#[test]
fn crosses_a_signal_frame_on_its_own_stack() {
    Build::new().start(&["signal"]).stack(&[]).assert_complete("in_libc handler interrupted main");
}

#[test]
fn crosses_the_vdso() {
    let stack = Build::new().start(&["vdso"]).stack(&[]);
    stack.assert_complete("in_libc handler in_vdso main");
    assert!(stack.frames.iter().any(|frame| frame.module.as_deref() == Some("[vdso]")), "{stack:#x?}");
    assert!(stack.frames.iter().all(|frame| !frame.guessed), "{stack:#x?}");
}

#[test]
fn leaves_a_plt_stub_before_and_after_its_push() {
    let build = Build::with("-s", "-fcf-protection=none -Wl,-z,lazy");
    let target = build.start(&["hijacked"]);
    let (space, (_, return_address)) = (target.space(), target.printed);
    let program = space.module_at(return_address).unwrap();
    let code = program.elf.functions(|name| name == "_init")[0].address.next_multiple_of(16);
    let is_stub = |&at: &u64| matches!(program.elf.read(at, 7).unwrap()[..], [0xff, 0x25, _, _, _, _, 0x68]);
    let stub = (code..).step_by(16).find(is_stub).unwrap() + program.bias;
    for (offset, words) in [(0, vec![return_address]), (11, vec![7, return_address])] {
        let mut copy =
            StackCopy { base: 0x1000, bytes: words.into_iter().flat_map(u64::to_le_bytes).collect() };
        let unwound = unwind::unwind(&space, Registers::new(stub + offset, 0x1000), &mut copy, &[]);
        assert_eq!((unwound.frames[1].address, unwound.frames[1].guessed), (return_address, false));
    }
}

#[test]
fn goes_deep_and_stops_at_the_limit() {
    let build = Build::new();
    build
        .start(&["deep", "900"])
        .stack(&[])
        .assert_complete(&format!("in_libc {}main", "recurse ".repeat(901)));
    let stack = build.start(&["deep", "5000"]).stack(&[]);
    assert_eq!(
        (stack.frames.iter().filter(|frame| !frame.inlined).count(), stack.complete),
        (MAX_FRAMES, false)
    );
}

#[test]
fn puts_a_hijacked_return_address_back() {
    let target = Build::new().start(&["hijacked"]);
    let (slot, return_address) = target.printed;
    let hijacks = [Hijack { slot, return_address }, Hijack { slot, return_address: TRAMPOLINE }];
    target.stack(&hijacks).assert_complete("sleeper hijacked calls_hijacked main");
}

#[test]
fn works_out_the_caller_that_an_unknown_hijack_hid() {
    let target = Build::new().start(&["hijacked"]);
    let stack = target.stack(&[]);
    stack.assert_complete("sleeper hijacked ~calls_hijacked ~main");
    assert_eq!(stack.frame("calls_hijacked").address, target.printed.1);
}

#[test]
fn starts_from_inside_the_probe_page() {
    let mut target = Build::new().start(&["hijacked"]);
    let (slot, return_address) = target.printed;
    let (returned, after_pushes, stepping) = ((0, slot + 8), (11, slot - 16), (128, slot));
    for (offset, sp) in [returned, after_pushes, stepping] {
        target.registers = Registers::new(TRAMPOLINE + offset, sp);
        target.stack(&[Hijack { slot, return_address }]).assert_complete("calls_hijacked main");
    }
}

#[test]
fn repairs_a_stack_that_real_return_probes_cut_twice() {
    let target = Build::new().start(&["probed"]);
    if target.printed.0 == 0 {
        return skip("placing a uprobe needs root");
    }
    let page = target.space().mappings().iter().find(|mapping| mapping.is_labelled("[uprobes]")).cloned();
    assert!(page.is_some());
    target.stack(&[]).assert_complete("sleeper probed_inner ~between_probes ~probed_outer ~main");
}

#[test]
fn unwinds_a_copy_after_the_process_and_its_files_have_gone() {
    let target = Build::new().start(&[]);
    let (space, registers) = (target.space(), target.registers);
    let mut bytes = vec![0; (space.mapping_at(registers.sp).unwrap().end - registers.sp) as usize];
    assert!(LiveMemory::new(target.pid).read(registers.sp, &mut bytes));
    drop(target);
    let mut copy = StackCopy { base: registers.sp, bytes };
    let whole = unwind::unwind(&space, registers, &mut copy, &[]);
    Stack::of(&space, whole.clone()).assert_complete(PLAIN);
    for length in (0..128).rev() {
        copy.bytes.truncate(length);
        let part = unwind::unwind(&space, registers, &mut copy, &[]);
        assert!(!part.complete && whole.frames.starts_with(&part.frames), "{length} bytes: {part:#x?}");
    }
}

#[test]
fn reads_a_deleted_library_from_memory() {
    let build = Build::new();
    let target = build.start(&[]);
    fs::remove_file(build.path(LIBRARY)).unwrap();
    without_map_files(|| target.stack(&[])).assert_complete(PLAIN);
}

#[test]
fn unwinds_a_thread_whose_main_thread_has_exited() {
    let target = Build::new().start(&["leaderless"]);
    let status = format!("/proc/{}/status", target.pid);
    wait_for(|| fs::read_to_string(&status).unwrap().contains("zombie").then_some(()));
    target.stack(&[]).assert_complete("in_libc ? enter_library plain thread_start");
}
