/* Finding ROCm's libraries. kiln's own stand-in for libamdhip64 has the same file name, and is never taken for one. */
#pragma once

#include "core/base.h"

/* Whether the process has loaded AMD's runtime. */
bool rocm_is_loaded(void);
/* Opens a library such as "libamdhip64". It tries the copy that the process has loaded, the folder of a loaded runtime,
 * $ROCM_PATH/lib, the loader's own search and /opt/rocm/lib. If none has it, gives NULL and says why. */
void *rocm_open(const char *stem, char *trouble, size_t capacity);
/* Opens libamd_comgr, which holds hipRTC's compiler, from wherever that hipRTC would. NULL if it is not there. */
void *rocm_open_comgr(void *hiprtc);
