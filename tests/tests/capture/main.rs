//! Capture from end to end: what `cuspy` records must be what the simulator logged, and the target must not notice.
//!
//! Most tests run once on each back end, as `NAME::ebpf` and `NAME::ptrace`. Those in `load` and `faults` are
//! too heavy for an emulated machine, which leaves them out.

/// Makes two tests of each function that takes a back end.
macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use cuspy_tests::cli::Backend;

            #[test]
            fn ebpf() {
                if Backend::Ebpf.is_available() {
                    super::$name(Backend::Ebpf);
                }
            }

            #[test]
            fn ptrace() {
                super::$name(Backend::Ptrace);
            }
        }
    )+};
}

mod attach;
mod calls;
mod command;
mod containers;
mod faults;
mod harm;
mod kernel_names;
mod lifecycle;
mod load;
mod nccl;
mod ptrace_helper;
mod running;
mod stacks;
mod stuck;
mod support;
mod terminal;
