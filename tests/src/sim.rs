//! Builds the simulated GPU and the scenario programs, and says where they are. See `docs/dev/simulator.md`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// How many devices there are. The default is 1.
pub const DEVICES_ENV: &str = "CUSPY_SIM_DEVICES";
/// Each device's memory in MiB. The default is 24 GiB.
pub const MEMORY_MIB_ENV: &str = "CUSPY_SIM_MEMORY_MIB";
/// The file through which NVML sees other processes. Give it to the target and to the reader alike.
pub const STATE_ENV: &str = "CUSPY_SIM_STATE";
/// Makes the NVML function of this name hang, or every one if it is `all`.
pub const NVML_HANG_ENV: &str = "CUSPY_SIM_NVML_HANG";
/// The microseconds for which each launch keeps its thread busy. The default is 0.
pub const LAUNCH_US_ENV: &str = "CUSPY_SIM_LAUNCH_US";
/// The microseconds for which each kernel of a program not written for the simulator runs. The default is 0.
pub const KERNEL_US_ENV: &str = "CUSPY_SIM_KERNEL_US";

/// How the driver's exported functions begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prologue {
    /// With a `push`, as in driver 575.
    Push,
    /// With a `cmp` and a conditional jump, as in driver 595.
    Cmp,
}

/// The built simulator.
#[derive(Debug)]
pub struct Sim {
    out: PathBuf,
}

impl Sim {
    /// Brings the simulator up to date, once per process.
    ///
    /// # Panics
    /// If it does not build, with the compiler's output.
    pub fn get() -> &'static Sim {
        static SIM: OnceLock<Sim> = OnceLock::new();
        SIM.get_or_init(Sim::build)
    }

    /// The output goes to the system's temporary folder, where an unprivileged user can run it even if the
    /// checkout is private. Where there is no compiler, `CUSPY_SIM_PREBUILT` names a finished build.
    fn build() -> Sim {
        if let Some(out) = std::env::var_os("CUSPY_SIM_PREBUILT") {
            return Sim { out: out.into() };
        }
        let mut checkout = DefaultHasher::new();
        source().hash(&mut checkout);
        let user = nix::unistd::geteuid();
        let out = std::env::temp_dir().join(format!("cuspy-sim-{user}-{:016x}", checkout.finish()));
        fs::create_dir_all(&out).unwrap_or_else(|error| panic!("cannot create {}: {error}", out.display()));
        let sim = Sim { out };
        sim.make(&["all".into()], "make and gcc");
        sim
    }

    /// Runs `make` with these goals and variables. `needs` names the tools that this takes.
    pub(crate) fn make(&self, arguments: &[OsString], needs: &str) {
        let folder = File::open(&self.out).expect("open the simulator's folder");
        folder.lock().expect("lock the simulator's folder");
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        let make = Command::new("sh")
            .args(["-c", r#"umask 022 && chmod 755 "$0" && make -s OUT="$0" "$@""#])
            .arg(&self.out)
            .args([&format!("-j{jobs}"), "-C"])
            .arg(source())
            .args(arguments)
            .env_remove("MAKEFLAGS")
            .output()
            .expect("run sh");
        assert!(
            make.status.success(),
            "the simulator did not build (it needs {needs}):\n{}",
            String::from_utf8_lossy(&make.stderr)
        );
    }

    /// The folder that holds `bin`, `lib` and the rest.
    pub fn root(&self) -> &Path {
        &self.out
    }

    /// A scenario's file, such as `endless_kernel` or `trouble/polling.py`.
    ///
    /// # Panics
    /// If there is no such scenario.
    pub fn bin(&self, name: &str) -> PathBuf {
        let path = self.out.join("bin").join(name);
        assert!(path.is_file(), "there is no scenario {name}; docs/dev/simulator.md lists them");
        path
    }

    /// The value of `LD_LIBRARY_PATH` under which scenarios find the runtime, and a driver of this kind.
    pub fn library_path(&self, prologue: Prologue) -> OsString {
        let folders: &[&str] = match prologue {
            Prologue::Push => &["lib"],
            Prologue::Cmp => &["lib-cmp", "lib"],
        };
        std::env::join_paths(folders.iter().map(|folder| self.out.join(folder)))
            .expect("a path with no colon")
    }

    /// The folder of `libnvidia-ml.so.1`, which [`Self::library_path`] leaves out.
    pub fn nvml_folder(&self) -> PathBuf {
        self.out.join("lib-nvml")
    }

    /// The command line that runs a scenario. A name that ends in `.py` is run by the system's Python, since one
    /// under a home folder may be closed to an unprivileged user.
    pub fn scenario(&self, name: &str) -> Vec<OsString> {
        let program = self.bin(name).into_os_string();
        if !name.ends_with(".py") {
            return vec![program];
        }
        let python = Some("/usr/bin/python3").filter(|path| Path::new(path).exists()).unwrap_or("python3");
        vec![python.into(), "-B".into(), program]
    }

    /// A scenario, ready to run on the driver with [`Prologue::Push`].
    pub fn command(&self, name: &str) -> Command {
        let argv = self.scenario(name);
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).env("LD_LIBRARY_PATH", self.library_path(Prologue::Push));
        command
    }
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("sim")
}
