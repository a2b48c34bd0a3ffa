//! What only the in-process back end could get wrong: the wrapper, the shared memory, and the environment.

use std::fs;
use std::process::Command;

use cuspy::event::Kind;
use cuspy_tests::cli::{self, Backend::InProcess};
use cuspy_tests::sim::Sim;

use super::{figures, outcomes, size, verdicts};
use crate::support::*;

/// The scenario has two functions that cannot be patched, which only one test selects.
const CALLS: &str = "--calls cudaStreamQuery,cudaMalloc,cudaLaunchKernelExC,cudaMemGetInfo,cudaEventSynchronize,\
                     cudaEventQuery,cudaIpcOpenEventHandle";

#[track_caller]
fn record(flags: &str, mode: &str) -> Run {
    let run = Run::new(InProcess);
    run.record(&format!("{CALLS} {flags}"), &format!("faults/agent {mode}"));
    run.trace.facts().assert_nothing_missed();
    run
}

#[test]
fn errno_registers_and_arguments_are_kept_even_on_the_smallest_stack() {
    for (mode, times) in [("state", 2), ("small-stack", 1)] {
        let names = ["cudaEventQuery", "cudaIpcOpenEventHandle", "cudaMalloc", "cudaStreamQuery"];
        assert_eq!(
            outcomes(&record("--stacks all", mode)),
            names.map(|name| format!("{name} returned {times}")).join(", ")
        );
    }
}

#[test]
fn stacks_may_be_switched_inside_a_call() {
    let calls = record("", "coroutines").trace.calls();
    assert_eq!(calls.iter().filter(|call| call.symbol == "cudaEventSynchronize").count(), 200);
    assert!(
        calls.iter().any(|call| (&*call.symbol, call.result, call.depth) == ("cudaStreamQuery", Some(0), 0))
    );
}

#[test]
fn a_copy_of_a_stack_ends_where_the_stack_does() {
    assert_eq!(outcomes(&record("", "neighbour")), "cudaMalloc returned 2");
}

#[test]
fn a_pointer_that_the_function_does_not_follow_may_point_anywhere() {
    assert_eq!(
        outcomes(&record("", "pointers")),
        "cudaLaunchKernelExC returned 6, cudaMemGetInfo returned 6"
    );
}

#[test]
fn a_call_makes_no_system_call() {
    let run = record("--stacks none", "quiet 5000");
    assert_eq!(outcomes(&run), "cudaLaunchKernelExC returned 5001, cudaStreamQuery returned 5001");
}

#[test]
fn a_cause_comes_before_its_effect_in_another_thread() {
    let count = size(50_000, 500_000);
    let run = record("", &format!("relay {count}"));
    let mut reader = cuspy::file::Reader::new(fs::File::open(&run.trace.0).unwrap()).unwrap();
    let (mut next, mut is_inside, mut time) = (3, false, 0);
    while let Some(event) = reader.next_event().unwrap() {
        match event.kind {
            Kind::Enter { args, .. } => assert_eq!((args.get(0), is_inside), (Some(next), false)),
            Kind::Return { .. } => next += 1,
            _ => continue,
        }
        assert!(event.time >= time);
        (is_inside, time) = (!is_inside, event.time);
    }
    assert_eq!(next - 3, count);
    figures(format_args!("{count} calls of two threads are in order"));
}

#[test]
fn times_are_those_of_the_monotonic_clock() {
    let run = Run::new(InProcess);
    let script = "import ctypes, time\ncuda = ctypes.CDLL('libcuda.so.1')\nfor _ in range(20):\n time.sleep(0.03)\n \
                  before = time.monotonic_ns(); cuda.cuInit(0); print(before, time.monotonic_ns())";
    let mut cuspy = run.start(run.cuspy("record", "--").args(["/usr/bin/python3", "-c", script]));
    cuspy.finish();
    let objects = cli::export(&run.trace.0);
    assert_eq!(objects[0]["backend"], "inprocess");
    let starts =
        objects.iter().filter(|it| it["name"] == "cuInit").map(|call| call["start_ns"].as_u64().unwrap());
    let starts: Vec<_> = starts.map(|start| start + objects[0]["monotonic_ns"].as_u64().unwrap()).collect();
    assert_eq!(starts.len(), 20);
    // This allows for the two clocks being read a moment apart, on a machine whose clock is being slewed.
    const TOLERANCE_NS: u64 = 20_000;
    for (start, line) in starts.iter().zip(cuspy.stdout().lines()) {
        let [before, after] =
            <[&str; 2]>::from(line.split_once(' ').unwrap()).map(|it| it.parse::<u64>().unwrap());
        assert!((before - TOLERANCE_NS..after + TOLERANCE_NS).contains(start), "{start} is not in {line}");
    }
}

