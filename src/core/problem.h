/* A checked problem, and the two things an operation supplies to the core: its family and its solvers. */
#pragma once

#include "core/device.h"
#include "core/tensor.h"

enum { MAX_OPERANDS = 64, MAX_DESCRIPTION_BYTES = 8192, MAX_ARGS_BYTES = 1024, WORKSPACE_ALIGNMENT = 128 };

typedef struct problem problem;
typedef struct family family;
typedef struct solver solver;

typedef enum { UNUSED, INPUT, OUTPUT, UPDATED /* read and written */ } operand_role;

/* One tensor of a problem. From this table the core checks a call's pointers, and makes up data for trial runs. */
typedef struct {
    const char *name;
    operand_role role;
    kiln_tensor tensor;
    size_t arg;         /* the offset of its pointer in the family's public arguments */
    u64 in_place;       /* outputs: a bit for each operand that may be the same memory, given the same strides */
    double bound;       /* outputs: the relative L2 error allowed */
    double normal;      /* outputs: the size of a usual element on trial data. An output whose whole norm is smaller has
                           cancelled, and its error is taken relative to this instead. */
    bool may_be_null;   /* a call may leave it out */
    bool any_alignment; /* a GPU wants it aligned only to its elements */
    bool on_host;       /* an input that the host reads during the call, whatever the device; it needs trial_value */
    /* Trial data for the `index`-th element in row-major order. NULL means uniform in [-1, 1), or any 8-bit integer. */
    double (*trial_value)(const problem *p, i64 index, rng *r);
} operand;

/* A family's own problem struct starts with this one. */
struct problem {
    const family *family;
    kiln_device *device;
    u32 op;
    u64 flags;           /* kiln_plan_flags */
    u64 workspace_limit; /* UINT64_MAX if there is none */
    int threads;         /* on a CPU: the most that a call may use. Results must not depend on how many it gets. */
    double flops;        /* of the direct algorithm */
    int operand_count;
    int weights; /* the operand that kiln_pack_weights packs, or -1 */
    operand operands[MAX_OPERANDS];
};

/* One execution, checked. data[i] belongs to operands[i], and is NULL if that is unused. */
typedef struct {
    void *data[MAX_OPERANDS];
    char *workspace; /* aligned to WORKSPACE_ALIGNMENT */
    void *stream;
    float alpha, beta, gamma;
    const kiln_packed *packed; /* set by bind; the core then points data[weights] at its contents */
    const void *args;          /* the public arguments, if bind keeps them; NULL in a trial */
} call;

/* Where a reference puts its results: they are stored, or compared with a solver's. Safe inside OpenMP loops. */
typedef struct sink sink;
struct sink {
    i64 step; /* one result in this many is enough, when all would take long */
    void (*put)(sink *s, int operand, i64 offset, double value);
};

struct family {
    const char *name;
    u32 first_op; /* the family has this op and the 255 after it */
    size_t description_size, problem_size, args_size;
    bool blends;           /* takes alpha and beta */
    bool needs_workspace;  /* the exception to the rule that a limit of 0 can be met */
    int selftest_problems; /* enough random problems to reach every solver */

    /* Checks a public description (a private copy of full size) and fills in the zeroed problem. */
    kiln_status (*check)(void *description, problem *p);
    /* Adds what the op and the operands do not say. Tuning records are keyed on it: only ever append, and only for
     * problems that could not be described before. */
    void (*describe)(const problem *p, text *out);
    /* Takes what is not a tensor from the public arguments. The scalars start as 1, 0 and 1. */
    kiln_status (*bind)(const problem *p, const void *args, call *c);
    /* The formula in double, on host memory. */
    kiln_status (*reference)(const problem *p, const call *c, sink *out);
    /* Fills in a zeroed public description with a small, legal, awkward problem. */
    void (*sample)(rng *r, void *description);
};

/* One way to solve a problem. */
typedef struct {
    const solver *solver;
    kiln_choice choice;
    int tier;
    _Alignas(8) char config[128]; /* the solver's own struct */
} candidate;

typedef struct proposals proposals;

/* Proposes a candidate; the format gives its settings, which must tell it from the solver's other candidates.
 * One whose workspace is over the limit is dropped. */
void offer(proposals *out, const void *config, size_t config_size, double seconds, size_t workspace, const char *format,
           ...) PRINTF_LIKE(6);
/* Gives a tier to what the solver offers next; it starts at 0. Estimating picks from the lowest tier on offer, so that
 * a layer keeps to a few kernels whatever its sizes, and measuring tries the others too. */
void offer_in_tier(proposals *out, int tier);
/* Says why the solver has nothing to offer. The reason is a string literal. */
void decline(proposals *out, const char *reason);

struct solver {
    const char *name; /* saved tunings use it, so it never changes */
    const family *family;
    device_kind kind;
    /* Never sees f64, or a problem whose outputs are all empty. Empty inputs do come. */
    void (*propose)(const problem *p, proposals *out);
    /* Compiles and precomputes into plan->state, which is `state_size` zeroed bytes. May be NULL. */
    size_t state_size;
    kiln_status (*build)(kiln_plan *plan);
    kiln_status (*run)(const kiln_plan *plan, const call *c);
    /* With KILN_PACKED_WEIGHTS, if build has set plan->packed_bytes. Otherwise the snapshot is a plain copy. */
    kiln_status (*pack)(const kiln_plan *plan, const void *weights, void *packed, void *stream);
    cpu_dots needs; /* on a CPU without these it declines every problem */
    int capability; /* if not 0, likewise on any GPU but NVIDIA's of this one */
    bool only_huge; /* it declines every problem that is small enough for the self-test */
};

struct kiln_plan {
    problem *problem;
    candidate candidate;
    void *state;
    size_t packed_bytes;
    char packed_form[64]; /* with the solver's `pack` and the weights' description, it must fix the packed bytes */
    struct plan_block *blocks;
};

/* Zeroed host memory that lives as long as the plan, or NULL. */
void *plan_alloc(kiln_plan *plan, size_t bytes);

/* Checks `tensor` in place and enters it as operand `index`, with the usual error bound of its type. */
kiln_status problem_add(problem *p, int index, operand_role role, const char *name, kiln_tensor *tensor, size_t arg);
/* Checks the alignment and the reach of a pointer that is not NULL. For one outside the table, make up an operand. */
kiln_status pointer_check(const problem *p, const operand *o, const void *data, void *stream);
/* The bytes of all operands. */
double problem_bytes(const problem *p);
/* For references: the element of an operand that comes `index`-th in row-major order. */
double problem_element(const problem *p, const call *c, int operand_index, i64 index);
/* One line that tells it from any other problem. */
void problem_describe(const problem *p, text *out);

/* Both end with NULL, and come from ops/solvers.def. */
extern const family *const families[];
extern const solver *const solvers[];
