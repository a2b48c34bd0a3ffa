//! The kinds of fault that keep CUDA from starting.

/// Why a process has no usable driver or GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The loader finds no `libcuda.so.1`.
    NoDriver,
    /// The loader finds the toolkit's stub.
    StubDriver,
    /// The runtime needs a newer driver.
    DriverTooOld,
    /// The driver library and the kernel module differ in version.
    DriverMismatch,
    /// There is no GPU, kernel module or device node, or the GPUs are not ready.
    NoDevice,
    /// A variable hides every GPU.
    DevicesHidden,
    /// The process may not open a device node.
    DevicePermission,
    /// `libcuda.so` is missing or wrong, while `libcuda.so.1` is fine.
    UnversionedDriverMissing,
}

impl Cause {
    /// The name in reports, which never changes.
    pub fn id(self) -> &'static str {
        match self {
            Cause::NoDriver => "no-driver",
            Cause::StubDriver => "stub-driver",
            Cause::DriverTooOld => "driver-too-old",
            Cause::DriverMismatch => "driver-mismatch",
            Cause::NoDevice => "no-device",
            Cause::DevicesHidden => "devices-hidden",
            Cause::DevicePermission => "device-permission",
            Cause::UnversionedDriverMissing => "unversioned-driver-missing",
        }
    }

    /// Whether CUDA works in spite of the fault.
    pub fn is_harmless(self) -> bool {
        self == Cause::UnversionedDriverMissing
    }
}
