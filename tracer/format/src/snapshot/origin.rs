//! Whose code a frame is. Reports lead with the user's line, and helper threads are known by having none.

use super::{NativeFrame, PythonFrame, Stack, StackFrame, State, Thread, WaitOn};
use crate::catalogue::{Api, api_of, library_stem};
use crate::text::file_name;

/// Whose code a frame is, judged by its file's and its function's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The C and C++ libraries, the loader and the kernel's pages.
    System,
    /// libcuda, and the libraries that NVIDIA's driver loads.
    Driver,
    /// The CUDA runtime, shared or static.
    Runtime,
    /// NCCL, OpenCL, cuBLAS and their like.
    GpuLibrary,
    /// OpenMP and BLAS, which keep pools of threads.
    ThreadPool,
    /// CPython itself.
    Interpreter,
    /// Any other installed library or package, and Python's standard library.
    Framework,
    /// None of the above.
    User,
}

/// Names of libraries, up to the first dot or dash. A final `*` matches anything.
#[rustfmt::skip]
const LIBRARIES: &[(Origin, &[&str])] = &[
    (Origin::System, &["libc", "libm", "libdl", "librt", "libpthread", "ld", "libstdc++", "libc++*", "libgcc_s",
        "libffi", "[*"]),
    (Origin::Driver, &[Api::Driver.family().library, "libnvidia", "libnvcuvid", "libcudadebugger"]),
    (Origin::Runtime, &[Api::Runtime.family().library]),
    (Origin::GpuLibrary, &[Api::Nccl.family().library, "libnvshmem*", "libhsa", "libcublas*", "libcudnn*", "libcufft*",
        "libcurand", "libcusolver*", "libcusparse*", "libcutensor*", "libcufile*", "libcupti", "libnvrtc",
        "libnvJitLink", "libnvinfer*"]),
    (Origin::ThreadPool, &["libgomp", "libomp", "libiomp5", "libtbb", "libopenblas*", "libscipy_openblas*",
        "libblas", "libblis", "libmkl_*"]),
];

const SYSTEM_FUNCTIONS: &[&str] =
    &["std::", "__gnu_cxx::", "__gthread", "__libc_", "start_thread", "__clone"];
const RUNTIME_FUNCTIONS: &[&str] =
    &["libcudart_static_", "__cudart", "cudart::", "__cuda", "__device_stub__"];
const PACKAGE_FOLDERS: &[&str] = &["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3"];
/// The packages that start, serve or compute for other code, and so are never the program itself.
#[rustfmt::skip]
const HOST_PACKAGES: &[&str] = &[
    "torch", "tensorflow", "keras", "jax", "jaxlib", "numpy", "cupy", "triton", "numba", "cuda", "nvtx",
    "accelerate", "deepspeed", "lightning", "pytorch_lightning", "lightning_fabric", "ray", "joblib", "celery", "billiard",
    "absl", "click", "fire", "hydra", "typer", "pytest", "_pytest", "pluggy",
    "anyio", "fastapi", "flask", "grpc", "gunicorn", "starlette", "tornado", "uvicorn", "uvloop", "werkzeug",
    "IPython", "ipykernel", "ipykernel_launcher.py", "traitlets",
];
const LIBRARY_FOLDERS: &[&str] = &["/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];

pub(super) fn library(frame: &NativeFrame) -> &str {
    library_stem(frame.module.as_deref().unwrap_or_default())
}

fn library_origin(stem: &str) -> Option<Origin> {
    let matches =
        |pattern: &&str| pattern.strip_suffix('*').map_or(stem == *pattern, |it| stem.starts_with(it));
    LIBRARIES.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|&(origin, _)| origin)
}

/// Whether this is the path of a driver, a runtime or a library that builds on them.
pub fn is_gpu_library(path: &str) -> bool {
    super::opencl::is_library(path)
        || matches!(
            library_origin(library_stem(path)),
            Some(Origin::Driver | Origin::Runtime | Origin::GpuLibrary)
        )
}

