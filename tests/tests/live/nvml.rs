//! While any process has NVML open, a GPU cannot be reset. So cuspy has it open only while a CUDA process lives.

use std::fs;

use cuspy_tests::sim::Prologue;

use crate::support::*;

/// Whether `pid` or one of its descendants has NVML loaded.
fn has_nvml(pid: &str) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("libnvidia-ml"))
        || children.split_whitespace().any(has_nvml)
}

fn nvml_is_closed_between_jobs(command: &str, flags: &[&str]) {
    let (scene, sim) = (Scene::new(), Sim::get());
    let mut libraries = sim.library_path(Prologue::Push);
    libraries.extend([":".as_ref(), sim.nvml_folder().as_os_str()]);
    let script = r#"while read -r _; do sleep 300 | "$0" >/dev/null & echo $!; done"#;
    let mut cuspy = Backend::Ptrace.cuspy(command);
    cuspy.args(flags).args(["--stall", "1s", "--", "sh", "-c", script]).arg(sim.bin("long_job"));
    let mut cuspy = scene.start(cuspy.env("LD_LIBRARY_PATH", libraries));
    let recorder = cuspy.pid().to_string();
    for job in 0..2 {
        cuspy.send("\n");
        let pid =
            wait_for("the job", || cuspy.stdout().lines().filter_map(|line| line.parse().ok()).nth(job));
        wait_until("NVML to be opened", || has_nvml(&recorder));
        signal(pid, Signal::SIGKILL);
        wait_until("NVML to be closed", || !has_nvml(&recorder));
        assert!(cuspy.is_running());
    }
}

#[test]
fn watch_closes_nvml_between_jobs() {
    nvml_is_closed_between_jobs("watch", &[]);
}

#[test]
fn record_closes_nvml_between_jobs() {
    nvml_is_closed_between_jobs("record", &["-o", "trace"]);
}
