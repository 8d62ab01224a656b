#include "support/devices.h"

#include <stdlib.h>
#include <string.h>

kiln_status test_device_open(const char *name, kiln_device **device) { return kiln_device_open(name, device); }
