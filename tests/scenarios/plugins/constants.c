/* A kernel's name, far from anything else, so that its page is not in memory until the program reads the name. */
#include "scenario.h"

const struct {
    char before[256 * KIB], name[256 * KIB];
} constants = {.name = "untouched_kernel"};
