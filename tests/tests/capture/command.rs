//! A launched command behaves as if cuspy were not there.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use cuspy_tests::cli::{self, NOBODY};

use crate::support::*;

on_all!(
    its_status_is_passed_on,
    it_keeps_its_standard_streams,
    it_inherits_what_cuspy_did,
    a_descriptor_that_it_closes_is_released,
    a_posix_lock_is_held_while_it_runs,
    sigterm_reaches_it,
    its_own_handlers_run_exactly,
    it_outlives_the_duration,
    kill_ends_it_with_its_children,
    only_permitted_variables_are_stored
);

fn its_status_is_passed_on(backend: Backend) {
    for (ending, code, status) in
        [("exit 7", 7, 7 << 8), ("kill -USR1 $$", 138, 10), ("kill -KILL $$", 137, 9)]
    {
        let run = Run::new(backend);
        let script = format!(r#""$@"; {ending}"#);
        run.start(&mut run.launch_in_shell("", &script, "init_hang")).exits_with(code);
        assert_eq!(assert_exact(&run).of("exited").last().unwrap()["status"], status);
    }
}

fn it_keeps_its_standard_streams(backend: Backend) {
    let run = Run::new(backend);
    let mut cuspy = run.start(&mut run.launch_in_shell("--quiet", "cat; echo aside >&2", "init_hang"));
    cuspy.send("typed\n");
    cuspy.finish();
    assert_eq!([cuspy.stdout(), cuspy.stderr()], ["typed\n", "aside\n"]);
}

fn it_inherits_what_cuspy_did(backend: Backend) {
    let report = r#"grep -E 'Sig(Ign|Blk)' /proc/self/status; ulimit -Sn; umask; ls /proc/self/fd"#;
    for ignore in [":", "trap '' HUP INT QUIT PIPE USR1 XFSZ"] {
        let run = Run::new(backend);
        let script = format!(r#"{ignore}; ulimit -Sn 200; umask 027; exec "$@""#);
        let seen_by = |inner: &Command| {
            let mut process = run.start(&mut run.wrap(&["sh", "-c", &script, "sh"], inner));
            process.finish();
            // The C library sets its own two signals, 32 and 33, as it likes.
            let shorten = |line: &str| match line.strip_prefix("SigIgn:\t") {
                Some(mask) => format!("{:x}", u64::from_str_radix(mask, 16).unwrap() & !(3 << 31)),
                None => line.into(),
            };
            process.stdout().lines().map(shorten).collect::<Vec<_>>()
        };
        let untraced = seen_by(Command::new("sh").args(["-c", report]));
        assert_eq!(seen_by(&run.launch_in_shell("", report, "init_hang")), untraced);
    }
}

/// One lock is held through standard input, and another through descriptor 9.
fn a_descriptor_that_it_closes_is_released(backend: Backend) {
    let run = Run::new(backend);
    let release = r#"exec <&- 9>&-; flock -w 20 "$LOCK.0" flock -w 20 "$LOCK.9" echo released"#;
    let take = r#"exec 0>"$LOCK.0" 9>"$LOCK.9"; flock 0; flock 9; exec "$@""#;
    let mut command = run.wrap(&["sh", "-c", take, "sh"], &run.launch_in_shell("", release, "init_hang"));
    let mut cuspy = run.start(command.env("LOCK", run.path("lock")));
    cuspy.finish();
    assert_eq!(cuspy.stdout(), "released\n");
}

/// Such a lock passes through an exec, to cuspy, and not on to cuspy's child.
fn a_posix_lock_is_held_while_it_runs(backend: Backend) {
    let run = Run::new(backend);
    let take = "import fcntl, os, sys; fd = os.open(os.environ['LOCK'], os.O_RDWR | os.O_CREAT); fcntl.lockf(fd, fcntl.LOCK_EX); \
                os.set_inheritable(fd, True); os.execvp(sys.argv[1], sys.argv[1:])";
    let launch = run.launch_in_shell("", r#""$@"; read -r line"#, "bursts");
    let mut cuspy =
        run.start(run.wrap(&["/usr/bin/python3", "-c", take], &launch).env("LOCK", run.path("lock")));
    cuspy.send("1\n");
    wait_until("a call to be written", || !run.trace.so_far("call").is_empty());
    let locks = std::fs::read_to_string("/proc/locks").unwrap();
    let held = format!(":{} ", run.path("lock").metadata().unwrap().ino());
    assert!(locks.lines().any(|line| line.contains("POSIX") && line.contains(&held)), "{locks}");
    cuspy.close_stdin();
    cuspy.wait();
}

fn sigterm_reaches_it(backend: Backend) {
    let run = Run::new(backend);
    let script = r#"trap 'echo terminated; exit 9' TERM; "$@"; echo waiting; read -r line"#;
    let mut cuspy = run.start(&mut run.launch_in_shell("", script, "init_hang"));
    cuspy.wait_for_output("waiting");
    let shell = child(cuspy.pid(), "sh");
    wait_until("the read", || status(shell, "State").starts_with('S'));
    cuspy.signal(Signal::SIGTERM);
    cuspy.exits_with(9);
    assert_eq!(cuspy.stdout().matches("terminated").count(), 1);
}

fn its_own_handlers_run_exactly(backend: Backend) {
    let run = Run::new(backend);
    run.record("", "own_signals");
    assert_exact(&run);
}

fn it_outlives_the_duration(backend: Backend) {
    let run = Run::new(backend);
    let mut cuspy =
        run.start(&mut run.launch_in_shell("--duration 300ms", r#""$@" && exit 5"#, "healthy_loop"));
    cuspy.wait_for_output("no longer tracing");
    let before = run.logged();
    wait_until("more calls", || run.logged() > before + 200);
    assert_eq!(run.trace.facts().ending(), "duration");
    cuspy.close_stdin();
    cuspy.exits_with(5);
}

fn kill_ends_it_with_its_children(backend: Backend) {
    let run = Run::new(backend);
    let script = r#"trap '' TERM; "$@"; echo survived"#;
    let mut cuspy = run.start(&mut run.launch_in_shell("--duration 1s --kill", script, "silent_after_alloc"));
    cuspy.exits_with(0);
    assert!(!cuspy.stdout().contains("survived"));
    for started in run.trace.facts().of("started") {
        wait_until("its end", || has_ended(started["pid"].as_u64().unwrap() as u32));
    }
}

fn only_permitted_variables_are_stored(backend: Backend) {
    let run = Run::new(backend);
    let kept = [("CUDA_VISIBLE_DEVICES", "0"), ("NCCL_DEBUG", "INFO"), ("RANK", "3")];
    let private = ["DATABASE_URL", "NVIDIA_API_KEY", "HOME"].map(|name| (name, "/hush-hush"));
    run.start(run.launch("", "init_hang").envs(kept).envs(private)).finish();
    let facts = run.trace.facts();
    let stored = &facts.of("identity").last().unwrap()["env"];
    assert!(kept.iter().all(|(name, value)| stored[name] == *value), "{stored}");
    assert!(cli::export(&run.trace.0).iter().all(|object| !object.to_string().contains("hush-hush")));
}

#[test]
fn under_sudo_it_can_run_as_the_caller() {
    if !Backend::Ebpf.is_available() {
        return;
    }
    let run = Run::new(Backend::Ebpf);
    let mut command = run.launch_in_shell("--user", r#"echo "$(id -u) $(id -G) $USER"; "$@""#, "init_hang");
    let mut cuspy = run.start(command.env("SUDO_UID", NOBODY.to_string()));
    cuspy.finish();
    assert!(cuspy.stdout().starts_with("65534 65534 nobody\n"));
    assert_eq!(run.trace.0.metadata().unwrap().uid(), NOBODY);
    assert_exact(&run);
}

/// Runs cuspy under strace, which takes the one place that a process has for a tracer.
fn under_strace(run: &Run, scenario: &str) -> Option<Running> {
    let found = Command::new("strace").arg("-V").output().is_ok() || cli::skip("strace is not installed");
    let wrapper = ["strace", "-f", "-e", "trace=none", "-o", "/dev/null"];
    found.then(|| run.start(&mut run.wrap(&wrapper, &run.launch("", scenario))))
}

#[test]
fn a_refused_gate_leaves_blind_spots() {
    let run = Run::new(Backend::Ebpf);
    let Some(mut cuspy) = run.backend.is_available().then(|| under_strace(&run, "healthy_loop")).flatten()
    else {
        return;
    };
    cuspy.wait_for_output("early calls may be missed");
    wait_until("calls", || run.trace.so_far("call").len() > 20);
    cuspy.finish();
    assert!(cuspy.stderr().contains("already traced by strace"));
    assert_eq!(run.trace.facts().blind_spots(), ["probes-late"]);
}

#[test]
fn a_command_that_cannot_be_traced_is_not_run() {
    let run = Run::new(Backend::Ptrace);
    let Some(mut cuspy) = under_strace(&run, "init_hang") else { return };
    cuspy.exits_with(1);
    assert!(cuspy.stderr().contains("already traced by strace"));
    assert!(run.logged() == 0 && !run.trace.0.exists());
}
