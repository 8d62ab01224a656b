/* What all operations share: errors, tensors, devices and plans.
 *
 * Open a device, describe a problem in its family's struct, make a plan, execute the plan.
 *
 * A struct whose first field is `size` may grow at its end. Set `size` to its sizeof and leave every field you do not
 * name at zero, as designated initialisers do. Other structs never change. Any thread may call any function. */
#ifndef KILN_CORE_H
#define KILN_CORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define KILN_API extern "C" __attribute__((visibility("default")))
#else
#define KILN_API __attribute__((visibility("default")))
#endif

/* The version of the library that is running, as "major.minor.patch". */
KILN_API const char *kiln_version(void);

/* ---- Errors ---- */

typedef enum {
    KILN_OK = 0,
    KILN_BAD_ARGUMENT = 1,   /* the call makes no sense; nothing was written */
    KILN_UNSUPPORTED = 2,    /* it makes sense, but no solver takes it, or it is past a stated limit */
    KILN_OUT_OF_MEMORY = 3,  /* on the host or on the device */
    KILN_NO_DEVICE = 4,      /* the device, or its driver, is not there */
    KILN_DEVICE_FAILED = 5,  /* the driver reported an error */
    KILN_COMPILE_FAILED = 6, /* a kernel is not in the cache and could not be compiled */
    KILN_WRONG_RESULT = 7,   /* from kiln_verify and kiln_selftest */
} kiln_status;

/* A sentence on this thread's latest failure. It stays valid until the thread's next call into kiln. */
KILN_API const char *kiln_last_error(void);

/* ---- Tensors ---- */

typedef enum {
    KILN_F32 = 1,
    KILN_F16 = 2,
    KILN_BF16 = 3,
    KILN_F64 = 4, /* taken by the reference solver alone */
    KILN_I8 = 5,
    KILN_I32 = 6,
    KILN_F8_E4M3 = 7, /* FP8 as OCP defines it, and NVIDIA's GPUs have it */
    KILN_F8_E5M2 = 8,
    KILN_F8_E4M3_FNUZ = 9, /* FP8 as in MIOpen: the same bits mean half as much, and 0x80 is the only NaN */
    KILN_F8_E5M2_FNUZ = 10,
    KILN_BOOL = 11, /* one byte; all but 0 is true */
    KILN_I64 = 12,
    KILN_U8 = 13,
    KILN_U16 = 14,
} kiln_type;

enum { KILN_MAX_RANK = 8 };

/* The form of a tensor; its data comes with each call. Strides count elements and may be negative. An input may repeat
 * elements (stride 0); an output may not. A size may be 0. An optional tensor that is left out has type 0. */
typedef struct {
    uint32_t type, rank;
    int64_t shape[KILN_MAX_RANK], stride[KILN_MAX_RANK];
} kiln_tensor;

/* A row-major tensor without gaps, which is channels-first for a shape of (batch, channels, ...). */
KILN_API kiln_tensor kiln_dense(kiln_type type, uint32_t rank, const int64_t *shape);
/* The same for C callers who have the sizes at hand: KILN_DENSE(KILN_F32, 1, 3, 224, 224). */
#define KILN_DENSE(type, ...)                                                                                          \
    kiln_dense(type, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]){__VA_ARGS__})
/* The same type and shape without gaps, with axis 1 innermost in memory. */
KILN_API kiln_tensor kiln_channels_last(kiln_tensor tensor);
/* Bytes from the tensor's lowest address to the end of its highest element; 0 if it is empty or invalid. */
KILN_API size_t kiln_tensor_bytes(const kiln_tensor *tensor);
/* "f32", "bf16" and so on; NULL for a number that is no type. */
KILN_API const char *kiln_type_name(kiln_type type);

/* ---- Devices ---- */

typedef struct kiln_device kiln_device;

/* `name` is "cpu", "cuda", "cuda:N", "hip" or "hip:N". NULL means the device that KILN_DEVICE names, or else the best
 * one: in a program that has loaded AMD's runtime, the thread's current GPU. "sm:90", "gfx:942" and the like stand for
 * an absent GPU of that architecture: planning fills the cache, and nothing runs. */
KILN_API kiln_status kiln_device_open(const char *name, kiln_device **device);
/* Plans and packed weights keep their device alive, so the order of clean-up is free. Accepts NULL. */
KILN_API void kiln_device_close(kiln_device *device);

/* The strings live as long as the device. */
typedef struct {
    uint32_t size;
    uint32_t units;          /* threads of a CPU, multiprocessors of a GPU */
    uint64_t memory_bytes;   /* all of it, used or not */
    const char *name;        /* "cpu", "cuda:0", "hip:0" */
    const char *model;       /* as its maker calls it */
    const char *isa;         /* "avx2", "sm_90a", "gfx942" */
    const char *compiler;    /* the run-time compiler, or why there is none; empty for a CPU */
    const char *cache_dir;   /* where kernels and tuning records are kept; empty if nowhere */
    const char *driver;      /* a GPU's driver or runtime, and its version; otherwise empty */
    const char *matrix_unit; /* what a GPU multiplies matrices on, and why if that is not its unit; empty for a CPU */
} kiln_device_info;

