/* Random attention and GQA problems for the self-test: small, legal, and drawn to the edges of tiles. */
#include "ops/attention/attention.h"

#include "ops/attention/form.h"
#include <math.h>

enum { MOST_WORK = 5000000 }; /* scores times head size */

typedef struct {
    i64 batch, heads, kv_heads, queries, keys, head_size, value_size;
    bool awkward; /* strides in any order */
} sizes;

static i64 sample_head_size(rng *r) {
    return random_one_in(r, 4) ? random_between(r, 1, 100) : RANDOM_PICK(r, 16, 32, 40, 64, 64, 96, 128, 128, 256, 512);
}

static i64 sample_length(rng *r) {
    return random_one_in(r, 3) ? RANDOM_PICK(r, 1, 16, 63, 64, 65, 128, 129, 256) : random_between(r, 1, 300);
}

static sizes sample_sizes(rng *r, bool decoding) {
    sizes s = {.head_size = sample_head_size(r), .awkward = random_one_in(r, 5)};
    s.value_size = random_one_in(r, 4) ? sample_head_size(r) : s.head_size;
    do {
        s.batch = RANDOM_PICK(r, 1, 1, 2, 3), s.kv_heads = RANDOM_PICK(r, 1, 1, 2, 3);
        s.heads = s.kv_heads * RANDOM_PICK(r, 1, 1, 2, 3, 8);
        s.queries = decoding ? RANDOM_PICK(r, 1, 1, 1, 2, 5) : sample_length(r);
        s.keys = decoding ? random_between(r, 1, 1200) : random_one_in(r, 3) ? s.queries : sample_length(r);
    } while (s.batch * s.heads * s.queries * s.keys * max_of(max_of(s.head_size, s.value_size), 32) > MOST_WORK);
    i64 *any[] = {&s.batch, &s.queries, &s.keys, &s.head_size, &s.value_size};
    if (random_one_in(r, 25)) *any[random_between(r, 0, COUNT(any) - 1)] = 0;
    return s;
}

#define SAMPLE(type, ...) form_sample_layout(KILN_DENSE(type, __VA_ARGS__), s.awkward, r)

static kiln_tensor like(const kiln_tensor *t, u32 type, sizes s, rng *r) {
    return form_sample_layout(kiln_dense(type, t->rank, t->shape), s.awkward, r);
}

static kiln_tensor sample_scores(u32 type, sizes s, rng *r) {
    i64 shape[4] = {s.batch, s.heads, s.queries, s.keys};
    for (int i = 0; i < 4; i++)
        if (random_one_in(r, i < 2 ? 2 : 6)) shape[i] = 1;
    return form_sample_layout(kiln_dense(type, 4, shape), s.awkward, r);
}

static u32 sample_real_type(rng *r) { return (u32)RANDOM_PICK(r, KILN_F32, KILN_F16, KILN_F16, KILN_BF16); }

/* All that attention and GQA have in common. */
static void sample_common(kiln_attention *d, u32 type, sizes s, bool paged, rng *r) {
    i64 outer = s.batch, rows = s.keys;
    if (paged) {
        rows = RANDOM_PICK(r, 1, 5, 16, 16, 64, 256);
        s.keys = round_up(s.keys, rows), outer = s.batch * s.keys / rows + 1;
        d->block_table = SAMPLE(KILN_I32, s.batch, s.keys / rows);
    }
    d->q = SAMPLE(type, s.batch, s.heads, s.queries, s.head_size);
    d->k = SAMPLE(type, outer, s.kv_heads, rows, s.head_size);
    d->v = SAMPLE(type, outer, s.kv_heads, rows, s.value_size);
    d->o = SAMPLE(type, s.batch, s.heads, s.queries, s.value_size);
    if (!random_one_in(r, 4)) d->scale = (double)RANDOM_PICK(r, 3, 3, 3, 5, 5, 5, -3) / sqrt((double)s.head_size + 1);
    if (random_one_in(r, 4)) d->window = random_between(r, 1, random_one_in(r, 2) ? 20 : s.keys + 1);
    if (random_one_in(r, 6)) d->softcap = (double)RANDOM_PICK(r, 1, 3, 50);
    if (random_one_in(r, 5)) d->bias = sample_scores(sample_real_type(r), s, r);
    if (random_one_in(r, 5)) d->sinks = SAMPLE(sample_real_type(r), s.heads);
    if (!d->block_table.type && random_one_in(r, 6)) d->mask = sample_scores(KILN_BOOL, s, r);
}

