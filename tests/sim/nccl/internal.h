/* The simulated NCCL's internals. A communicator's ranks map one piece of shared memory. */
#pragma once

#include <pthread.h>

#include "base.h"
#include "log.h"
#include "matching.h"
#include "sim_cuda.h"
#include "sim_nccl_types.h"

#define STORE(out, value) ((out) ? (*(out) = (value), ncclSuccess) : ncclInvalidArgument)

struct split_request { int color, key; ncclUniqueId id; };

struct shared {
    _Atomic uint32_t changes; /* a futex, for those who wait on the host */
    struct member {
        _Atomic int pid, closing;
        _Atomic uint64_t barriers;
        struct split_request split;
    } members[MAX_RANKS];
    struct matching matching;
};

/* Neither this nor its shared memory is ever freed: the driver may still hold gates that point into them. */
struct communicator {
    _Atomic _Bool live;
    _Atomic int aborted;
    _Bool blocking;
    int rank, size, device;
    struct shared *shared;
    CUcontext context;
    CUfunction kernels[KINDS];
    CUevent last_launch;
    int stop_proxy;
};

struct operation {
    ncclComm_t comm;
    CUstream stream;
    struct arguments arguments;
};

/* bootstrap.c */
int id_create(ncclUniqueId *id);
void id_discard(const ncclUniqueId *id);
struct shared *id_map(const ncclUniqueId *id);
void announce(ncclComm_t comm);
_Bool all_peers(ncclComm_t comm, _Bool (*holds)(ncclComm_t comm, struct member *peer));
void await_peers(ncclComm_t comm, _Bool (*holds)(ncclComm_t comm, struct member *peer));

/* communicator.c */
int valid(ncclComm_t comm);
int usable(ncclComm_t comm);
int comm_state(ncclComm_t comm);
int comm_connect(ncclComm_t comm);
int comm_init(ncclComm_t *out, int size, const ncclUniqueId *id, int rank, const ncclConfig_t *config);
int comm_init_all(ncclComm_t *out, int size, const int *devices);
int comm_split(ncclComm_t comm, int color, int key, ncclComm_t *out, const ncclConfig_t *config);
int comm_finalize(ncclComm_t comm);
int comm_destroy(ncclComm_t comm);
int comm_abort(ncclComm_t comm);

/* group.c */
int group_start(void);
int group_end(void);
int connect_in_group(ncclComm_t comm);
int issue(struct operation operation);

/* operation.c */
size_t type_bytes(ncclDataType_t type);
int load_kernels(ncclComm_t comm);
int operation_check(const struct operation *operation);
struct sim_gate operation_post(const struct operation *operation);
int operation_launch(const struct operation *operation, struct sim_gate gate);
