//! The CUDA calls that a stack is in. After a late attach no probe has seen them begin.

use crate::catalogue::{self, Api, Op};

use super::origin::library;
use super::{Origin, Stack, StackFrame};

/// A call that has not returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InFlight {
    /// Its family.
    pub api: Api,
    /// Its exact symbol. None means somewhere inside the library: its exports jump to nameless code.
    pub symbol: Option<String>,
    /// Its position in [`Stack::frames`].
    pub frame: usize,
    /// Whether it has called back into the application, so that what the thread waits for is not CUDA's doing.
    pub calls_back: bool,
}

impl InFlight {
    /// What the function does, if its name is known.
    pub fn op(&self) -> Option<Op> {
        self.symbol.as_deref().map(|symbol| catalogue::op_of(self.api, symbol))
    }
}

/// Whether a function outside libcudart is part of a static runtime's API, and not a helper like `cudaCheck`.
pub(super) fn is_runtime_call(function: &str) -> bool {
    is_call_of(Api::Runtime, function)
}

fn is_call_of(api: Api, function: &str) -> bool {
    catalogue::api_of(function) == Some(api) && catalogue::is_known(function)
}

fn api_of(frame: &StackFrame) -> Option<Api> {
    match frame.origin() {
        _ if frame.is_opencl() => Some(Api::OpenCl),
        Origin::Driver => Some(Api::Driver),
        Origin::Runtime => Some(Api::Runtime),
        Origin::GpuLibrary => {
            let is_nccl = library_of(frame) == Some(Api::Nccl)
                || catalogue::api_of(frame.function()?) == Some(Api::Nccl);
            is_nccl.then_some(Api::Nccl)
        }
        _ => None,
    }
}

fn symbol_of(frame: &StackFrame, api: Api) -> Option<&str> {
    let function = frame.native()?.function.as_deref()?;
    let plain = function.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_call = match library_of(frame) {
        // CUDA's own libraries name only their exports, so a function that is newer than the catalogue counts too.
        Some(library) if library.is_cuda() => catalogue::api_of(function) == Some(library),
        _ => is_call_of(api, function),
    };
    (plain && is_call).then_some(function)
}

impl StackFrame {
    /// The family whose library the frame is in, or whose function it is.
    pub fn api(&self) -> Option<Api> {
        api_of(self)
    }
}

impl Stack {
    /// Whether some frame is in the library of `api`, or in one of its functions that is linked into another file.
    pub fn is_inside(&self, api: Api) -> bool {
        self.frames.iter().any(|frame| api_of(frame) == Some(api))
    }

    /// The calls in flight, outermost first. The frames that a driver's own thread starts with are no call.
    pub fn calls_in_flight(&self) -> Vec<InFlight> {
        let innermost_application = self.innermost_application();
        let mut calls: Vec<InFlight> = Vec::new();
        // What is missing from a stack may be the caller.
        let mut has_caller = !self.complete;
        let (mut inside, mut sees_caller) = (None, false);
        for (index, frame) in self.frames.iter().enumerate().rev() {
            let Some(api) = api_of(frame) else {
                // The driver reaches itself through the C library, as with `pthread_once`.
                let is_system = frame.origin() == Origin::System;
                let enters_program = frame.function().is_some_and(|name| name.starts_with("__libc_start"));
                sees_caller |= !is_system || enters_program;
                has_caller |= sees_caller;
                inside = inside.filter(|_| is_system);
                continue;
            };
            let symbol = symbol_of(frame, api);
            // NCCL's own threads call CUDA as any program does.
            has_caller |= inside == Some(Api::Nccl) && api != Api::Nccl;
            let entered = inside.replace(api) != Some(api);
            // A static runtime's other frames include the stubs that nvcc writes, which are not yet a call.
            let is_new = entered
                && has_caller
                && (api == Api::Driver
                    || api == Api::OpenCl && sees_caller
                    || matches!(library_of(frame), Some(Api::Runtime | Api::Nccl)));
            if symbol.is_none() && !is_new {
                continue;
            }
            // The same call, now with its name, or once more because of a fragment or an inlined wrapper.
            calls.pop_if(|last| {
                !entered && last.api == api && (last.symbol.is_none() || last.symbol.as_deref() == symbol)
            });
            let application = if api == Api::OpenCl { self.opencl_callback() } else { innermost_application };
            let calls_back = application.is_some_and(|application| application < index);
            calls.push(InFlight { api, symbol: symbol.map(str::to_owned), frame: index, calls_back });
        }
        calls
    }

