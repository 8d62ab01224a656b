/* Moving a box between a tensor and an f32 buffer.
 * Tile:  a plane of two axes: `along`, on which the buffer is densest, and `across`.
 * Flow:  axes that continue each other are merged, the others are walked in the tensor's order, and each plane moves as
 *        rows of vectors, as transposed squares, as a few interleaved strands, or element by element.
 * Why:   the tensor is the side that is far from the core, so it is the one that is met in order. */
#include "blocks/cpu/box.h"

#include "blocks/cpu/vec.h"
#include <stdlib.h>

typedef enum { LOAD, ADD, STORE } direction;
typedef enum { BY_ROWS, BY_SQUARES, BY_STRANDS, BY_ELEMENTS } method;

typedef struct {
    direction direction;
    u32 type;
    float scale;
    float *buffer;
    void *tensor;
} mover;

typedef struct {
    method method;
    box_axis along, across, outer[BOX_AXES];
    int outer_rank;
} route;

INLINE void put_in_buffer(mover m, i64 at, vec v, i64 n) {
    if (m.direction == ADD) v = vec_fma(v, vec_splat(m.scale), vec_load_n(m.buffer + at, n));
    vec_store_n(m.buffer + at, v, n);
}

/* `n` elements, which lie `step` apart in the tensor: 1, or for reading also 0 or 2. */
INLINE void move_vector(mover m, i64 at, i64 offset, i64 step, i64 n) {
    if (m.direction == STORE) {
        vec_store_as_n(m.type, m.tensor, offset, vec_load_n(m.buffer + at, n), n);
        return;
    }
    vec v = vec_load_as_n(m.type, m.tensor, offset, step * (n - 1) + 1);
    if (step == 0) v = vec_splat(v[0]);
    if (step == 2) v = vec_evens(v, vec_load_as_n(m.type, m.tensor, offset + LANES, 2 * n - 1 - LANES));
    put_in_buffer(m, at, v, n);
}

INLINE void move_rows(mover m, const route *r, i64 at, i64 offset, i64 step) {
    box_axis across = r->across;
    i64 size = r->along.size, whole = size / LANES * LANES;
    /* Masked stores are slow on some machines, and moving some elements twice is harmless. */
    bool overlap = whole && m.direction != ADD;
    for (i64 row = 0; row < across.size; row++, at += across.buffer, offset += across.tensor) {
        for (i64 i = 0; i < whole; i += LANES) move_vector(m, at + i, offset + i * step, step, LANES);
        if (whole == size) continue;
        if (overlap) move_vector(m, at + size - LANES, offset + (size - LANES) * step, step, LANES);
        else move_vector(m, at + whole, offset + whole * step, step, size - whole);
    }
}

INLINE void move_square(mover m, const route *r, i64 at, i64 offset, i64 along, i64 across) {
    i64 buffer_step = r->across.buffer, tensor_step = r->along.tensor;
    vec v[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) {
        if (m.direction == STORE) v[i] = i < across ? vec_load_n(m.buffer + at + i * buffer_step, along) : vec_zero();
        else v[i] = i < along ? vec_load_as_n(m.type, m.tensor, offset + i * tensor_step, across) : vec_zero();
    }
    vec_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++) {
        if (m.direction != STORE && i < across) put_in_buffer(m, at + i * buffer_step, v[i], along);
        if (m.direction == STORE && i < along) vec_store_as_n(m.type, m.tensor, offset + i * tensor_step, v[i], across);
    }
}

INLINE void move_squares(mover m, const route *r, i64 at, i64 offset) {
    box_axis along = r->along, across = r->across;
    bool overlap = along.size >= LANES && across.size >= LANES && m.direction != ADD;
    for (i64 i = 0; i < along.size; i += LANES) {
        if (overlap) i = min_of(i, along.size - LANES);
        for (i64 j = 0; j < across.size; j += LANES) {
            if (overlap) j = min_of(j, across.size - LANES);
            i64 to = at + i + j * across.buffer, from = offset + i * along.tensor + j;
            if (overlap) move_square(m, r, to, from, LANES, LANES);
            else move_square(m, r, to, from, along.size - i, across.size - j);
        }
    }
}

