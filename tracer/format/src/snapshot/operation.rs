//! What a framework was asked to do, for a stack that has none of the user's lines.
//!
//! A call site is a native stack alone, and a framework's own threads run no Python. The innermost frame is then
//! the allocator's, which is the same for every allocation, and the operation further out is what tells them apart.

use super::{Origin, Stack, StackFrame};

/// Words in the names of the functions that only pass a request for memory on.
const PLUMBING: [&str; 4] = ["alloc", "storage", "::empty", "::make_"];

impl Stack {
    /// The outermost operation, which is the one that the program asked for, or else the innermost named function
    /// of a framework that is not part of an allocator.
    pub(super) fn operation(&self) -> Option<&StackFrame> {
        let frames = self.frames.iter().filter(|frame| frame.origin() == Origin::Framework);
        let mut named = frames.filter_map(|frame| Some((frame, frame.native()?.function.as_deref()?)));
        let operation = named.clone().rfind(|(_, function)| is_operation(function));
        operation.or_else(|| named.find(|(_, function)| !is_plumbing(function))).map(|(frame, _)| frame)
    }
}

/// One of PyTorch's operators or backward functions, or one of TensorFlow's kernels.
fn is_operation(function: &str) -> bool {
    let between = |start, end| function.starts_with(start) && function.ends_with(end);
    between("at::_ops::", "::call")
        || between("torch::autograd::generated::", "::apply")
        || between("tensorflow::", "::Compute") && !function.ends_with("Device::Compute")
}

fn is_plumbing(function: &str) -> bool {
    let name = function.split('<').next().unwrap_or_default().to_ascii_lowercase();
    PLUMBING.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::stack;

    fn place(functions: &[&str]) -> String {
        let frames: Vec<_> = functions.iter().map(|name| format!("/site-packages/lib.so {name}")).collect();
        let stack = stack(&frames.iter().map(String::as_str).collect::<Vec<_>>());
        stack.user_frame().unwrap().function().unwrap().to_owned()
    }

    #[test]
    fn the_outermost_operation_stands_for_an_allocation() {
        let frames = [
            "c10::cuda::CUDACachingAllocator::malloc",
            "at::detail::empty_cuda",
            "at::native::gelu_backward",
            "at::_ops::gelu_backward::call",
            "torch::autograd::generated::GeluBackward0::apply",
            "torch::autograd::Engine::evaluate_function",
        ];
        assert_eq!(place(&frames), frames[4]);
        assert_eq!(place(&frames[..4]), frames[3]);
        assert_eq!(place(&frames[..3]), frames[2]);
        assert_eq!(place(&frames[..2]), frames[0]);
        let frames = [
            "tsl::BFCAllocator::Extend",
            "tensorflow::FillOp<float>::Compute",
            "tensorflow::GPUDevice::Compute",
        ];
        assert_eq!(place(&frames), frames[1]);
    }
}
