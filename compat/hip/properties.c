/* hipDeviceProp_t, in both of its layouts. */
#include "stand_in.h"

#include <stdio.h>
#include <string.h>

/* HIP 5's. The plain symbol keeps it in every later HIP, so the new one would overrun its callers' structs. */
typedef struct {
    char name[256];
    size_t totalGlobalMem, sharedMemPerBlock;
    int regsPerBlock, warpSize;
    char unnamed1[56];
    int multiProcessorCount;
    char unnamed2[48];
    int canMapHostMemory, gcnArch;
    char gcnArchName[256];
    int integrated;
    char unnamed3[136];
} old_properties;

_Static_assert(sizeof(old_properties) == 792 && sizeof(hipDeviceProp_t) == 1472, "the sizes that callers allocate");

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t *prop, int deviceId) {
    REQUIRE(prop);
    hip_device device;
    kiln_device_info info;
    kiln_device_state state;
    TRY(device_numbered(deviceId, &device));
    TRY(device_state(device, &info, &state));
    *prop = (hipDeviceProp_t){.totalGlobalMem = info.memory_bytes,
                              .sharedMemPerBlock = state.shared_bytes,
                              .warpSize = state.wave ? (int)state.wave : 1,
                              .multiProcessorCount = (int)info.units,
                              .integrated = !strcmp(info.name, "cpu"),
                              .canMapHostMemory = 1,
                              .unifiedAddressing = 1};
    snprintf(prop->name, sizeof prop->name, "%s", info.model);
    snprintf(prop->gcnArchName, sizeof prop->gcnArchName, "%s", info.isa);
    return hipSuccess;
}

HIP_EXPORT hipError_t hipGetDevicePropertiesR0000(old_properties *prop, int deviceId) {
    REQUIRE(prop);
    hipDeviceProp_t all;
    TRY(hipGetDevicePropertiesR0600(&all, deviceId));
    *prop = (old_properties){.totalGlobalMem = all.totalGlobalMem,
                             .sharedMemPerBlock = all.sharedMemPerBlock,
                             .warpSize = all.warpSize,
                             .multiProcessorCount = all.multiProcessorCount,
                             .canMapHostMemory = all.canMapHostMemory,
                             .integrated = all.integrated};
    memcpy(prop->name, all.name, sizeof prop->name);
    memcpy(prop->gcnArchName, all.gcnArchName, sizeof prop->gcnArchName);
    return hipSuccess;
}

#undef hipGetDeviceProperties
HIP_EXPORT hipError_t hipGetDeviceProperties(old_properties *prop, int deviceId) {
    return hipGetDevicePropertiesR0000(prop, deviceId);
}
