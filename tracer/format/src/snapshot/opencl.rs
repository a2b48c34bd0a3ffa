//! Knows OpenCL's libraries in a stack or a memory map.

use super::{Origin, Snapshot, Stack, StackFrame};
use crate::catalogue::Api;
use crate::text::file_name;

/// How the names of the libraries that the loader passes calls to begin.
const VENDORS: [&str; 7] = [
    "libpocl",
    "libnvidia-opencl",
    "libamdocl",
    "libigdrcl",
    "libintelocl",
    "libMesaOpenCL",
    "libRusticlOpenCL",
];
/// What those build programs with.
const COMPILERS: [&str; 5] = ["libclang", "libLLVM", "libamd_comgr", "libigc", "libopencl-clang"];
/// Through this, launchers of MPI jobs load every vendor's library only to list the devices.
const LISTER: &str = "hwloc_opencl";

fn begins<'a>(path: &str, prefixes: &[&'a str]) -> Option<&'a str> {
    prefixes.iter().copied().find(|prefix| file_name(path).starts_with(prefix))
}

/// Whether this is the loader, a vendor's library, or the plug-in that only lists devices.
pub(super) fn is_library(path: &str) -> bool {
    begins(path, &[Api::OpenCl.family().library, LISTER]).or(begins(path, &VENDORS)).is_some()
}

fn module(frame: &StackFrame) -> &str {
    frame.native().and_then(|frame| frame.module.as_deref()).unwrap_or_default()
}

impl StackFrame {
    /// Whether it is in OpenCL's loader or a vendor's library.
    pub fn is_opencl(&self) -> bool {
        is_library(module(self)) && begins(module(self), &[LISTER]).is_none()
    }
}

impl Stack {
    /// The compiler that an OpenCL library is running.
    pub fn opencl_compiler(&self) -> Option<&'static str> {
        let outermost = self.frames.iter().rposition(StackFrame::is_opencl)?;
        self.frames[..outermost].iter().rev().find_map(|frame| begins(module(frame), &COMPILERS))
    }

    /// The position of the innermost function of the program's that OpenCL has called. Kernels that run on the CPU
    /// and compilers are called likewise, and are not meant.
    pub(super) fn opencl_callback(&self) -> Option<usize> {
        self.frames.windows(2).position(|pair| {
            pair[1].is_opencl()
                && pair[0].origin() == Origin::User
                && begins(module(&pair[0]), &COMPILERS).is_none()
                && pair[0].function().is_some_and(|name| !name.starts_with("_pocl_"))
        })
    }
}

impl Snapshot {
    /// Whether it has loaded a vendor's OpenCL library, and not just to list the devices.
    pub fn has_started_opencl(&self) -> bool {
        let has = |prefixes| self.gpu_libraries.iter().any(|path| begins(path, prefixes).is_some());
        has(&VENDORS) && !has(&[LISTER])
    }

    /// Whether it has loaded a GPU library, other than to list OpenCL's devices.
    pub fn has_gpu_library(&self) -> bool {
        self.has_started_opencl() || self.gpu_libraries.iter().any(|path| !is_library(path))
    }

    /// Whether OpenCL's only device is PoCL's CPU, and the threads that would run its commands all sleep.
    pub fn has_idle_opencl_device(&self) -> bool {
        const DEVICE: &str = "libpocl-devices-pthread";
        let is_other_device = |path: &String| match begins(path, &VENDORS) {
            Some("libpocl") => begins(path, &["libpocl.", "libpocl-devices-basic", DEVICE]).is_none(),
            vendor => vendor.is_some(),
        };
        let mut stacks = self.threads.iter().map(|thread| (thread, thread.stack.as_ref()));
        let mut workers = stacks.clone().filter(|(_, stack)| {
            stack.is_some_and(|stack| stack.passes_through(DEVICE) && stack.calls_in_flight().is_empty())
        });
        !self.gpu_libraries.iter().any(is_other_device)
            && stacks.all(|(thread, stack)| stack.is_some() && thread.state == super::State::Sleeping)
            && workers.clone().next().is_some()
            && workers.all(|(thread, _)| thread.is_idle_helper())
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{stack, thread};

    #[test]
    fn a_call_is_named_if_the_loaders_frame_is_there() {
        for vendor in ["libpocl.so.2", "libnvidia-opencl.so.1", "libamdocl64.so"] {
            let calls = |frames: &[&str]| -> Vec<_> {
                stack(frames).calls_in_flight().iter().map(ToString::to_string).collect()
            };
            assert_eq!(calls(&["libc.so.6", vendor, "libOpenCL.so.1 clFinish", "/app main"]), ["clFinish"]);
            assert_eq!(calls(&["libc.so.6", vendor, "/app main"]), ["somewhere inside OpenCL"]);
            assert!(thread(2, &["libc.so.6 pthread_cond_wait", vendor, "libc.so.6"]).is_idle_helper());
        }
    }

    #[test]
    fn a_kernel_or_a_compiler_is_no_callback() {
        let above = |frame| stack(&[frame, "libpocl.so.2", "libc.so.6"]);
        assert!(above("/app on_complete").is_in_callback());
        assert!(!above("/cache/add.so _pocl_kernel_add_workgroup").is_in_callback());
        assert!(!above("/conda/libLLVM-15.so run").is_in_callback());
        assert_eq!(above("/conda/libLLVM-15.so run").opencl_compiler(), Some("libLLVM"));
        assert_eq!(stack(&["libLLVM-15.so run", "/app main"]).opencl_compiler(), None);
    }
}