/* The tensor has `count` rows of the buffer interleaved. Each perfect shuffle halves or doubles that number. */
INLINE void move_strands(mover m, const route *r, i64 at, i64 offset, int count) {
    for (i64 end = at + r->along.size; at < end; at += LANES, offset += (i64)count * LANES) {
        vec v[8], was[8];
        UNROLL
        for (i64 i = 0; i < count; i++)
            v[i] = m.direction == STORE ? vec_load(m.buffer + at + i * r->across.buffer)
                                        : vec_load_as(m.type, m.tensor, offset + i * LANES);
        UNROLL
        for (int round = 0; round < __builtin_ctz(count); round++) {
            UNROLL
            for (int i = 0; i < count; i++) was[i] = v[i];
            UNROLL
            for (i64 i = 0, j = count / 2; j < count; i++, j++) {
                if (m.direction == STORE)
                    v[2 * i] = vec_zip_low(was[i], was[j]), v[2 * i + 1] = vec_zip_high(was[i], was[j]);
                else v[i] = vec_evens(was[2 * i], was[2 * i + 1]), v[j] = vec_odds(was[2 * i], was[2 * i + 1]);
            }
        }
        UNROLL
        for (i64 i = 0; i < count; i++) {
            if (m.direction == STORE) vec_store_as(m.type, m.tensor, offset + i * LANES, v[i]);
            else put_in_buffer(m, at + i * r->across.buffer, v[i], LANES);
        }
    }
}

INLINE void move_elements(mover m, const route *r, i64 at, i64 offset) {
    box_axis along = r->along, across = r->across;
    for (i64 j = 0; j < across.size; j++, at += across.buffer, offset += across.tensor) {
        for (i64 i = 0; i < along.size; i++) {
            float *value = m.buffer + at + i * along.buffer;
            i64 index = offset + i * along.tensor;
            if (m.direction == STORE) {
                scalar_store_as(m.type, m.tensor, index, *value);
                continue;
            }
            float x = m.type == KILN_I8 ? ((const i8 *)m.tensor)[index] : scalar_load_as(m.type, m.tensor, index);
            *value = m.direction == ADD ? *value + m.scale * x : x;
        }
    }
}

INLINE void move_planes(mover m, const route *r, i64 offset) {
    i64 index[BOX_AXES] = {0}, at = 0;
    do {
        if (r->method == BY_SQUARES) move_squares(m, r, at, offset);
        else if (r->method == BY_STRANDS && r->across.size == 2) move_strands(m, r, at, offset, 2);
        else if (r->method == BY_STRANDS && (r->across.size == 4 || LANES <= 8)) move_strands(m, r, at, offset, 4);
        else if (r->method == BY_STRANDS) move_strands(m, r, at, offset, 8);
        else if (r->method == BY_ELEMENTS) move_elements(m, r, at, offset);
        else if (r->along.tensor == 1 || m.direction == STORE) move_rows(m, r, at, offset, 1);
        else if (r->along.tensor == 2) move_rows(m, r, at, offset, 2);
        else move_rows(m, r, at, offset, 0);
    } while (box_advance(r->outer, r->outer_rank, index, &at, &offset));
}

int FN(box_simplify)(const box *b, box_axis *axes) {
    int count = 0, merged = 0;
    for (const box_axis *a = b->axis; a < b->axis + b->rank; a++) {
        if (a->size <= 0) return -1;
        if (a->size == 1) continue;
        int i = count++;
        for (; i && llabs(axes[i - 1].tensor) >= llabs(a->tensor); i--) axes[i] = axes[i - 1];
        axes[i] = *a;
    }
    for (int i = 1; i < count; i++) {
        box_axis *last = &axes[merged];
        if (axes[i].buffer == last->buffer * last->size && axes[i].tensor == last->tensor * last->size)
            last->size *= axes[i].size;
        else axes[++merged] = axes[i];
    }
    return count ? merged + 1 : 0;
}

/* False for an empty box. */
static bool find_route(const box *b, direction d, route *r) {
    r->outer_rank = FN(box_simplify)(b, r->outer);
    if (r->outer_rank < 0) return false;
    int densest = 0;
    for (int i = 1; i < r->outer_rank; i++)
        if (r->outer[i].buffer < r->outer[densest].buffer) densest = i;
    box_axis along = box_take_axis(r->outer, &r->outer_rank, densest),
             across = box_take_axis(r->outer, &r->outer_rank, 0);
    /* A square costs about as much as 3 LANES single elements, however empty it is. */
    bool full_enough = min_of(along.size, LANES) * min_of(across.size, LANES) >= 3 * LANES;
    bool rows = along.tensor == 1 || (d != STORE && (along.tensor == 0 || along.tensor == 2));
    bool strands = across.tensor == 1 && along.tensor == across.size && along.size % LANES == 0 && across.size > 1 &&
                   across.size < LANES && LANES % across.size == 0;
    r->method = along.buffer != 1                   ? BY_ELEMENTS
                : strands                           ? BY_STRANDS
                : rows                              ? BY_ROWS
                : across.tensor == 1 && full_enough ? BY_SQUARES
                                                    : BY_ELEMENTS;
    bool swap = r->method == BY_ELEMENTS && across.size > along.size / 2;
    r->along = swap ? across : along;
    r->across = swap ? along : across;
    return true;
}

