#include "blocks/gpu/map.h"

_Static_assert((int)MAP_OPERANDS == WALK_OPERANDS && (int)MAP_AXES == KILN_MAX_RANK, "map_args must hold any walk");

enum { SQUARE_SIDE = 64, LEAST_SIDE = 4 };

typedef struct {
    int depth;
} config;

static bool repeats_anywhere(const walk *w, int k) {
    for (int i = 0; i < w->rank; i++)
        if (!w->axis[i].stride[k]) return true;
    return false;
}

static bool is_dense(const walk *w, int k) { return !w->crossed && walk_is_dense(w, k); }
static bool is_repeated(const walk *w, int k, int width) {
    return k > 0 && !w->axis[0].stride[k] && w->axis[0].size % width == 0;
}

static bool is_scattered(const walk *w, int k, int width) {
    return !(w->crossed >> k & 1) && !is_dense(w, k) && !is_repeated(w, k, width) && !walk_has_runs(w, k, 0, width);
}

/* An input that repeats is small enough to stay in the cache, so it may be gathered for the sake of wide packs. */
static int pack_width(const problem *p, const walk *w) {
    int width = widest_access(p, w->type[0]);
    for (int k = 0; k < w->operands; k++)
        while (width > 1 && is_scattered(w, k, width) && (w->crossed || !repeats_anywhere(w, k))) width /= 2;
    return width;
}

static int crossed_width(const problem *p, const walk *w) {
    int width = widest_access(p, w->type[0]);
    for (int k = 1; k < w->operands; k++)
        while (w->crossed >> k & 1 && !walk_has_runs(w, k, 1, width)) width /= 2;
    return width;
}

/* A tile is square unless one of its axes is too short for that. */
static i64 tile_columns(const walk *w) {
    i64 shorter = min_of(w->axis[0].size, w->axis[1].size);
    i64 side = power_of_two_above(max_of(LEAST_SIDE, min_of(shorter, SQUARE_SIDE)));
    return shorter == w->axis[0].size ? side : MAP_TILE_ELEMENTS / side;
}

/* Small planes would leave a tile mostly empty, and the cache turns them as well. */
static walk for_gpu(const walk *w) {
    walk fitted = *w;
    if (w->axis[0].size * w->axis[1].size <= MAP_TILE_ELEMENTS / 8) fitted.crossed = 0;
    return fitted;
}

void map_propose(const problem *p, const walk *given, proposals *out) {
    const walk fitted = for_gpu(given), *w = &fitted;
    int width = pack_width(p, w), large_inputs = 0;
    double seconds = LAUNCH_SECONDS + problem_bytes(p) / p->device->gpu.memory_rate;
    if (w->crossed) {
        offer(out, &(config){MAP_TILE_ELEMENTS / MAP_THREADS / width}, sizeof(config), seconds, 0, "tiled");
        return;
    }
    /* Four loads in flight for each thread fill the memory pipe, or eight narrow ones. A problem that leaves units
     * idle does better with more threads. */
    for (int k = 1; k < w->operands; k++) large_inputs += !repeats_anywhere(w, k);
    int usual = (width * type_bytes(w->type[0]) < 8 ? 8 : 4) / (large_inputs > 1 ? 2 : 1);
    bool small = walk_elements(w) < (i64)p->device->units * 4 * MAP_THREADS * width;
    for (int depth = 1; depth <= usual; depth *= 2)
        offer(out, &(config){depth}, sizeof(config), seconds * (depth == (small ? 1 : usual) ? 1 : 1.1), 0, "depth=%d",
              depth);
}

static void prefix_operands(kernel_prefix *prefix, const walk *w, int width) {
    static const char *const types[] = {"elem", "elem1", "elem2", "elem3"};
    u32 dense = 0, repeated = 0, scattered = 0;
    for (int k = 0; k < w->operands; k++) {
        dense |= (u32)is_dense(w, k) << k;
        repeated |= (u32)is_repeated(w, k, width) << k;
        scattered |= (u32)is_scattered(w, k, width) << k;
    }
    for (int k = 0; k < MAP_OPERANDS; k++) prefix_type(prefix, types[k], w->type[k < w->operands ? k : 0]);
    prefix_const(prefix, "OPERANDS", w->operands);
    prefix_const(prefix, "DENSE", dense);
    prefix_const(prefix, "REPEATED", repeated);
    prefix_const(prefix, "SCATTERED", scattered);
    prefix_const(prefix, "CROSSED", w->crossed);
}