#[test]
fn noise_in_the_shared_memory_harms_neither_side() {
    let rounds = size(3, 100);
    for seed in 0..rounds {
        let run = Run::new(InProcess);
        let mut cuspy = run.start(&mut run.launch(CALLS, &format!("faults/agent scribble {seed}")));
        cuspy.finish();
        assert!(!cuspy.stderr().contains("panicked"));
        assert_eq!((run.trace.facts().ending(), verdicts(&run)), ("exit", vec!["finished".into()]));
    }
    figures(format_args!("{rounds} programs and their recorders end well"));
}

/// A record that is left incomplete holds its queue up, until the recorder gives up on it and counts the loss.
#[test]
fn a_jump_out_of_the_agent_itself_costs_records_and_nothing_more() {
    let run = Run::new(InProcess);
    let mut cuspy = run.start(&mut run.launch(CALLS, "faults/agent jumps"));
    cuspy.wait_for_output("ready");
    wait_until("later calls", || run.trace.so_far("call").iter().any(|call| call["name"] == "cudaMalloc"));
    cuspy.finish();
    assert_eq!(verdicts(&run), ["finished"]);
}

#[test]
fn a_function_that_cannot_be_patched_safely_is_left_alone_and_named() {
    let run = Run::new(InProcess);
    run.record("", "faults/agent unpatchable");
    let facts = run.trace.facts();
    assert_eq!((&*outcomes(&run), facts.blind_spots()), ("cudaStreamQuery returned 1", vec!["not-probed"]));
    let detail = facts.of("blind")[0]["detail"].as_str().unwrap();
    let whys = match cfg!(target_arch = "x86_64") {
        true => ["cudaEventRecord, as a branch may lead into", "cudaEventDestroy, as it is too short"],
        false => ["cudaEventRecord, as one of its first", "cudaEventDestroy, as one of its first"],
    };
    for why in whys {
        assert!(detail.contains(why), "{detail}");
    }
}

/// The threads write 160 MB between them.
#[test]
fn a_thousand_threads_take_a_block_each_and_share_the_buffer() {
    let run = Run::new(InProcess);
    let mut cuspy = run.start(&mut run.launch(&format!("{CALLS} --buffer 4MiB"), "faults/agent crowd 1000"));
    cuspy.wait_for_output("ready");
    let shared = status(child(cuspy.pid(), "agent"), "RssShmem");
    let slack = 128 * cuspy_symbols::host::page_size() / 1024;
    assert!(shared.trim_end_matches(" kB").parse::<u64>().unwrap() <= 4096 + 1000 * 16 + slack, "{shared}");
    cuspy.signal(Signal::SIGKILL);
    figures(format_args!("1,000 threads share {shared}"));
}

#[test]
fn the_program_sees_its_own_environment_and_children_with_another_are_traced() {
    let run = Run::new(InProcess);
    let own = Sim::get().root().join("lib/libnvidia-ptxjitcompiler.so.1");
    let script = r#"env; tr '\0' '\n' < /proc/$$/environ | grep -v ^CUSPY_UNUSED=; grep -c ptxjit /proc/self/maps
        env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" CUSPY_SIM_LOG="$CUSPY_SIM_LOG" "$@"; LD_PRELOAD= "$@""#;
    for preload in [None, Some("".as_ref()), Some(own.as_os_str())] {
        let seen = |mut command: Command| {
            let _ = fs::remove_file(run.path("log"));
            let mut process = run.start(command.envs(preload.map(|value| ("LD_PRELOAD", value))));
            process.finish();
            let mut lines: Vec<_> = process.stdout().lines().map(String::from).collect();
            lines.retain(|line| !line.starts_with("NVTX_INJECTION64_PATH="));
            lines.sort();
            (lines, process.stderr())
        };
        let untraced = seen(run.wrap(&["sh", "-c", script, "sh"], &run.scenario("init_hang")));
        assert_eq!(seen(run.launch_in_shell("--quiet --force", script, "init_hang")), untraced);
        assert_exact(&run);
    }
}

