//! What NCCL's calls do to the timeline.

use cuspy_format::catalogue::IN_PROGRESS;
use cuspy_format::catalogue::Role::*;
use cuspy_format::recording::Origin;

use super::script::Script;
use super::{Lane, Wanted};
use cuspy_format::event::Fact;

fn pending(script: &Script) -> Vec<&str> {
    let work = script.process().streams.pending(Wanted::EVERYTHING).work;
    work.iter().map(|work| script.timeline.dictionary.function(work.function).name.as_str()).collect()
}

#[test]
fn a_collective_is_work_and_its_kernel_is_not_counted_again() {
    let mut script = Script::new(Origin::Launched);
    let kernel = [(Kernel, 5), (Stream, 9)];
    script.enter("ncclAllReduce", &[(Stream, 9)]).call("cuLaunchKernelEx", &kernel).leave("ncclAllReduce", 0);
    script.call("ncclGroupStart", &[]).call("ncclSend", &[(Stream, 9)]).call("ncclRecv", &[(Stream, 9)]);
    script.enter("ncclGroupEnd", &[]).call("cuLaunchKernelEx", &kernel).leave("ncclGroupEnd", 0);
    script
        .enter("ncclBcast", &[(Stream, 9)])
        .call("ncclBroadcast", &[(Stream, 9)])
        .leave("ncclBcast", IN_PROGRESS);
    assert_eq!(pending(&script), ["ncclAllReduce", "ncclSend", "ncclRecv", "ncclBcast"]);
    assert_eq!(script.process().streams.launches, 4);
    assert!(script.process().troubles.counts.is_empty());
    script.call("cudaStreamSynchronize", &[(Stream, 9)]);
    assert_eq!(pending(&script), [""; 0]);
}

#[test]
fn its_results_are_not_taken_for_cudas_but_cudas_beneath_it_count() {
    let mut script = Script::new(Origin::Launched);
    script.enter("ncclCommInitRank", &[]).leave("ncclCommInitRank", 3);
    assert!(script.process().troubles.no_driver.is_none());
    script.enter("ncclGroupEnd", &[]).enter("cudaLaunchKernel", &[]).enter("cuLaunchKernel", &[]);
    script.leave("cuLaunchKernel", 700).leave("cudaLaunchKernel", 700).leave("ncclGroupEnd", 1);
    assert!(script.process().troubles.fatal.is_some());
    assert_eq!(script.process().troubles.counts.len(), 3);
}

/// The sequence number that the call which has just ended is shown with.
fn sequence(script: &Script) -> Option<u64> {
    let call = script.timeline.ended_calls().last().unwrap();
    script.timeline.dictionary.function(call.function).arg(&call.args, Sequence)
}

#[test]
fn each_communicator_and_each_peer_is_counted_by_itself_until_events_are_lost() {
    let mut script = Script::new(Origin::Launched);
    script.join(1, 0, 2).join(2, 0, 2);
    assert_eq!(sequence(script.all_reduce(1, 8).all_reduce(1, 8)), Some(2));
    assert_eq!(sequence(script.all_reduce(2, 8)), Some(1));
    assert_eq!(sequence(script.transfer("ncclSend", 1, 1, 8).transfer("ncclRecv", 1, 1, 8)), Some(1));
    script.enter("ncclAllGather", &[(Communicator, 1)]).leave("ncclAllGather", 4);
    script.enter("ncclBcast", &[(Communicator, 1)]).call("ncclBroadcast", &[(Communicator, 1)]);
    assert_eq!(sequence(script.leave("ncclBcast", 0)), Some(3));
    assert_eq!(sequence(script.all_reduce(1, 8)), Some(4));
    assert_eq!(sequence(script.all_reduce(77, 8)), None);
    assert_eq!(sequence(script.fact(Fact::Lost { count: 1 }).all_reduce(1, 8)), None);
    assert_eq!(sequence(script.join(3, 0, 2).all_reduce(3, 8)), Some(1));
}

#[test]
fn what_is_remembered_of_communicators_is_bounded() {
    let mut script = Script::new(Origin::Launched);
    script.join(1, 0, 2);
    for id in 2..3000 {
        script.all_reduce(1, 8).join(id, 0, 2).call("ncclCommDestroy", &[(Communicator, id)]);
    }
    let communicators = &script.process().collectives.communicators;
    let first = communicators.values().next().unwrap();
    assert_eq!((communicators.len(), first.issued(Lane::Collectives)), (512, 2998));
    assert_eq!(first.lanes().map(|(_, recent)| recent.len()).max(), Some(1024));
}
