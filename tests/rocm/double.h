/* A test double of ROCm: one library with the functions of libamdhip64 and libhiprtc. Its kernels run on the simulated
 * GPU. Its memory faults if the host touches it, and it refuses an object that is gone or belongs to another GPU. */
#pragma once

#include "device/hip_api.h"

typedef struct {
    const char *name, *architecture;
    int wave;
} double_gpu;

typedef struct {
    int gpu_count;
    double_gpu gpus[2];
    int countdown, error;     /* the call that takes it from 1 to 0 gives `error`. Calls that release never do. */
    bool busy;                /* streams and events say that they are not ready */
    bool miswired;            /* the matrix unit of what is compiled from now on gives its results transposed */
    bool lacks_matrix_unit;   /* and such code does not compile */
    int objects;              /* alive: memory, streams, events, modules and programs */
    int launches, launch_gpu; /* the count, and where the last one ran */
    void *launch_stream;
} double_state;

double_state *hipDoubleState(void);

#define DECLARE_DOUBLE(name, ...) int name(__VA_ARGS__);
#define DECLARE_LIKE_FIELD(name, field) __typeof__(*((driver_functions *)0)->field) name;
HIP_FUNCTIONS(DECLARE_DOUBLE)
HIP_RUNTIME_FUNCTIONS(DECLARE_LIKE_FIELD)
