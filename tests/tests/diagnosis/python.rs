//! Python programs with threads, pools, workers and ranks. `make verdicts` repeats these cases, and counts the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Mutex;
use std::thread::available_parallelism;

use cuspy_tests::cli::Backend;
use serde_json::Value;

use crate::support::{Answer, Target, Trial, Way, each};

/// A launch on each back end, and a late attach with and without root.
const WAYS: [Way; 5] = [
    Way::Launch(Backend::Ebpf),
    Way::Launch(Backend::Ptrace),
    Way::Launch(Backend::InProcess),
    Way::Attach(Backend::Ebpf),
    Way::Snapshots,
];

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
            Way::Launch(_) | Way::Auto => 0,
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
                // Spinning ranks, launched in five ways at once, take seconds just to reach their wait.
                let duration = if self.line.contains("ranks.py") { "12" } else { "7" };
                trial.launch(&["--kill", "--duration", duration])
            }
            _ => trial.diagnose(),
        };
        (trial, answer)
    }
}

/// The verdict and the finding that a report leads with: the job's, or else the first process's.
fn leading(answer: &Answer) -> (&Value, &Value) {
    let (job, first) = (&answer.json["jobs"][0], &answer.json["processes"][0]);
    // The processes of a cycle are in the order of their ids, which wrap around. The case's words are Python's.
    let is_alike = |it: &&Value| it["findings"][0]["cause"] == first["findings"][0]["cause"];
    let mut alike = answer.json["processes"].as_array().unwrap().iter().take_while(is_alike);
    let first = alike.find(|it| it["name"] == "python3").unwrap_or(first);
    if job.is_null() { (&first["verdict"], &first["findings"][0]) } else { (&job["verdict"], job) }
}