    /// Whether application code runs above the driver's, as in a host function or a stream callback.
    pub fn is_in_callback(&self) -> bool {
        let driver = self.frames.iter().rposition(|frame| frame.origin() == Origin::Driver);
        self.opencl_callback().is_some()
            || self
                .innermost_application()
                .zip(driver)
                .is_some_and(|(application, driver)| application < driver)
    }

    /// Code that belongs to no file is left out: the driver generates some.
    fn innermost_application(&self) -> Option<usize> {
        let has_file = |frame: &StackFrame| frame.native().is_none_or(|native| native.module.is_some());
        self.frames.iter().position(|frame| frame.origin().is_application() && has_file(frame))
    }
}

/// The family whose library the frame is in.
fn library_of(frame: &StackFrame) -> Option<Api> {
    Api::of_library_stem(library(frame.native()?))
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::stack;
    use super::*;

    fn calls(stack: &Stack) -> Vec<String> {
        let name = |call: InFlight| {
            let suffix = if call.calls_back { " back" } else { "" };
            format!("{}{suffix}", call.symbol.unwrap_or_else(|| format!("{:?}", call.api)))
        };
        stack.calls_in_flight().into_iter().map(name).collect()
    }

    #[test]
    fn calls_are_listed_outermost_first() {
        let stack = stack(&[
            "libc.so.6 recvmsg",
            "libcuda.so.1",
            "libc.so.6 pthread_once",
            "libcuda.so.1 cuInit",
            "/app libcudart_static_1a",
            "/app cudaMalloc",
            "/app cudaCheck",
            "/app main",
        ]);
        assert_eq!(calls(&stack), ["cudaMalloc", "cuInit"]);
        assert!(!stack.is_in_callback());
    }

    #[test]
    fn an_export_that_jumped_leaves_a_nameless_call() {
        let frames = ["libcuda.so.1", "libcudart.so.13", "libcudart.so.13 cudaMemcpy_ptds", "/app main"];
        assert_eq!(calls(&stack(&frames)), ["cudaMemcpy_ptds", "Driver"]);
        assert_eq!(stack(&frames).calls_in_flight()[0].to_string(), "cudaMemcpy");
    }

    #[test]
    fn a_helper_is_in_no_call_unless_its_stack_is_cut() {
        let helper = stack(&["libc.so.6 poll", "libcuda.so.1", "libc.so.6"]);
        assert_eq!(calls(&helper), [""; 0]);
        assert_eq!(calls(&Stack { complete: false, ..helper }), ["Driver"]);
    }

    #[test]
    fn nccl_is_a_call_wherever_it_is_linked_but_not_on_its_own_threads() {
        for file in ["libnccl.so.2", "/site-packages/libtorch_cuda.so"] {
            let (inner, outer) = (format!("{file} ncclSocketAccept"), format!("{file} ncclCommInitRank"));
            assert_eq!(
                calls(&stack(&["libc.so.6 accept", &inner, &outer, "/app main"])),
                ["ncclCommInitRank"]
            );
        }
        assert_eq!(calls(&stack(&["libnccl.so.2", "/app main"])), ["Nccl"]);
        assert_eq!(calls(&stack(&["libc.so.6 poll", "libnccl.so.2 ncclProxyService", "libc.so.6"])), [""; 0]);
        assert_eq!(
            calls(&stack(&["libcuda.so.1 cuMemCreate", "libnccl.so.2", "libc.so.6"])),
            ["cuMemCreate"]
        );
    }

    #[test]
    fn a_callback_is_told_apart() {
        let on_helper = stack(&[
            "libc.so.6 pthread_mutex_lock",
            "/app done",
            "libcudart.so.13",
            "libcuda.so.1",
            "libc.so.6",
        ]);
        assert!(on_helper.is_in_callback());
        assert_eq!(calls(&on_helper), [""; 0]);
        let nested =
            stack(&["libcuda.so.1 cuMemFree_v2", "a.py done", "libcuda.so.1 cuCtxSynchronize", "a.py main"]);
        assert_eq!(calls(&nested), ["cuCtxSynchronize back", "cuMemFree_v2"]);
    }
}