/// Builds a C program that calls the driver once.
fn build(run: &Run, name: &str, flags: &[&str]) -> std::path::PathBuf {
    let source = "#include <dlfcn.h>\nint main(void) { void *driver = dlopen(\"libcuda.so.1\", RTLD_NOW); \
                  return driver ? ((int (*)(int))dlsym(driver, \"cuInit\"))(0) : 0; }";
    compile(run, source, name, flags)
}

fn compile(run: &Run, source: &str, name: &str, flags: &[&str]) -> std::path::PathBuf {
    fs::write(run.path("program.c"), source).unwrap();
    let output = Command::new("gcc")
        .args(flags)
        .arg(run.path("program.c"))
        .arg("-o")
        .arg(run.path(name))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", cli::shown(&output));
    run.path(name)
}

#[test]
fn programs_that_are_not_position_independent_or_have_a_sanitizer_are_traced() {
    for flag in ["-no-pie", "-fsanitize=address"] {
        let run = Run::new(InProcess);
        let program = build(&run, "program", &[flag]);
        run.start(run.cuspy("record", "--").arg(program).env("ASAN_OPTIONS", "detect_leaks=0")).finish();
        assert_exact(&run);
    }
}

#[test]
fn without_privileges_a_command_gets_the_agent_if_it_can_load_it_and_ptrace_if_not() {
    let run = Run::new(Backend::Ptrace);
    let auto = |program: &std::path::Path| {
        let mut record = run.backend.command(cli::binary());
        let mut cuspy =
            run.start(record.args(["record", "--force", "-o"]).arg(&run.trace.0).arg("--").arg(program));
        cuspy.wait();
        (cli::export(&run.trace.0)[0]["backend"].clone(), cuspy.stderr())
    };
    assert_eq!(auto(&build(&run, "dynamic", &[])).0, "inprocess");
    let mut record = run.backend.command(cli::binary());
    record.args(["record", "--force", "-o", "/dev/null", "--", "grep", "TracerPid", "/proc/self/status"]);
    assert_eq!(record.output().unwrap().stdout, b"TracerPid:\t0\n");
    let fixed = build(&run, "fixed", &["-static"]);
    let (backend, said) = auto(&fixed);
    assert!(
        backend == "ptrace" && said.contains("fixed cannot load cuspy's agent, as it is linked statically"),
        "{said}"
    );

    let mut refused =
        run.start(InProcess.cuspy("record").args(["-o", "/dev/null", "--force", "--"]).arg(&fixed));
    refused.exits_with(1);
    assert!(refused.stderr().contains("linked statically. `--backend ptrace`"));
    let mut attach = run.start(InProcess.cuspy("why").args(["-p", "1"]));
    attach.exits_with(2);
    assert!(attach.stderr().contains("only a command that cuspy starts"));
}

/// The filter could kill the program for a system call of the agent's, so the agent stops asking for patches.
#[test]
fn the_children_of_a_sandboxed_or_closed_process_live() {
    for mode in ["sandboxed", "sealed-code", "undumpable", "writable-code"] {
        let run = Run::new(InProcess);
        run.record("--calls all", &format!("faults/children {mode}"));
        assert!(outcomes(&run).contains("cudaDeviceSynchronize returned"), "{mode}");
    }
}

