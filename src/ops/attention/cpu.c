/* Attention and GQA on a CPU: choosing a tiling, and giving each thread its memory. */
#include "ops/attention/cpu.h"

#include "blocks/cpu/box.h"
#include "blocks/cpu/product.h"
#include "blocks/cpu/tasks.h"
#include <math.h>
#include <omp.h>

enum { MOST_THIN_ROWS = 16, MOST_BLOCK_ROWS = 1024, KEYS_FOR_A_SPLIT = 256, TASKS_FOR_A_THREAD = 4 };
static const double FLOPS_FOR_A_THREAD = 1.5e5;
/* Bringing a key into a tile costs as much as its products with this many rows. */
static const double LOADING_ROWS = 16;

/* ---- Memory ---- */

/* Changes the sizes of the buffers, from those for products in f32. */
static void size_for_words(const attention_problem *p, const attention_tiling *t, i64 floats[BUFFERS]) {
    i64 head = padded_words(p->head_size), value = padded_words(p->value_size), keys = t->keys, rows = t->rows;
    floats[TILE_K_T] = keys * head;
    floats[WORDS_Q] = rows * pitch_of(head);
    floats[WORDS_PANEL] = WORD_ROWS * pitch_of(keys / 2);
    floats[WORDS_PAGES] = p->page_size ? keys * max_of(head, value) : 0;
    if (!p->rule.generating) floats[ROWS_Q] = 0;
    floats[TILE_K] /= 2, floats[TILE_V] /= 2;
    if (!p->backward) return;
    floats[TILE_V_T] = keys * value;
    floats[WORDS_DO] = rows * pitch_of(value);
    floats[WORDS_Q_T] = rows * head, floats[WORDS_DO_T] = rows * value;
    floats[PAIRS_P] = floats[PAIRS_DS] = rows / 2 * pitch_of(keys);
    floats[SUMS_T] = 2 * max_of(head, value) * pitch_of(keys);
}

/* Where each buffer starts, and at [BUFFERS] where the last ends. */
static void lay_out(const attention_problem *p, const attention_tiling *t, i64 start[BUFFERS + 1]) {
    i64 head = pitch_of(p->head_size), value = pitch_of(p->value_size), keys = pitch_of(t->keys);
    i64 rows = round_up(t->rows, THIN_ROWS), panel = round_up(t->panel, THIN_ROWS);
    bool forward = !p->backward;
    i64 floats[BUFFERS] = {
        [ROWS_INFO] = rows * (i64)(sizeof(block_row) / sizeof(float)),
        [ROWS_Q] = rows * head,
        [ROWS_O] = rows * value,
        [ROWS_SUMS] = forward ? rows * 16 : 0,
        [ROWS_DQ] = forward ? 0 : rows * max_of(head, value), /* it holds o for a moment */
        [TILE_K] = forward && !t->thin ? 0 : t->keys * head,
        [TILE_K_T] = t->thin ? 0 : p->head_size * keys,
        [TILE_V] = forward ? t->keys * value : 0,
        [TILE_V_T] = forward ? 0 : p->value_size * keys,
        [TILE_DK] = forward ? 0 : t->keys * head,
        [TILE_DV] = forward ? 0 : t->keys * value,
        [PANEL_P] = panel * keys,
        [PANEL_DS] = forward ? 0 : panel * keys,
        [DBIAS_SUMS] = attention_has(p, ATTN_DBIAS) ? 2 * rows * t->keys : 0,
    };
    if (t->dots) size_for_words(p, t, floats);
    start[0] = 0;
    for (int i = 0; i < BUFFERS; i++) start[i + 1] = start[i] + round_up(floats[i], 16);
}

static i64 scratch_floats(const attention_problem *p, const attention_tiling *t) {
    i64 start[BUFFERS + 1];
    lay_out(p, t, start);
    return start[BUFFERS];
}

static i64 shared_floats(const attention_problem *p, const attention_tiling *t) {
    i64 groups = p->batch * p->kv_heads;
    if (t->splits > 1) return groups * group_rows(p) * t->splits * partial_floats(p);
    bool sums = p->backward && !t->two_sweeps && group_blocks(p, t->rows) > 1;
    if (!sums || attention_tensor(p, ATTN_DK)->type == KILN_F32) return 0;
    return groups * p->rule.keys * (p->head_size + p->value_size);
}

/* The workspace holds the threads' scratch memory and then the shared memory, each unless the stack does. */
static i64 scratch_in_workspace(const attention_problem *p, const attention_tiling *t) {
    i64 floats = scratch_floats(p, t);
    return floats > STACK_SCRATCH_FLOATS ? floats * t->threads : 0;
}

static size_t workspace_bytes(const attention_problem *p, const attention_tiling *t) {
    i64 shared = shared_floats(p, t);
    return (size_t)(scratch_in_workspace(p, t) + (shared > STACK_SHARED_FLOATS ? shared : 0)) * sizeof(float);
}

