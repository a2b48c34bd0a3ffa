//! NVIDIA's libraries, headers and compiler, and the frameworks that use them, where `tests/real/fetch.sh` put them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

/// The releases of the driver library that are fetched.
pub const DRIVERS: [u32; 2] = [575, 595];
/// The major versions of the runtime that are fetched.
pub const RUNTIMES: [u32; 3] = [11, 12, 13];

/// How nvcc links the runtime into a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// Into the executable, which is nvcc's default.
    Static,
    /// As `libcudart.so.13`.
    Shared,
}

/// The fetched software.
#[derive(Debug)]
pub struct Real {
    root: PathBuf,
}

impl Real {
    /// Finds the software, and panics if a driver, a runtime or the toolkit is missing.
    pub fn get() -> &'static Real {
        static REAL: OnceLock<Real> = OnceLock::new();
        REAL.get_or_init(|| {
            let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
            let root = variable("CUSPY_REAL_DIR").unwrap_or_else(|| {
                let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
                cache.expect("set HOME or CUSPY_REAL_DIR").join("cuspy/real")
            });
            // Tests run in this package's folder, but a relative path was meant from the workspace's.
            let real = Real { root: workspace().join(root) };
            let drivers = DRIVERS.map(|release| real.driver(release));
            let runtimes = RUNTIMES.map(|major| real.runtime(major));
            for folder in drivers.into_iter().chain(runtimes).chain([real.stub_driver(), real.toolkit()]) {
                assert!(folder.is_dir(), "{} is missing: run make test-real", folder.display());
            }
            real
        })
    }

    /// The folder with `libcuda.so.1` of one of [`DRIVERS`], for `LD_LIBRARY_PATH`.
    pub fn driver(&self, release: u32) -> PathBuf {
        self.root.join(format!("driver-{release}"))
    }

    /// The folder with the toolkit's stub, named `libcuda.so.1`.
    pub fn stub_driver(&self) -> PathBuf {
        self.root.join("driver-stub")
    }

    /// The folder with `libcudart.so` of one of [`RUNTIMES`].
    pub fn runtime_lib(&self, major: u32) -> PathBuf {
        self.runtime(major).join("lib")
    }

    /// The folder with the runtime's and the driver's headers of one of [`RUNTIMES`].
    pub fn runtime_include(&self, major: u32) -> PathBuf {
        self.runtime(major).join("include")
    }

    /// The CUDA 13 toolkit: `bin/nvcc`, `lib` and `include`.
    pub fn toolkit(&self) -> PathBuf {
        self.root.join("nvcc")
    }

    /// The folder that holds everything fetched.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// NCCL: `lib/libnccl.so.2` and `include/nccl.h`.
    pub fn nccl(&self) -> PathBuf {
        self.fetched("nccl")
    }

    /// The `py-spy` program.
    pub fn py_spy(&self) -> PathBuf {
        self.fetched("py-spy").join("bin/py-spy")
    }

    /// The folder with the Perfetto UI's `index.html`.
    pub fn perfetto_ui(&self) -> PathBuf {
        self.fetched("perfetto-ui")
    }

    /// The Python of the `torch` or the `tensorflow` environment.
    pub fn python(&self, environment: &str) -> PathBuf {
        self.fetched(environment).join("bin/python")
    }

    /// Any other folder that `tests/real/fetch.sh` lists.
    pub fn fetched(&self, name: &str) -> PathBuf {
        let folder = self.root.join(name);
        assert!(folder.is_dir(), "{} is missing: run tests/real/fetch.sh {name}", folder.display());
        folder
    }

    /// Builds `tests/real/SOURCE` with nvcc, and returns the executable. It finds its runtime by itself.
    pub fn build_cu(&self, source: &str, linkage: Linkage, flags: &[&str]) -> PathBuf {
        let lib = self.toolkit().join("lib");
        let mut nvcc = Command::new(self.toolkit().join("bin/nvcc"));
        nvcc.args(["-g", "-Xcompiler=-Wall,-Wextra,-Werror", "-L"]).arg(&lib);
        if linkage == Linkage::Shared {
            nvcc.args(["--cudart=shared", "-Xlinker=-rpath", "-Xlinker"]).arg(&lib);
        }
        nvcc.arg(source_path(source)).args(flags);
        build(nvcc, source, &self.toolkit())
    }

    /// Builds `tests/real/SOURCE` with the C compiler against one of [`RUNTIMES`], which it finds by itself.
    pub fn build_c(&self, source: &str, major: u32, flags: &[&str]) -> PathBuf {
        let lib = self.runtime_lib(major);
        let mut cc = Command::new("cc");
        cc.args(["-g", "-Wall", "-Wextra", "-Werror", "-isystem"]).arg(self.runtime_include(major));
        cc.arg(source_path(source)).args(flags).arg("-L").arg(&lib);
        cc.args(["-lcudart", "-Xlinker", "-rpath", "-Xlinker"]).arg(&lib);
        build(cc, source, &self.runtime(major))
    }

    fn runtime(&self, major: u32) -> PathBuf {
        self.root.join(format!("runtime-{major}"))
    }
}

/// The path of `tests/real/NAME`.
pub fn source_path(name: &str) -> PathBuf {
    workspace().join("tests/real").join(name)
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package lies inside the workspace")
}

/// Runs `compiler`, unless the same command has already built the same source with the same `package`.
fn build(mut compiler: Command, source: &str, package: &Path) -> PathBuf {
    let read = |path: PathBuf| fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut key = DefaultHasher::new();
    (format!("{compiler:?}"), read(source_path(source)), read(package.join(".pins"))).hash(&mut key);
    let folder = workspace().join(format!("target/real/{:016x}", key.finish()));
    let program = folder.join(Path::new(source).file_stem().expect("the source has a name"));

    // A program is never replaced once it exists: another test may have probes on it.
    fs::create_dir_all(&folder).expect("target/ is writable");
    let lock = fs::File::create(folder.join("lock")).expect("target/ is writable");
    lock.lock().expect("the build folder can be locked");
    if !program.exists() {
        let partial = program.with_extension("partial");
        let output = compiler.arg("-o").arg(&partial).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {compiler:?}: {error}"));
        assert!(output.status.success(), "{compiler:?}:\n{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(partial, &program).expect("the compiler wrote its output");
    }
    program
}