#[test]
fn a_process_that_has_lost_the_agent_is_a_blind_spot() {
    // The system call goes round the C library, and takes only what it is given.
    let exec = "ctypes.CDLL(None).syscall(59, b'/bin/cat', (ctypes.c_char_p * 2)(b'cat'), None)";
    for script in [
        format!("import ctypes; {exec}"),
        format!("import ctypes, os; os.wait() if ctypes.CDLL(None).syscall(57) else {exec}"),
    ] {
        let run = Run::new(InProcess);
        let mut cuspy = run.start(run.cuspy("record", "--").args(["/usr/bin/python3", "-c", &script]));
        cuspy.wait_for_output("runs without cuspy's agent");
        cuspy.finish();
        assert!(run.trace.facts().blind_spots().contains(&"out-of-reach"));
    }
}

#[test]
fn a_brief_process_is_traced_or_is_a_blind_spot_however_it_starts() {
    let huge = "dict(os.environ, **{f'V{i}': '1' for i in range(3000)})";
    let call = "cuda.cuInit(0); os._exit(0)";
    let no_descriptors = "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))";
    for (script, is_traced) in [
        ("os.execve(os.open(argv[0], os.O_RDONLY), argv, os.environ)".to_owned(), true),
        (format!("os.execve(argv[0], argv, {huge})"), false),
        (format!("subprocess.run(argv, env={huge})"), false),
        (format!("ctypes.CDLL(None).syscall(57) and (os.wait(), os._exit(0)); {call}"), false),
        (format!("{no_descriptors}; os.fork() and (os.wait(), os._exit(0)); {call}"), false),
    ] {
        let run = Run::new(InProcess);
        let script = format!(
            "import ctypes, os, resource, subprocess, sys; argv = sys.argv[1:]; cuda = ctypes.CDLL('libcuda.so.1'); {script}"
        );
        let mut record = run.cuspy("record", "--");
        run.start(record.args(["/usr/bin/python3", "-c", &script]).args(argv("init_hang"))).finish();
        assert_eq!(run.trace.facts().blind_spots().contains(&"out-of-reach"), !is_traced, "{script}");
        if is_traced {
            assert_exact(&run);
        }
    }
}

