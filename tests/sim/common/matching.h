/* Matches the operations that a communicator's ranks issue, in memory that they share. It is changed only by atomic
 * operations, so a rank that is killed holds no lock. Nobody notices that it has gone, as on a real host whose GPUs
 * talk to each other directly. */
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include "sim_types.h"

enum { MAX_RANKS = 16, MAX_PENDING = 1024 };

/* What one rank has issued: a summary of each operation that may not have been matched yet. */
struct queue {
    _Atomic uint64_t issued;
    _Atomic uint64_t summaries[MAX_PENDING];
};

struct matching {
    struct { _Atomic uint64_t matched; struct queue queues[MAX_RANKS]; } collectives;
    struct { _Atomic uint64_t matched; struct queue queues[2]; } transfers[MAX_RANKS][MAX_RANKS]; /* [from][to] */
};

/* One rank's place in a communicator. */
struct party {
    struct matching *matching;
    int rank, size;
    const _Atomic int *aborted;
};

/* In the order of NCCL's own numbers, where those beyond RECEIVE are further collectives. */
enum kind { BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE, SEND = 6, RECEIVE, KINDS };

struct arguments {
    enum kind kind;
    size_t count;
    unsigned type, reduction;
    int partner; /* the root, or the peer */
};

static inline _Bool all_agree(struct queue *queues, int parties, uint64_t index) {
    for (int party = 0; party < parties; party++)
        if (queues[party].issued <= index ||
            queues[party].summaries[index % MAX_PENDING] != queues[0].summaries[index % MAX_PENDING])
            return 0;
    return 1;
}

/* The last party to issue an operation finds the match. One that differs is never passed. */
static inline struct sim_gate post_summary(const _Atomic int *aborted, _Atomic uint64_t *matched, struct queue *queues,
                                           int parties, int party, uint64_t summary) {
    struct queue *own = &queues[party];
    while (own->issued - *matched >= MAX_PENDING && !*aborted)
        sched_yield();
    if (!*aborted) {
        own->summaries[own->issued % MAX_PENDING] = summary;
        own->issued++;
    }
    for (uint64_t next; next = *matched, all_agree(queues, parties, next);)
        atomic_compare_exchange_strong(matched, &next, next + 1);
    return (struct sim_gate){matched, own->issued, aborted};
}

/* Gives the gate that opens once every party has issued the same thing. */
static inline struct sim_gate post(struct party self, struct arguments it) {
    uint64_t summary = it.count << 20 | it.type << 16;
    if (it.kind == SEND || it.kind == RECEIVE) {
        _Bool receives = it.kind == RECEIVE;
        __auto_type link = receives ? &self.matching->transfers[it.partner][self.rank]
                                    : &self.matching->transfers[self.rank][it.partner];
        return post_summary(self.aborted, &link->matched, link->queues, 2, receives, summary);
    }
    summary |= it.kind << 12 | it.reduction << 8 | it.partner;
    __auto_type all = &self.matching->collectives;
    return post_summary(self.aborted, &all->matched, all->queues, self.size, self.rank, summary);
}
