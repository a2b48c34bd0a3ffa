/* Constants and small helpers that all the simulated libraries share. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "sim_types.h"

#ifndef SIM_CUDA_VERSION
#define SIM_CUDA_VERSION 13020
#endif
#define SIM_DEVICE_NAME "Simulated GPU"
#define SIM_MAX_DEVICES 16
#define SIM_PITCH(width) (((width) + 511) / 512 * 512)
#define MIB ((size_t)1 << 20)
#define NEVER UINT64_MAX

/* Stores an out-parameter, and gives the call's result. */
#define PUT(out, value) ((out) ? (*(out) = (value), CU_OK) : CU_INVALID_VALUE)

static inline uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static inline uint64_t env_number(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

static inline int installed_devices(void) {
    uint64_t count = env_number("CUSPY_SIM_DEVICES", 1);
    return count < SIM_MAX_DEVICES ? count : SIM_MAX_DEVICES;
}

/* The device with a PCI address such as `0000:02:00.0`. Each has a bus of its own. */
static inline int device_on_bus(const char *address) { return strtol(strchr(address, ':') + 1, NULL, 16) - 1; }

static inline size_t installed_memory(void) { return env_number("CUSPY_SIM_MEMORY_MIB", 24576) * MIB; }

/* Zeroed memory for the simulator's own objects, whose lack it does not try to survive. */
static inline void *zeroed(size_t bytes) { return calloc(1, bytes) ?: (abort(), NULL); }
