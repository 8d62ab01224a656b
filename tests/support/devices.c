#include "support/devices.h"

#include <stdlib.h>
#include <string.h>

static backend backends[2];

static void fill_backends(void) { backends[0] = simulator_backend(), backends[1] = compiler_backend(); }

kiln_status test_device_open(const char *name, kiln_device **device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_backends);
    for (int i = 0; name && i < COUNT(backends); i++) {
        size_t length = strlen(backends[i].name);
        if (!strncmp(name, backends[i].name, length) && name[length] == ':')
            return device_open(&backends[i], (int)strtol(name + length + 1, NULL, 10), device);
    }
    return kiln_device_open(name, device);
}
