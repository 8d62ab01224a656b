/* Code objects hold AMD's machine code, which none of the stand-in's devices can run. */
#include "stand_in.h"

#include <stdio.h>

/* Said aloud, because many programs print only the number. */
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    REQUIRE(module && image);
    *module = NULL;
    fprintf(stderr, "HIP Error: %s\n", hipGetErrorString(hipErrorNoBinaryForGpu));
    return failure(hipErrorNoBinaryForGpu, "the program's own kernels need an AMD GPU and AMD's runtime");
}

hipError_t hipModuleLoad(hipModule_t *module, const char *fname) { return hipModuleLoadData(module, fname); }

hipError_t hipModuleLoadDataEx(hipModule_t *module, const void *image, unsigned numOptions, hipJitOption *options,
                               void **optionValues) {
    (void)numOptions, (void)options, (void)optionValues;
    return hipModuleLoadData(module, image);
}

static hipError_t never_loaded(const void *handle) {
    return failure(hipErrorInvalidHandle, "%p is no module or function: none can be loaded", handle);
}

hipError_t hipModuleUnload(hipModule_t module) { return never_loaded(module); }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *kname) {
    (void)function, (void)kname;
    return never_loaded(module);
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t *dptr, size_t *bytes, hipModule_t hmod, const char *name) {
    (void)dptr, (void)bytes, (void)name;
    return never_loaded(hmod);
}

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                                 unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                                 hipStream_t stream, void **kernelParams, void **extra) {
    (void)gridDimX, (void)gridDimY, (void)gridDimZ, (void)blockDimX, (void)blockDimY, (void)blockDimZ;
    (void)sharedMemBytes, (void)stream, (void)kernelParams, (void)extra;
    return never_loaded(f);
}
