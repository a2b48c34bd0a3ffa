//! What the diagnosis knows about particular libraries and programs. The rules spell none of these names.

use cuspy_format::snapshot::PythonFrame;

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
pub const COMPILER_PROGRAMS: [&str; 11] = [
    "nvcc",
    "ptxas",
    "cicc",
    "cudafe++",
    "nvlink",
    "fatbinary",
    "ninja",
    "cc1plus",
    "cc1",
    "clang",
    "clang++",
];

/// The libraries that wait by spinning through much of their code, which looks like work.
pub const SPINNING_LIBRARIES: [&str; 1] = ["libmpi"];

/// The end of the path of the MPS control daemon's socket. The program chooses the folder.
pub const MPS_CONTROL_SOCKET: &str = "/control";

/// The start of the path of every device node of NVIDIA's kernel driver.
pub const NVIDIA_DEVICES: &str = "/dev/nvidia";

/// Where PyTorch's training thread waits for a batch.
pub const AWAITS_BATCH: PythonCode =
    PythonCode { file: "torch/utils/data/dataloader.py", function: Some("_try_get_data") };

/// The main loop of a worker of PyTorch's DataLoader.
pub const DATA_WORKER_LOOP: PythonCode =
    PythonCode { file: "torch/utils/data/_utils/worker.py", function: Some("_worker_loop") };

/// Where such a worker waits for its next task.
pub const TASK_QUEUE: PythonCode = PythonCode { file: "multiprocessing/queues.py", function: None };

/// A Python function, or a whole file.
pub struct PythonCode {
    /// The end of the file's path.
    file: &'static str,
    /// The end of the function's name, since a method's name may come with its class's.
    function: Option<&'static str>,
}

impl PythonCode {
    pub fn matches(&self, frame: &PythonFrame) -> bool {
        frame.file.ends_with(self.file) && self.function.is_none_or(|name| frame.function.ends_with(name))
    }
}
