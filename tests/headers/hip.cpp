/* This compiles only if device/hip_api.h agrees with AMD's headers. */
#include "alike.h"
#include "device/hip_api.h"
#include "device/rtc_api.h"

#define __HIP_DISABLE_CPP_FUNCTIONS__ /* NOLINT(bugprone-reserved-identifier): the overloads */
#include <amd_comgr/amd_comgr.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

HIP_FUNCTIONS(SAME_FUNCTION)
HIP_RUNTIME_FUNCTIONS(SAME_DRIVER_FUNCTION)
HIPRTC_FUNCTIONS(SAME_RTC_FUNCTION)
COMGR_FUNCTIONS(SAME_FUNCTION)
static_assert(are_alike<hip_error_string, decltype(&hipGetErrorString)>());

#define SAME_PROPERTY(ours, theirs) SAME_FIELD(hip_properties, ours, hipDeviceProp_tR0600, theirs)
SAME_PROPERTY(name, name);
SAME_PROPERTY(memory_bytes, totalGlobalMem);
SAME_PROPERTY(shared_bytes, sharedMemPerBlock);
SAME_PROPERTY(wave, warpSize);
SAME_PROPERTY(clock_khz, clockRate);
SAME_PROPERTY(units, multiProcessorCount);
SAME_PROPERTY(memory_khz, memoryClockRate);
SAME_PROPERTY(bus_bits, memoryBusWidth);
SAME_PROPERTY(reads_pageable_memory, pageableMemoryAccess);
SAME_PROPERTY(architecture, gcnArchName);
SAME_FIELD(hip_pointer, memory_type, hipPointerAttribute_t, type);

SAME_VALUE(ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory);
SAME_VALUE(HIP_NO_DEVICE, hipErrorNoDevice);
SAME_VALUE(ERROR_INVALID_HANDLE, hipErrorInvalidHandle);
SAME_VALUE(ERROR_NOT_READY, hipErrorNotReady);
SAME_VALUE(HOST_PORTABLE, hipHostMallocPortable);
SAME_VALUE(HOST_MAPPED, hipHostMallocMapped);
SAME_VALUE(STREAM_NON_BLOCKING, hipStreamNonBlocking);
SAME_VALUE(HIP_COPY_ANY_WAY, hipMemcpyDefault);
SAME_VALUE(HIP_MEMORY_UNKNOWN, hipMemoryTypeUnregistered);
