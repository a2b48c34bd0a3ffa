//! Capture from end to end: what `cuspy` records must be what the simulator logged, and the target must not notice.
//!
//! Most tests run once on each back end, as `NAME::ebpf`, `NAME::ptrace` and `NAME::inprocess`. Those in `load` and
//! `faults` are too heavy for an emulated machine, which leaves them out.

/// Makes a test for each back end of each function that takes one.
macro_rules! on_all {
    ($($name:ident),+ $(,)?) => {$(
        on_attaching!($name {
            #[test]
            fn inprocess() {
                super::$name(cuspy_tests::cli::Backend::InProcess);
            }
        });
    )+};
}

/// The same for the two back ends that can attach to a running process.
macro_rules! on_attaching {
    ($($name:ident $({ $further:item })?),+ $(,)?) => {$(
        mod $name {
            use cuspy_tests::cli::Backend;

            $($further)?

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

mod aarch64;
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
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "`faults::injected` uses the rest"))]
mod support;
mod terminal;
