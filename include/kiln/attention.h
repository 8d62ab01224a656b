/* Fused attention, its gradients, and the merging of partial results. Memory grows with length, never with its square.
 *
 * For query i of head h, and each key j of head h / (heads / kv_heads) that it can see:
 *
 *     z_j = scale q.k_j;   with a softcap, z_j = softcap tanh(z_j / softcap);   then z_j += bias_j
 *     p_j = e^z_j / (e^sink + sum of e^z)
 *     o   = sum of p_j v_j, over the keys that dropout keeps, divided by 1 - dropout
 *
 * A key is hidden by `causal`, `window`, a false mask or a bias of minus infinity; its k then has no effect on o, even
 * if NaN. A query that sees no key gives zeros, in its gradient too. Rows past a sequence's length have no effect, and
 * are written as zeros. Sums are kept in f32. The relative L2 error is within 1e-5 for f32, 1e-3 for f16, 8e-3 for
 * bf16, 5e-2 for E4M3 and 1e-1 for E5M2, by the coarser of q's type and the output's. */
#ifndef KILN_ATTENTION_H
#define KILN_ATTENTION_H

#include <kiln/core.h>

enum {
    KILN_ATTENTION_FORWARD = 0x400,
    KILN_ATTENTION_BACKWARD = 0x401,
    KILN_ATTENTION_MERGE = 0x500,
};

/* Where query i stands among the keys. It sees none after that position. */
typedef enum {
    KILN_NOT_CAUSAL = 0,   /* it sees the keys on both sides, and a window is centred on key i */
    KILN_CAUSAL_FIRST = 1, /* at key i: the first query meets the first key, as in PyTorch and MIOpen */
    KILN_CAUSAL_LAST = 2,  /* a sequence's last query meets its last key, as with a cache */
} kiln_causal;

typedef enum {
    KILN_ATTENTION_SCALED = 1 << 0,         /* calls may bring scales, descales and places for amax; for any type */
    KILN_ATTENTION_DEVICE_DROPOUT = 1 << 1, /* calls bring the dropout probability, and `dropout` here is 0 */
    KILN_ATTENTION_SCALE_AS_GIVEN = 1 << 2, /* a `scale` of 0 means 0 */
} kiln_attention_flags;

/* Axes come in the order given here, whatever the order in memory: BSHD and packed QKV are only strides. Head sizes go
 * up to 512, and queries and keys up to 2^28. Only q, k, v and o are required in the forward pass. The backward pass
 * takes the same description, with the row statistics and the gradients added. */
typedef struct {
    uint32_t size, op;
    kiln_tensor q; /* (batch, heads, queries, head size) in f32, f16, bf16 or an FP8 type */
    kiln_tensor k; /* (batch, kv_heads, keys, head size) in q's type; kv_heads divides heads */
    kiln_tensor v; /* (batch, kv_heads, keys, value size) in q's type */
    kiln_tensor o; /* (batch, heads, queries, value size) in q's type or f32; with FP8 also f16 or bf16 */

    double scale;    /* 0 means 1 / sqrt(head size) */
    double softcap;  /* 0 means none */
    int64_t window;  /* a query sees only keys fewer than this many places from its position; 0 means any */
    uint32_t causal; /* kiln_causal */
    float dropout;   /* the chance that a key is dropped, from 0 to 1 */
    uint64_t flags;  /* kiln_attention_flags */

    /* (batch, heads, queries, keys), where any size may be 1 instead. */
    kiln_tensor mask;  /* bool; true where the key can be seen */
    kiln_tensor bias;  /* f32, f16 or bf16 */
    kiln_tensor sinks; /* (heads) in f32, f16 or bf16 */

    /* (batch) in i32: how many of its queries and keys each sequence has. A CPU refuses a length that is negative or
     * past the tensor; a GPU clamps it to that range. Time follows the lengths, not the shapes. */
    kiln_tensor query_lengths, key_lengths;
    /* (batch, pages for each sequence) in i32, forward only. k and v are then (pages, kv_heads, page size, ...), and
     * key j of sequence b is row j % page size of page block_table[b, j / page size]. Entries past a sequence's length
     * are not read. A CPU refuses an entry that is no page; a GPU clamps it. */
    kiln_tensor block_table;

    /* Row statistics, (batch, heads, queries) in f32, with the sink counted as a score. The forward pass writes those
     * that are described. The backward pass reads lse, or else the other two. An empty row has -inf, -inf and 0. */
    kiln_tensor lse;        /* ln(sum of e^z) */
    kiln_tensor row_max;    /* the largest z */
    kiln_tensor row_factor; /* 1 / sum of e^(z - row_max) */

    /* Backward only; each has the shape of its tensor. The results are overwritten. */
    kiln_tensor d_o;           /* in q's type; with FP8, in any FP8 type, f16 or bf16 */
    kiln_tensor dq, dk, dv;    /* in one type: q's, or with FP8 also f16, bf16 or f32 */
    kiln_tensor dbias, dsinks; /* optional, in their tensors' types; dbias is summed over the axes of size 1 */
} kiln_attention;