fn check(case: &Case) {
    each(&WAYS, |way| {
        let (_trial, answer) = case.run(way);
        assert!(matches!(grade(case, way, &answer), Grade::Right | Grade::RightlyUnknown), "{}", answer.text);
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
    plain_lock: "trouble/python_wait.py plain_lock", Right("blocked", "host-wait", &["nothing can end", "(holder)"]);
    missed_notification: "trouble/python_wait.py missed_notification", Right("blocked", "host-wait", &["Condition.wait"]);
    event_never_set: "trouble/python_wait.py event_never_set", Right("blocked", "host-wait", &["Event.wait"]);
    thread_never_ends: "trouble/python_wait.py thread_never_ends", Right("blocked", "host-wait", &["Thread.join", "(writer)"]);
    import_lock: "trouble/python_wait.py import_lock", Right("blocked", "*", &["import", "(warm-up)"]);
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
    native_loop: "trouble/python_wait.py native_loop", Right("unknown", "host-spin", &["itertools.repeat", "never ends"]);
    loop_through_an_extension: "trouble/python_wait.py loop_through_an_extension",
        Right("unknown", "host-spin", &["zlib.compress", "never ends"]);
    yield_loop: "trouble/python_wait.py yield_loop", Right("unknown", "host-spin", &["spins while it waits"]);
    spawned_orphan: "trouble/spawned_orphan.py",
        Right("failing", "orphan", &["killed by SIGKILL", "4.0 GiB"]), Right("blocked", "host-wait", &["Queue.get"]);
    server_on_a_kernel: "trouble/inference_server.py kernel",
        Right("blocked", "device-work", &["cuCtxSynchronize"]), Right("blocked", "device-work", &["cuCtxSynchronize"]),
        Right("unknown", "device-work", &["cuCtxSynchronize"]);
    server_on_a_queue: "trouble/inference_server.py queue", Right("blocked", "host-wait", &["queue.Queue().get()"]);
    server_in_a_loop: "trouble/inference_server.py loop", Right("unknown", "*", &["in worker"]);
    rank_sleeps: "trouble/ranks.py sleeps",
        Right("blocked", "rank-absent", &["rank 2", "time.sleep("]), Right("blocked", "rank-absent", &["rank 2", "time.sleep("]),
        Right("unknown", "rank-absent", &["rank 2", "time.sleep("]);
    rank_at_breakpoint: "trouble/ranks.py breakpoint", Right("blocked", "rank-absent", &["rank 2", "debugger"]);
    rank_unjoined: "trouble/ranks.py unjoined",
        Right("blocked", "rank-absent", &["rank 2", "has not joined"]), Right("blocked", "rank-absent", &["rank 2"]),
        Right("unknown", "*", &[]);
    rank_serves: "trouble/ranks.py serves", Right("idle", "waiting-for-input", &["rank 2"]);
    rank_tokenises: "trouble/ranks.py tokenises", Right("progressing", "rank-slow", &["rank 2"]);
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
fn a_child_that_holds_both_ends_of_its_full_pipe_is_not_taken_for_the_reader() {
    let mut trial = Trial::new(Way::Snapshots, "trouble/python_wait.py join_before_get");
    trial.stall = "2";
    let answer = trial.diagnose();
    for process in answer.processes() {
        assert!(process["findings"][0]["evidence"].to_string().contains("child.join()"), "{}", answer.text);
    }
}

#[test]
fn a_rank_survives_a_title_that_overwrites_the_environment() {
    let trial = Trial::new(Way::Snapshots, "trouble/inference_server.py queue")
        .env("RANK", "3")
        .env("WORLD_SIZE", "8");
    let answer = trial.diagnose();
    assert_eq!(answer.processes()[0]["rank"], 3, "{}", answer.text);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Right,
    /// The evidence is not there, and the report says why.
    RightlyUnknown,
    PartlyRight,
    Unknown,
    Wrong,
}

fn grade(case: &Case, way: Way, answer: &Answer) -> Grade {
    let (Right(verdict, cause, words), (said, finding)) = (case.right(way), leading(answer));
    let is_right = said == verdict
        && (cause == "*" || finding["cause"] == cause)
        && words.iter().all(|word| finding.to_string().contains(word) && answer.text.contains(word));
    match answer.status {
        4 if is_right => Grade::RightlyUnknown,
        4 => Grade::Unknown,
        status if (status == 0) != case.is_healthy() => Grade::Wrong,
        _ if is_right => Grade::Right,
        _ => Grade::PartlyRight,
    }
}

/// Prints a case's grades over `runs` runs in each way. Gives them, and whether each way always got the same answer.
fn score_case(case: &Case, runs: usize) -> (Vec<Grade>, bool) {
    let results = Mutex::new(Vec::new());
    each(&WAYS, |way| {
        let (mut grades, mut answers) = (Vec::new(), BTreeSet::new());
        for _ in 0..runs {
            let (_trial, answer) = case.run(way);
            let (verdict, finding) = leading(&answer);
            let is_new = answers.insert(format!("{verdict} {} {}", finding["cause"], finding["odd_ranks"]));
            let grade = *grades.push_mut(grade(case, way, &answer));
            if grade > Grade::RightlyUnknown || is_new && answers.len() > 1 {
                println!("{} {way:?} {grade:?}:\n{}", case.line, answer.text);
            }
        }
        results.lock().unwrap().push((grades, answers.len() == 1));
    });
    let (grades, steady): (Vec<_>, Vec<_>) = results.into_inner().unwrap().into_iter().unzip();
    let (grades, is_steady) = (grades.concat(), !steady.contains(&false));
    println!(
        "{:<50} {:?}{}",
        case.line,
        count(&grades),
        if is_steady { "" } else { ", and the answer varies" }
    );
    (grades, is_steady)
}

fn count(grades: &[Grade]) -> BTreeMap<Grade, usize> {
    let mut counts = BTreeMap::new();
    grades.iter().for_each(|&grade| *counts.entry(grade).or_default() += 1);
    counts
}

/// Scores `cases`, so many of them `at_once`, since they mostly wait.
fn score_cases(cases: Vec<Case>, runs: usize, at_once: usize) -> Vec<(Vec<Grade>, bool)> {
    let (left, scores) = (Mutex::new(cases.into_iter()), Mutex::new(Vec::new()));
    let next = || left.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let score = score_case(&case, runs);
                    scores.lock().unwrap().push(score);
                }
            });
        }
    });
    scores.into_inner().unwrap()
}

/// Runs every case whose command line contains `CUSPY_CASES`, `CUSPY_RUNS` times in each way. The healthy cases run
/// beside a busy loop on every core.
#[test]
#[ignore = "takes long: make verdicts"]
fn score() {
    let runs: usize = std::env::var("CUSPY_RUNS").map_or(20, |runs| runs.parse().unwrap());
    let (wanted, cores) =
        (std::env::var("CUSPY_CASES").unwrap_or_default(), available_parallelism().unwrap().get());
    let cases = all_cases().into_iter().filter(|case| case.line.contains(&wanted));
    let (healthy, in_trouble) = cases.partition(Case::is_healthy);
    let mut scores = score_cases(in_trouble, runs, cores + 1);

    let busy_loop = || {
        let mut shell = Command::new("sh");
        shell.args(["-c", "while :; do :; done"]);
        Target::spawn(shell)
    };
    let _load: Vec<_> = (0..cores).map(|_| busy_loop()).collect();
    scores.extend(score_cases(healthy, runs, cores));

    let (grades, steady): (Vec<_>, Vec<_>) = scores.into_iter().unzip();
    let (total, same) = (count(&grades.concat()), steady.iter().filter(|&&it| it).count());
    println!("{total:?}; {same} of {} cases always got the same answer", steady.len());
    assert!(!total.is_empty() && !total.contains_key(&Grade::Wrong));
}
