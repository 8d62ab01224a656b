/* What the planner and the solvers know of a device. Each back end fills in one table of functions. */
#pragma once

#include "core/status.h"
#include "core/text.h"
#include <pthread.h>
#include <stdatomic.h>

typedef enum { DEVICE_CPU = 1, DEVICE_GPU = 2 } device_kind;
#if defined(__x86_64__)
typedef enum { ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_COUNT } cpu_isa;
#elif defined(__aarch64__)
typedef enum { ISA_PORTABLE, ISA_NEON, ISA_COUNT } cpu_isa;
#else
typedef enum { ISA_PORTABLE, ISA_COUNT } cpu_isa;
#endif
/* What AVX-512 may bring for products of narrow numbers. Each includes those before it. */
typedef enum { DOTS_NONE, DOTS_VNNI, DOTS_BF16, DOTS_AMX } cpu_dots;

/* What tile.cuh multiplies on: plain FMA, NVIDIA's mma.sync, or one of AMD's units, whose fragments all differ. */
typedef enum { MATRIX_NONE, MATRIX_MMA, MATRIX_MFMA, MATRIX_WMMA_GFX11, MATRIX_WMMA_GFX12 } matrix_kind;

typedef struct kernel kernel;
typedef struct runtime runtime;

typedef struct {
    i64 blocks;
    int threads, shared_bytes;
    int cluster;      /* if above 1, this many neighbouring blocks run at once and reach each other's shared memory */
    bool cooperative; /* all blocks run at once, and so may wait for each other */
    bool early;       /* it may start before the stream's last launch has ended: the kernel calls follow_last_launch */
} launch_shape;

/* A tensor of 16-bit numbers as Hopper's copy engine cuts it into boxes, innermost axis first. That axis is dense, and
 * a box has 128 bytes of it. A box spans `box` places on an axis, of which it takes one in each `step`. */
typedef struct {
    u64 size[5], stride[5]; /* the strides in bytes, positive multiples of 16 */
    u32 box[5], step[5];
} boxed_tensor;

/* Queues one repetition of some work on a stream. */
typedef kiln_status (*timed_work)(void *context, void *stream);

typedef struct {
    const char *name;
    /* Fills in the device. If it fails, close is still called. */
    kiln_status (*open)(kiln_device *device, int index);
    void (*close)(kiln_device *device); /* may be NULL */
    kiln_status (*alloc)(kiln_device *device, size_t bytes, void **memory);
    void (*free)(kiln_device *device, void *memory);
    /* In any direction. Host memory is safe to touch only after synchronize. */
    kiln_status (*copy)(kiln_device *device, void *to, const void *from, size_t bytes, void *stream);
    kiln_status (*synchronize)(kiln_device *device, void *stream);
    /* Runs the work `repeats` times back to back and gives the time of all of them. */
    kiln_status (*time)(kiln_device *device, timed_work work, void *context, int repeats, double *seconds);
    const runtime *runtime; /* streams and events: see device/runtime.h */

    /* GPUs only. */
    bool (*can_reach)(kiln_device *device, const void *memory, void *stream); /* may be NULL */
    kiln_status (*compile)(kiln_device *device, const char *source, text *binary);
    kiln_status (*load)(kiln_device *device, const text *binary, kernel *k);
    void (*unload)(kiln_device *device, kernel *k);
    kiln_status (*launch)(const kernel *k, launch_shape shape, const void *args, void *stream);
    /* How many blocks of a launch can run at once. May be NULL. */
    kiln_status (*count_resident)(const kernel *k, launch_shape shape, i64 *blocks);
    /* Hopper only. Fills in a tensor_map of a 16-bit tensor with four axes, for boxes of `rows` by one panel. The last
     * axis has stride 1, and the other strides are positive multiples of 16 bytes. NULL if it cannot launch. */
    kiln_status (*map_tensor)(kiln_device *device, const kiln_tensor *t, const void *data, int rows, void *map);
    /* Likewise, for any boxes. */
    kiln_status (*map_boxes)(kiln_device *device, const boxed_tensor *t, const void *data, void *map);
} backend;

struct kiln_device {
    const backend *backend;
    void *state; /* the back end's */
    atomic_int references;
    device_kind kind;
    char name[32], model[128], isa[32], compiler[256], driver[64];
    char cache_dir[1024];
    u64 memory_bytes;
    int units; /* a GPU's multiprocessors. A CPU's thread count is read for each problem. */

    struct {
        cpu_isa isa;
        cpu_dots dots;
        i64 l1_bytes, l2_bytes; /* of one core */
        bool slow_last_cache;   /* it gives a core only about 10 GB/s */
    } cpu;

    struct {
        int wave;            /* lanes that run in step */
        int shared_bytes;    /* the most that one block may have */
        int capability;      /* NVIDIA's, as 90 for Hopper; 0 for any other GPU */
        int cluster;         /* the most blocks in a cluster; 0 if it has no clusters */
        bool cooperative;    /* it takes cooperative launches */
        double matrix_flops; /* rough rates for cost models: f16 products through tile.cuh, */
        double vector_flops; /* plain f32 arithmetic, */
        double memory_rate;  /* and bytes a second from memory */
        matrix_kind matrix_unit;
        char matrix_note[512]; /* what matrix_check found, if it ran */
        bool can_compile;
        const char *prelude; /* the text that every kernel starts with */
        pthread_mutex_t lock;
        pthread_cond_t kernel_settled;
        kernel *kernels; /* all that were asked for; they live as long as the device */
    } gpu;
};

struct kernel {
    kernel *next;
    kiln_device *device;
    char *key;
    const char *entry;
    enum { KERNEL_ABSENT, KERNEL_BUILDING, KERNEL_READY } state;
    void *module, *function;
};

/* Opens a device of any back end; tests bring their own. */
kiln_status device_open(const backend *b, int index, kiln_device **device);
kiln_device *device_retain(kiln_device *device);
