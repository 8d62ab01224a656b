/* Looks at what a compile-only GPU would run. It needs the vendors' tools on the PATH: cuobjdump and nvdisasm for
 * NVIDIA, llvm-readelf-19 and llvm-objdump-19 for AMD. */
#pragma once

#include "core/trial.h"

/* Opens a device such as sm:80 or gfx:942 on which launches succeed, and do nothing, unless
 *   - the block's threads or shared memory are more than the target has, or
 *   - the kernel keeps anything in scratch memory, as it does when it spills.
 * Unless it `compiles`, it only makes the first check, and may also be a simulated GPU. One of each sort may be open at
 * a time. */
kiln_status inspector_open(const char *name, bool compiles, kiln_device **device);
/* In bytes, for a kernel that is known to need some. */
extern int inspector_allowed_scratch;

/* Builds and launches a candidate. If `instruction` is not NULL, one of its kernels must hold a word that starts so. */
kiln_status inspector_check(const trial *t, const candidate *c, const char *instruction);
