//! NVIDIA's compilers and driver.

/// The libraries that compile device code inside a process.
pub const COMPILER_LIBRARIES: [&str; 6] = [
    "libnvidia-ptxjitcompiler",
    "libnvidia-nvvm",
    "libnvidia-gpucomp",
    "libnvrtc",
    "libnvJitLink",
    "libnvvm",
];

/// The programs that a process starts to build device code or an extension.
#[rustfmt::skip]
pub const COMPILER_PROGRAMS: [&str; 11] =
    ["nvcc", "ptxas", "cicc", "cudafe++", "nvlink", "fatbinary", "ninja", "cc1plus", "cc1", "clang", "clang++"];

/// The end of the path of the MPS control daemon's socket. The program chooses the folder.
pub const MPS_CONTROL_SOCKET: &str = "/control";

/// The start of the path of every device node of NVIDIA's kernel driver.
pub const NVIDIA_DEVICES: &str = "/dev/nvidia";