/* ---- Tilings ---- */

static i64 tasks_of(const attention_problem *p, const attention_tiling *t) {
    return p->batch * p->kv_heads * group_blocks(p, t->rows) * t->splits;
}

static bool fills_threads(const attention_problem *p, const attention_tiling *t) {
    i64 tasks = tasks_of(p, t);
    return tasks % t->threads == 0 || tasks >= (i64)TASKS_FOR_A_THREAD * t->threads;
}

static void set_rows(const attention_problem *p, attention_tiling *t, i64 most) {
    t->rows = (i32)even_block(group_rows(p), most, t->thin ? THIN_ROWS : t->dots ? WORD_ROWS : 6);
    i64 panel = p->backward ? 96 : 48;
    t->panel = t->thin ? t->rows : t->dots ? WORD_ROWS : (i32)even_block(t->rows, panel, 6);
}

static i32 threads_for(const attention_problem *p) {
    double work = p->base.flops * (1 + LOADING_ROWS / (double)max_of(group_rows(p), 1));
    /* For a team of any other size OpenMP would end some threads, and start them again for the next call. */
    i64 all = min_of(p->base.threads, MOST_THREADS);
    return work < FLOPS_FOR_A_THREAD * (1 + (double)all / 4) ? 1 : (i32)all;
}

/* The time of a flop, against that of the micro-kernel in f32. The softmax stays, however fast the products are. */
static double flop_cost(const attention_problem *p, const attention_tiling *t) {
    if (t->thin) return 1.2 + LOADING_ROWS / 2 / t->rows;
    /* The blocks of a group hand the sums of dk and dv on, often to another core. */
    double loading = p->backward && group_blocks(p, t->rows) > 1 ? 2 * LOADING_ROWS : LOADING_ROWS;
    if (!t->dots) return 1 + loading / t->rows + 8.0 / t->keys;
    double rows = (double)max_of(min_of(t->rows, group_rows(p)), 1), sizes = (double)(p->head_size + p->value_size + 1);
    return dot_cost(t->dots) * (double)round_up((i64)rows, t->dots->rows) / rows + 8 / sizes + loading * 0.75 / rows;
}

static double seconds_of(const attention_problem *p, const attention_tiling *t) {
    double tasks = (double)max_of(tasks_of(p, t), 1), turns = ceil(tasks / t->threads);
    double work = (p->base.flops + 1e4 * tasks) * flop_cost(p, t) * (t->two_sweeps ? 1.6 : 1);
    /* Blocks under a causal mask differ in length, and the short ones come last and fill the gaps. */
    bool uneven = p->rule.after < p->rule.keys && group_blocks(p, t->rows) > 1 && tasks > t->threads;
    double share = (uneven ? tasks / t->threads + 0.3 : turns) / tasks;
    return work * share / ISA_PICK(p->base.device, product_kernel)->flops;
}

/* The blocks that should be fastest among those that fit in so much memory. `t` comes with the smallest. */
static attention_tiling with_best_rows(const attention_problem *p, attention_tiling t, i64 floats) {
    attention_tiling best = t;
    for (i64 most = MOST_BLOCK_ROWS, least = t.rows; most > least; most = t.rows - max_of(t.rows / 16, least)) {
        set_rows(p, &t, most);
        if (scratch_floats(p, &t) <= floats && seconds_of(p, &t) < seconds_of(p, &best)) best = t;
    }
    return best;
}

static attention_tiling fitted(const attention_problem *p, bool thin, i64 floats) {
    attention_tiling t = {.splits = 1, .threads = threads_for(p), .thin = thin};
    i64 keys = thin || p->backward || p->head_size + p->value_size > 512 ? 64 : 128;
    for (;; keys /= 2) { /* the tile may have half of the memory */
        t.keys = (i32)min_of(keys, round_up(max_of(p->rule.keys, 1), 16));
        set_rows(p, &t, thin ? MOST_THIN_ROWS : 6);
        if (keys == 16 || scratch_floats(p, &t) <= floats / 2) break;
    }
    if (thin) return t;
    return with_best_rows(p, t, floats);
}

static attention_tiling fitted_for_dots(const attention_problem *p, const dot_unit *unit, i64 floats) {
    attention_tiling t = {.splits = 1, .threads = threads_for(p), .dots = unit};
    i64 keys = p->backward || p->head_size + p->value_size > 512 ? 128 : MOST_TILE_KEYS;
    t.keys = (i32)even_block(p->rule.keys, keys, WORD_ROWS);
    set_rows(p, &t, WORD_ROWS);
    return with_best_rows(p, t, floats);
}

static void offer_tiling(const attention_problem *p, const attention_tiling *t, proposals *out) {
    const char *kind = t->thin ? "thin" : t->two_sweeps ? "two_sweeps" : "tiled";
    offer(out, t, sizeof *t, seconds_of(p, t), workspace_bytes(p, t), "%s%s%s rows=%d keys=%d splits=%d",
          t->dots ? t->dots->name : "", t->dots ? " " : "", kind, t->rows, t->keys, t->splits);
}