/// Whether this is the path of CPython's executable or library.
pub fn is_python(path: &str) -> bool {
    let name = file_name(path);
    let version = name.strip_prefix("libpython").or_else(|| name.strip_prefix("python"));
    let version = version.or_else(|| name.strip_prefix("platform-python"));
    version.is_some_and(|version| version.is_empty() || version.starts_with(['2', '3']))
}

fn in_package(path: &str) -> bool {
    PACKAGE_FOLDERS.iter().any(|folder| path.contains(folder))
}

fn native_origin(frame: &NativeFrame) -> Origin {
    let library = library(frame);
    if let Some(origin) = library_origin(library) {
        return origin;
    }
    let module = frame.module.as_deref().unwrap_or_default();
    if super::opencl::is_library(module) {
        return Origin::GpuLibrary;
    }
    let function = frame.function.as_deref().unwrap_or_default();
    let file = frame.file.as_deref().unwrap_or_default();
    let named = |prefixes: &[&str]| prefixes.iter().any(|prefix| function.starts_with(prefix));
    if function == "_start" {
        Origin::System
    } else if is_python(module) || named(&["_Py", "PyEval_", "PyObject_", "PyGILState_", "PyRun_", "Py_"]) {
        Origin::Interpreter
    } else if named(SYSTEM_FUNCTIONS) || file.contains("/include/c++/") {
        Origin::System
    } else if named(RUNTIME_FUNCTIONS)
        || super::calls::is_runtime_call(function)
        || file.ends_with("/cuda_runtime.h")
    {
        Origin::Runtime
    } else if api_of(function) == Some(Api::Nccl) {
        Origin::GpuLibrary
    } else if module.is_empty()
        || in_package(module)
        // Cython generates these, and their lines are those of a file that nobody wrote.
        || named(&["__pyx_", "__Pyx_"])
        || file.starts_with("/usr/include/")
        || file.starts_with("/rustc/")
        || (library.starts_with("lib") && LIBRARY_FOLDERS.iter().any(|folder| module.starts_with(folder)))
    {
        Origin::Framework
    } else {
        Origin::User
    }
}

impl Origin {
    /// Whether this is code that calls CUDA, rather than code that CUDA runs on or is made of.
    pub fn is_application(self) -> bool {
        matches!(self, Self::Interpreter | Self::Framework | Self::User)
    }
}

impl StackFrame {
    /// Whose code this is.
    pub fn origin(&self) -> Origin {
        match self {
            Self::Native(frame) => native_origin(frame),
            Self::Python(frame) if !in_package(&frame.file) && !frame.file.starts_with("<frozen ") => {
                Origin::User
            }
            Self::Python(_) | Self::Other => Origin::Framework,
        }
    }

    /// The frame, if it is native.
    pub fn native(&self) -> Option<&NativeFrame> {
        match self {
            Self::Native(frame) => Some(frame),
            _ => None,
        }
    }

    /// Whether it was found by searching the stack, so that frames may be missing before it.
    pub fn is_guessed(&self) -> bool {
        self.native().is_some_and(|frame| frame.guessed)
    }

    /// The function's name, if it is known.
    pub fn function(&self) -> Option<&str> {
        match self {
            Self::Native(frame) => frame.function.as_deref(),
            Self::Python(frame) => Some(&frame.function),
            Self::Other => None,
        }
    }
}

/// How close a frame is to what the user would call their program, closest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    OwnLine,
    OwnWithoutLine,
    /// In the package that is the program.
    Program,
    /// The top level of a command that pip wrote, or of `python -c`, by which `multiprocessing` starts its workers. It
    /// usually just calls into a package.
    Starter,
    OtherPackage,
    StandardLibrary,
    NativeFramework,
}