#[test]
fn a_static_launcher_passes_the_agent_on_unless_it_clears_the_environment() {
    let run = Run::new(InProcess);
    let source = "#include <unistd.h>\nextern char **environ;\nint main(int count, char **words) { sleep(2); \
                  execve(words[2], words + 2, *words[1] == 'k' ? environ : 0); }";
    let launcher = compile(&run, source, "launcher", &["-static"]);
    let script = |rest: &str| format!("exec {} {rest}", launcher.display());
    run.start(&mut run.launch_in_shell("", &script(r#"keep "$@""#), "init_hang")).finish();
    assert_exact(&run);
    let mut cuspy = run.start(&mut run.launch_in_shell("--force", &script("clear /bin/cat"), "init_hang"));
    cuspy.wait_for_output("runs without cuspy's agent");
    cuspy.finish();
}

#[test]
fn a_child_s_status_is_known_however_soon_it_is_reaped() {
    let run = Run::new(InProcess);
    let script = r#"for i in 1 2 3 4 5; do sh -c 'kill -SEGV $$'; sh -c 'exit 3'; done; exit 0"#;
    run.start(&mut run.wrap(&["prlimit", "--core=0"], &run.launch_in_shell("", script, "init_hang")))
        .finish();
    let mut statuses: Vec<_> =
        run.trace.facts().of("exited").iter().map(|it| it["status"].as_i64()).collect();
    statuses.sort();
    assert_eq!(statuses, [&[Some(0)][..], &[Some(libc::SIGSEGV.into()); 5], &[Some(3 << 8); 5]].concat());
}

#[test]
fn a_child_in_another_pid_namespace_has_the_ids_of_cuspy_s() {
    let run = Run::new(InProcess);
    if run.can_unshare() {
        let script = format!(r#"exec unshare --map-root-user {PID_NAMESPACE} "$@""#);
        let mut cuspy = run.start(&mut run.launch_in_shell("", &script, "many_calls 2 0"));
        cuspy.wait_for_output("ready");
        let pid = child(child(cuspy.pid(), "unshare"), "many_calls");
        let threads: Vec<_> = ids_in(&format!("/proc/{pid}/task")).collect();
        wait_until("calls", || run.trace.has_calls());
        cuspy.signal(Signal::SIGKILL);
        cuspy.wait();
        let threads = [threads, ids_in(&format!("/proc/{pid}/task")).collect()].concat();
        assert!(run.trace.calls().iter().all(|call| call.pid == pid && threads.contains(&call.tid)));
    }
}

#[test]
fn killing_every_process_of_cuspy_s_leaves_a_job_that_forks_execs_and_loads() {
    let run = Run::new(InProcess);
    let script = r#""$1" && "$2" 4 1000 && echo survived"#;
    let mut cuspy =
        run.start(run.launch_in_shell("--quiet --calls all", script, "reloading").args(argv("many_calls")));
    wait_until("calls", || run.logged() > 10);
    let is_helper =
        |&pid: &u32| status(pid, "PPid") == cuspy.pid().to_string() && status(pid, "Name") != "sh";
    let helpers: Vec<_> = ids_in("/proc").filter(is_helper).collect();
    assert!(!helpers.is_empty());
    helpers.into_iter().chain([cuspy.pid()]).for_each(|pid| signal(pid, Signal::SIGKILL));
    let before = run.logged();
    wait_until("20 more loads", || run.logged() > before + 40);
    cuspy.close_stdin();
    wait_until("the command to finish", || cuspy.stdout().contains("survived"));
    assert_eq!(cuspy.stderr(), "");
}

/// A hung scenario under the agent, with its process id.
fn hung(run: &Run) -> (Running, u32) {
    let mut cuspy = run.start(&mut run.launch("--stall 500ms", "endless_kernel"));
    cuspy.wait_for_output("ready");
    wait_until("the hang", || run.log().iter().any(|call| call.symbol == "cuStreamSynchronize"));
    let pid = child(cuspy.pid(), "endless_kernel");
    (cuspy, pid)
}

#[test]
fn gdb_and_snapshots_unwind_through_the_wrapper() {
    let run = Run::new(Backend::Ptrace);
    let mut launch = run.backend.command(cli::binary());
    launch.args(["record", "--backend", "inprocess", "--stall", "500ms", "-o"]).arg(&run.trace.0);
    let mut cuspy = run.start(launch.arg("--").args(argv("endless_kernel")));
    cuspy.wait_for_output("ready");
    let wanted = ["cuStreamSynchronize", "cudaStreamSynchronize", "train_step", "main"];
    let stack = wait_for("a stack", || {
        let stack = run.trace.so_far("snapshot").pop()?["snapshot"]["threads"][0]["stack"].to_string();
        stack.contains(wanted[0]).then_some(stack)
    });
    assert!(wanted.iter().all(|name| stack.contains(name)) && !stack.contains("libcuspy"), "{stack}");

    // Under Yama, only root may attach from the side.
    if cli::needs_root("attaching gdb") {
        let pid = child(cuspy.pid(), "endless_kernel").to_string();
        let mut gdb = run.start(Command::new("gdb").args(["-nx", "-batch", "-ex", "bt", "-p", &pid]));
        gdb.finish();
        let said = gdb.stdout();
        let frames = said.lines().filter(|line| line.starts_with('#')).flat_map(str::split_whitespace);
        assert!(frames.filter(|word| wanted.contains(word)).eq(wanted), "{said}");
    }
}

#[test]
fn a_second_cuspy_puts_no_probe_among_the_patches() {
    let run = Run::new(InProcess);
    let (_first, pid) = hung(&run);
    let code = code_of(pid);
    for backend in [Backend::Ebpf, Backend::Ptrace].into_iter().filter(|backend| backend.is_available()) {
        let mut second = run.start(backend.cuspy("why").args(["--stall", "1s", "-p", &pid.to_string()]));
        while second.is_running() {
            assert!(code_of(pid) == code, "{backend:?} has changed the code");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let said = second.stdout();
        assert!(said.contains("endless_kernel.c:") && said.contains("in-process back end"), "{said}");
    }
}
