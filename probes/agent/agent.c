/* The library that the in-process back end preloads into a launched command. docs/dev/inprocess.md has the design.
 *
 * It runs inside programs that know nothing of it, on their stacks and in their signal handlers. So it makes its own
 * system calls, which leave errno alone, uses no vector register and no heap, and keeps no descriptor open. It parses
 * no file: the recorder tells it what to patch. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "wire.h"
#include "call_state.h"
#include ARCH_HEADER
#include "base.h"
#include "clock.h"
#include "queue.h"
#include "memory.h"
#include "patches.h"
#include "requests.h"
#include "environment.h"
#include "lifecycle.h"
#include "markers.h"
#include "python.h"
#include "calls.h"
#include WRAPPER_HEADER
