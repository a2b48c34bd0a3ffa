//! What the diagnosis knows about particular libraries: which threads each keeps, and where each waits.
//!
//! Each library has one table. The rules spell none of these names, so supporting another library is one more table.

mod gpu;
mod messaging;
mod nccl;
mod python;
mod runtimes;
mod tools;
mod torch;

use cuspy_format::snapshot::{Origin, Stack, StackFrame, State, Thread};
use cuspy_format::text::file_name;

pub use gpu::{
    COMPILER_LIBRARIES, COMPILER_PROGRAMS, JIT_COMPILERS, JitCompiler, MPS_CONTROL_SOCKET, NVIDIA_DEVICES,
};
pub use nccl::{KnownBug, NCCL_BUGS, NCCL_SET_UP, NCCL_TEARDOWN};
pub use torch::{COUNTED_AND_AWAITED, DATA_WORKER_LOOP, POLLS_FOR_COLLECTIVE};

const TABLES: [Table; 11] = [
    python::STANDARD_LIBRARY,
    torch::TORCH,
    nccl::NCCL,
    runtimes::MPI,
    runtimes::OPENMP,
    messaging::ZEROMQ,
    messaging::VLLM,
    tools::ANYIO,
    tools::FILELOCK,
    tools::JUPYTER,
    tools::LOGGERS,
];

/// A thread is taken for a helper if the function that it starts in has one of these in its name.
const HELPER_WORDS: [&str; 5] = ["heartbeat", "heart_beat", "watchdog", "keepalive", "keep_alive"];

struct Table {
    /// A thread has the duty if any of its frames matches.
    threads: &'static [(Code, Duty)],
    /// The functions in which a thread waits, each with what a report calls the wait.
    waits: &'static [(Code, WaitKind, &'static str)],
    /// The Python functions that lie between those, and say nothing themselves.
    glue: &'static [Code],
}

impl Table {
    const EMPTY: Table = Table { threads: &[], waits: &[], glue: &[] };
}

/// A way to recognise a frame.
#[derive(Clone, Copy)]
pub enum Code {
    /// A part of the file's path, and the functions. No functions means any. A name with its class matches only from
    /// Python 3.11 on.
    Python(&'static str, &'static [&'static str]),
    /// How the functions' names begin.
    Native(&'static [&'static str]),
    /// How the name of the library's file begins.
    Library(&'static str),
}

impl Code {
    pub fn matches(&self, frame: &StackFrame) -> bool {
        match (self, frame) {
            (Code::Python(file, functions), StackFrame::Python(frame)) => {
                (functions.is_empty()
                    || [&frame.function, bare(&frame.function)].iter().any(|it| functions.contains(it)))
                    && frame.file.contains(file)
            }
            (Code::Native(starts), StackFrame::Native(frame)) => {
                frame.function.as_ref().is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
            }
            (Code::Library(start), StackFrame::Native(frame)) => {
                frame.module.as_deref().is_some_and(|path| file_name(path).starts_with(start))
            }
            _ => false,
        }
    }
}

/// A Python function's name without its class, which only 3.11 and later give.
pub fn bare(function: &str) -> &str {
    function.rsplit('.').next().unwrap_or(function)
}

/// What a library keeps a thread for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// The thread watches, logs or keeps connections alive. It ends none of the application's waits.
    Helper,
    /// A helper that carries data between ranks. It is busy only while a transfer is under way.
    Transport,
    /// The thread passes work or results between the application's threads and the outside.
    Relay,
    /// The thread handles one request, and owes an answer.
    Handler,
    /// The thread carries out one call for the application, which polls for the result or sleeps until it comes.
    Delegate,
    /// The thread starts ranks, and waits for them.
    Launcher,
    /// The thread is the program's own, and only the name of its first function suggests a helper.
    NamedAsHelper,
}

/// What a wait is for, which determines who could end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// Something that another thread may bring, or may rightly never bring: an item, an event, a message.
    Work,
    /// Something that another thread owes: a lock's release, a result, room in a queue.
    Result,
    /// The release of a lock or a semaphore that other processes share.
    SharedLock,
    /// A pool's worker waits for its next task.
    Task,
    /// PyTorch's training loop waits for a batch.
    Batch,
    /// The main thread has ended, and Python waits for the threads that are no daemons.
    Exit,
    /// The thread spins until another process writes to shared memory.
    Spin,
    /// The thread tries a file lock between sleeps.
    PolledLock,
    /// The other ranks, in an operation that runs on the host.
    Peers,
    /// The other ranks, to start the job or a group. Such a wait may poll.
    Rendezvous,
    /// The end of a communicator.
    Teardown,
    /// The other threads of an OpenMP team.
    Team,
    /// A person, at a debugger's prompt.
    Debugger,
}