impl Closeness {
    fn of(frame: &StackFrame, program: Option<&str>) -> Option<Self> {
        Some(match (frame.origin(), frame) {
            (Origin::User, StackFrame::Native(native)) if native.file.is_none() => Self::OwnWithoutLine,
            (Origin::User, StackFrame::Python(python)) if is_starter(python) => Self::Starter,
            (Origin::User, _) => Self::OwnLine,
            (Origin::Framework, StackFrame::Python(_)) => match package_of(frame) {
                package @ Some(_) if package == program => Self::Program,
                Some(_) => Self::OtherPackage,
                None => Self::StandardLibrary,
            },
            (Origin::Framework, StackFrame::Native(_)) => Self::NativeFramework,
            _ => return None,
        })
    }
}

fn package_of(frame: &StackFrame) -> Option<&str> {
    let StackFrame::Python(frame) = frame else { return None };
    frame.file.split_once("-packages/")?.1.split('/').next()
}

fn is_starter(frame: &PythonFrame) -> bool {
    let is_command = |(folder, name): (&str, &str)| file_name(folder) == "bin" && !name.ends_with(".py");
    frame.function == "<module>"
        && (frame.file == "<string>" || frame.file.rsplit_once('/').is_some_and(is_command))
}

impl Stack {
    /// The innermost of the user's own frames, preferring one with a source line. Where all is installed code, it is
    /// the innermost frame of the program, which is the outermost package that does not just host other code. Failing
    /// that it is a frame of any package, then of Python's standard library, and then the operation that a framework is
    /// carrying out.
    pub fn user_frame(&self) -> Option<&StackFrame> {
        let program =
            self.frames.iter().filter_map(package_of).rfind(|package| !HOST_PACKAGES.contains(package));
        let ranked = self.frames.iter().filter_map(|frame| Some((Closeness::of(frame, program)?, frame)));
        let (closeness, frame) = ranked.min_by_key(|&(closeness, _)| closeness)?;
        (closeness == Closeness::NativeFramework).then(|| self.operation()).flatten().or(Some(frame))
    }

    /// Whether some native frame is in a file whose name begins with `prefix`.
    pub fn passes_through(&self, prefix: &str) -> bool {
        let mut modules = self.frames.iter().filter_map(|frame| frame.native()?.module.as_deref());
        modules.any(|module| file_name(module).starts_with(prefix))
    }
}

impl Thread {
    /// Whether a library made this thread, and it sleeps with nothing to do. Names are inherited, so only the
    /// stack counts, and only a whole one: the part that is missing might be the application's.
    pub fn is_idle_helper(&self) -> bool {
        let Some(stack) = self.stack.as_ref().filter(|stack| stack.complete) else { return false };
        let origins = || stack.frames.iter().map(StackFrame::origin);
        let starts_program =
            |frame: &StackFrame| frame.function().is_some_and(|it| it.starts_with("__libc_start"));
        // A search of the stack that ends up in the C library may have passed over the application.
        let skipped_to_start = |frame: &StackFrame| frame.is_guessed() && frame.origin() == Origin::System;
        self.state == State::Sleeping
            && !matches!(self.wait.as_ref().map(|wait| &wait.on), Some(WaitOn::Mutex { .. }))
            && !origins().any(Origin::is_application)
            && origins().any(|origin| origin != Origin::System)
            && !stack.frames.iter().any(|frame| starts_program(frame) || skipped_to_start(frame))
    }

    /// Whether it waits for the GIL. Such a thread wakes every few milliseconds, which is not progress.
    pub fn waits_for_gil(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.on == WaitOn::Gil)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{stack, thread};
    use super::*;