KILN_API kiln_status kiln_device_describe(const kiln_device *device, kiln_device_info *info);

/* Memory on a device, for programs with no allocator of their own. Zero bytes give NULL, which kiln_free accepts. */
KILN_API kiln_status kiln_alloc(kiln_device *device, size_t bytes, void **memory);
KILN_API void kiln_free(kiln_device *device, void *memory);

/* A `stream` is the vendor's own (cudaStream_t, hipStream_t), and NULL is the default one. A CPU ignores it and works
 * at once. */

/* Copies to, from or within the device after the stream's earlier work, and waits for the copy. */
KILN_API kiln_status kiln_copy(kiln_device *device, void *to, const void *from, size_t bytes, void *stream);
KILN_API kiln_status kiln_synchronize(kiln_device *device, void *stream);

/* ---- Plans ---- */

typedef enum {
    KILN_ESTIMATE = 0,  /* follow a tuning record if there is one, or else a cost model */
    KILN_MEASURE = 1,   /* time the plausible candidates on kiln's own buffers, and record the winner */
    KILN_SHORTLIST = 2, /* estimate, and let kiln_find list only the candidates that measuring would time */
} kiln_effort;

typedef enum {
    KILN_LIMIT_WORKSPACE = 1 << 0, /* honour `workspace_limit`; all but recurrent networks can run with 0 */
    KILN_PACKED_WEIGHTS = 1 << 1,  /* calls will bring weights from kiln_pack_weights */
    KILN_UNALIGNED = 1 << 2,       /* tensors may start anywhere; without it a GPU wants multiples of 16 bytes */
    KILN_ALLOW_TF32 = 1 << 3,      /* f32 operands of a product may be rounded to 10 mantissa bits */
    KILN_ALLOW_ANY_ORDER = 1 << 4, /* sums may be taken in an order that changes from run to run */
} kiln_plan_flags;

typedef struct {
    uint32_t size, effort;
    uint64_t flags, workspace_limit;
    /* Considers only the candidate with this text, or only the candidates of the solver with this name. If a
     * text has settings that its solver does not offer, as when another version saved it, that solver's candidates
     * stand in, or else all: kiln_plan_describe tells.
     * "reference" is the formula in double, on the CPU; it is never chosen otherwise. */
    const char *choice;
    /* Where measuring gets its device memory, at multiples of 16 bytes; all is given back before the call returns.
     * NULL stands for kiln_alloc or kiln_free, and `release` counts only with `allocate`. */
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    void *allocator_context;
} kiln_plan_options;

/* A plan never changes, holds no weights, and may be executed by many threads at once. */
typedef struct kiln_plan kiln_plan;

/* `problem` points to a family's description, such as a kiln_conv. `options` may be NULL.
 * KILN_MEASURE takes an earlier record of the same problem as its answer; kiln_find measures afresh. */
KILN_API kiln_status kiln_plan_create(kiln_device *device, const void *problem, const kiln_plan_options *options,
                                      kiln_plan **plan);
/* Accepts NULL. Work that the plan has queued need not have finished. */
KILN_API void kiln_plan_destroy(kiln_plan *plan);
/* Bytes of scratch memory that each call must bring, starting at any address. */
KILN_API size_t kiln_plan_workspace(const kiln_plan *plan);
/* The choice that the plan stands for, such as "conv.igemm tile=128x64x32". It can be saved and forced. */
KILN_API const char *kiln_plan_describe(const kiln_plan *plan);

/* Queues the work. `args` points to the arguments of the plan's family, such as a kiln_conv_args.
 * It never allocates, compiles or waits, so it can be captured in a CUDA graph. */
KILN_API kiln_status kiln_execute(const kiln_plan *plan, const void *args, void *stream);

typedef struct {
    char text[112];           /* the solver's name, then its settings after a space */
    double seconds;           /* estimated or measured */
    uint64_t workspace_bytes; /* what a plan of this choice will ask for */
} kiln_choice;

/* Writes the best `capacity` ways to solve a problem, best first, and how many it wrote (at least 1).
 * KILN_ESTIMATE compiles and runs nothing. KILN_MEASURE lists only the candidates that it timed. */
KILN_API kiln_status kiln_find(kiln_device *device, const void *problem, const kiln_plan_options *options,
                               kiln_choice *choices, size_t capacity, size_t *count);

/* ---- Weights packed ahead ---- */

/* A snapshot of weights in the form that a plan reads fastest. It records that form, and any other plan that wants the
 * same one (often the same layer at another batch size) accepts it too. */
typedef struct kiln_packed kiln_packed;

/* The plan must have been made with KILN_PACKED_WEIGHTS. Allocates, then queues the packing on the stream. */
KILN_API kiln_status kiln_pack_weights(const kiln_plan *plan, const void *weights, kiln_packed **packed, void *stream);
/* Accepts NULL. */
KILN_API void kiln_packed_destroy(kiln_packed *packed);

#endif