INLINE void move(direction d, float *buffer, void *tensor, const box *b, float scale) {
    route r;
    if (!find_route(b, d, &r)) return;
    if (b->type == KILN_F16) move_planes((mover){d, KILN_F16, scale, buffer, tensor}, &r, b->offset);
    else if (b->type == KILN_BF16) move_planes((mover){d, KILN_BF16, scale, buffer, tensor}, &r, b->offset);
    else if (b->type == KILN_I8 && d == LOAD) move_planes((mover){d, KILN_I8, scale, buffer, tensor}, &r, b->offset);
    else move_planes((mover){d, KILN_F32, scale, buffer, tensor}, &r, b->offset);
}

void FN(box_load)(float *buffer, const void *tensor, const box *b) { move(LOAD, buffer, (void *)tensor, b, 1); }

void FN(box_add)(float *buffer, const void *tensor, const box *b, float scale) {
    move(ADD, buffer, (void *)tensor, b, scale);
}

void FN(box_store)(const float *buffer, void *tensor, const box *b) { move(STORE, (float *)buffer, tensor, b, 1); }

void FN(box_blend)(float *buffer, i64 count, void *tensor, const box *b, float alpha, float beta) {
    for (i64 i = 0; alpha != 1 && i < count; i += LANES)
        vec_store_n(buffer + i, alpha * vec_load_n(buffer + i, count - i), count - i);
    if (beta != 0) FN(box_add)(buffer, tensor, b, beta);
    FN(box_store)(buffer, tensor, b);
}

/* Asks for a line of each page at once. The processor then looks several pages up side by side, where the lookahead
 * would hold up a product for each in turn. */
static void find_pages(const char *first, i64 run, box_axis rows) {
    enum { PAGE_BYTES = 4096 };
    for (i64 row = 0, step = max_of(PAGE_BYTES / max_of(rows.tensor, 1), 1); row < rows.size; row += step)
        for (i64 at = 0; at < run; at += PAGE_BYTES) __builtin_prefetch(first + row * rows.tensor + at, 0, 2);
}

static void expect(lookahead *l, const void *tensor, const box *b) {
    box in_bytes = *b;
    i64 run = type_bytes(b->type), offset = b->offset * run, index[BOX_AXES] = {0};
    for (box_axis *a = in_bytes.axis; a < in_bytes.axis + b->rank; a++) {
        if (a->tensor < 0) offset += (a->size - 1) * a->tensor * run;
        a->buffer = a->tensor = llabs(a->tensor) * run;
    }
    box_axis axes[BOX_AXES];
    int rank = FN(box_simplify)(&in_bytes, axes), inner = 0;
    for (; inner < rank && axes[inner].tensor < run + LINE_BYTES; inner++)
        run += (axes[inner].size - 1) * axes[inner].tensor;
    box_axis rows = inner < rank ? axes[inner++] : (box_axis){1};
    while (rank >= 0 && l->count < LOOKAHEAD_PLANES) {
        lookahead_add(l, (const char *)tensor + offset, run, rows.size, rows.tensor);
        find_pages((const char *)tensor + offset, run, rows);
        int i = inner;
        for (; i < rank && ++index[i] == axes[i].size; i++) index[i] = 0, offset -= (axes[i].size - 1) * axes[i].tensor;
        if (i == rank) return;
        offset += axes[i].tensor;
    }
}

static double cycles(const box *b, bool store) {
    route r;
    if (!find_route(b, store ? STORE : LOAD, &r)) return 0;
    double planes = 1, along = (double)r.along.size, across = (double)r.across.size;
    for (int i = 0; i < r.outer_rank; i++) planes *= (double)r.outer[i].size;
    double vectors = (double)ceil_div(r.along.size, LANES), squares = vectors * (double)ceil_div(r.across.size, LANES);
    double moving = r.method == BY_ROWS      ? across * (3 + vectors * (double)max_of(r.along.tensor, 1) * LANES / 8)
                    : r.method == BY_STRANDS ? vectors * across * 3
                    : r.method == BY_SQUARES ? squares * (20 + LANES * LANES / 3.0)
                                             : across * (3 + 1.3 * along);
    /* Memory comes in runs of whole lines, and the first line of each is not prefetched. */
    box_axis dense = r.across.size > 1 && llabs(r.across.tensor) < llabs(r.along.tensor) ? r.across : r.along;
    if (r.method == BY_STRANDS) dense.size *= r.along.size;
    double bytes = (double)(dense.size * min_of(llabs(dense.tensor) * type_bytes(b->type), 64));
    double fetching = along * across / (double)dense.size * (bytes / 16 + 16);
    return 200 + planes * (10 + moving + fetching);
}

const box_kernels FN(box_kernels) = {FN(box_load), FN(box_add), FN(box_store), expect, cycles};
