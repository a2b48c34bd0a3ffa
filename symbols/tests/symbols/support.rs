//! Builds the C programs, runs them and reads their stacks.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cuspy_symbols::names::{self, Frame};
use cuspy_symbols::space::{AddressSpace, Module, Modules};
use cuspy_symbols::unwind::{self, Hijack, LiveMemory, Registers, Unwound};
use tempfile::TempDir;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const FLAGS: &str = "-O2 -fomit-frame-pointer -fno-toplevel-reorder -Wall -Wextra -Werror -Wl,--build-id";
pub const LIBRARY: &str = "libsample.so";

/// A folder with `target` and its library in it.
pub struct Build(TempDir);

impl Build {
    /// A stripped library, and a program with symbols.
    pub fn new() -> Self {
        Build::with("-s", "")
    }

    pub fn with(library_flags: &str, program_flags: &str) -> Self {
        let build = Build(TempDir::new().unwrap());
        build.library(library_flags, LIBRARY);
        build.gcc(
            "target.c",
            &format!("{program_flags} -o target -L. -lsample -Wl,-rpath,$ORIGIN -ldl -pthread"),
        );
        build
    }

    pub fn library(&self, flags: &str, output: &str) {
        self.gcc("library.c", &format!("{flags} -shared -fPIC -Wl,-soname,{LIBRARY} -o {output}"));
    }

    pub fn gcc(&self, source: &str, flags: &str) {
        self.finish(
            Command::new("gcc")
                .args(FLAGS.split(' '))
                .arg(source_path(source))
                .args(flags.split_whitespace()),
        );
    }

    /// Runs a command line, which has no quoting, in the folder.
    pub fn run(&self, line: &str) {
        let (program, arguments) = line.split_once(' ').unwrap();
        self.finish(Command::new(program).args(arguments.split(' ')));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn start(&self, arguments: &[&str]) -> Target {
        Target::start(Command::new(self.path("target")).args(arguments)).unwrap()
    }

    fn finish(&self, command: &mut Command) {
        let output = command.current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

pub fn source_path(name: &str) -> PathBuf {
    Path::new(PROGRAMS).join(name)
}

/// The line of `target.c` that is marked `line: NAME`.
pub fn marked_line(name: &str) -> u32 {
    let source = fs::read_to_string(source_path("target.c")).unwrap();
    source.lines().position(|line| line.contains(&format!("line: {name} "))).unwrap() as u32 + 1
}

struct Reaper(Child);

impl Drop for Reaper {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// A child with one thread asleep in `pause`.
pub struct Target {
    _child: Reaper,
    pub pid: u32,
    pub registers: Registers,
    /// The two numbers that the child printed after its thread id.
    pub printed: (u64, u64),
}

impl Target {
    /// Gives `None` if the command ends without announcing itself.
    pub fn start(command: &mut Command) -> Option<Self> {
        let mut child = Reaper(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(child.0.stdout.take().unwrap()).lines().next()?.unwrap();
        let numbers: Vec<u64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
        let pid = child.0.id();
        let registers = wait_for(|| {
            let state = fs::read_to_string(format!("/proc/{}/syscall", numbers[0])).unwrap();
            let fields: Vec<&str> = state.split_whitespace().collect();
            let hex = |index: usize| u64::from_str_radix(&fields[index][2..], 16).unwrap();
            (fields[0] == libc::SYS_pause.to_string()).then(|| Registers::new(hex(8), hex(7)))
        });
        Some(Target { _child: child, pid, registers, printed: (numbers[1], numbers[2]) })
    }

    pub fn space(&self) -> AddressSpace {
        AddressSpace::read(self.pid, &Modules::default(), None).unwrap()
    }

    pub fn stack(&self, hijacks: &[Hijack]) -> Stack {
        let space = self.space();
        Stack::of(&space, unwind::unwind(&space, self.registers, &mut LiveMemory::new(self.pid), hijacks))
    }
}

#[derive(Debug)]
pub struct Stack {
    pub frames: Vec<Frame>,
    pub complete: bool,
}

impl Stack {
    pub fn of(space: &AddressSpace, unwound: Unwound) -> Self {
        let frames = unwound.frames.iter().flat_map(|frame| names::resolve(space, frame)).collect();
        Stack { frames, complete: unwound.complete }
    }

    /// The frames in the test's own code, up to `main`: `?` has no name, and `~` marks a guess.
    pub fn outline(&self) -> String {
        let is_own = |frame: &&Frame| {
            frame
                .module
                .as_ref()
                .is_some_and(|module| module.ends_with("/target") || module.ends_with(LIBRARY))
        };
        let mut names = Vec::new();
        for frame in self.frames.iter().filter(is_own) {
            let name = frame.function.as_deref().unwrap_or("?");
            names.push(format!("{}{name}", if frame.guessed { "~" } else { "" }));
            if name == "main" {
                break;
            }
        }
        names.join(" ")
    }

    #[track_caller]
    pub fn assert_complete(&self, outline: &str) {
        assert_eq!((self.outline().as_str(), self.complete), (outline, true), "{self:#x?}");
    }

    pub fn frame(&self, function: &str) -> &Frame {
        let named = self.frames.iter().find(|frame| frame.function.as_deref() == Some(function));
        named.unwrap_or_else(|| panic!("no {function} in {self:#x?}"))
    }
}

pub fn library_in(space: &AddressSpace) -> Option<&Module> {
    space.modules().iter().find(|module| module.elf.soname() == Some(LIBRARY))
}

pub fn wait_for<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Runs `work` on a thread that may not follow the links in `/proc/PID/map_files`, as most users may not.
pub fn without_map_files<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    const SYS_ADMIN: u32 = 21;
    const CHECKPOINT_RESTORE: u32 = 40;
    let restricted = || {
        // Effective, permitted and inheritable sets, each in a low and a high half.
        let (mut header, mut sets) = ([CAPABILITY_VERSION_3, 0], [[0_u32; 3]; 2]);
        // SAFETY: both arrays have the layout that this version of the call reads and writes.
        assert_eq!(unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) }, 0);
        sets[0][0] &= !(1 << SYS_ADMIN);
        sets[1][0] &= !(1 << (CHECKPOINT_RESTORE - 32));
        // SAFETY: as above. It changes only this thread.
        assert_eq!(unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw mut sets) }, 0);
        work()
    };
    thread::scope(|scope| scope.spawn(restricted).join().unwrap())
}

/// Fails in CI, and elsewhere prints a notice that the test harness does not capture.
pub fn skip(why: &str) {
    assert!(env::var_os("CI").is_none_or(|value| value != "true"), "cannot run: {why}");
    let notice = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or_default());
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
