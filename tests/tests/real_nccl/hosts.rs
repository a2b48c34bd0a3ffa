//! A job with one rank on each of four hosts, which are namespaces with a real sshd and a real Slurm. The job and cuspy
//! both run as a user without privileges.

use std::ffi::OsString;
use std::process::{Command, Output, Stdio};
use std::sync::MutexGuard;
use std::time::Instant;

use cuspy_tests::cli;
use cuspy_tests::nccl::Build;
use cuspy_tests::real::{self, Real};
use serde_json::json;

use crate::running::{Running, children_of, eventually};
use crate::support::{Answer, turn};

struct Cluster {
    login: Running,
    folder: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    /// None if the test has to be skipped.
    fn start() -> Option<Cluster> {
        if !cli::needs_root("making hosts") {
            return None;
        }
        let (turn, folder) = (turn(), cli::scratch());
        let mut command = Command::new("unshare");
        command
            .args(["--net", "--uts", "--pid", "--kill-child", "--mount-proc"])
            .arg(real::source_path("hosts/cluster.sh"));
        command.arg(Real::get().fetched("cluster")).arg(folder.path());
        let mut login = Running::spawn(command, |_| {});
        assert_eq!(login.line(), "ready");
        Some(Cluster { login, folder, _turn: turn })
    }

    fn as_root(&self) -> Command {
        let (mut command, init) = (Command::new("nsenter"), children_of(self.login.child.id())[0]);
        command.args(["--net", "--uts", "--pid", "--mount", "--target", &init.to_string()]);
        command.arg(format!("--wdns={}", self.folder.path().display())).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    fn as_user(&self) -> Command {
        let mut command = self.as_root();
        command.args(["setpriv", "--reuid=user", "--regid=65534", "--clear-groups"]);
        command
    }

    /// Writes the script that starts one rank, whose number is in `variable`.
    fn write_script(&self, variable: &str, mode: &[&str]) {
        let argv: Vec<OsString> = Build::newest().rank(4, mode).env("NCCL_SOCKET_IFNAME", "eth0").argv();
        let line = argv.join(" ".as_ref()).into_string().unwrap();
        let script = format!("cd {}; JOB_RANK=${variable} {line} >>output", self.folder.path().display());
        std::fs::write(self.folder.path().join("rank.sh"), script).unwrap();
    }

    fn await_ranks(&self) {
        let output = || std::fs::read_to_string(self.folder.path().join("output")).unwrap_or_default();
        eventually("four ranks", || output().matches("ready").count() == 4);
    }

    fn start_by_ssh(&self, mode: &[&str]) {
        self.write_script("1", mode);
        for rank in 0..4 {
            let start =
                format!("setsid -f sh {}/rank.sh {rank} >/dev/null 2>&1", self.folder.path().display());
            succeeds(self.as_user().args(["ssh", &format!("node{}", rank + 1), &start]));
        }
        self.await_ranks();
    }

    fn cut_off(&self, node: &str) {
        succeeds(self.as_root().args(["ip", "link", "set", node, "down"]));
    }

    fn cuspy(&self, arguments: &[&str]) -> Output {
        let began = Instant::now();
        let output =
            self.as_user().arg(cli::binary()).args(["why", "--json"]).args(arguments).output().unwrap();
        eprintln!("why {}: {:.1?}", arguments.join(" "), began.elapsed());
        output
    }

    fn why(&self, arguments: &[&str]) -> Answer {
        Answer::of(&self.cuspy(&[&["--stall", "3s"], arguments].concat()))
    }
}

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", cli::shown(&output));
    String::from_utf8(output.stdout).unwrap()
}

const ABSENT: &str = "rank 2 never arrived at ncclAllReduce #42";

#[test]
#[ignore = "needs NCCL and sshd: make test-real"]
fn one_command_explains_a_job_through_ssh_even_if_a_host_is_cut_off() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.start_by_ssh(&["absent", "2"]);
    let look = ["--on", "node[1-4]", "--match", "nccl_job absent|$(touch pwned)'\"", "-o", "kept"];
    let answer = cluster.why(&look);
    answer.assert_is("blocked", "rank-absent", &[2], &[ABSENT]);
    assert_eq!(
        (&answer.job()["hosts"], &answer.rank(2)["host"]),
        (&json!(["node1", "node2", "node3", "node4"]), &json!("node3"))
    );
    assert_eq!(Answer::of(&cluster.cuspy(&["kept"])).json, answer.json);
    assert!(!cluster.folder.path().join("home/pwned").exists());

    cluster.cut_off("node4");
    let answer = cluster.why(&look);
    answer.assert_is(
        "blocked",
        "rank-absent",
        &[2],
        &[ABSENT, "node4 was not seen: it did not answer within 7"],
    );
    assert_eq!(answer.job()["ranks_not_seen"], json!([3]));
    assert_eq!(Answer::of(&cluster.cuspy(&["kept"])).job(), answer.job(), "node4's earlier trace was judged");

    // The rank that is not seen is not taken for dead, and no other rank is blamed in its place.
    let answer = cluster.why(&["--on", "node1,node2", "--via", "ssh -x {}", "--match", "nccl_job"]);
    answer.assert_is("unknown", "rank-unseen", &[], &["ranks 2, 3 were not traced"]);
}

#[test]
#[ignore = "needs NCCL and Slurm: make test-real"]
fn one_command_explains_a_slurm_job_even_if_a_node_is_cut_off() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.write_script("SLURM_PROCID", &["absent", "2"]);
    let batch = ["sbatch", "--parsable", "--nodes=4", "--ntasks=4", "--wrap", "srun sh rank.sh"];
    let job = succeeds(cluster.as_user().args(batch));
    cluster.await_ranks();
    let answer = cluster.why(&["--slurm", &job]);
    answer.assert_is("blocked", "rank-absent", &[2], &[ABSENT]);
    assert_eq!(answer.json["processes"].as_array().unwrap().len(), 4, "{}", answer.text);

    cluster.cut_off("node2");
    let answer = cluster.why(&["--slurm", &job]);
    answer.assert_is("blocked", "rank-absent", &[2], &[ABSENT, "node2 was not seen"]);
    assert_eq!(answer.job()["ranks_not_seen"], json!([1]));
    assert_eq!(succeeds(cluster.as_user().args(["squeue", "--noheader", "--format=%T"])), "RUNNING\n");

    let refusal = cli::shown(&cluster.cuspy(&["--slurm", "999"]));
    assert!(refusal.starts_with("exit status: 1") && refusal.contains("job 999"), "{refusal}");
}

#[test]
#[ignore = "needs NCCL and sshd: make test-real"]
fn a_rank_that_died_on_a_host_of_its_own_is_the_one_that_was_not_seen() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.start_by_ssh(&["dead", "1"]);
    let answer = cluster.why(&["--on", "node[1-4]", "--match", "nccl_job"]);
    answer.assert_is(
        "unknown",
        "rank-unseen",
        &[],
        &["node2 was not seen: no process's command line matches"],
    );
    assert_eq!(answer.job()["ranks_not_seen"], json!([1]));
}
