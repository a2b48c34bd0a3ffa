//! The families of functions that cuspy traces, and how each is recognised by name. No other file spells these names.

use serde::{Deserialize, Serialize};

use crate::text::file_name;

/// How one family's functions, library and kernels are named.
#[derive(Debug)]
#[non_exhaustive]
pub struct Family {
    /// Its name in traces and exports.
    pub key: &'static str,
    /// Its library's name in a sentence, such as "the driver".
    pub title: &'static str,
    /// What a user says that the program uses. The driver, the runtime and NCCL are all "CUDA".
    pub platform: &'static str,
    /// The [`library_stem`] of its library.
    pub library: &'static str,
    /// Each of its functions begins with one of these, followed by a capital letter.
    pub function_prefixes: &'static [&'static str],
    /// How the names of its own kernels begin, if it has any.
    pub kernel_prefix: Option<&'static str>,
    /// Its word for a sequence of work on the device.
    pub stream_word: &'static str,
}

const DRIVER: Family = Family {
    key: "driver",
    title: "the driver",
    platform: "CUDA",
    library: "libcuda",
    function_prefixes: &["cu"],
    kernel_prefix: None,
    stream_word: "stream",
};
const RUNTIME: Family = Family {
    key: "runtime",
    title: "the runtime",
    library: "libcudart",
    function_prefixes: &["cuda", "__cuda"],
    ..DRIVER
};
const NCCL: Family = Family {
    key: "nccl",
    title: "NCCL",
    library: "libnccl",
    function_prefixes: &["nccl"],
    kernel_prefix: Some("nccl"),
    ..DRIVER
};
const OPENCL: Family = Family {
    key: "opencl",
    title: "OpenCL",
    platform: "OpenCL",
    library: "libOpenCL",
    function_prefixes: &["cl"],
    kernel_prefix: None,
    stream_word: "queue",
};

/// The family of functions that a call belongs to. It decides what a result code means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// `cu*`, in libcuda.
    Driver,
    /// `cuda*`, in libcudart or linked statically.
    Runtime,
    /// `nccl*`, in libnccl or linked statically.
    Nccl,
    /// `cl*`, in libOpenCL.
    #[serde(rename = "opencl")]
    OpenCl,
}

impl Api {
    /// Every family.
    pub const ALL: [Api; 4] = [Api::Driver, Api::Runtime, Api::Nccl, Api::OpenCl];

    /// Its name in traces and exports.
    pub fn key(self) -> &'static str {
        self.family().key
    }

    /// How its functions, its library and its kernels are named.
    #[inline]
    pub const fn family(self) -> &'static Family {
        match self {
            Api::Driver => &DRIVER,
            Api::Runtime => &RUNTIME,
            Api::Nccl => &NCCL,
            Api::OpenCl => &OPENCL,
        }
    }

    /// The family whose own library has this path or soname. Any version counts, and so does the
    /// `libcudart-1a2b3c4d.so.12` that a wheel calls its private copy. A plug-in such as `libnccl-net.so` does not.
    pub fn of_library(path: &str) -> Option<Api> {
        let (name, _version) = file_name(path).split_once(".so")?;
        let is_hash = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut parts = name.split('-');
        let api = Api::of_library_stem(parts.next()?)?;
        parts.all(is_hash).then_some(api)
    }

    /// The family whose library, or one of whose plug-ins, has this [`library_stem`].
    pub fn of_library_stem(stem: &str) -> Option<Api> {
        Api::ALL.into_iter().find(|api| api.family().library == stem)
    }

    /// The family that launches the kernel with this demangled name for its own purposes, as NCCL does.
    pub fn of_kernel(name: &str) -> Option<Api> {
        Api::ALL
            .into_iter()
            .find(|api| api.family().kernel_prefix.is_some_and(|prefix| name.starts_with(prefix)))
    }

    /// Whether it is one of CUDA's own two, which share their result codes.
    #[inline]
    pub fn is_cuda(self) -> bool {
        matches!(self, Api::Driver | Api::Runtime)
    }

    /// Whether a call that gave `result` did what it was asked to. A non-blocking NCCL communicator answers
    /// `ncclInProgress`, and goes on in the background.
    #[inline]
    pub fn is_success(self, result: i32) -> bool {
        result == 0 || self == Api::Nccl && result == super::IN_PROGRESS
    }
}

/// The family that the function `symbol` would belong to, by its prefix alone.
#[inline]
pub fn api_of(symbol: &str) -> Option<Api> {
    let follows = |prefix: &&str| {
        symbol
            .as_bytes()
            .strip_prefix(prefix.as_bytes())
            .and_then(<[u8]>::first)
            .is_some_and(u8::is_ascii_uppercase)
    };
    Api::ALL.into_iter().find(|api| api.family().function_prefixes.iter().any(follows))
}

/// A library's file name up to the first dot or dash: `libcudart` for `/a/libcudart-1a2b.so.12`.
pub fn library_stem(path: &str) -> &str {
    file_name(path).split(['.', '-']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_told_by_a_prefix_and_a_capital() {
        let found = ["cuInit", "cudaFree", "__cudaGetKernel", "ncclSend", "clFinish"].map(api_of);
        assert_eq!(found, [Api::Driver, Api::Runtime, Api::Runtime, Api::Nccl, Api::OpenCl].map(Some));
        assert_eq!(["close", "cublasCreate", "cuda", "nccl_x", ""].map(api_of), [None; 5]);
    }

    #[test]
    fn a_library_is_told_by_its_file_name_and_not_by_its_folder() {
        assert_eq!(Api::of_library("/opt/libnccl/libcudart-1a2b.so.12"), Some(Api::Runtime));
        assert_eq!(
            ["/libcuda.so/libz.so", "libnccl-net.so", "libcudadebugger.so.1"].map(Api::of_library),
            [None; 3]
        );
        assert_eq!(Api::of_library_stem(library_stem("/lib/libnccl-net.so")), Some(Api::Nccl));
    }
}
