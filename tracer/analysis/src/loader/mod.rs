//! Chooses the reason why CUDA cannot start, from a process's [`Setup`] and what was seen to fail.
//!
//! CUDA's errors are ambiguous: 35 means both "no driver" and "driver too old", and 100 covers every way of having
//! no GPU. The facts choose among the readings. `cuspy` gathers those facts, and puts the result into words.

mod cause;
mod device;
mod driver;
pub mod versions;

use cuspy_format::loader::{Library, Search, Setup};
use cuspy_format::text::file_name;

pub use cause::Cause;
pub use device::{Denial, DeviceDefect};
pub use driver::{DriverDefect, DriverRemedy, UnversionedState};

pub const DRIVER: &str = "libcuda.so.1";
pub const UNVERSIONED_DRIVER: &str = "libcuda.so";
pub const CONTROL_NODE: &str = "/dev/nvidiactl";
pub const UVM_NODE: &str = "/dev/nvidia-uvm";
pub const WSL_NODE: &str = "/dev/dxg";

/// What a stub from before CUDA 11 returns.
const OLD_STUB: i32 = -1;
const STUB_LIBRARY: i32 = 34;
const INSUFFICIENT_DRIVER: i32 = 35;
pub const DEVICE_UNAVAILABLE: i32 = 46;
const NO_DEVICE: i32 = 100;
const INVALID_DEVICE: i32 = 101;
pub const OPERATING_SYSTEM: i32 = 304;
const SYSTEM_NOT_READY: i32 = 802;
const DRIVER_MISMATCH: i32 = 803;
const COMPAT_NOT_SUPPORTED: i32 = 804;
pub const UNKNOWN: i32 = 999;

// Linux's numbers for the ways in which opening a device node fails.
pub const EPERM: i32 = 1;
pub const ENOENT: i32 = 2;
pub const ENXIO: i32 = 6;
pub const EACCES: i32 = 13;

/// Whether `path` is `/dev/nvidia0` or one of its siblings, of which there is one for each GPU.
pub fn is_gpu_node(path: &str) -> bool {
    path.strip_prefix("/dev/nvidia").is_some_and(|minor| minor.parse::<u8>().is_ok())
}

/// A process's installation, and what was seen to fail.
#[derive(Clone)]
pub struct Symptoms<'a> {
    pub setup: &'a Setup,
    /// What initialisation returned, and `Some(0)` if it is known to have worked.
    pub error: Option<i32>,
    /// The searches for libraries that did not load.
    pub failed_searches: Vec<&'a Search>,
    /// The device nodes that did not open, with their `errno`.
    pub failed_opens: Vec<(&'a str, i32)>,
}

/// Something that is wrong with an installation.
#[derive(Clone)]
pub struct Fault<'a> {
    pub cause: Cause,
    /// Whether the facts leave no other reading.
    pub is_proven: bool,
    pub defect: Defect<'a>,
    pub symptoms: Symptoms<'a>,
}

/// The particulars of a fault.
#[derive(Clone)]
pub enum Defect<'a> {
    Driver(DriverDefect<'a>),
    Device(DeviceDefect<'a>),
}

/// All the faults that the facts alone show, in the order in which a process would run into them.
pub fn predictions(setup: &Setup) -> Vec<Fault<'_>> {
    let none = Symptoms { setup, error: None, failed_searches: Vec::new(), failed_opens: Vec::new() };
    let faults = [
        driver::unusable(&none),
        driver::mismatch(&none),
        device::unusable(&none),
        driver::unversioned(&none),
    ];
    faults.into_iter().flatten().collect()
}

impl<'a> Symptoms<'a> {
    /// The fault that explains the symptoms. If there are none, it is the fault that a program would run into first.
    pub fn explain(&self) -> Option<Fault<'a>> {
        match self.error {
            None if self.failed_searches.is_empty() && self.failed_opens.is_empty() => {
                predictions(self.setup).into_iter().next()
            }
            None => self.without_error(),
            Some(0) => self.unversioned_driver(),
            Some(error) => self.with_error(error),
        }
    }

    fn with_error(&self, error: i32) -> Option<Fault<'a>> {
        let guess = |defect| Some(device::fault(self, defect, false));
        match error {
            STUB_LIBRARY | OLD_STUB => driver::stub(self),
            // Runtimes that are older than error 34 give 35 for the stub too.
            INSUFFICIENT_DRIVER => driver::unusable(self),
            DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED => driver::mismatch(self),
            SYSTEM_NOT_READY => guess(DeviceDefect::NotReady),
            NO_DEVICE => device::unusable(self)
                .or_else(|| driver::mismatch(self))
                .or_else(|| guess(device::unexplained(self))),
            UNKNOWN => driver::mismatch(self)
                .or_else(|| device::unusable(self))
                .or_else(|| guess(DeviceDefect::UnknownError)),
            INVALID_DEVICE => guess(device::listed_twice(self)?),
            OPERATING_SYSTEM => device::unusable(self),
            _ => None,
        }
    }

    /// Nothing says whether CUDA started, and healthy programs try many names and nodes in vain.
    fn without_error(&self) -> Option<Fault<'a>> {
        let asked = self.failed_search(DRIVER).or(self.failed_search(UNVERSIONED_DRIVER));
        asked
            .and_then(|_| driver::missing(self))
            .or_else(|| device::unusable(self).filter(|_| device::is_shut_out(self)))
            .or_else(|| self.unversioned_driver())
    }

    /// What is wrong with `libcuda.so`, if the program tried that name and did not get the driver that it otherwise uses.
    fn unversioned_driver(&self) -> Option<Fault<'a>> {
        let is_unversioned = |loaded: &Library| {
            self.setup.unversioned.found.as_ref().is_some_and(|found| found.real_path == loaded.real_path)
        };
        let has_tried = self.failed_search(UNVERSIONED_DRIVER).is_some()
            || self.setup.loaded_drivers.iter().any(is_unversioned);
        driver::unversioned(self).filter(|_| has_tried)
    }

    fn failed_search(&self, name: &str) -> Option<&'a Search> {
        self.failed_searches.iter().copied().rfind(|search| file_name(&search.name) == name)
    }

    /// The `errno` with which the latest attempt to open `path` failed.
    fn failed_open(&self, path: &str) -> Option<i32> {
        self.failed_opens.iter().rfind(|(failed, _)| *failed == path).map(|&(_, errno)| errno)
    }

    /// Whether the error that was seen is one of `errors`, or no error was seen.
    fn fits(&self, errors: &[i32]) -> bool {
        self.error.is_none_or(|error| errors.contains(&error))
    }
}
