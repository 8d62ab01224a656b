/* The host calls of HIP that programs need around MIOpen, served by one of kiln's devices. Names, values and layouts
 * are HIP's. On an NVIDIA GPU the pointers, streams and events are CUDA's own. */
#ifndef HIP_HIP_RUNTIME_API_H
#define HIP_HIP_RUNTIME_API_H

#include <hip/hip_version.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define HIP_EXPORT extern "C" __attribute__((visibility("default")))
#define HIP_DEFAULT(value) = value
#else
#define HIP_EXPORT __attribute__((visibility("default")))
#define HIP_DEFAULT(value)
#endif

/* ---- Errors ---- */

typedef enum hipError_t {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorMemoryAllocation = 2,
    hipErrorNotInitialized = 3,
    hipErrorInvalidDevicePointer = 17,
    hipErrorInvalidMemcpyDirection = 21,
    hipErrorNoDevice = 100,
    hipErrorInvalidDevice = 101,
    hipErrorNoBinaryForGpu = 209,
    hipErrorInvalidHandle = 400,
    hipErrorInvalidResourceHandle = 400,
    hipErrorNotReady = 600,
    hipErrorNotSupported = 801,
    hipErrorUnknown = 999
} hipError_t;

HIP_EXPORT const char *hipGetErrorName(hipError_t error);
HIP_EXPORT const char *hipGetErrorString(hipError_t error);
/* This thread's latest failure. The first also forgets it. */
HIP_EXPORT hipError_t hipGetLastError(void);
HIP_EXPORT hipError_t hipPeekAtLastError(void);

/* ---- Devices ---- */

/* Limits that concern only kernels and textures have no names here, and are 0. */
typedef struct hipDeviceProp_tR0600 {
    char name[256];
    char unnamed1[32];
    size_t totalGlobalMem, sharedMemPerBlock;
    int regsPerBlock, warpSize;
    size_t memPitch;
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
    size_t totalConstMem;
    int major, minor;
    size_t textureAlignment, texturePitchAlignment;
    int deviceOverlap, multiProcessorCount, kernelExecTimeoutEnabled, integrated, canMapHostMemory, computeMode;
    char unnamed2[168];
    int concurrentKernels, ECCEnabled, pciBusID, pciDeviceID, pciDomainID, tccDriver, asyncEngineCount;
    int unifiedAddressing, memoryClockRate, memoryBusWidth, l2CacheSize, persistingL2CacheMaxSize;
    int maxThreadsPerMultiProcessor;
    char unnamed3[532];
    char gcnArchName[256]; /* the ISA, such as "avx2" or "sm_90a" */
    size_t maxSharedMemoryPerMultiProcessor;
    char unnamed4[48];
} hipDeviceProp_t;

HIP_EXPORT hipError_t hipInit(unsigned flags);
HIP_EXPORT hipError_t hipDriverGetVersion(int *driverVersion);
HIP_EXPORT hipError_t hipRuntimeGetVersion(int *runtimeVersion);
HIP_EXPORT hipError_t hipGetDeviceCount(int *count);
/* For this thread. A MIOpen handle keeps the device that was current when it was made. */
HIP_EXPORT hipError_t hipSetDevice(int deviceId);
HIP_EXPORT hipError_t hipGetDevice(int *deviceId);
HIP_EXPORT hipError_t hipDeviceSynchronize(void);
/* Frees the current device's memory, streams and events. */
HIP_EXPORT hipError_t hipDeviceReset(void);

/* The symbol without the suffix fills the smaller struct of HIP 5. */
HIP_EXPORT hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t *prop, int deviceId);
#define hipGetDeviceProperties hipGetDevicePropertiesR0600

/* ---- Streams and events ---- */

typedef struct ihipStream_t *hipStream_t;
typedef struct ihipEvent_t *hipEvent_t;
typedef void (*hipStreamCallback_t)(hipStream_t stream, hipError_t status, void *userData);

#define hipStreamPerThread ((hipStream_t)2)
#define hipStreamDefault 0
#define hipStreamNonBlocking 1

HIP_EXPORT hipError_t hipDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority);
HIP_EXPORT hipError_t hipStreamCreate(hipStream_t *stream);
HIP_EXPORT hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags);
HIP_EXPORT hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority);
HIP_EXPORT hipError_t hipStreamDestroy(hipStream_t stream);
HIP_EXPORT hipError_t hipStreamSynchronize(hipStream_t stream);
HIP_EXPORT hipError_t hipStreamQuery(hipStream_t stream);
HIP_EXPORT hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags HIP_DEFAULT(0));
HIP_EXPORT hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void *userData,
                                           unsigned flags);
