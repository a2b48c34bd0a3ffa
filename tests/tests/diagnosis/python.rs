//! Python programs with threads, pools and workers. `make verdicts` repeats these cases, and counts the answers.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;

use cuspy_tests::cli::Backend;

use crate::support::{Answer, Target, Trial, Way, each};

/// A launch and a late attach, each with and without root.
const WAYS: [Way; 4] =
    [Way::Launch(Backend::Ebpf), Way::Launch(Backend::Ptrace), Way::Attach(Backend::Ebpf), Way::Snapshots];

/// A verdict, its cause, and words of the report. The answers are model-labelled.
#[derive(Clone, Copy)]
struct Right(&'static str, &'static str, &'static [&'static str]);

struct Case {
    line: &'static str,
    /// The answer to a launch, to an attach with probes, and to snapshots alone.
    answers: [Right; 3],
}

impl Case {
    fn right(&self, way: Way) -> Right {
        self.answers[match way {
            Way::Launch(_) => 0,
            Way::Attach(_) => 1,
            Way::Snapshots => 2,
        }]
    }

    fn is_healthy(&self) -> bool {
        matches!(self.answers[0].0, "idle" | "progressing")
    }

    fn run(&self, way: Way) -> (Trial, Answer) {
        let mut trial = Trial::new(way, self.line);
        trial.stall = "2";
        let answer = match way {
            Way::Launch(_) if matches!(self.right(way).0, "idle" | "progressing" | "unknown") => {
                trial.launch(&["--kill", "--duration", "7"])
            }
            _ => trial.diagnose(),
        };
        (trial, answer)
    }
}

fn check(case: &Case) {
    each(&WAYS, |way| {
        let (Right(verdict, cause, words), (_trial, answer)) = (case.right(way), case.run(way));
        answer.is(verdict, cause, words);
        let height: usize = answer.text.lines().map(|line| line.chars().count().div_ceil(120).max(1)).sum();
        assert!(height <= 40, "{}", answer.text);
    });
}

macro_rules! cases {
    ($($name:ident: $line:literal, $($right:expr),+;)*) => {
        $(#[test]
        fn $name() {
            check(&case($line, &[$($right),+]));
        })*

        fn all_cases() -> Vec<Case> {
            vec![$(case($line, &[$($right),+])),*]
        }
    };
}

/// The last answer holds for the remaining ways too.
fn case(line: &'static str, answers: &[Right]) -> Case {
    Case { line, answers: [0, 1, 2].map(|index: usize| answers[index.min(answers.len() - 1)]) }
}

cases! {
    producer_raised: "trouble/python_wait.py producer_raised",
        Right("blocked", "host-wait", &["batches.get()", "Queue.get", "no other thread"]);
    behind_heartbeat: "trouble/python_wait.py behind_heartbeat",
        Right("blocked", "host-wait", &["SimpleQueue.get", "cannot end this wait: beat"]);
    owner_ended: "trouble/python_wait.py owner_ended",
        Right("blocked", "host-wait", &["RLock.acquire", "owner has ended"]);
    rlock_cycle: "trouble/python_wait.py rlock_cycle",
        Right("deadlocked", "lock-cycle", &["(compactor)", "table.acquire()", "index.acquire()"]);
    logging_lock: "trouble/python_wait.py logging_lock",
        Right("blocked", "host-wait", &["logging module", "(reporter)", "in logging_lock.<locals>.Remote.emit"]);
    nested_future: "trouble/python_wait.py nested_future", Right("blocked", "host-wait", &["nothing can end", "Future.result"]);
    lost_future: "trouble/python_wait.py lost_future", Right("blocked", "host-wait", &["nothing can end", "asyncio"]);
    pool_worker_killed: "trouble/python_wait.py pool_worker_killed",
        Right("blocked", "producer-died", &["Pool.map", "killed by SIGKILL"]), Right("blocked", "*", &["Pool.map"]);
    child_died: "trouble/python_wait.py child_died",
        Right("blocked", "producer-died", &["Queue.get", "status 7"]), Right("blocked", "*", &["Queue.get"]);
    join_before_get: "trouble/python_wait.py join_before_get",
        Right("deadlocked", "lock-cycle", &["pipe that is full", "Process.join"]);
    unread_output: "trouble/python_wait.py unread_output",
        Right("deadlocked", "lock-cycle", &["pipe that is full", "Popen.wait", "head["]);
    crossed_pipes: "trouble/python_wait.py crossed_pipes", Right("blocked", "lock-cycle", &["pipe that is full", "cat["]);
    forked_worker_waits: "trouble/python_wait.py forked_worker_waits", Right("blocked", "waits-for-process", &["Future.result"]);
    request_unanswered: "trouble/python_wait.py request_unanswered", Right("unknown", "host-wait", &["a request unanswered"]);
    cannot_exit: "trouble/python_wait.py cannot_exit", Right("blocked", "cannot-exit", &["(uploader) is no daemon"]);
    raised_and_lingers: "trouble/python_wait.py raised_and_lingers",
        Right("failing", "cannot-exit", &["ended with ValueError", "(uploader)"]);
    at_breakpoint: "trouble/python_wait.py at_breakpoint", Right("blocked", "debugger-prompt", &["in at_breakpoint"]);
    endless_regex: "trouble/python_wait.py endless_regex", Right("unknown", "host-spin", &["re.search(", "never ends"]);
    yield_loop: "trouble/python_wait.py yield_loop", Right("unknown", "host-spin", &["spins while it waits"]);
    spawned_orphan: "trouble/spawned_orphan.py",
        Right("failing", "orphan", &["killed by SIGKILL", "4.0 GiB"]), Right("blocked", "host-wait", &["Queue.get"]);
    server_on_a_kernel: "trouble/inference_server.py kernel",
        Right("blocked", "device-work", &["cuCtxSynchronize"]), Right("blocked", "device-work", &["cuCtxSynchronize"]),
        Right("unknown", "device-work", &["cuCtxSynchronize"]);
    server_on_a_queue: "trouble/inference_server.py queue", Right("blocked", "host-wait", &["queue.Queue().get()"]);
    server_in_a_loop: "trouble/inference_server.py loop", Right("unknown", "*", &["in worker"]);
    idle_server: "trouble/inference_server.py idle", Right("idle", "waiting-for-input", &["Server::EngineCore["]);
    busy_pool: "healthy/python_wait.py busy_pool", Right("progressing", "host-progress", &["making progress"]);
    busy_future: "healthy/python_wait.py busy_future", Right("progressing", "host-progress", &["making progress"]);
    fed_by_a_listener: "healthy/python_wait.py fed_by_a_listener", Right("idle", "waiting-for-input", &["Queue.get"]);
    serves_after_main: "healthy/python_wait.py serves_after_main", Right("idle", "waiting-for-input", &["(server)"]);
    polls_a_held_lock: "healthy/python_wait.py polls_a_held_lock @",
        Right("progressing", "host-progress", &["making progress"]), Right("progressing", "host-progress", &["making progress"]),
        Right("unknown", "*", &[]);
}

