//! Runs the job in `tests/real/mpi` with four ranks, and asks `cuspy why` about it.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::cli::{self, shown};
use crate::frameworks;
use crate::sim::{Prologue, Sim};

/// The threshold that jobs are judged by, in seconds.
pub const STALL: &str = "2";
const SHELL_LAUNCHER: &str =
    r#"for rank in 0 1 2 3; do RANK=$rank WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 "$@" & done; wait"#;

/// What starts the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// A shell loop that sets torchrun's variables. It needs no MPI.
    Shell,
    /// Open MPI's `mpirun`.
    OpenMpi,
}

/// Where cuspy is on the job's command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracing {
    /// Nowhere.
    None,
    /// `LAUNCHER cuspy record -o job.%r.cuspy -- PROGRAM`
    EachRank,
    /// `cuspy why -- LAUNCHER PROGRAM`
    Launcher,
}

/// A job, which ends with the test.
pub struct Job {
    child: Child,
    output: BufReader<ChildStdout>,
    folder: tempfile::TempDir,
    /// Waiting ranks spin, so jobs take turns.
    _turn: MutexGuard<'static, ()>,
}

/// What `why --json` said.
#[derive(Debug)]
pub struct Answer {
    /// The last line of JSON.
    pub json: Value,
    /// The exit status.
    pub status: i32,
}

impl Job {
    /// Starts the job in one of the program's modes, and waits until that mode is about to take effect.
    pub fn start(launcher: Launcher, tracing: Tracing, mode: &[&str]) -> Job {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = cli::scratch();
        let cuspy = |words: &[&str], output: PathBuf| -> Vec<OsString> {
            let words =
                words.iter().chain(&["--quiet", "--stall", STALL, "--buffer", "4M", "-o"]).map(Into::into);
            [cli::binary().into()].into_iter().chain(words).chain([output.into(), "--".into()]).collect()
        };
        let (mut argv, program): (Vec<OsString>, _) = match launcher {
            Launcher::Shell => {
                let program = [Sim::get().bin("job").into()].into_iter().chain(mode.iter().map(Into::into));
                (["sh", "-c", SHELL_LAUNCHER, "sh"].map(Into::into).into(), program.collect())
            }
            Launcher::OpenMpi => {
                let mpirun = frameworks::mpirun(4);
                let words = [mpirun.get_program()].into_iter().chain(mpirun.get_args());
                (words.map(Into::into).collect(), frameworks::allreduce(mode).argv())
            }
        };
        match tracing {
            Tracing::None => {}
            Tracing::EachRank => argv.extend(cuspy(&["record"], folder.path().join("job.%r.cuspy"))),
            Tracing::Launcher => {
                argv.splice(..0, cuspy(&["why"], folder.path().join("job.cuspy")));
            }
        }
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).args::<Vec<OsString>, _>(program).process_group(0);
        command.env("LD_LIBRARY_PATH", Sim::get().library_path(Prologue::Push));
        command.env("CUSPY_SIM_JOB", folder.path().join("world"));
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let mut job =
            Job { output: BufReader::new(child.stdout.take().unwrap()), child, folder, _turn: turn };
        assert!((&mut job.output).lines().any(|line| line.unwrap() == "ready"), "the job did not start");
        job
    }

    /// The folder of its traces.
    pub fn folder(&self) -> PathBuf {
        self.folder.path().into()
    }

    /// Ends the job as a scheduler would, waits for all its processes, and gives what they printed since it was ready.
    pub fn cancel(&mut self) -> String {
        // The group's id stays taken until its leader has been waited for.
        let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM);
        std::io::read_to_string(&mut self.output).unwrap_or_default()
    }

    /// `cuspy why --json FOLDER`. None while the folder holds no trace.
    pub fn judge(&self) -> Option<Answer> {
        Answer::of(Command::new(cli::binary()).args(["why", "--json"]).arg(self.folder()))
    }

    /// What `cuspy why FOLDER` prints.
    pub fn text(&self) -> String {
        shown(&Command::new(cli::binary()).arg("why").arg(self.folder()).output().unwrap())
    }

    /// `cuspy why -p LAUNCHER`, whose trace is then the only one in the folder.
    pub fn attach(&self) -> Option<Answer> {
        let mut why = Command::new(cli::binary());
        why.args(["why", "--json", "--stall", STALL, "-p", &self.child.id().to_string(), "-o"]);
        Answer::of(why.arg(self.folder().join("late.cuspy")))
    }

    /// Asserts the job's verdict, cause and odd ranks, by its traces once its ranks have waited for twice the threshold.
    #[track_caller]
    pub fn comes_to(&self, verdict: &str, cause: &str, odd: &[u32]) -> Answer {
        let (began, long_enough) = (Instant::now(), 2_000_000_000 * STALL.parse::<u64>().unwrap());
        let has_waited = |answer: &Answer| {
            answer.job()["cause"] != "cuda-progress"
                && answer.job()["observed_ns"].as_u64() >= Some(long_enough)
        };
        let answer = loop {
            match self.judge().filter(has_waited) {
                Some(answer) => break answer,
                None => assert!(began.elapsed() < Duration::from_secs(120), "no stall:\n{}", self.text()),
            }
            std::thread::sleep(Duration::from_millis(500));
        };
        assert_eq!(answer.gist(), json!([verdict, cause, odd]), "{}", self.text());
        answer
    }

    /// Asserts the same of one late attach.
    #[track_caller]
    pub fn is_found(&self, verdict: &str, cause: &str, odd: &[u32]) -> Answer {
        let answer = self.attach().unwrap();
        assert_eq!(answer.gist(), json!([verdict, cause, odd]), "{}", self.text());
        answer
    }

    /// Asserts that the traces, once the job has been ended, still give this verdict and say all of `words`.
    #[track_caller]
    pub fn leaves(&mut self, verdict: &str, cause: &str, odd: &[u32], words: &[&str]) {
        self.cancel();
        let text = self.text();
        assert_eq!(self.judge().unwrap().gist(), json!([verdict, cause, odd]), "{text}");
        words.iter().for_each(|word| assert!(text.contains(word), "no `{word}` in:\n{text}"));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel();
        let _ = self.child.wait();
    }
}

impl Answer {
    fn of(why: &mut Command) -> Option<Answer> {
        let output = why.stdin(Stdio::null()).output().unwrap();
        Some(Answer { json: cli::json_lines(&output).pop()?, status: output.status.code()? })
    }

    /// The first job.
    pub fn job(&self) -> &Value {
        &self.json["jobs"][0]
    }

    fn gist(&self) -> Value {
        json!([self.job()["verdict"], self.job()["cause"], self.job()["odd_ranks"]])
    }
}
