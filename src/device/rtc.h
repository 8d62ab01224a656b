/* Running a vendor's run-time compiler. */
#pragma once

#include "core/device.h"
#include "device/rtc_api.h"

/* Warnings go to kiln's log. `warned` may be NULL. */
kiln_status rtc_compile(const rtc_functions *rtc, const kiln_device *device, const char *source,
                        const char *const *options, int count, text *binary, bool *warned);
