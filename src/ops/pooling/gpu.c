/* Pooling on a GPU: the solvers for small windows (gpu_strips.cu) and for any (gpu_any.cu). */
#include "blocks/gpu/gpu.h"
#include "ops/pooling/gpu_args.h"
#include "ops/pooling/pooling.h"
#include <math.h>

enum { MOST_STRIP_TAPS = 25, MOST_STRIP_STRIDE = 4, MOST_STRIP_FLOATS = 64, THREADS_PER_UNIT = 512 };

typedef struct {
    int width;
    int rows; /* of a strip; 0 for any window */
    int team;
} config;

typedef struct {
    const kernel *kernel;
    launch_shape shape;
    pool_args args;
} state;

static bool is_absent(const pool_axis *a) { return a->in == 1 && axis_is_covered(a); }

/* A strip runs down the height. If there is none, the outermost axis stands in for it. */
static pool_args args_of(const pooling_problem *p) {
    pool_args args = {0};
    memcpy(args.axis, p->axis, sizeof args.axis);
    int outer = p->channels_last ? AXIS_N : AXIS_C;
    if (is_absent(&p->axis[AXIS_H])) args.axis[AXIS_H] = p->axis[outer], args.axis[outer] = p->axis[AXIS_H];
    return args;
}

/* True if an axis falls into aligned runs of `width` neighbours in an operand's memory. */
static bool has_runs(const pooling_problem *p, int which, int axis, int width) {
    bool runs = p->axis[axis].step[which] == 1 && p->axis[axis].in % width == 0 && !(p->base.flags & KILN_UNALIGNED);
    for (int k = 0; k < POOL_AXES; k++) runs &= k == axis || p->axis[k].step[which] % width == 0;
    return runs || width == 1;
}

static int widest_pack(const pooling_problem *p) {
    int width = p->channels_last ? widest_access(&p->base, p->given.x.type) : 1;
    while (!has_runs(p, POOL_X, AXIS_C, width) || !has_runs(p, POOL_Y, AXIS_C, width)) width /= 2;
    return width;
}

static i64 count_threads(const pooling_problem *p, config c, pool_args *args) {
    args->items = 1;
    for (int k = 0; k < POOL_AXES; k++) {
        const pool_axis *a = &args->axis[k];
        i64 count = !p->backward ? a->out : c.rows && k >= AXIS_H ? ceil_div(a->in, a->stride) : a->in;
        count = ceil_div(count, k == AXIS_C ? c.width : k == AXIS_H && c.rows ? c.rows : 1);
        args->count[k] = divisor_of(count);
        args->items *= count;
    }
    return args->items * c.team;
}

static double memory_seconds(const problem *p) { return problem_bytes(p) / p->device->gpu.memory_rate; }

/* How many times longer the work takes for want of threads. */
static double idleness(const pooling_problem *p, config c) {
    pool_args args = args_of(p);
    return fmax(1, (double)p->base.device->units * THREADS_PER_UNIT / (double)count_threads(p, c, &args));
}

static bool suits_strips(const pooling_problem *p) {
    bool suits = p->axis[AXIS_H].window * p->axis[AXIS_W].window <= MOST_STRIP_TAPS;
    for (int k = AXIS_D; k < POOL_AXES; k++) {
        const pool_axis *a = &p->axis[k];
        suits &= a->dilation == 1 && a->in > 0 && a->pad < a->window && (a->out - 1) * a->stride - a->pad < a->in;
        suits &= k == AXIS_D || a->stride <= MOST_STRIP_STRIDE;
    }
    return suits;
}

static void propose_strips(const problem *base, proposals *out) {
    const pooling_problem *p = as_pooling(base);
    if (!suits_strips(p)) {
        decline(out, "it takes small windows and strides, with no dilation and no window all in the padding");
        return;
    }
    pool_args args = args_of(p);
    i64 cell = args.axis[AXIS_H].stride * args.axis[AXIS_W].stride,
        height = p->backward ? ceil_div(args.axis[AXIS_H].in, args.axis[AXIS_H].stride) : args.axis[AXIS_H].out;
    int widest = widest_pack(p);
    for (int width = widest; width >= max_of(widest / 2, 1); width /= 2) {
        for (int rows = 1; rows <= 8 && rows < 2 * height; rows *= 2) {
            if (rows * width * (p->backward ? cell : 2) > MOST_STRIP_FLOATS) break;
            /* A thread does best with about 64 bytes of x to itself. */
            double bytes = (double)(rows * width * cell * type_bytes(p->given.x.type));
            double waste = (double)round_up(height, rows) / (double)height;
            double slowness = waste * (1 + 0.1 * fabs(log2(bytes / 64)) + 0.05 * (width < widest));
            config c = {width, rows, 1};
            offer(out, &c, sizeof c, LAUNCH_SECONDS + memory_seconds(base) * slowness * idleness(p, c), 0,
                  "width=%d rows=%d", width, rows);
        }
    }
}

