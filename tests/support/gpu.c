#include "support/gpu.h"

#include "support/devices.h"

kiln_device *device;
bool simulated;

int open_gpu(void **state) {
    (void)state;
    simulated = kiln_device_open("cuda", &device);
    return simulated && test_device_open("sim:32", &device);
}

int close_gpu(void **state) {
    (void)state;
    kiln_device_close(device);
    return 0;
}
