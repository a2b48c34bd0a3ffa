//! Programs that resemble another state than their own.

use cuspy_tests::cli::Backend;

use crate::support::{Answer, Trial, Way, each, replay};

fn launched(mode: &str, flags: &[&str], check: impl Fn(&Trial, Answer) + Sync) {
    each(&[Way::Launch(Backend::Ebpf)], |way| {
        let mut trial = Trial::new(way, &format!("healthy/lookalike.py {mode}"));
        trial.stall = "2";
        check(&trial, trial.launch(flags));
    });
}

/// `--kill` ends it early if it is taken for stalled.
fn runs_on(mode: &str) {
    launched(mode, &["--kill", "--duration", "6"], |trial, answer| {
        assert_ne!(answer.status, 3, "{}", answer.text);
        assert!(answer.processes().iter().all(|process| process["exited"] == false), "{}", answer.text);
        let mut watched = 0;
        replay(&trial.trace(), |diagnosis| watched = diagnosis.time_ns);
        assert!(watched >= 6_000_000_000, "{}", answer.text);
    });
}

#[test]
fn a_download_is_no_stall() {
    runs_on("download");
}

#[test]
fn a_deep_queue_that_is_draining_is_no_stall() {
    runs_on("deep_queue");
}

#[test]
fn snapshots_do_not_cut_a_blocking_send_short() {
    runs_on("sender");
}

#[test]
fn backing_off_to_a_size_that_fits_is_no_livelock() {
    runs_on("backoff");
}

#[test]
fn a_server_that_rejected_a_request_is_not_out_of_memory() {
    runs_on("rejected_request");
}

#[test]
fn a_forked_worker_may_ask_for_a_gpu_and_do_without() {
    runs_on("probing_worker");
}

#[test]
fn a_supervisor_that_watches_a_file_has_no_stale_lock() {
    runs_on("supervisor @/checkpoint");
}

#[test]
fn a_program_whose_launches_all_fail_is_failing() {
    launched("refused_launches", &[], |_, answer| {
        _ = answer.is("failing", "launch-failed", &["20 launches"])
    });
}

#[test]
fn synchronising_an_empty_stream_hides_no_hang() {
    launched("idle_synchroniser", &["--kill"], |_, answer| {
        _ = answer.is("blocked", "host-wait", &["held by thread"])
    });
}

#[test]
fn reading_a_lock_file_is_no_progress() {
    launched("lock_reader @/build.lock", &["--kill"], |_, answer| {
        _ = answer.is("blocked", "stale-lock", &["build.lock"])
    });
}

#[test]
fn a_listening_thread_does_not_make_a_hang_healthy() {
    launched("lock_beside_listener", &["--kill", "--duration", "6"], |_, answer| {
        answer.is("blocked", "host-wait", &["Lock.acquire", "(hold)"]);
    });
}