    #[test]
    fn frames_are_told_by_file_and_function() {
        for (frame, origin) in [
            ("/lib/libc-2.31.so poll", Origin::System),
            ("/app std::mutex::lock", Origin::System),
            ("/usr/lib/libcuda.so.595.1", Origin::Driver),
            ("/usr/lib/libnvidia-ptxjitcompiler.so.1", Origin::Driver),
            ("/v/site-packages/libcudart-1a2b.so.12", Origin::Runtime),
            ("/app cudaMalloc", Origin::Runtime),
            ("/app cudaCheck", Origin::User),
            ("/v/site-packages/libscipy_openblas64_-1a.so", Origin::ThreadPool),
            ("/usr/bin/python3.11", Origin::Interpreter),
            ("/v/site-packages/torch/lib/libtorch_cuda.so at::sum", Origin::Framework),
            ("/home/a/libcustom.so", Origin::User),
            ("/home/a/python_tools", Origin::User),
            ("/usr/lib/python3.11/threading.py wait", Origin::Framework),
            ("train.py step", Origin::User),
        ] {
            assert_eq!(stack(&[frame]).frames[0].origin(), origin, "{frame}");
        }
    }

    #[test]
    fn the_users_line_comes_before_the_frameworks() {
        let frames = [
            "libc.so.6 read",
            "/lib/python3.9/os.py read",
            "/site-packages/t.py item",
            "a.py step",
            "a.py main",
        ];
        assert_eq!(stack(&frames).user_frame().unwrap().function(), Some("step"));
        assert_eq!(stack(&frames[..3]).user_frame().unwrap().function(), Some("item"));
        assert_eq!(stack(&frames[..1]).user_frame(), None);
    }

    #[test]
    fn an_installed_program_comes_before_its_libraries_and_before_what_started_it() {
        let file_under = |outermost: &str, inner: &[&str]| {
            let mut stack = stack(inner);
            let (file, function) = (outermost.into(), "<module>".into());
            stack.frames.push(StackFrame::Python(PythonFrame { file, line: 1, function, text: None }));
            let Some(StackFrame::Python(frame)) = stack.user_frame() else { panic!("{stack:?}") };
            file_name(&frame.file).to_owned()
        };
        let inner = [
            "/site-packages/torch/optim/adam.py step",
            "/site-packages/layers/attention.py forward",
            "/site-packages/engine/runner.py run",
            "/site-packages/engine/cli.py main",
            "/site-packages/click/core.py invoke",
        ];
        for starter in ["/venv/bin/engine", "<string>", "<frozen runpy>"] {
            assert_eq!(file_under(starter, &inner), "runner.py", "{starter}");
        }
        assert_eq!(file_under("/home/a/bin/train.py", &inner), "train.py");
        assert_eq!(file_under("/home/a/bin/train", &inner[..1]), "train");
        assert_eq!(file_under("<string>", &inner[..1]), "<string>");
        assert_eq!(file_under("<frozen runpy>", &inner[..1]), "adam.py");
    }

    #[test]
    fn a_helper_has_a_whole_stack_of_library_frames_and_sleeps() {
        let helper = thread(2, &["libc.so.6 poll", "libcuda.so.1", "libc.so.6"]);
        assert!(helper.is_idle_helper());
        assert!(!Thread { state: State::Uninterruptible, ..helper.clone() }.is_idle_helper());
        let cut = helper.stack.clone().map(|stack| Stack { complete: false, ..stack });
        assert!(!Thread { stack: cut, ..helper }.is_idle_helper());
        assert!(
            !thread(2, &["libc.so.6 poll", "/app callback", "libcuda.so.1", "libc.so.6"]).is_idle_helper()
        );
        assert!(!thread(2, &["libc.so.6 pause", "libc.so.6"]).is_idle_helper());
        assert!(!thread(2, &["libc.so.6 poll", "libcuda.so.1", "?libc.so.6"]).is_idle_helper());
        let at_exit = [
            "libc.so.6 poll",
            "libcuda.so.1",
            "libc.so.6 exit",
            "libc.so.6 __libc_start_main",
            "/app _start",
        ];
        assert!(!thread(1, &at_exit).is_idle_helper());
    }
}
