/* Pooling on a GPU: the solvers for small windows (gpu_strips.cu) and for any (gpu_any.cu). */
#include "blocks/gpu/gpu.h"
#include "ops/pooling/gpu_args.h"
#include "ops/pooling/pooling.h"
#include <math.h>

enum { MOST_STRIP_TAPS = 25, MOST_STRIP_STRIDE = 4, MOST_STRIP_FLOATS = 64, THREADS_PER_UNIT = 512 };
enum { STAGED_BYTES = 32000, LONGEST_ROW = 64, MOST_STAGED_BYTES = 49152 };

typedef struct {
    int width;
    int rows; /* of a strip; 0 for any window */
    int team;
    int staged_bytes; /* that a block aims at; 0 if nothing is staged */
} config;

typedef struct {
    const kernel *kernel;
    launch_shape shape;
    pool_args args;
} state;

static bool is_absent(const pool_axis *a) { return a->in == 1 && axis_is_covered(a); }

/* Windows that are whole rows of x, as in global pooling. A staged thread takes each, unless the rows are so long that
 * it could not, or a multiple of 4 long, which would crowd the threads on few banks of shared memory. */
static bool has_short_rows(const pooling_problem *p) {
    const pool_axis *w = &p->axis[AXIS_W];
    return !p->channels_last && axis_is_covered(w) && is_absent(&p->axis[AXIS_H]) && w->in > MOST_STRIP_TAPS &&
           w->in < LONGEST_ROW && w->in % 4;
}

