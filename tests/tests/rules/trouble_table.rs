// The scenarios in tests/scenarios/trouble: the command, its verdict and cause, words of the report, and what a late
// attach finds. Each row is replayed from its recorded traces by rules/recorded.rs. The `live` rows cover each kind of
// evidence, and diagnosis/trouble.rs runs them in real time too. Both files define `table!` and include this one.

table! {
    live {
        endless_stream_c: "endless_work stream", "blocked", "device-work",
            ["cudaStreamSynchronize", "3 launches", "spin_on_flag", "3.0 GiB", "endless_work.c:"],
            Same(&["cudaStreamSynchronize", "endless_work.c:"]);
        endless_blocking_py: "endless_work.py blocking", "blocked", "device-work",
            ["cuEventSynchronize", "asleep", "finished: attention_fwd"], Same(&["cuEventSynchronize"]);
        host_mutex_c: "host_wait mutex", "blocked", "host-wait",
            ["cache_lock, held by thread", "(prefetch)", "1.2 GiB", "launched nothing"],
            Same(&["cache_lock, held by thread", "(prefetch)"]);
        host_socket_c: "host_wait socket", "blocked", "host-wait",
            ["TCP connection to 127.0.0.1:", "feeder["], Same(&["TCP connection to 127.0.0.1:", "feeder["]);
        host_child_c: "host_wait child", "blocked", "host-wait", ["feeder["], Same(&["feeder["]);
        host_flock_c: "host_wait flock @/lock", "blocked", "host-wait",
            ["@/lock, held by feeder["], Same(&["@/lock, held by feeder["]);
        host_lock_py: "host_wait.py lock", "blocked", "host-wait",
            ["next_batch()", "900.0 MiB"], Same(&["next_batch()"]);
        host_pipe_py: "host_wait.py pipe", "blocked", "host-wait",
            ["written by sleep["], Same(&["written by sleep["]);
        host_fcntl_py: "host_wait.py fcntl @/lock", "blocked", "host-wait",
            ["@/lock, held by python3["], Same(&["@/lock, held by python3["]);
        stuck_init_c: "stuck_init @", "blocked", "stuck-in-init",
            ["cuInit", "@/control", "mps-control[", "MPS"], Same(&["@/control", "mps-control[", "MPS"]);
        hidden_free_c: "hidden_sync free", "blocked", "hidden-sync",
            ["cudaFree is waiting", "persistent_server", "victim", "cudaMemcpyAsync"],
            Same(&["cudaFree", "victim", "cudaMemcpyAsync"]);
        callback_mutex_c: "callback_lock", "deadlocked", "callback-deadlock",
            ["cudaStreamSynchronize", "results_lock", "on_frame_done"],
            Lesser("blocked", "callback-deadlock", &["results_lock", "on_frame_done"]);
        callback_gil_py: "callback_lock.py gil", "deadlocked", "callback-deadlock",
            ["cuCtxSynchronize", "GIL"], Probed(&["GIL"]);
        lock_cycle_c: "lock_cycle plain", "deadlocked", "lock-cycle",
            ["2 threads", "queue_lock", "table_lock", "flush_table"], Same(&["queue_lock", "table_lock"]);
        polling_event_py: "polling.py event", "livelocked", "polling",
            ["cuEventQuery", "the oldest is top_k"], Probed(&["cuEventQuery"]);
        retry_c: "oom_livelock retry", "livelocked", "oom-livelock",
            ["keeps retrying", "1.0 GiB", "3.5 GiB in 2 blocks"], Probed(&["keeps retrying", "1.0 GiB"]);
        garbage_exit_c: "out_of_memory exit", "failing", "out-of-memory",
            ["128.0 MiB failed", "worked earlier", "13 blocks", "never fell", "garbage collector"], Exits;
        garbage_linger_py: "out_of_memory.py linger", "failing", "out-of-memory", ["190.7 MiB failed"], Gone;
        illegal_c: "dead_context illegal", "failing", "dead-context",
            ["trace_rays failed", "(700)", "cudaMemcpy only reported", "only a restart"], Probed(&["(700)"]);
        fork_lock_c: "fork_after_init lock", "blocked", "fork-after-init",
            ["allocator_lock", "held at the fork"], Same(&["allocator_lock", "held at the fork"]);
        fork_error_py: "fork_after_init.py error", "failing", "fork-after-init",
            ["forked from python3[", "cuInit returned", "spawn"], Probed(&["cuInit returned"]);
        stale_after_py: "stale_lock.py after @/baton", "blocked", "stale-lock",
            ["remove @/baton", "450.0 MiB"], Probed(&["@/baton"]);
        uninterruptible_c: "host_stuck uninterruptible", "blocked", "uninterruptible-sleep",
            ["vfork"], Same(&["vfork"]);
        stopped_c: "host_stuck stopped", "blocked", "process-stopped", ["kill -CONT"], Same(&["kill -CONT"]);
    }
    recorded {
        endless_device_c: "endless_work device", "blocked", "device-work",
            ["cudaDeviceSynchronize", "spin_on_flag"], Same(&["cudaDeviceSynchronize"]);
        endless_event_c: "endless_work event", "blocked", "device-work",
            ["cudaEventSynchronize", "spin_on_flag"], Same(&["cudaEventSynchronize"]);
        endless_copy_c: "endless_work copy", "blocked", "device-work",
            ["cudaMemcpy", "spin_on_flag"], Same(&["cudaMemcpy"]);
        endless_blocking_c: "endless_work blocking", "blocked", "device-work",
            ["cudaDeviceSynchronize", "asleep", "spin_on_flag"], Same(&["cudaDeviceSynchronize"]);
        endless_stream_py: "endless_work.py stream", "blocked", "device-work",
            ["cuStreamSynchronize", "1 launch not known to have finished: attention_fwd"],
            Same(&["cuStreamSynchronize"]);
        endless_device_py: "endless_work.py device", "blocked", "device-work",
            ["cuCtxSynchronize", "finished: attention_fwd"], Same(&["cuCtxSynchronize"]);
        endless_event_py: "endless_work.py event", "blocked", "device-work",
            ["cuEventSynchronize", "finished: attention_fwd"], Same(&["cuEventSynchronize"]);
        endless_copy_py: "endless_work.py copy", "blocked", "device-work",
            ["cuMemcpyDtoH", "finished: attention_fwd"], Same(&["cuMemcpyDtoH"]);
        host_pipe_c: "host_wait pipe", "blocked", "host-wait",
            ["written by feeder[", "in read_pipe", "1.2 GiB"], Same(&["written by feeder["]);
        host_fcntl_c: "host_wait fcntl @/lock", "blocked", "host-wait",
            ["@/lock, held by feeder["], Same(&["@/lock, held by feeder["]);
        host_mutex_py: "host_wait.py mutex", "blocked", "host-wait",
            ["held by thread", "900.0 MiB"], Same(&["held by thread"]);
        host_socket_py: "host_wait.py socket", "blocked", "host-wait",
            ["Unix socket", "sleep["], Same(&["Unix socket", "sleep["]);
        host_child_py: "host_wait.py child", "blocked", "host-wait", ["sleep["], Same(&["sleep["]);
        host_flock_py: "host_wait.py flock @/lock", "blocked", "host-wait",
            ["@/lock, held by python3["], Same(&["@/lock, held by python3["]);
        stuck_init_py: "stuck_init.py @", "blocked", "stuck-in-init",
            ["cuInit", "@/control", "python3[", "MPS"], Same(&["@/control", "MPS"]);
        hidden_load_c: "hidden_sync load", "blocked", "hidden-sync",
            ["cudaLaunchKernel is waiting", "persistent_server", "victim", "CUDA_MODULE_LOADING"],
            Same(&["victim", "CUDA_MODULE_LOADING"]);
        hidden_free_py: "hidden_sync.py free", "blocked", "hidden-sync",
            ["cuMemFreeHost is waiting", "ring_poller", "victim", "cuMemGetInfo"], Same(&["cuMemFreeHost", "victim"]);
        hidden_load_py: "hidden_sync.py load", "blocked", "hidden-sync",
            ["cuModuleLoadData is waiting", "ring_poller", "victim"], Same(&["cuModuleLoadData", "victim"]);
        callback_mutex_py: "callback_lock.py mutex", "deadlocked", "callback-deadlock",
            ["cuCtxSynchronize", "held by thread"], Probed(&["cuCtxSynchronize"]);
        lock_cycle_py: "lock_cycle.py plain", "deadlocked", "lock-cycle", ["3 threads"], Same(&["3 threads"]);
        timed_cycle_c: "lock_cycle timed", "blocked", "lock-cycle",
            ["queue_lock", "table_lock", "timeout"], Same(&["timeout"]);
        timed_cycle_py: "lock_cycle.py timed", "blocked", "lock-cycle", ["timeout"], Same(&["timeout"]);
        polling_stream_c: "polling stream", "livelocked", "polling",
            ["cudaStreamQuery", "finished: relax"], Probed(&["cudaStreamQuery"]);
        polling_event_c: "polling event", "livelocked", "polling",
            ["cudaEventQuery", "finished: relax"], Probed(&["cudaEventQuery"]);
        polling_stream_py: "polling.py stream", "livelocked", "polling",
            ["cuStreamQuery", "the oldest is top_k"], Probed(&["cuStreamQuery"]);
        retry_py: "oom_livelock.py retry", "livelocked", "oom-livelock",
            ["keeps retrying", "600.0 MiB", "2.3 GiB"], Probed(&["600.0 MiB"]);
        evict_c: "oom_livelock evict", "livelocked", "oom-livelock",
            ["keeps evicting", "launches nothing", "160.0 MiB"], Probed(&["keeps evicting"]);
        evict_py: "oom_livelock.py evict", "livelocked", "oom-livelock",
            ["keeps evicting", "launches nothing", "of 3.0 GiB"], Probed(&["keeps evicting"]);
        garbage_linger_c: "out_of_memory linger", "failing", "out-of-memory", ["128.0 MiB failed", "1.6 GiB"], Gone;
        garbage_exit_py: "out_of_memory.py exit", "failing", "out-of-memory",
            ["190.7 MiB failed", "worked earlier", "9 blocks", "never fell", "garbage collector"], Exits;
        illegal_exit_c: "dead_context illegal exit", "failing", "dead-context", ["trace_rays failed"], Exits;
        watchdog_c: "dead_context timeout", "failing", "dead-context",
            ["watchdog ended trace_rays", "(702)", "cudaMemcpy only reported"], Probed(&["watchdog"]);
        watchdog_many_c: "dead_context timeout-many exit", "failing", "dead-context",
            ["watchdog ended one of", "the oldest is shade", "trace_rays"], Exits;
        illegal_py: "dead_context.py illegal", "failing", "dead-context",
            ["nbody_forces failed", "cuMemFree only reported"], Probed(&["(700)"]);
        watchdog_py: "dead_context.py timeout exit", "failing", "dead-context",
            ["watchdog ended nbody_forces", "cuMemFree only reported"], Exits;
        watchdog_many_py: "dead_context.py timeout-many", "failing", "dead-context",
            ["watchdog ended one of", "4 launches", "morton_sort", "total_energy", "nbody_forces"], Probed(&["(702)"]);
        fork_error_c: "fork_after_init error", "failing", "fork-after-init",
            ["forked from fork_after_init[", "cudaMalloc returned"], Probed(&["(3)"]);
        fork_exit_c: "fork_after_init error-exit", "failing", "fork-after-init", ["cudaMalloc returned"], Exits;
        fork_exit_py: "fork_after_init.py error-exit", "failing", "fork-after-init", ["cuInit returned"], Exits;
        fork_lock_py: "fork_after_init.py lock", "blocked", "fork-after-init",
            ["forked child python3[", "with logging_lock"], Same(&["with logging_lock"]);
        stale_before_c: "stale_lock before @/baton", "blocked", "stale-lock", ["remove @/baton"], Probed(&["@/baton"]);
        stale_after_c: "stale_lock after @/baton", "blocked", "stale-lock",
            ["remove @/baton", "80.0 MiB"], Probed(&["@/baton"]);
        stale_before_py: "stale_lock.py before @/baton", "blocked", "stale-lock",
            ["remove @/baton", "wait_for_other_build"], Probed(&["@/baton"]);
        uninterruptible_py: "host_stuck.py uninterruptible", "blocked", "uninterruptible-sleep",
            ["sleep_uninterruptibly"], Same(&["sleep_uninterruptibly"]);
        stopped_py: "host_stuck.py stopped", "blocked", "process-stopped", ["kill -CONT"], Same(&["kill -CONT"]);
        idle_in_call_c: "idle_context call", "blocked", "device-work",
            ["a host function", "config_arrived", "await_config", "120.0 MiB"], Same(&["a host function", "await_config"]);
        idle_on_lock_c: "idle_context lock", "deadlocked", "lock-cycle",
            ["holds itself", "config_lock", "120.0 MiB"], Same(&["holds itself"]);
        idle_in_call_py: "idle_context.py call", "blocked", "device-work",
            ["cuStreamWaitValue32", "no kernel", "64.0 MiB"], Same(&["cuStreamSynchronize"]);
        idle_on_lock_py: "idle_context.py lock", "blocked", "host-wait",
            ["launched nothing", "session_lock.acquire()", "64.0 MiB"], Same(&["session_lock.acquire()"]);
    }
}