HIP_EXPORT hipError_t hipStreamGetDevice(hipStream_t stream, int *device);
HIP_EXPORT hipError_t hipStreamGetFlags(hipStream_t stream, unsigned *flags);
HIP_EXPORT hipError_t hipStreamGetPriority(hipStream_t stream, int *priority);

#define hipEventDefault 0
#define hipEventBlockingSync 1
#define hipEventDisableTiming 2

HIP_EXPORT hipError_t hipEventCreate(hipEvent_t *event);
HIP_EXPORT hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags);
HIP_EXPORT hipError_t hipEventDestroy(hipEvent_t event);
HIP_EXPORT hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream HIP_DEFAULT(NULL));
HIP_EXPORT hipError_t hipEventQuery(hipEvent_t event);
HIP_EXPORT hipError_t hipEventSynchronize(hipEvent_t event);
HIP_EXPORT hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop);

/* ---- Memory ---- */

typedef void *hipDeviceptr_t;

/* The addresses decide; the kind is only checked to be one of these. */
typedef enum hipMemcpyKind {
    hipMemcpyHostToHost = 0,
    hipMemcpyHostToDevice = 1,
    hipMemcpyDeviceToHost = 2,
    hipMemcpyDeviceToDevice = 3,
    hipMemcpyDefault = 4,
    hipMemcpyDeviceToDeviceNoCU = 1024
} hipMemcpyKind;

#define hipHostMallocDefault 0
#define hipHostMallocPortable 1
#define hipHostMallocMapped 2
#define hipHostMallocWriteCombined 4

HIP_EXPORT hipError_t hipMemGetInfo(size_t *free, size_t *total);
HIP_EXPORT hipError_t hipMalloc(void **ptr, size_t size);
/* Both Free calls accept NULL, and wait for the device first. */
HIP_EXPORT hipError_t hipFree(void *ptr);
HIP_EXPORT hipError_t hipHostMalloc(void **ptr, size_t size, unsigned flags HIP_DEFAULT(hipHostMallocDefault));
HIP_EXPORT hipError_t hipHostFree(void *ptr);
HIP_EXPORT hipError_t hipHostGetDevicePointer(void **devPtr, void *hostPtr, unsigned flags);

HIP_EXPORT hipError_t hipMemcpy(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind);
HIP_EXPORT hipError_t hipMemcpyHtoD(hipDeviceptr_t dst, const void *src, size_t sizeBytes);
HIP_EXPORT hipError_t hipMemcpyDtoH(void *dst, hipDeviceptr_t src, size_t sizeBytes);
HIP_EXPORT hipError_t hipMemcpyDtoD(hipDeviceptr_t dst, hipDeviceptr_t src, size_t sizeBytes);
HIP_EXPORT hipError_t hipMemcpyAsync(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind,
                                     hipStream_t stream HIP_DEFAULT(NULL));
HIP_EXPORT hipError_t hipMemset(void *dst, int value, size_t sizeBytes);
HIP_EXPORT hipError_t hipMemsetAsync(void *dst, int value, size_t sizeBytes, hipStream_t stream HIP_DEFAULT(NULL));

#ifdef __cplusplus
template <class T> inline hipError_t hipMalloc(T **ptr, size_t size) { return hipMalloc((void **)ptr, size); }
template <class T> inline hipError_t hipHostMalloc(T **ptr, size_t size, unsigned flags = hipHostMallocDefault) {
    return hipHostMalloc((void **)ptr, size, flags);
}
#endif

/* ---- Code objects ---- */

typedef struct ihipModule_t *hipModule_t;
typedef struct ihipModuleSymbol_t *hipFunction_t;
typedef int hipJitOption;

/* They need an AMD GPU. Loading gives hipErrorNoBinaryForGpu, so the others have no valid handle to take. */
HIP_EXPORT hipError_t hipModuleLoad(hipModule_t *module, const char *fname);
HIP_EXPORT hipError_t hipModuleLoadData(hipModule_t *module, const void *image);
HIP_EXPORT hipError_t hipModuleLoadDataEx(hipModule_t *module, const void *image, unsigned numOptions,
                                          hipJitOption *options, void **optionValues);
HIP_EXPORT hipError_t hipModuleUnload(hipModule_t module);
HIP_EXPORT hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *kname);
HIP_EXPORT hipError_t hipModuleGetGlobal(hipDeviceptr_t *dptr, size_t *bytes, hipModule_t hmod, const char *name);
HIP_EXPORT hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                                            unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                                            unsigned sharedMemBytes, hipStream_t stream, void **kernelParams,
                                            void **extra);

#endif
