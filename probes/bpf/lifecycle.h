/* Forks, execs, exits and library loads of the traced processes. */
#pragma once

/* A ring of its own, so that a flood of calls cannot hide a change. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} changes SEC(".maps");

/* The processes whose changes are reported. A gate reports them itself, and leaves this empty. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, __u8);
} followed SEC(".maps");

/* The threads that raised a signal to stop at the gate, so that cuspy can tell that signal from the program's own. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, __u32);
	__type(value, __u8);
} loader_stops SEC(".maps");

static __always_inline void report(__u32 kind, __u32 pid, __u32 value, bool flag)
{
	struct change change = { bpf_ktime_get_ns(), kind, pid, value, flag };

	bpf_ringbuf_output(&changes, &change, sizeof(change), BPF_RB_FORCE_WAKEUP);
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *arguments)
{
	struct task_struct *parent_task = (void *)arguments[0], *child_task = (void *)arguments[1];
	struct ids parent = ids_of(parent_task), child = ids_of(child_task);
	__u8 yes = 1;

	if (child.pid != parent.pid && bpf_map_lookup_elem(&followed, &parent.pid)) {
		bpf_map_update_elem(&followed, &child.pid, &yes, BPF_ANY);
		report(FORKED, child.pid, parent.pid,
		       BPF_CORE_READ(child_task, mm) == BPF_CORE_READ(parent_task, mm));
	}
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 pid = ids_of(task).pid, old_tid = arguments[1];

	bpf_task_storage_delete(&threads, task);
	if (bpf_map_lookup_elem(&followed, &pid))
		report(EXECED, pid, 0, old_tid == task->pid);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
	__u32 pid;

	if (thread) {
		struct thread_exit *exit = bpf_ringbuf_reserve(&records, sizeof(*exit), 0);

		if (exit) {
			fill_header(&exit->header, thread, THREAD_EXIT, 0, bpf_ktime_get_ns());
			bpf_get_current_comm(exit->name, sizeof(exit->name));
			submit(exit);
		} else if (thread->depth && !(task->signal->flags & SIGNAL_GROUP_EXIT)) {
			/* Its calls in flight must not pass for a hang. The end of its process would close them. */
			count_loss(thread);
		}
	}
	if (task->signal->live.counter)
		return 0;
	pid = ids_of(task).pid;
	if (!bpf_map_delete_elem(&followed, &pid))
		report(EXITED, pid, task->signal->group_exit_code ?: task->exit_code, 0);
	return 0;
}

/* The loader calls `_dl_debug_state` after it has mapped libraries, and before it runs their code. */
SEC("uprobe")
int on_loader(struct user_regs *regs)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct ids ids = ids_of(task);
	__u8 yes = 1;

	if (!settings.gated) {
		report(LOADING, ids.pid, 0, 0);
		return 0;
	}
	/* Either signal stops a seized thread, and does nothing once the gate is gone. SIGCONT does so even
	 * when it is blocked, but it wakes every other thread too, so it is the second choice. */
	bpf_map_update_elem(&loader_stops, &ids.tid, &yes, BPF_ANY);
	bpf_send_signal_thread(task->blocked.sig[0] & (1 << (SIGURG - 1)) ? SIGCONT : SIGURG);
	return 0;
}