/* Every pointer is to the device's memory. Only q, k, v, o and their gradients need a GPU's 16-byte alignment. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const void *q, *k, *v;
    void *o; /* only read by the backward pass, like the row statistics */
    const void *mask, *bias, *sinks;
    const int32_t *query_lengths, *key_lengths, *block_table;
    void *lse, *row_max, *row_factor;
    const void *d_o;
    void *dq, *dk, *dv, *dbias, *dsinks;

    /* Dropout is the same on every device, and the backward pass draws it again from the same seed and offset.
     * Key j of row r = (b heads + h) queries + i belongs to block n = r ceil(keys / 8) + j / 8. Philox4x32-10 with the
     * key `seed` and the counter (n, offset), low words first, gives eight 16-bit numbers, low halves first. The key is
     * dropped if number j % 8 is below floor(65536 dropout). Each offset gives an unrelated mask. */
    const uint64_t *seed, *offset; /* NULL means 0, but a description with `dropout` needs a seed */
    const float *dropout;          /* with KILN_ATTENTION_DEVICE_DROPOUT; NULL means 0. A GPU clamps it to 0 to 1. */

    /* With KILN_ATTENTION_SCALED, one number each; NULL means 1. An input times its descale is its real value, and an
     * output is its real value times its scale, saturated if FP8. kiln picks its own range for the probabilities (s)
     * and the gradients of q.k (ds), so of their scale and descale only the product counts, which is normally 1. */
    const float *descale_q, *descale_k, *descale_v, *scale_s, *descale_s;
    const float *scale_o;                                        /* forward */
    const float *descale_o, *descale_do, *scale_ds, *descale_ds; /* backward */
    const float *scale_dq, *scale_dk, *scale_dv;
    /* The largest real magnitude in this call, before dropout for s; NaN if any is. NULL means not wanted. */
    float *amax_s, *amax_o;                       /* forward */
    float *amax_ds, *amax_dq, *amax_dk, *amax_dv; /* backward */
} kiln_attention_args;

/* Joins results that were computed over separate ranges of the keys, perhaps on separate devices:
 * lse = ln(sum of e^part_lse), and o = sum of e^(part_lse - lse) part_o. A part whose lse is minus infinity has no
 * effect. Give sinks to one part only. */
typedef struct {
    uint32_t size, op;
    kiln_tensor part_o;   /* (parts, batch, heads, queries, value size) in f32, f16 or bf16 */
    kiln_tensor part_lse; /* (parts, batch, heads, queries) in f32 */
    kiln_tensor o;        /* (batch, heads, queries, value size) in f32, f16 or bf16 */
    kiln_tensor lse;      /* (batch, heads, queries) in f32; optional */
} kiln_attention_merge;

typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const void *part_o, *part_lse;
    void *o, *lse;
} kiln_attention_merge_args;

#endif