#[test]
fn json_gives_each_threads_role_wait_and_stack() {
    let answer = Trial::new(Way::Launch(Backend::Ptrace), "trouble/python_wait.py rlock_cycle").diagnose();
    let threads = answer.processes()[0]["threads"].as_array().unwrap();
    let said: Vec<_> = threads.iter().map(|it| [&it["name"], &it["role"], &it["wait"]]).collect();
    let expected = ["MainThread", "compactor"].map(|name| [name, "application", "in RLock.acquire"]);
    assert_eq!(serde_json::json!(said), serde_json::json!(expected));
    assert!(threads[1]["stack"].to_string().contains("table.acquire()"), "{}", threads[1]);
}

#[test]
fn a_wedged_servers_report_leads_from_the_engine_to_the_worker_by_their_whole_titles() {
    let mut trial = Trial::new(Way::Snapshots, "trouble/inference_server.py queue");
    trial.stall = "2";
    let answer = trial.diagnose();
    let mut said: Vec<_> =
        answer.processes().iter().map(|it| [&it["name"], &it["findings"][0]["cause"]]).collect();
    said[1..].sort_by_key(|[name, _]| name.as_str());
    let expected = [
        ["Server::Worker_TP1", "host-wait"],
        ["Server::EngineCore", "waits-for-process"],
        ["Server::Worker_TP0", "waits-for-process"],
    ];
    assert_eq!(serde_json::json!(said), serde_json::json!(expected), "{}", answer.text);
}

#[test]
fn a_rank_survives_a_title_that_overwrites_the_environment() {
    let trial = Trial::new(Way::Snapshots, "trouble/inference_server.py queue")
        .env("RANK", "3")
        .env("WORLD_SIZE", "8");
    let answer = trial.diagnose();
    assert_eq!(answer.processes()[0]["rank"], 3, "{}", answer.text);
}

fn grade(case: &Case, way: Way, answer: &Answer) -> &'static str {
    let (Right(verdict, cause, words), first) = (case.right(way), &answer.json["processes"][0]);
    let finding = &first["findings"][0];
    let has_cause = cause == "*" || finding["cause"] == cause;
    match answer.status {
        _ if first["verdict"] == verdict
            && has_cause
            && words.iter().all(|it| finding.to_string().contains(it)) =>
        {
            "right"
        }
        4 => "unknown",
        status if (status == 0) == case.is_healthy() => "partly right",
        _ => "wrong",
    }
}

/// Runs every case `CUSPY_RUNS` times in each way. The healthy cases run beside a busy loop on every core.
#[test]
#[ignore = "takes long: make verdicts"]
fn score() {
    let runs: usize = std::env::var("CUSPY_RUNS").map_or(20, |runs| runs.parse().unwrap());
    let busy_loop = || {
        let mut shell = Command::new("sh");
        shell.args(["-c", "while :; do :; done"]);
        Target::spawn(shell)
    };
    let mut total = BTreeMap::<_, usize>::new();
    for case in all_cases() {
        let cores = if case.is_healthy() { std::thread::available_parallelism().unwrap().get() } else { 0 };
        let _load: Vec<_> = (0..cores).map(|_| busy_loop()).collect();
        let grades = Mutex::new(BTreeMap::<_, usize>::new());
        for _ in 0..runs {
            each(&WAYS, |way| {
                let grade = grade(&case, way, &case.run(way).1);
                *grades.lock().unwrap().entry(grade).or_default() += 1;
            });
        }
        let grades = grades.into_inner().unwrap();
        println!("{:<50} {grades:?}", case.line);
        grades.into_iter().for_each(|(grade, count)| *total.entry(grade).or_default() += count);
    }
    println!("{:<50} {total:?}", "all");
    assert_eq!(total.get("wrong"), None);
}
