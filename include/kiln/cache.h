/* The folder in which compiled kernels and tuning records are kept. kiln_device_info names it. */
#ifndef KILN_CACHE_H
#define KILN_CACHE_H

#include <kiln/core.h>

typedef enum { KILN_CACHE_KERNELS = 1, KILN_CACHE_TUNING = 2 } kiln_cache_part;

KILN_API kiln_status kiln_cache_size(const kiln_device *device, kiln_cache_part part, uint64_t *files, uint64_t *bytes);
/* Removes only files that kiln could have written. One that cannot be removed stays, and kiln_cache_size shows it. */
KILN_API kiln_status kiln_cache_clear(const kiln_device *device, kiln_cache_part part);

#endif
