/* Tells the recorder that the process has started, forked or loaded a library, and waits for its patches.
 *
 * Each request has a connection of its own, so the program never finds a descriptor of the agent's. Every failure lets
 * the program go on. */
#pragma once

/* The longest wait for an answer. A recorder whose heartbeat is this old is not waited for at all. */
enum { HOLD_SECONDS = 10 };

/* How to reach the recorder. A child inherits all of it. */
static struct {
	u64 password[2], proof[2];
	struct sockaddr_un socket;
	/* How many seccomp filters the command started under, plus 1, or 0 if that is not known yet. */
	u32 filters;
	/* The last process of this line that has joined, as the recorder numbers it, with its region. */
	u32 pid;
	u64 generation;
	struct region *region;
	u64 region_bytes;
} recorder;

static long seconds(clockid_t clock)
{
	struct timespec now = { 0 };

	SYS(clock_gettime, clock, &now);
	return now.tv_sec;
}

/* The number in the thread's last status line that begins with "Seccomp". Linux before 5.9 has only the mode. */
static u32 count_seccomp_filters(void)
{
	static const char name[] = "\nSeccomp";
	long fd = SYS(openat, AT_FDCWD, "/proc/thread-self/status", O_RDONLY | O_CLOEXEC), len;
	u32 count = 0, matched = 0;
	char text[512];

	while (fd >= 0 && (len = SYS(read, fd, text, sizeof(text))) > 0) {
		for (const char *at = text; at < text + len; at++) {
			if (*at == '\n')
				matched = 1;
			else if (name[matched] && (matched = *at == name[matched] ? matched + 1 : 0) == sizeof(name) - 1)
				count = 0;
			else if (!name[matched] && *at >= '0' && *at <= '9')
				count = count * 10 + (*at - '0');
		}
	}
	if (fd >= 0)
		SYS(close, fd);
	return count;
}

/* A filter that the program has added since may kill it for one of the agent's system calls. */
static bool may_reach_recorder(void)
{
	u32 filters = count_seccomp_filters() + 1;

	if (!recorder.filters)
		recorder.filters = filters;
	return filters <= recorder.filters &&
	       (!recorder.region || seconds(CLOCK_REALTIME) < (long)LOAD(recorder.region->heartbeat) + HOLD_SECONDS);
}

struct connection {
	long fd, deadline;
	/* The descriptor that has come with the data, or -1. */
	int received_fd;
};

static bool wait_until_ready(const struct connection *connection, short events)
{
	struct pollfd waited = { connection->fd, events, 0 };
	struct timespec left = { connection->deadline - seconds(CLOCK_MONOTONIC), 0 };
	long ready = left.tv_sec > 0 ? SYS(ppoll, &waited, 1, &left, NULL, sizeof(u64)) : 0;

	return ready > 0 || ready == -EINTR;
}

static bool receive(struct connection *connection, void *to, u64 len)
{
	struct iovec rest = { to, len };

	while (rest.iov_len) {
		union {
			struct cmsghdr header;
			char bytes[CMSG_SPACE(sizeof(int))];
		} control = { 0 };
		struct msghdr message = {
			.msg_iov = &rest, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int))
		};
		long got = SYS(recvmsg, connection->fd, &message, MSG_CMSG_CLOEXEC);

		if (got == -EAGAIN && wait_until_ready(connection, POLLIN))
			continue;
		if (got <= 0)
			return false;
		if (control.header.cmsg_type == SCM_RIGHTS)
			connection->received_fd = *(int *)CMSG_DATA(&control.header);
		rest.iov_base += got;
		rest.iov_len -= got;
	}
	return true;
}

/* What is sent is far smaller than the socket's buffer. */
static bool transmit(const struct connection *connection, const void *from, u64 len)
{
	return SYS(sendto, connection->fd, from, len, MSG_NOSIGNAL, NULL, 0) == (long)len;
}

/* The region keeps this far from the libraries, since the free memory next to them is needed for their images. */
enum { REGION_DISTANCE = 512 << 20 };

/* Starts recording into the region behind `fd`. Returns an error number. */
static int join(int fd, u32 pid)
{
	long bytes = fd < 0 ? -EMFILE : SYS(lseek, fd, 0, SEEK_END);
	struct region *region = bytes < 0 ? NULL : map((u64)&process - REGION_DISTANCE, bytes, MAP_SHARED, fd);

	if (!region)
		return bytes < 0 ? -bytes : ENOMEM;
	SYS(madvise, region, bytes, MADV_DONTDUMP);
	recorder.region = region;
	recorder.region_bytes = bytes;
	recorder.pid = pid;
	memset(&process, 0, sizeof(process));
	process.region = region;
	process.blocks = (u8 *)region + region->blocks_offset;
	process.block_count = region->blocks;
	process.block_words = region->blocks * BLOCK_WORDS;
	process.counts_cycles = region->counts_cycles;
	process.slow_ticks = region->slow_ticks;
	process.own_pid = SYS(getpid);
	process.descriptor_distance = thread_pointer() - pthread_self();
	STORE(process.generation, ++recorder.generation);
	return 0;
}

static bool take_patches(struct connection *connection, const struct answer *answer, bool may_be_new)
{
	void *modules = map(0, answer->bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	bool has_all = modules && receive(connection, modules, answer->bytes);
	const struct module *module = modules;

	for (u32 i = 0; has_all && i < answer->modules; i++, module = next_module(module)) {
		struct outcome outcome = patch_module(module, may_be_new);

		transmit(connection, &outcome, sizeof(outcome));
	}
	if (modules)
		SYS(munmap, modules, answer->bytes);
	return has_all;
}

static bool converse(struct connection *connection, u32 kind)
{
	struct request request = { { recorder.password[0], recorder.password[1] }, kind, recorder.pid, SYS(getpid) };
	struct answer answer;

	if (SYS(connect, connection->fd, &recorder.socket, sizeof(recorder.socket)) ||
	    !transmit(connection, &request, sizeof(request)) || !receive(connection, &answer, sizeof(answer)) ||
	    !are_equal(answer.proof, recorder.proof, sizeof(answer.proof)))
		return false;
	if (kind != LOADED) {
		struct outcome joined = { join(connection->received_fd, answer.pid) };

		transmit(connection, &joined, sizeof(joined));
		if (joined.error)
			return false;
		/* Yama lets only an ancestor read a process. This extends that to the recorder's own helpers. */
		if (answer.tracer)
			SYS(prctl, PR_SET_PTRACER, answer.tracer);
	}
	return !answer.modules || take_patches(connection, &answer, kind != FORKED);
}

/* Returns whether the recorder has answered. */
static bool ask_recorder(u32 kind)
{
	struct connection connection = { SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
					 seconds(CLOCK_MONOTONIC) + HOLD_SECONDS, -1 };
	bool is_answered = connection.fd >= 0 && converse(&connection, kind);

	if (connection.fd >= 0)
		SYS(close, connection.fd);
	if (connection.received_fd >= 0)
		SYS(close, connection.received_fd);
	return is_answered;
}
