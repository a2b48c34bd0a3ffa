//! The advice about calls that failed.

use cuspy_analysis::diagnosis::finding::{ErrorCount, Suspect};
use cuspy_analysis::diagnosis::model::ProcessContext;
use cuspy_analysis::loader::DEVICE_UNAVAILABLE;
use cuspy_format::catalogue::Api;

use crate::diagnose::evidence::{error_of, failed_call};
use crate::diagnose::finding::Advice;
use crate::diagnose::threads::work_name;
use crate::results;
use crate::timeline::{Call, Outcome};
use crate::units::count;

pub fn dead_context(cx: &ProcessContext, call: &Call, suspect: &Suspect) -> Advice {
    let suspect = match suspect {
        Suspect::Launch(work) => &work_name(cx, work),
        Suspect::OneOfSeveral => "one of the launches not known to have finished",
        Suspect::Unseen => "earlier work",
    };
    if call.outcome == Outcome::Returned(results::LAUNCH_TIMEOUT) {
        return Advice::new(
            format!("the display's watchdog ended {suspect} for running too long, and the context is dead"),
            "only a restart helps; split the kernel into shorter ones, or use a GPU that drives no display",
        );
    }
    Advice::new(
        format!("{suspect} failed on the device with {}, and the context is dead", error_of(cx, call)),
        "only a restart helps; to find the faulting line, run the program under compute-sanitizer, and check `dmesg` \
         for Xid lines",
    )
}

pub fn init_failed(cx: &ProcessContext, call: &Call) -> Advice {
    let next_step = match call.outcome {
        Outcome::Returned(results::NOT_INITIALISED) => "call cuInit before any other driver function",
        Outcome::Returned(DEVICE_UNAVAILABLE) => {
            "another process has the GPU in exclusive mode; `nvidia-smi` shows which"
        }
        _ => "run `cuspy doctor` where the program runs",
    };
    Advice::new(format!("CUDA did not start: {}", failed_call(cx, call)), next_step)
}

pub fn thrashing(evicts: bool) -> Advice {
    let summary = match evicts {
        true => {
            "the process is short of GPU memory: it keeps evicting data and allocating again, and launches nothing"
        }
        false => {
            "the process is out of GPU memory: it keeps retrying an allocation that fails, and launches nothing"
        }
    };
    let next_step = "freeing memory on this GPU, by ending another process that uses it, may let the job go on; \
                     otherwise lower the job's working set or the runtime's memory limit";
    Advice::new(summary, next_step)
}

pub fn launches_failed(total: u64, &ErrorCount { function, result, .. }: &ErrorCount) -> Advice {
    let next_step = match result {
        results::NO_KERNEL_IMAGE | results::UNSUPPORTED_PTX => {
            "build the program for this GPU's architecture, with a toolkit that the driver supports"
        }
        _ if function.api == Api::OpenCl => {
            "check the kernel's arguments and work sizes; `cuspy trace` shows the sizes beside each result"
        }
        _ => "check the kernel's grid, block and shared memory; `cuspy trace` shows them beside each result",
    };
    Advice::new(
        format!("{} failed, most with {}", count(total, "launch"), results::name(function.api, result)),
        next_step,
    )
}