static void cut_into_tiles(const problem *p, const walk *w, map_state *s, kernel_prefix *prefix) {
    i64 columns = tile_columns(w);
    s->args.size[0] = divisor_of(ceil_div(s->args.columns, columns));
    s->args.size[1] = divisor_of(ceil_div(s->args.rows, MAP_TILE_ELEMENTS / columns));
    s->shape.shared_bytes = (int)((w->operands - 1) * columns * MAP_TILE_PITCH(columns) * (i64)sizeof(float));
    prefix_const(prefix, "TILE_COLUMNS", columns);
    prefix_const(prefix, "CROSSED_WIDTH", crossed_width(p, w));
}

map_args map_args_of(const walk *w) {
    map_args args = {.elements = walk_elements(w), .columns = w->axis[0].size, .rows = w->axis[1].size};
    for (int i = 0; i < w->rank; i++) {
        args.size[i] = divisor_of(w->axis[i].size);
        memcpy(args.stride[i], w->axis[i].stride, sizeof args.stride[i]);
    }
    return args;
}

static i64 blocks_of(const walk *w, const map_args *args, i64 elements, i64 each) {
    if (!w->crossed) return ceil_div(elements, each);
    return elements / args->columns / args->rows * args->size[0].value * args->size[1].value;
}

/* Dividing in 64 bits would take longer than memory does, so the outermost axis is cut where that lets a launch count
 * in 32. Gives the largest piece. */
static walk cut_into_launches(const walk *w, map_state *s) {
    enum { LEAST_PIECE = 16 }; /* so that every piece is aligned like the first */
    int outer = w->rank - 1;
    if (walk_reach(w) <= NARROW_INDEX_LIMIT || s->needs_offsets || outer < (w->crossed ? 2 : 1)) return *w;
    walk piece = *w;
    i64 *size = &piece.axis[outer].size;
    for (*size = power_of_two_above(*size); walk_reach(&piece) > NARROW_INDEX_LIMIT && *size >= LEAST_PIECE;)
        *size /= 2;
    if (*size < LEAST_PIECE) return *w;
    s->earlier_launches = ceil_div(w->axis[outer].size, *size) - 1;
    s->earlier_elements = walk_elements(&piece);
    s->args.elements -= s->earlier_launches * s->earlier_elements;
    for (int k = 0; k < w->operands; k++) s->advance[k] = *size * w->axis[outer].stride[k] * type_bytes(w->type[k]);
    return piece;
}

kiln_status map_build(kiln_plan *plan, const walk *given, const char *path, kernel_prefix *prefix) {
    const walk fitted = for_gpu(given), *w = &fitted;
    const problem *p = plan->problem;
    map_state *s = plan->state;
    int depth = ((const config *)plan->candidate.config)->depth, width = pack_width(p, w);
    s->args = map_args_of(w);
    s->shape.threads = MAP_THREADS;
    if (w->crossed) cut_into_tiles(p, w, s, prefix);
    walk piece = cut_into_launches(w, s);
    s->shape.blocks = blocks_of(w, &s->args, s->args.elements, (i64)MAP_THREADS * width * depth);
    s->earlier_blocks = blocks_of(w, &s->args, s->earlier_elements, (i64)MAP_THREADS * width * depth);
    prefix_operands(prefix, w, width);
    prefix_index(prefix, walk_reach(&piece) > NARROW_INDEX_LIMIT);
    prefix_const(prefix, "RANK", w->rank);
    prefix_const(prefix, "WIDTH", width);
    prefix_const(prefix, "DEPTH", depth);
    return kernel_get(p->device, path, "map", prefix, &s->kernel);
}

map_args map_args_for_call(const map_state *s, const call *c) {
    map_args args = s->args;
    memcpy(args.data, c->data, sizeof args.data);
    args.alpha = c->alpha, args.beta = c->beta;
    return args;
}

kiln_status map_launch_with(const map_state *s, map_args *args, void *stream) {
    launch_shape earlier = s->shape;
    earlier.blocks = s->earlier_blocks, args->elements = s->earlier_elements;
    for (i64 i = 0; i < s->earlier_launches; i++) {
        TRY(kernel_launch(s->kernel, earlier, args, stream));
        for (int k = 0; k < MAP_OPERANDS; k++)
            if (s->advance[k]) args->data[k] = (char *)args->data[k] + s->advance[k];
    }
    args->elements = s->args.elements;
    return kernel_launch(s->kernel, s->shape, args, stream);
}

kiln_status map_launch(const kiln_plan *plan, const call *c) {
    map_args args = map_args_for_call(plan->state, c);
    return map_launch_with(plan->state, &args, c->stream);
}
