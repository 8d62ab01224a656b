/* Batch normalisation on a GPU: choosing a reduction's grid, and the launches that go over it. */
#include "blocks/gpu/reduce_grid.h"
#include "ops/batch_norm/batch_norm.h"
#include "ops/batch_norm/gpu_args.h"
#include <math.h>

/* A pack along the features needs registers and shared memory for each of them. */
enum { WIDEST_KEPT_PACK = 4, DEEPEST = 8, MOST_KEPT_THREADS = 512, LEAST_ROW = 512 };
enum { WHOLE_RUN = 64, MOST_FOLDED = 4096 };

typedef struct {
    i64 parts;
    bool spread;
    int fold; /* neighbouring rows of features that make one row of columns; 0 if they are left as they are */
} config;

typedef struct {
    const kernel *normalise, *settle;
    launch_shape shape, settle_shape;
    norm_args args;
    size_t settled_offset; /* in the workspace, after the partial sums */
} state;

static bool has_sums(const batch_norm_problem *p) { return p->measures || p->backward; }

/* True if axis 1 of the walk goes on where axis 0 ends, in all but the parameters. */
static bool rows_follow(const batch_norm_problem *p) {
    const walk_axis *axis = p->walk.axis;
    bool follow = true;
    for (int k = NORM_X; k <= NORM_DY; k++) follow &= axis[1].stride[k] == axis[0].stride[k] * axis[0].size;
    return follow;
}

/* Small channels-first planes have short rows, and often odd ones. Where they follow each other, the walk can instead
 * keep every place in a sample, as a column of its own. */
static bool can_spread(const batch_norm_problem *p) {
    return p->kept == 2 && p->walk.axis[0].size > 0 && p->walk.axis[0].size < LEAST_ROW && rows_follow(p);
}

/* Channels-last, a row of features is often no whole number of a wave's packs, but a few rows together are. */
static int fold_of(const batch_norm_problem *p) {
    const walk_axis *axis = p->walk.axis;
    bool follow = p->kept == 1 && axis[1].size > 0 && rows_follow(p);
    int fold = 1;
    while (follow && axis[0].size * fold % WHOLE_RUN && axis[1].size % (2 * fold) == 0 &&
           axis[0].size * fold < MOST_FOLDED)
        fold *= 2;
    return fold > 1 ? fold : 0;
}

/* How many columns make one feature. */
static i64 copies_of(const batch_norm_problem *p, config c) {
    return c.spread ? p->walk.axis[0].size : max_of(c.fold, 1);
}

static walk walk_for(const batch_norm_problem *p, config c) {
    walk w = p->walk;
    if (c.fold) {
        w.axis[0].size *= c.fold, w.axis[1].size /= c.fold;
        for (int k = NORM_X; k <= NORM_DY; k++) w.axis[1].stride[k] *= c.fold;
    }
    if (!c.spread) return w;
    w.axis[0].size *= w.axis[1].size, w.axis[0].stride[NORM_SCALE] = 1;
    memmove(&w.axis[1], &w.axis[2], (size_t)(--w.rank - 1) * sizeof w.axis[0]);
    return w;
}

static int shared_bytes(const reduce_layout *l) {
    int sums = l->inner_summed ? 1 : l->width;
    return sums * (reduce_threads(l) * (int)sizeof(feature_sums) + (int)l->kept_lanes * (int)sizeof(feature));
}

static int most_threads(bool inner_summed) { return inner_summed ? REDUCE_MOST_THREADS : MOST_KEPT_THREADS; }

static reduce_layout layout_for(const batch_norm_problem *p, config c) {
    walk w = walk_for(p, c);
    bool inner_summed = !w.axis[0].stride[NORM_SCALE], in_parts = c.parts > 1 || c.spread || c.fold;
    int widest = inner_summed ? INT32_MAX : WIDEST_KEPT_PACK, batch = REDUCE_BATCH_BYTES / type_bytes(w.type[NORM_X]);
    reduce_needs needs = {NORM_SCALE, widest, DEEPEST, batch, most_threads(inner_summed), in_parts};
    reduce_layout l = reduce_layout_for(&p->base, &w, needs);
    needs.most_threads /= 2;
    if (shared_bytes(&l) > p->base.device->gpu.shared_bytes) l = reduce_layout_for(&p->base, &w, needs);
    /* Fitting the depth to the terms would make a kernel for each few sizes. */
    l.depth = (int)min_of(DEEPEST, batch / l.width);
    return l;
}

static size_t partial_bytes(const batch_norm_problem *p, config c) {
    if (!has_sums(p) || (c.parts == 1 && !c.spread && !c.fold)) return 0;
    return (size_t)(p->features * copies_of(p, c) * c.parts) * sizeof(feature_sums);
}

/* Memory comes in pieces of 64 bytes, and the cache keeps the rest of one only while the tensor is small. */
static double short_row_waste(const batch_norm_problem *p) {
    static const double CACHED_BYTES = 32e6;
    double row_bytes = (double)(p->walk.axis[0].size * type_bytes(p->walk.type[NORM_X]));
    return problem_bytes(&p->base) > CACHED_BYTES ? fmax(1, 64 / row_bytes) : 1;
}

