/* The kernel cache: one checksummed file for each compiled kernel. A damaged or foreign entry is a miss. */
#pragma once

#include "core/device.h"
#include "core/store.h"

digest cache_name(const kiln_device *device, const text *source);
bool cache_read(const kiln_device *device, digest name, text *binary);
void cache_write(const kiln_device *device, digest name, const text *binary);
