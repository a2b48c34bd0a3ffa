//! What NCCL's own state, as snapshots have read it, says about a process.

use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{CommunicatorStage, CommunicatorState, NcclState, Stack};

use super::{ProcessContext, ThreadView, passes_through_cuda};
use crate::libraries::{COUNTED_AND_AWAITED, KnownBug, NCCL_BUGS, NCCL_TEARDOWN};

impl<'a> ProcessContext<'a> {
    /// The latest state that was read.
    pub fn nccl(&self) -> Option<&'a NcclState> {
        Some(&self.process.surroundings.nccl.as_ref()?.1)
    }

    /// The communicators in that state.
    pub fn communicators(&self) -> &'a [CommunicatorState] {
        self.nccl().map_or(&[], |state| &state.communicators)
    }

    /// When a snapshot last found that more collectives had been launched. The counts do not say by which thread, so they
    /// are left aside if calls are traced, or if the main thread has never left one call while another thread was awake.
    pub(super) fn last_counted_launch(&self) -> Option<Nanos> {
        let time = self.process.surroundings.counts_grew.filter(|_| !self.sees_calls)?;
        let (observed, main) = (&self.process.observed, self.thread(self.main_tid()));
        let has_stayed = main
            .and_then(|it| it.history.in_call)
            .is_some_and(|(_, count)| u64::from(count) + 1 >= observed.count);
        let may_have_launched = |view: ThreadView| {
            view.tid() != self.main_tid()
                && view.has_user_frame()
                && view.history.asleep_since != Some(observed.first_time)
        };
        (!has_stayed || !self.threads().any(may_have_launched)).then_some(time.0)
    }

    /// Whether a loop around the thread's wait for the GPU would make NCCL's counts grow.
    pub(super) fn would_counts_show_a_loop(&self, view: ThreadView) -> bool {
        let mut frames = view.stack().into_iter().flat_map(|stack| &stack.frames);
        // NCCL counts nothing on a communicator of one rank.
        let are_counted =
            !self.communicators().is_empty() && self.communicators().iter().all(|it| it.size > 1);
        are_counted && frames.any(|frame| COUNTED_AND_AWAITED.matches(frame))
    }

    /// How many captured operations keep the process from closing a communicator. NCCL first waits for the work on the
    /// GPU, and only then for the graphs to be destroyed.
    pub fn operations_held_by_graphs(&self) -> Option<u32> {
        let awaits_graphs = |stack: &Stack| {
            stack.frames.iter().any(|it| NCCL_TEARDOWN.matches(it)) && !passes_through_cuda(stack)
        };
        let closing = self.communicators().iter().filter(|it| it.stage != CommunicatorStage::Running);
        closing.map(|it| it.captured).max().filter(|&held| held > 0 && self.stacks().any(awaits_graphs))
    }

    /// The bug of this release of NCCL whose stacks the process has.
    pub fn known_nccl_bug(&self) -> Option<&'static KnownBug> {
        let state = self.nccl()?;
        let frames = || self.stacks().flat_map(|stack| &stack.frames);
        NCCL_BUGS.iter().find(|bug| {
            state.version.is_some_and(|version| version < bug.fixed_in)
                && bug.machine.is_none_or(|machine| machine == state.machine)
                && bug.frames.iter().all(|code| frames().any(|frame| code.matches(frame)))
        })
    }
}
