/* A cache folder of the process's own. */
#pragma once

#include "support/scratch.h"
#include <stdlib.h>
#include <sys/stat.h>

static inline void remove_folder(void) { scratch_teardown(NULL); }

static inline void make_folder(const char *shelf) {
    if (scratch_setup(NULL) || mkdir(scratch_path("%s", shelf).chars, 0700) || atexit(remove_folder)) abort();
}
