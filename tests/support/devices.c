#include "support/devices.h"

#include <string.h>

static backend simulator;

static void make_simulator(void) { simulator = simulator_backend(); }

kiln_status test_device_open(const char *name, kiln_device **device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const char prefix[] = "sim:";
    if (!name || strncmp(name, prefix, strlen(prefix)) != 0) return kiln_device_open(name, device);
    pthread_once(&once, make_simulator);
    return device_open(&simulator, simulator_index(name + strlen(prefix)), device);
}
