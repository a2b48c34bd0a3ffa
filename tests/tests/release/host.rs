//! The released methods of stored types that look at the running host. They reach their code through the linker.

use cuspy::snapshot::{Identity, InFlight};
use cuspy_probes::Refusal;
use cuspy_probes::catalogue::Op;

use crate::read;

#[test]
fn a_process_can_read_its_own_identity() {
    let pid = std::process::id();
    let (basic, whole) = (Identity::read_basic(pid).unwrap(), Identity::read(pid).unwrap());
    assert_eq!((basic.pid, basic.exe), (pid, None));
    assert_eq!(whole.exe.as_deref(), std::env::current_exe().unwrap().to_str());
}

#[test]
fn a_refusal_is_explained() {
    let refusal = Refusal::explain(std::process::id());
    assert!(!refusal.cause.is_empty() && !refusal.remedy.is_empty(), "{refusal:?}");
}

#[test]
fn a_call_on_a_stack_has_its_row_of_the_catalogue() {
    let (_, events) = read("queued.cuspy".as_ref());
    let snapshots = events.iter().filter_map(|event| match event.as_fact()? {
        cuspy::event::Fact::Snapshot { snapshot, .. } => Some(snapshot),
        _ => None,
    });
    let stacks = snapshots.flat_map(|snapshot| &snapshot.threads).flat_map(|thread| &thread.stack);
    let calls: Vec<InFlight> = stacks.flat_map(|stack| stack.calls_in_flight()).collect();
    let waits = |op| matches!(op, Op::SyncDevice | Op::SyncStream | Op::SyncEvent);
    assert!(calls.iter().filter_map(InFlight::call).any(|call| waits(call.op)), "{calls:?}");
}
