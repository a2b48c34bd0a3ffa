//! What cuspy reads from each build of NCCL, against what that NCCL says itself. `make test-nccl` runs every build.

use std::collections::BTreeMap;
use std::process::Command;

use cuspy_tests::cli;
use cuspy_tests::nccl::Build;
use serde_json::{Value, json};

use crate::running::children_of;
use crate::support::{Job, Way};

/// NCCL's own report on the job, from its port in the job's network namespace.
fn ras_report(job: &Job) -> String {
    let query = "exec 3<>/dev/tcp/127.0.0.1/28028 && echo 'verbose status' >&3 && timeout 60 cat <&3";
    let mut command = Command::new("nsenter");
    command.args(["--net", "--target", &job.running.child.id().to_string(), "bash", "-c", query]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", cli::shown(&output));
    String::from_utf8(output.stdout).unwrap()
}

/// For each kind in which the ranks differ, the counts of the ranks that the report gives, in rising order.
fn reported_counts(report: &str) -> BTreeMap<String, Vec<u64>> {
    let (mut counts, mut kind) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in report.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Communicator", "ranks", "have", "different", name, "operation", "counts"] => kind = name,
            [ranks, _, _, "launched", "up", "to", "operation", count, ..] => {
                let same = std::iter::repeat_n(count.parse::<u64>().unwrap(), ranks.parse().unwrap_or(1));
                counts.entry(kind.into()).or_default().extend(same);
            }
            _ => {}
        }
    }
    counts.values_mut().for_each(|counts| counts.sort_unstable());
    counts
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn the_counts_and_the_hash_equal_those_that_ras_reports() {
    if !cli::needs_root("entering the job's network") {
        return;
    }
    for build in Build::wanted() {
        let job = Job::start(|| build.job(3, &["ahead", "1"]), 3);
        let answer = job.why(Way::Snapshots).unwrap();
        answer.assert_is("blocked", "rank-absent", &[1], &["collective #"]);
        let sides = [1, 0, 2].map(|rank| answer.rank(rank)["communicators"][0].clone());
        let counts =
            |pointer: &str| sides.iter().map(|it| it.pointer(pointer).unwrap().as_u64().unwrap()).collect();
        let read: BTreeMap<String, Vec<u64>> = match build.minor() {
            ..26 => [("collective".into(), counts("/collectives"))].into(),
            _ => ["Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"]
                .map(|kind| (kind.into(), counts(&format!("/by_kind/nccl{kind}"))))
                .into(),
        };
        let report = ras_report(&job);
        assert_eq!(read, reported_counts(&report), "{}: {report}", build.name);
        let hash = u64::from_str_radix(&sides[0]["hash"].as_str().unwrap()[2..], 16).unwrap();
        let is_hash = |word: &str| u64::from_str_radix(word, 16) == Ok(hash);
        assert!(report.split(['(', ')']).any(is_hash), "{}: {report}", build.name);
        eprintln!("{}: {read:?}", build.name);
    }
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn the_state_the_graphs_and_the_ended_peers_are_read() {
    for build in Build::wanted() {
        let side = |job: &Job| -> Value {
            let answer = job.why(Way::Snapshots).unwrap();
            let it = &answer.rank(0)["communicators"][0];
            json!([answer.job()["cause"], it["rank"], it["size"], it["state"], it["error"], it["captured"]])
        };
        for (mode, expected) in [
            ("graph", json!(["stuck-at-exit", 0, 2, "destroying", null, 1])),
            ("graph-aborted", json!(["stuck-at-exit", 0, 2, "aborting", null, 1])),
        ] {
            assert_eq!(side(&Job::start(|| build.job(2, &[mode]), 2)), expected, "{} {mode}", build.name);
        }
        let job = Job::start(|| build.job(3, &["dead", "1"]), 3);
        assert_eq!(side(&job), json!(["rank-dead", 0, 3, "running", null, 0]), "{}", build.name);
        assert_eq!(children_of(job.running.child.id()).len(), 2, "the ranks have outlived the look");
    }
}
