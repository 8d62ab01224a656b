/* Grouped-query attention for generation, as in ONNX Runtime's GroupQueryAttention, and MIGraphX's gqa_softmax.
 *
 * Both read from the device how long each sequence is, so one plan and one captured graph serve every step:
 *
 *     total = seqlens_k[b] + 1      its tokens, the new ones included
 *     past  = max(total - tokens, 0)
 *
 * A CPU refuses a seqlens_k that is negative or makes a total past the capacity. A GPU clamps the total to between 0
 * and the capacity. */
#ifndef KILN_GQA_H
#define KILN_GQA_H

#include <kiln/core.h>

enum {
    KILN_GQA = 0x600,
    KILN_GQA_SOFTMAX = 0x700,
};

/* New token s stands at position past + s. Its q and k are rotated, its k and v are written to that row of the caches,
 * and it attends to that row and those before it, by the formula in attention.h. If total < tokens, the rest are
 * padding: they are not written to the caches, and their o is zero. Nothing else in the caches changes, and no row from
 * `total` on is read.
 *
 * q, k, v, the caches and o have one type: f32, f16 or bf16. Axes come in the order given here, whatever the order in
 * memory; a packed QKV is three tensors with its strides, and three pointers into it. */
typedef struct {
    uint32_t size, op;
    kiln_tensor q, o;             /* (batch, heads, tokens, head size) */
    kiln_tensor k, v;             /* (batch, kv_heads, tokens, head size) */
    kiln_tensor k_cache, v_cache; /* (batch, kv_heads, capacity, head size), updated in place */
    kiln_tensor seqlens_k;        /* (batch) in i32 */

    double scale;   /* 0 means 1 / sqrt(head size) */
    double softcap; /* 0 means none */
    int64_t
        window; /* how many keys a token sees, its own included, like ONNX Runtime's local_window_size; 0 means all */

    /* The rest is optional. */
    kiln_tensor bias;  /* (batch, heads, tokens, capacity), where any size may be 1 instead; f32, f16 or bf16 */
    kiln_tensor sinks; /* (heads) in f32, f16 or bf16; smooth softmax is sinks of zero */
    /* (batch, pages for each sequence) in i32. The caches are then (pages, kv_heads, page size, head size), as for
     * kiln_attention. Sequences may share a page to which no new token goes. */
    kiln_tensor block_table;

    /* Rotary embedding turns pair n of the first 2 `pairs` channels by the angle in column n of the tables:
     * (x, y) becomes (x cos - y sin, y cos + x sin). A CPU refuses a row the tables lack; a GPU takes the nearest.
     */
    kiln_tensor cos, sin;  /* (rows, pairs), both in f32, f16 or bf16 */
    kiln_tensor positions; /* (batch, tokens) in i32 or i64: each token's row of the tables; without it, past + s */
    int64_t interleaved;   /* 0: pair n is channels n and n + pairs; 1: channels 2 n and 2 n + 1 */
} kiln_gqa;

/* Every pointer is to the device's memory. Only q, k, v, the caches and o need a GPU's 16-byte alignment. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const void *q, *k, *v;
    void *k_cache, *v_cache, *o;
    const int32_t *seqlens_k, *block_table;
    const void *bias, *sinks, *cos, *sin, *positions;
} kiln_gqa_args;

/* The causal softmax of scores that are already computed. Row s of y gets the softmax of x's columns from `low` up to
 * but not including `end`, and zeros in its other columns below max(end, total). The columns after those are not
 * touched.
 *
 *     end = min(s + 1, capacity), plus the past if there is one token or `chunked` is set
 *     low = window ? max(end - window, 0) : 0
 *
 * A row of nothing but minus infinity gives zeros. */
typedef struct {
    uint32_t size, op;
    kiln_tensor x, y;      /* (batch, heads, tokens, capacity), both in f32, f16 or bf16 */
    kiln_tensor seqlens_k; /* (batch) in i32 */
    int64_t window;        /* MIGraphX's local_window_size W > 0 is a window of W + 1; 0 means none */
    int64_t chunked;       /* 0 or 1. With 0, as in MIGraphX, several tokens always start at position 0. */
} kiln_gqa_softmax;

/* y may be the same memory as x if their strides are the same. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const void *x;
    void *y;
    const int32_t *seqlens_k;
} kiln_gqa_softmax_args;

#endif
