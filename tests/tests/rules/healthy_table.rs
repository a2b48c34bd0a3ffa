// The scenarios in tests/scenarios/healthy, each with the state that it must be found in. It is used as
// trouble_table.rs is.

healthy_table! {
    live {
        short_syncs_c: "short_syncs", Progressing;
        polling_ready_py: "polling_ready.py", Progressing;
        epoll_c: "idle_server epoll", Idle;
        spin_c: "idle_server spin", Idle;
        prompt_py: "idle_server.py prompt", Idle;
        jit_c: "compiling jit", Compiling;
        compiler_child_py: "compiling.py child", Compiling;
        loading_data_py: "loading_data.py", Progressing;
        cpu_compute_c: "cpu_compute", Progressing;
        idle_helpers_py: "idle_helpers.py", Progressing;
    }
    recorded {
        short_syncs_py: "short_syncs.py", Progressing;
        polling_ready_c: "polling_ready", Progressing;
        accept_c: "idle_server accept", Idle;
        accept_py: "idle_server.py accept", Idle;
        epoll_py: "idle_server.py epoll", Idle;
        spin_py: "idle_server.py spin", Idle;
        prompt_c: "idle_server prompt", Idle;
        jit_py: "compiling.py jit", Compiling;
        compiler_child_c: "compiling child", Compiling;
        loading_data_c: "loading_data", Progressing;
        cpu_compute_py: "cpu_compute.py", Progressing;
        caching_pool_c: "caching_pool", Progressing;
        caching_pool_py: "caching_pool.py", Progressing;
        alloc_retry_c: "alloc_retry", Progressing;
        alloc_retry_py: "alloc_retry.py", Progressing;
        harmless_errors_c: "harmless_errors", Progressing;
        harmless_errors_py: "harmless_errors.py", Progressing;
        idle_helpers_c: "idle_helpers", Progressing;
        unversioned_driver_c: "unversioned_driver", Progressing;
        unversioned_driver_py: "unversioned_driver.py", Progressing;
    }
}