/* A strip runs down the height. If there is none, the outermost axis stands in for it. */
static pool_args args_of(const pooling_problem *p) {
    pool_args args = {0};
    memcpy(args.axis, p->axis, sizeof args.axis);
    if (has_short_rows(p)) args.axis[AXIS_W].stride = args.axis[AXIS_W].window;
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

/* True if the operands are planes without gaps, one after the other. */
static bool is_in_planes(const pooling_problem *p, const pool_args *args) {
    bool dense = !p->channels_last && is_absent(&args->axis[AXIS_N]) && is_absent(&args->axis[AXIS_D]);
    for (int which = 0; which < p->base.operand_count; which++) {
        i64 step = 1;
        for (int k = AXIS_W; k >= AXIS_C; k--) {
            i64 size = which == POOL_X ? args->axis[k].in : args->axis[k].out;
            dense &= size == 1 || args->axis[k].step[which] == step;
            step *= size;
        }
    }
    return dense;
}

/* Gives the bytes of shared memory for a block with so many rows of strips, after count_threads. */
static i64 lay_out_rooms(const pooling_problem *p, config c, pool_args *args, i64 strips) {
    const pool_axis *h = &args->axis[AXIS_H], *w = &args->axis[AXIS_W];
    i64 in_plane = args->count[AXIS_H].value, bytes = 0;
    for (int which = 0; which < p->base.operand_count; which++) {
        bool is_x = which == POOL_X;
        i64 step = c.rows * (is_x ? h->stride : 1), unused = max_of((is_x ? h->in : h->out) - in_plane * step, 0);
        i64 rows = strips * step + ceil_div(strips, in_plane) * unused + (is_x == p->backward ? 0 : h->window);
        args->room[which] = (i32)min_of(bytes, INT32_MAX);
        bytes += round_up(rows * (is_x ? w->in : w->out) * type_bytes(p->base.operands[which].tensor.type) + 16, 16);
    }
    return bytes;
}

/* As many rows of strips as fit the aim while leaving blocks for every unit, cut to whole rounds of the threads. */
static launch_shape stage_strips(const pooling_problem *p, config c, pool_args *args) {
    count_threads(p, c, args);
    i64 columns = args->count[AXIS_W].value, strips = 1;
    args->strips = args->items / columns;
    i64 most = max_of(args->strips / (4 * (i64)p->base.device->units), ceil_div(POOL_THREADS, columns));
    for (i64 more = 2048; more; more /= 2)
        if (strips + more <= most && lay_out_rooms(p, c, args, strips + more) <= c.staged_bytes) strips += more;
    if (strips * columns > POOL_THREADS) strips = max_of(strips * columns / POOL_THREADS * POOL_THREADS / columns, 1);
    args->block_strips = (i32)strips;
    /* A row's end is reached through its step, even if it is alone. */
    for (int which = 0; which < POOL_OPERANDS; which++)
        args->axis[AXIS_H].step[which] = which == POOL_X ? args->axis[AXIS_W].in : args->axis[AXIS_W].out;
    return (launch_shape){ceil_div(args->strips, strips), POOL_THREADS,
                          (int)min_of(lay_out_rooms(p, c, args, strips), INT32_MAX)};
}

static i64 cell_of(const pool_args *args) { return args->axis[AXIS_H].stride * args->axis[AXIS_W].stride; }

/* In rows of y, or backward in cells. */
static i64 height_of(const pooling_problem *p, const pool_args *args) {
    const pool_axis *h = &args->axis[AXIS_H];
    return p->backward ? ceil_div(h->in, h->stride) : h->out;
}

static void propose_staged(const pooling_problem *p, proposals *out) {
    pool_args args = args_of(p);
    i64 height = height_of(p, &args), cell = cell_of(&args);
    if (!is_in_planes(p, &args) || args.axis[AXIS_W].in > MOST_STAGED_BYTES) return;
    for (int rows = 1; rows <= 8 && rows < 2 * height && (rows == 1 || rows * cell <= MOST_STRIP_FLOATS / 2);
         rows *= 2) {
        for (int bytes = STAGED_BYTES; bytes <= MOST_STAGED_BYTES; bytes += 12000) {
            config c = {1, rows, 1, bytes};
            if (stage_strips(p, c, &args).shared_bytes > MOST_STAGED_BYTES) return;
            /* A thread does best with about 16 elements of x to itself. */
            double slowness = (0.9 + 0.05 * fabs(log2((double)(rows * cell) / 16))) * (bytes > STAGED_BYTES ? 1.01 : 1);
            slowness *= (double)round_up(height, rows) / (double)height * idleness(p, c);
            offer(out, &c, sizeof c, LAUNCH_SECONDS + memory_seconds(&p->base) * slowness, 0, "staged=%dK rows=%d",
                  bytes / 1000, rows);
        }
    }
}

static void propose_strips(const problem *base, proposals *out) {
    const pooling_problem *p = as_pooling(base);
    if (suits_strips(p) || has_short_rows(p)) propose_staged(p, out);
    if (!suits_strips(p) || has_short_rows(p)) {
        decline(out, "it takes small windows and strides, with no dilation and no window all in the padding");
        return;
    }
    pool_args args = args_of(p);
    i64 cell = cell_of(&args), height = height_of(p, &args);
    int widest = widest_pack(p);
    for (int width = widest; width >= max_of(widest / 2, 1); width /= 2) {
        for (int rows = 1; rows <= 8 && rows < 2 * height; rows *= 2) {
            if (rows * width * (p->backward ? cell : 2) > MOST_STRIP_FLOATS) break;
            /* A thread does best with about 64 bytes of x to itself, or half that in single elements. */
            double bytes = (double)(rows * width * cell * type_bytes(p->given.x.type));
            double waste = (double)round_up(height, rows) / (double)height;
            double slowness = waste * (1 + 0.1 * fabs(log2(bytes / (width > 1 ? 64 : 32))) + 0.05 * (width < widest) +
                                       0.3 * (width == 1));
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
        double scatter = p->channels_last || p->backward ? 1 : fmax(1, (double)min_of(row, 64) / team / 24);
        double joining = 1 + 4 * (team - 1.0) / (double)row;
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
    bool whole_rows = c.width == 1 && (w->stride == 2 || w->stride == 4) && has_runs(p, POOL_X, AXIS_W, (int)w->stride);
    PREFIX_CONSTS(prefix, {"ROWS", c.rows}, {"WINDOW_H", h->window}, {"WINDOW_W", w->window}, {"STRIDE_H", h->stride},
                  {"STRIDE_D", p->backward ? args->axis[AXIS_D].stride : 1}, {"STRIDE_W", w->stride}, {"PAD_H", h->pad},
                  {"PAD_W", w->pad}, {"RUN", p->backward && whole_rows ? w->stride : c.width});
}

/* True for an average none of whose windows passes the places that it counts. */
static bool has_one_divisor(const pooling_problem *p) {
    bool padded = p->given.mode == KILN_POOL_AVERAGE_PADDED, same = padded || p->given.mode == KILN_POOL_AVERAGE;
    for (const pool_axis *a = &p->axis[AXIS_D]; a < p->axis + POOL_AXES; a++) {
        i64 last = (a->out - 1) * a->stride - a->pad + (a->window - 1) * a->dilation;
        same &= padded ? last < a->padded_end : !a->pad && last < a->in;
    }
    return same;
}

static kiln_status build(kiln_plan *plan) {
    const pooling_problem *p = as_pooling(plan->problem);
    state *s = plan->state;
    config c = *(const config *)plan->candidate.config;
    s->args = args_of(p);
    s->shape = (launch_shape){ceil_div(count_threads(p, c, &s->args), POOL_THREADS), POOL_THREADS, 0};
    if (c.staged_bytes) s->shape = stage_strips(p, c, &s->args);
    u32 index_type = p->given.indices.type, mode = has_one_divisor(p) ? KILN_POOL_SUM : p->given.mode;
    s->args.share = has_one_divisor(p) ? (float)(1 / pooling_taps(p)) : 1;
    bool dilated = p->axis[AXIS_D].dilation > 1 || p->axis[AXIS_H].dilation > 1 || p->axis[AXIS_W].dilation > 1;
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "elem", p->given.x.type);
    prefix_index(&prefix, needs_wide_index(p));
    PREFIX_CONSTS(&prefix, {"BACKWARD", p->backward}, {"MODE", mode}, {"WIDTH", c.width}, {"TEAM", c.team},
                  {"CHANNELS_LAST", p->channels_last}, {"HAS_DEPTH", !is_absent(&p->axis[AXIS_D])},
                  {"INDEX_BYTES", type_bytes(index_type)}, {"IN_IMAGE", index_type && p->in_image},
                  {"PACKED_INDICES", has_runs(p, POOL_INDICES, AXIS_C, c.width)}, {"DILATED", dilated},
                  {"STAGED", c.staged_bytes > 0});
    if (c.staged_bytes)
        text_printf(&prefix.lines, "typedef u%d index_elem;\n", 8 * (int)max_of(type_bytes(index_type), 1));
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