static void sample_gradients(kiln_attention *d, sizes s, rng *r) {
    bool fp8 = type_is_fp8(d->q.type);
    u32 type = fp8 && random_one_in(r, 2) ? sample_real_type(r) : d->q.type;
    d->d_o = like(&d->o, fp8 ? (u32)RANDOM_PICK(r, KILN_F8_E5M2, KILN_F8_E5M2_FNUZ, KILN_F16) : type, s, r);
    d->dq = like(&d->q, type, s, r), d->dk = like(&d->k, type, s, r), d->dv = like(&d->v, type, s, r);
    if (d->bias.type && !random_one_in(r, 4)) d->dbias = like(&d->bias, d->bias.type, s, r);
    if (d->sinks.type && !random_one_in(r, 4)) d->dsinks = like(&d->sinks, d->sinks.type, s, r);
}

void attention_sample(rng *r, void *description) {
    kiln_attention *d = description;
    bool backward = random_one_in(r, 2), fp8 = random_one_in(r, 6);
    *d = (kiln_attention){.size = sizeof *d, .op = KILN_ATTENTION_FORWARD + backward};
    sizes s = sample_sizes(r, random_one_in(r, backward ? 12 : 4));
    u32 type = fp8 ? (u32)random_between(r, KILN_F8_E4M3, KILN_F8_E5M2_FNUZ) : sample_real_type(r);
    sample_common(d, type, s, !backward && random_one_in(r, 6), r);
    if (random_one_in(r, fp8 ? 2 : 12)) d->o.type = fp8 ? sample_real_type(r) : KILN_F32;
    d->causal = (u32)random_between(r, KILN_NOT_CAUSAL, KILN_CAUSAL_LAST);
    if (fp8 ? !random_one_in(r, 5) : random_one_in(r, 10)) d->flags |= KILN_ATTENTION_SCALED;
    if (random_one_in(r, 10)) d->flags |= KILN_ATTENTION_SCALE_AS_GIVEN;
    if (random_one_in(r, 8)) d->dropout = 0.25f;
    else if (random_one_in(r, 10)) d->flags |= KILN_ATTENTION_DEVICE_DROPOUT;
    if (random_one_in(r, 5)) d->query_lengths = SAMPLE(KILN_I32, s.batch);
    if (random_one_in(r, 4)) d->key_lengths = SAMPLE(KILN_I32, s.batch);
    bool split = random_one_in(r, 4);
    if (split)
        d->row_max = SAMPLE(KILN_F32, s.batch, s.heads, s.queries), d->row_factor = like(&d->row_max, KILN_F32, s, r);
    if ((backward && !split) || random_one_in(r, 2)) d->lse = SAMPLE(KILN_F32, s.batch, s.heads, s.queries);
    if (backward) sample_gradients(d, s, r);
}

void gqa_sample(rng *r, void *description) {
    sizes s = sample_sizes(r, !random_one_in(r, 3));
    s.value_size = s.head_size;
    kiln_attention a = {0};
    u32 type = sample_real_type(r);
    sample_common(&a, type, s, random_one_in(r, 3), r);
    kiln_gqa *d = description;
    *d = (kiln_gqa){sizeof *d,          KILN_GQA,       .q = a.q,         .o = a.o,
                    .k_cache = a.k,     .v_cache = a.v, .scale = a.scale, .softcap = a.softcap,
                    .window = a.window, .bias = a.bias, .sinks = a.sinks, .block_table = a.block_table};
    d->k = SAMPLE(type, s.batch, s.kv_heads, s.queries, s.head_size), d->v = like(&d->k, type, s, r);
    d->seqlens_k = SAMPLE(KILN_I32, s.batch);
    if (random_one_in(r, 4)) return;
    i64 pairs = random_one_in(r, 3) ? random_between(r, 0, s.head_size / 2) : s.head_size / 2;
    d->cos = SAMPLE(random_one_in(r, 2) ? KILN_F32 : type, s.keys + 1, pairs),
    d->sin = like(&d->cos, d->cos.type, s, r);
    d->interleaved = random_one_in(r, 2);
    if (random_one_in(r, 3)) d->positions = SAMPLE(random_one_in(r, 2) ? KILN_I32 : KILN_I64, s.batch, s.queries);
}
