//! A call that does not return and is not waiting for the device: while CUDA starts, or for no reason known.

use cuspy_format::catalogue::Op;

use super::{also_stuck, blocked_in};
use crate::diagnose::case::{Case, OpenCall};
use crate::diagnose::graph::End;
use crate::diagnose::{Confidence, Finding};
use crate::snapshot::{Object, WaitOn};

pub fn while_initialising(case: &Case) -> Option<Finding> {
    let starts = |op| matches!(op, Op::Init | Op::CreateContext | Op::RetainPrimary);
    let call = case.stuck_calls().find(|call| call.does(starts))?;
    let names: Vec<_> = call.calls.iter().filter_map(|(words, _)| words.split('(').next()).collect();
    let inner = names[call.calls.iter().rposition(|(_, op)| starts(*op))?];
    let called = if inner == names[0] { inner.to_owned() } else { format!("{inner}, under {},", names[0]) };
    let wait = case.seen_since(call.tid, call.since).and_then(|seen| seen.thread.wait.as_ref());
    let summary = match wait {
        Some(wait) => format!("{} is stuck starting up: {called} waits for {}", case.api(), wait.on),
        None => format!("{} is stuck starting up: {called} does not return", case.api()),
    };
    let next = match wait.map(|wait| &wait.on) {
        Some(on) if is_mps_control(on) => {
            "the MPS control daemon does not answer: restart it, which ends this wait; to run without MPS, point \
             CUDA_MPS_PIPE_DIRECTORY at an empty folder"
                .to_owned()
        }
        _ => next_step(case, call),
    };
    let confidence = if wait.is_some() { Confidence::Proven } else { Confidence::Likely };
    Some(
        blocked_in(case, call, "stuck-in-init", confidence, summary)
            .with(also_stuck(case, call, "also stuck"))
            .next(next),
    )
}

/// The daemon's folder is whatever the program chose, even after it started, but the socket's name is fixed.
fn is_mps_control(on: &WaitOn) -> bool {
    let WaitOn::Descriptors { descriptors, .. } = on else { return false };
    descriptors.iter().any(|descriptor| {
        matches!(&descriptor.object, Object::Unix { path: Some(path), .. } if path.ends_with("/control"))
    })
}

pub fn check(case: &Case) -> Option<Finding> {
    let call = case.stuck_calls().next()?;
    let finding = blocked_in(
        case,
        call,
        "stuck-call",
        Confidence::Likely,
        format!("{} does not return: {}", case.a_call(), call.name()),
    );
    Some(
        finding
            .with(also_stuck(case, call, "also stuck"))
            .with(case.background(call.since))
            .next(next_step(case, call)),
    )
}

fn next_step(case: &Case, call: &OpenCall) -> String {
    let chain = case.chain(call.tid);
    match &chain.end {
        End::Outside(peer) => format!("see why {peer} does not answer: `cuspy why -p {}`", peer.pid),
        _ if chain.nodes.len() > 1 => format!("see why {} does not move on; this call ends when it does", case.who(chain.last())),
        _ if call.is_opencl() => "see in your GPU vendor's monitor whether a kernel runs, and in `dmesg` whether the driver is stuck".into(),
        _ => "run `nvidia-smi`: 100% utilisation means that it waits for a kernel, and if that hangs too, the driver is stuck (see `dmesg`)".into(),
    }
}