static void propose_one(const batch_norm_problem *p, config c, proposals *out) {
    reduce_layout l = layout_for(p, c);
    size_t partials = partial_bytes(p, c);
    int reductions = p->measures + p->backward, passes = 2 + p->measures + 3 * p->backward;
    /* A narrow pack costs as many instructions as a wide one. */
    double narrowness = l.pack_bytes < 8 ? 1 + 2.0 / l.pack_bytes : l.inner_summed && l.pack_bytes < 16 ? 1.25 : 1;
    double pass = (reduce_seconds(&p->base, &l, c.parts) - LAUNCH_SECONDS) * narrowness;
    if (!c.fold && fold_of(p)) pass *= 1.2;
    if (!c.spread && can_spread(p)) pass *= short_row_waste(p);
    /* The last blocks leave the GPU half idle, and more so the longer that each runs. */
    pass *= 1 + 0.5 * fmin(1, (double)p->base.device->units / (double)(l.groups * c.parts));
    double settling = 2 * LAUNCH_SECONDS + 2 * (double)partials / p->base.device->gpu.memory_rate;
    const char *way = c.spread ? " spread" : c.fold ? " folded" : "";
    offer(out, &c, sizeof c, LAUNCH_SECONDS + passes * pass + (partials ? reductions * settling : 0),
          partials ? partials + (size_t)p->features * sizeof(feature) : 0, "parts=%d%s", (int)c.parts, way);
}

static void propose(const problem *base, proposals *out) {
    const batch_norm_problem *p = as_batch_norm(base);
    const config ways[] = {{1}, {1, can_spread(p), fold_of(p)}};
    for (int i = 0; i <= (ways[1].spread || ways[1].fold); i++) {
        config c = ways[i];
        reduce_layout cut = layout_for(p, (config){2, c.spread, c.fold});
        propose_one(p, c, out);
        for (int blocks = 2; blocks <= 16; blocks *= 2) {
            i64 last = c.parts;
            c.parts = max_of(reduce_parts(base, &cut, blocks), last);
            if (c.parts > last) propose_one(p, c, out);
        }
    }
}

static void list_features(const batch_norm_problem *p, norm_args *args) {
    args->features.count = p->features;
    for (int i = 0; i < p->walk.rank; i++) {
        if (!(p->kept >> i & 1)) continue;
        args->features.size[args->feature_rank] = divisor_of(p->walk.axis[i].size);
        args->features.stride[NORM_SCALE][args->feature_rank++] = p->walk.axis[i].stride[NORM_SCALE];
    }
}

static kiln_status build(kiln_plan *plan) {
    const batch_norm_problem *p = as_batch_norm(plan->problem);
    state *s = plan->state;
    config c = *(const config *)plan->candidate.config;
    walk w = walk_for(p, c);
    reduce_layout l = layout_for(p, c);
    kernel_prefix prefix = {0};
    s->args = (norm_args){.grid = reduce_grid_of(&w, &l, c.parts, &prefix),
                          .spread = divisor_of(copies_of(p, c)),
                          .period = divisor_of(p->features),
                          .folded = c.fold > 0,
                          .parts = c.parts};
    list_features(p, &s->args);
    s->shape = (launch_shape){l.groups * c.parts, reduce_threads(&l), shared_bytes(&l)};
    prefix_type(&prefix, "elem", w.type[NORM_X]);
    PREFIX_CONSTS(&prefix, {"MEASURES", p->measures}, {"BACKWARD", p->backward}, {"INFERENCE", p->inference},
                  {"CLAMPS", p->function.mode != KILN_IDENTITY}, {"MOST_THREADS", most_threads(l.inner_summed)});
    TRY(kernel_get(p->base.device, "ops/batch_norm/gpu.cu", "normalise", &prefix, &s->normalise));

    s->settled_offset = partial_bytes(p, c);
    if (!s->settled_offset) return KILN_OK;
    i64 lanes = min_of(SETTLE_THREADS, power_of_two_above(s->args.spread.value * c.parts / 4));
    s->args.settle_shift = __builtin_ctzll((u64)lanes);
    s->settle_shape = (launch_shape){ceil_div(p->features * lanes, SETTLE_THREADS), SETTLE_THREADS,
                                     SETTLE_THREADS * sizeof(feature_sums)};
    return kernel_get(p->base.device, "ops/batch_norm/gpu_settle.cu", "settle", &(kernel_prefix){0}, &s->settle);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const batch_norm_problem *p = as_batch_norm(plan->problem);
    const state *s = plan->state;
    norm_args args = s->args;
    args.call = norm_call_of(p, c);
    int reductions = (p->measures ? STEP_MEASURE : 0) | (p->backward ? STEP_GRADIENTS : 0);
    for (args.steps = STEP_MEASURE; s->settle && args.steps < STEP_WRITE; args.steps *= 2) {
        if (!(reductions & args.steps)) continue;
        args.partials = (feature_sums *)c->workspace, args.settled = (feature *)(c->workspace + s->settled_offset);
        TRY(kernel_launch(s->normalise, s->shape, &args, c->stream));
        TRY(kernel_launch(s->settle, s->settle_shape, &args, c->stream));
        args.are_settled = true;
    }
    args.steps = STEP_WRITE | (s->settle ? 0 : reductions);
    return kernel_launch(s->normalise, s->shape, &args, c->stream);
}

const solver batch_norm_gpu = {.name = "batch_norm.gpu",
                               .family = &batch_norm_family,
                               .kind = DEVICE_GPU,
                               .propose = propose,
                               .state_size = sizeof(state),
                               .build = build,
                               .run = run};