/// A wait that some table knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownWait {
    pub kind: WaitKind,
    /// Such as `Queue.get`. If it is empty, the frame's own function names the wait.
    pub label: &'static str,
    /// The position of the wait's outermost frame in the stack.
    pub frame: usize,
}

/// What the tables make of one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recognised {
    pub duty: Option<Duty>,
    pub wait: Option<KnownWait>,
}

impl Recognised {
    pub fn kind(&self) -> Option<WaitKind> {
        self.wait.map(|wait| wait.kind)
    }

    pub fn spins(&self) -> bool {
        self.kind() == Some(WaitKind::Spin)
    }

    /// Whether the thread is known to be a helper, or a pool's worker that has nothing to do.
    pub fn is_background(&self) -> bool {
        matches!(self.duty, Some(Duty::Helper | Duty::Transport)) || self.kind() == Some(WaitKind::Task)
    }
}

pub fn recognise(thread: &Thread) -> Recognised {
    let Some(stack) = &thread.stack else { return Recognised::default() };
    // A thread that runs inside a blocking function is on its way in or out.
    let is_under_way = |wait: &KnownWait| {
        use WaitKind::*;
        thread.state != State::Running && !thread.waits_for_gil()
            || matches!(wait.kind, Spin | PolledLock | Peers | Rendezvous | Teardown | Team)
    };
    let (duty, mut wait) = (duty(stack), wait(stack).filter(is_under_way));
    if let (Some(Duty::Handler), Some(KnownWait { kind: kind @ WaitKind::Work, .. })) = (duty, &mut wait) {
        *kind = WaitKind::Result;
    }
    Recognised { duty, wait }
}

/// The outermost known frame says what the thread was started for. The frames from before a fork are the parent's.
fn duty(stack: &Stack) -> Option<Duty> {
    let frames = stack.frames.split(|frame| python::FORK.matches(frame)).next()?;
    let of_frame =
        |frame| TABLES.iter().flat_map(|table| table.threads).find(|(code, _)| code.matches(frame));
    // The program's own threads call into a library that has helper threads too, as MPI_Init does into PMIx.
    let is_visitor = |row: &&(Code, Duty)| {
        matches!(row, (Code::Library(_), Duty::Helper)) && frames.iter().any(|it| it.origin() == Origin::User)
    };
    let known = frames.iter().rev().find_map(of_frame).filter(|row| !is_visitor(row)).map(|&(_, duty)| duty);
    known.or_else(|| {
        let is_own = |frame: &&StackFrame| match frame {
            StackFrame::Python(_) => !python::THREAD_START.matches(frame),
            _ => frame.origin() == Origin::User,
        };
        // Frameworks rename their watchdogs from one release to the next.
        let (first, duty) = match frames.iter().rfind(is_own) {
            Some(own) => (own, Duty::NamedAsHelper),
            None => {
                (frames.iter().rfind(|it| it.origin() == Origin::Framework && stack.complete)?, Duty::Helper)
            }
        };
        let name = first.function()?.to_lowercase();
        HELPER_WORDS.iter().any(|word| name.contains(word)).then_some(duty)
    })
}