static void propose_any(const problem *base, proposals *out) {
    const pooling_problem *p = as_pooling(base);
    i64 row = p->axis[AXIS_W].window, most = p->backward ? 1 : min_of(base->device->gpu.wave, row / 2);
    for (int team = 1; team == 1 || team <= most; team *= 2) {
        config c = {widest_pack(p), 0, team};
        /* Channels-first, lone threads read a window apart from each other. */
        double scatter = p->channels_last || p->backward ? 1 : fmax(1, (double)min_of(row, 64) / team / 8);
        double joining = 1 + (team - 1.0) / (double)row;
        offer(out, &c, sizeof c, LAUNCH_SECONDS + 2 * memory_seconds(base) * scatter * joining * idleness(p, c), 0,
              "team=%d", team);
    }
}

static bool needs_wide_index(const pooling_problem *p) {
    i64 reach = 0;
    for (int i = 0; i < POOL_OPERANDS; i++) {
        const kiln_tensor *t = &p->base.operands[i].tensor;
        reach = max_of(reach, max_of(tensor_span(t), tensor_elements(t)));
    }
    for (int k = AXIS_D; k < POOL_AXES; k++) {
        const pool_axis *a = &p->axis[k];
        reach = max_of(reach, a->padded_end + a->pad + 2 * (a->stride + a->dilation));
    }
    return reach > NARROW_INDEX_LIMIT;
}

static void prefix_strips(kernel_prefix *prefix, const pooling_problem *p, config c, const pool_args *args) {
    const pool_axis *h = &args->axis[AXIS_H], *w = &args->axis[AXIS_W];
    bool whole_rows = c.width == 1 && w->stride != 3 && has_runs(p, POOL_X, AXIS_W, (int)w->stride);
    PREFIX_CONSTS(prefix, {"ROWS", c.rows}, {"WINDOW_H", h->window}, {"WINDOW_W", w->window}, {"STRIDE_H", h->stride},
                  {"STRIDE_W", w->stride}, {"PAD_H", h->pad}, {"PAD_W", w->pad},
                  {"RUN", p->backward && whole_rows ? w->stride : c.width});
}

static kiln_status build(kiln_plan *plan) {
    const pooling_problem *p = as_pooling(plan->problem);
    state *s = plan->state;
    config c = *(const config *)plan->candidate.config;
    s->args = args_of(p);
    s->shape = (launch_shape){ceil_div(count_threads(p, c, &s->args), POOL_THREADS), POOL_THREADS, 0};
    u32 index_type = p->given.indices.type;
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "elem", p->given.x.type);
    prefix_index(&prefix, needs_wide_index(p));
    PREFIX_CONSTS(&prefix, {"BACKWARD", p->backward}, {"MODE", p->given.mode}, {"WIDTH", c.width}, {"TEAM", c.team},
                  {"CHANNELS_LAST", p->channels_last}, {"HAS_DEPTH", !is_absent(&p->axis[AXIS_D])},
                  {"INDEX_BYTES", type_bytes(index_type)}, {"IN_IMAGE", index_type && p->in_image},
                  {"PACKED_INDICES", has_runs(p, POOL_INDICES, AXIS_C, c.width)});
    if (c.rows) prefix_strips(&prefix, p, c, &s->args);
    return kernel_get(p->base.device, c.rows ? "ops/pooling/gpu_strips.cu" : "ops/pooling/gpu_any.cu", "pool", &prefix,
                      &s->kernel);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const state *s = plan->state;
    pool_args args = s->args;
    memcpy(args.data, c->data, sizeof args.data);
    args.alpha = c->alpha, args.beta = c->beta;
    return kernel_launch(s->kernel, s->shape, &args, c->stream);
}

#define POOLING_SOLVER(text, proposer)                                                                                 \
    {                                                                                                                  \
        .name = (text), .family = &pooling_family, .kind = DEVICE_GPU, .propose = (proposer),                          \
        .state_size = sizeof(state), .build = build, .run = run                                                        \
    }

const solver pooling_gpu_strips = POOLING_SOLVER("pooling.strips", propose_strips);
const solver pooling_gpu_any = POOLING_SOLVER("pooling.any", propose_any);