static void offer_variants(const attention_problem *p, attention_tiling t, proposals *out) {
    offer_tiling(p, &t, out);
    if (p->backward) {
        t.two_sweeps = true;
        if (group_blocks(p, t.rows) > 1) offer_tiling(p, &t, out);
        return;
    }
    i64 keys = min_of(p->rule.keys, (i64)p->rule.before + p->rule.after + t.rows);
    while (!fills_threads(p, &t) && (i64)(t.splits + 1) * KEYS_FOR_A_SPLIT <= keys) t.splits++;
    if (t.splits > 1) offer_tiling(p, &t, out);
}

static void propose(const problem *base, proposals *out) {
    const attention_problem *p = as_attention(base);
    if (!p->backward && group_rows(p) <= MOST_THIN_ROWS) offer_variants(p, fitted(p, true, STACK_SCRATCH_FLOATS), out);
    i64 cached = max_of(base->device->cpu.l2_bytes / (i64)sizeof(float) * 5 / 8, STACK_SCRATCH_FLOATS);
    /* Wide heads would leave too few rows in the cache. A row is read only once for each tile, so it may come from
     * afar. */
    i64 roomy = max_of(cached, MOST_BLOCK_ROWS * (p->head_size + p->value_size));
    attention_tiling large = fitted(p, false, roomy), small = fitted(p, false, STACK_SCRATCH_FLOATS);
    offer_variants(p, small, out);
    if (large.rows != small.rows || large.keys != small.keys) offer_variants(p, large, out);
    const dot_unit *unit = p->scaled ? NULL : dot_unit_of(base->device, p->type);
    if (unit && p->head_size && p->value_size) offer_variants(p, fitted_for_dots(p, unit, roomy), out);
}

/* ---- Running ---- */

static void work_in(worker w, float *scratch) {
    i64 start[BUFFERS + 1];
    lay_out(w.p, &w.tiling, start);
    for (int i = 0; i < BUFFERS; i++) w.buffer[i] = scratch + start[i];
    lookahead ahead;
    lookahead_clear(w.ahead = &ahead);
    const kiln_device *device = w.p->base.device;
    (w.p->backward ? ISA_PICK(device, attention_backward) : ISA_PICK(device, attention_forward))(&w);
    if (w.tiling.dots) w.tiling.dots->rest();
    for (int i = ATTN_AMAX_S; w.p->scaled && i < ATTN_OPERANDS; i++) {
        float *amax = w.c->data[i];
        if (!amax || !w.amax[i]) continue;
#pragma omp critical(attention_amax)
        if (w.amax[i] > f32_bits(*amax)) *amax = f32_from_bits(w.amax[i]);
    }
}

__attribute__((noinline)) static void work_on_stack(const worker *w) {
    _Alignas(64) float scratch[STACK_SCRATCH_FLOATS];
    work_in(*w, scratch);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const attention_problem *p = as_attention(plan->problem);
    const attention_tiling *t = (const attention_tiling *)plan->candidate.config;
    float shared[STACK_SHARED_FLOATS], *workspace = (float *)c->workspace;
    struct progress markers[MOST_THREADS];
    for (int i = 0; p->backward && i < t->threads; i++) atomic_init(&markers[i].reached, 0);
    for (int i = ATTN_AMAX_S; p->scaled && i < ATTN_OPERANDS; i++)
        if (p->base.operands[i].role == OUTPUT && c->data[i]) *(float *)c->data[i] = 0;
    i64 scratch = scratch_in_workspace(p, t);
    task_queue queue = {p->backward ? p->batch * p->kv_heads : tasks_of(p, t)};
    worker w = {.p = p,
                .c = c,
                .tiling = *t,
                .head_pitch = pitch_of(p->head_size),
                .value_pitch = pitch_of(p->value_size),
                .key_pitch = pitch_of(t->keys),
                .words = t->dots ? DOTS_ADDRESS(attention_word_steps) : NULL,
                .score_gain = 1,
                .dropout = attention_dropout(p, c),
                .shared = shared_floats(p, t) > STACK_SHARED_FLOATS ? workspace + scratch : shared,
                .queue = &queue,
                .markers = markers};
#pragma omp parallel num_threads(threads_up_to(t->threads))
    {
        if (scratch) work_in(w, workspace + scratch / t->threads * omp_get_thread_num());
        else work_on_stack(&w);
    }
    return KILN_OK;
}

const solver attention_cpu = {
    .name = "attention.cpu", .family = &attention_family, .kind = DEVICE_CPU, .propose = propose, .run = run};
const solver gqa_cpu = {.name = "gqa.cpu", .family = &gqa_family, .kind = DEVICE_CPU, .propose = propose, .run = run};