/// One wait is made of others, as `Queue.get` is of `Condition.wait`. This gives the outermost, going out from the
/// innermost frame until the code is no longer part of a wait.
fn wait(stack: &Stack) -> Option<KnownWait> {
    let is_runtime = |frame: &StackFrame| {
        frame.origin() == Origin::System || frame.function().is_some_and(|name| name.starts_with("std::"))
    };
    let mut found: Option<KnownWait> = None;
    for (index, frame) in stack.frames.iter().enumerate() {
        let row = TABLES.iter().flat_map(|table| table.waits).find(|(code, ..)| code.matches(frame));
        let is_glue = || match frame {
            StackFrame::Python(_) => {
                TABLES.iter().flat_map(|table| table.glue).any(|code| code.matches(frame))
            }
            _ => frame.origin() != Origin::User,
        };
        match row {
            // A worker's loop also waits to hand its results back.
            Some((_, WaitKind::Task, _)) if found.is_some_and(|inner| inner.kind != WaitKind::Work) => break,
            // A native pool's thread that is in any other code than the C and C++ libraries' is running a task.
            Some((Code::Native(_), WaitKind::Task, _))
                if found.is_none() && !stack.frames[..index].iter().all(is_runtime) =>
            {
                break;
            }
            Some(&(_, kind, label)) => found = Some(KnownWait { kind, label, frame: index }),
            None if is_glue() => {}
            None => break,
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use cuspy_format::snapshot::fixtures::thread;

    use super::*;

    #[test]
    fn a_thread_of_anyio_owes_an_answer_only_while_it_runs_a_handler() {
        let (get, anyio) =
            ("/lib/python3.11/queue.py Queue.get", "/site-packages/anyio/_backends/_asyncio.py");
        let worker = format!("{anyio} WorkerThread.run");
        assert_eq!(recognise(&thread(2, &[get, &worker])).kind(), Some(WaitKind::Task));
        let handler = recognise(&thread(2, &[get, "/app/api.py predict", &worker]));
        assert_eq!((handler.duty, handler.kind()), (Some(Duty::Handler), Some(WaitKind::Result)));
        assert_eq!(recognise(&thread(1, &[get, &format!("{anyio} AsyncIOBackend.run")])).duty, None);
    }

    fn label(frames: &[&str]) -> Option<(WaitKind, &'static str)> {
        recognise(&thread(1, frames)).wait.map(|wait| (wait.kind, wait.label))
    }

    const CONDITION: &str = "/lib/python3.11/threading.py Condition.wait";
    const GET: &str = "/lib/python3.11/queue.py Queue.get";

    #[test]
    fn the_outermost_part_of_a_wait_names_it() {
        assert_eq!(
            label(&["libc.so.6 sem_wait", CONDITION, GET, "a.py main"]),
            Some((WaitKind::Work, "Queue.get"))
        );
    }

    #[test]
    fn a_wait_ends_at_the_first_frame_of_the_program_even_if_that_is_installed() {
        let pool = "/lib/python3.11/multiprocessing/pool.py worker";
        let task = "/lib/python3.11/site-packages/app/tasks.py run";
        assert_eq!(label(&[CONDITION, GET, task, pool]), Some((WaitKind::Work, "Queue.get")));
        assert_eq!(label(&["libc.so.6 read", task, pool]), None);
    }

    #[test]
    fn a_worker_that_cannot_hand_its_result_back_is_not_parked() {
        let pool = "/lib/python3.11/multiprocessing/pool.py worker";
        let [get, put] =
            ["get", "put"].map(|it| format!("/lib/python3.11/multiprocessing/queues.py SimpleQueue.{it}"));
        assert_eq!(label(&[&get, pool]).unwrap().0, WaitKind::Task);
        assert_eq!(label(&[&put, pool]).unwrap().0, WaitKind::Result);
    }

    #[test]
    fn a_native_worker_is_parked_only_in_its_queue() {
        let torch = |function| format!("/site-packages/torch/lib/libtorch_cpu.so {function}");
        let kind = |inner, outer| label(&["libc.so.6 futex", &torch(inner), &torch(outer)]).map(|it| it.0);
        let (autograd, pool) = ("torch::autograd::Engine::thread_init", "c10::ThreadPool::main_loop");
        assert_eq!(kind("torch::autograd::ReadyQueue::pop", autograd), Some(WaitKind::Task));
        assert_eq!(kind("std::condition_variable::wait", pool), Some(WaitKind::Task));
        assert_eq!([autograd, pool].map(|outer| kind("at::native::save", outer)), [None, None]);
    }

    #[test]
    fn a_threads_duty_is_what_it_was_started_for() {
        let duty = |frames: &[&str]| recognise(&thread(1, frames)).duty;
        assert_eq!(duty(&["libzmq.so.5 zmq_poll", "/ipykernel/heartbeat.py run"]), Some(Duty::Helper));
        let [fork, keeper] =
            ["popen_fork.py _launch", "pool.py _handle_workers"].map(|it| format!("/multiprocessing/{it}"));
        assert_eq!((duty(&[&keeper]), duty(&["a.py task", &fork, &keeper])), (Some(Duty::Helper), None));
    }

    #[test]
    fn a_call_into_a_library_with_helper_threads_makes_no_helper() {
        let duty = |outer| recognise(&thread(1, &["/usr/lib/libpmix.so.2 PMIx_Get", outer])).duty;
        assert_eq!(
            (duty("/usr/lib/libc.so.6 start_thread"), duty("/home/app main")),
            (Some(Duty::Helper), None)
        );
    }

    #[test]
    fn only_a_threads_first_function_suggests_a_helper() {
        let start = "/lib/python3.11/threading.py Thread.run";
        let duty = |frames: &[&str]| recognise(&thread(1, frames)).duty;
        assert_eq!(duty(&["a.py send", "a.py Client._heartbeat", start]), Some(Duty::NamedAsHelper));
        assert_eq!(duty(&["a.py heartbeat", "a.py train", start]), None);
        let watchdog = "/site-packages/libnew.so Group::timeoutWatchdog";
        assert_eq!(duty(&["libcudart.so.13 cudaEventQuery", watchdog, "libc.so.6"]), Some(Duty::Helper));
        assert_eq!(duty(&[watchdog, "a.py train", start]), None);
    }
}
