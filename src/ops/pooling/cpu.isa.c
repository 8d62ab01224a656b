/* Pooling on a CPU, forward and backward.
 * Tile:  a box of the result (y or dx), held in f32 with the channels innermost.
 * Flow:  stage the box of the other side that the tile depends on, in pieces if a window is large; let each window meet
 *        the part of x that is staged; store the tile once. Meanwhile ask for its memory and the next source.
 * Why:   every window is then a loop over whole vectors, whatever the layout, type, stride or padding, and no two
 *        threads add to the same dx. */
#include "blocks/cpu/box.h"
#include "blocks/cpu/patch.h"
#include "blocks/cpu/tasks.h"
#include "blocks/cpu/vec.h"
#include "ops/pooling/pooling.h"
#include <math.h>

typedef i64 index_t;
#include "ops/pooling/axis_inline.h"

enum { X_FLOATS = 16384, Y_FLOATS = 8192, MOST_CHANNELS = 256, GROUP = 4, GROUP_FLOATS = GROUP * LANES, NO_INDEX = -1 };
enum { MOST_LINES_AT_ONCE = 96 };

typedef enum { LARGEST, LARGEST_AND_WHERE, SUM, TO_LARGEST, TO_ALL } method;

typedef struct {
    const pooling_problem *p;
    const call *call;
    method method;
    int result, source; /* POOL_X and POOL_Y, one way or the other */
    i64 pitch;          /* floats from one place to the next */
    i64 whole[BOX_AXES], tile[BOX_AXES];
} job;

typedef struct {
    box_block box[2]; /* what is staged of POOL_X and of POOL_Y */
    _Alignas(64) float x[X_FLOATS];
    float y[Y_FLOATS];
    i32 index[Y_FLOATS];
    float *x_start; /* the box of x: above, or where it lies */
    i64 x_step[POOL_AXES];
    lookahead ahead;
} stage;

static i64 places_of(const i64 *size) { return size[AXIS_D] * size[AXIS_H] * size[AXIS_W]; }
static i64 room_of(const job *j, int side) { return (side == POOL_X ? X_FLOATS : Y_FLOATS) / j->pitch; }

static box box_of(const job *j, int which, const box_block *b) {
    box result = {j->p->base.operands[which].tensor.type, 4, b->start[AXIS_N] * j->p->axis[AXIS_N].step[which]};
    i64 step = 1;
    for (int i = 0; i < 4; i++) {
        int k = i ? POOL_AXES - i : AXIS_C;
        result.offset += b->start[k] * j->p->axis[k].step[which];
        result.axis[i] = (box_axis){b->size[k], step, j->p->axis[k].step[which]};
        step *= i ? b->size[k] : j->pitch;
    }
    return result;
}

/* ---- Indices ---- */

INLINE void move_index_run(bool store, int bytes, i32 *staged, char *tensor, box_axis a) {
#pragma omp simd
    for (i64 i = 0; i < a.size; i++) {
        i32 *mine = staged + i * a.buffer;
        char *theirs = tensor + i * a.tensor * bytes;
        if (!store)
            *mine = bytes == 1   ? *(u8 *)theirs
                    : bytes == 2 ? *(u16 *)theirs
                    : bytes == 4 ? *(i32 *)theirs
                                 : (i32) * (i64 *)theirs;
        else if (bytes == 1) *(u8 *)theirs = (u8)*mine;
        else if (bytes == 2) *(u16 *)theirs = (u16)*mine;
        else if (bytes == 4) *(i32 *)theirs = *mine;
        else *(i64 *)theirs = *mine;
    }
}

INLINE void move_index_box(bool store, int bytes, i32 *staged, char *tensor, const box *b) {
    bool by_channel = b->axis[0].tensor == 1;
    box_axis run = b->axis[!by_channel], across = b->axis[by_channel], h = b->axis[2], d = b->axis[3];
    for (i64 i = 0; i < d.size; i++) {
        for (i64 k = 0; k < h.size; k++) {
            i32 *mine = staged + i * d.buffer + k * h.buffer;
            char *theirs = tensor + (b->offset + i * d.tensor + k * h.tensor) * bytes;
            for (i64 n = 0; n < across.size; n++, mine += across.buffer, theirs += across.tensor * bytes) {
                if (by_channel) move_index_run(store, bytes, mine, theirs, (box_axis){run.size, 1, 1});
                else move_index_run(store, bytes, mine, theirs, run);
            }
        }
    }
}

/* The usual bytes take the vectorised way, which sees them as signed numbers. */
static void load_index_bytes(const job *j, stage *s, box b) {
    float *staged = (float *)s->index;
    b.type = KILN_I8;
    i64 count = places_of(s->box[POOL_Y].size) * j->pitch;
    if (s->box[POOL_Y].size[AXIS_C] < j->pitch) memset(staged, 0, (size_t)count * sizeof *staged);
    FN(box_load)(staged, j->call->data[POOL_INDICES], &b);
    for (i64 i = 0; i < count; i += LANES)
        vec_store(staged + i, (vec)(__builtin_convertvector(vec_load(staged + i), ivec) & UINT8_MAX));
}

INLINE void move_indices(bool store, const job *j, stage *s) {
    box b = box_of(j, POOL_INDICES, &s->box[POOL_Y]);
    char *tensor = j->call->data[POOL_INDICES];
    if (b.type == KILN_U8 && !store && b.axis[0].tensor != 1) load_index_bytes(j, s, b);
    else if (b.type == KILN_U8) move_index_box(store, 1, s->index, tensor, &b);
    else if (b.type == KILN_U16) move_index_box(store, 2, s->index, tensor, &b);
    else if (b.type == KILN_I32) move_index_box(store, 4, s->index, tensor, &b);
    else move_index_box(store, 8, s->index, tensor, &b);
}

/* ---- Windows ---- */

/* The taps of a window that are staged, along one axis. */
typedef struct {
    i64 count, offset, step;
    u32 index, index_step;
    float divisor;
} reach;

INLINE reach reach_of(method m, const job *j, const stage *s, int k, i64 place) {
    const pool_axis *a = &j->p->axis[k];
    i64 out = s->box[POOL_Y].start[k] + place, first = s->box[POOL_X].start[k], pitch = s->x_step[k];
    span taps = taps_within(a, out, first, first + s->box[POOL_X].size[k]);
    return (reach){taps.end - taps.first,
                   (window_start(a, out) + taps.first * a->dilation - first) * pitch,
                   a->dilation * pitch,
                   index_along(a, out, taps.first, j->p->in_image),
                   (u32)(a->index_step * (j->p->in_image ? a->dilation : 1)),
                   m == SUM || m == TO_ALL ? divisor_along(a, out, (int)j->p->given.mode) : 1};
}

INLINE void meet_tap(method m, float *x, u32 index, vec *value, uvec *where) {
    vec v = vec_load(x);
    if (m == SUM) *value += v;
    if (m == TO_ALL) vec_store(x, v + *value);
    if (m == TO_LARGEST) vec_store(x, v + (vec)((ivec)*value & (*where == index)));
    if (m != LARGEST && m != LARGEST_AND_WHERE) return;
    vmask larger = vec_less(*value, v), number = vec_is_number(v);
    *value = vec_select(number, vec_max(v, *value), v);
    vec here = (vec)((uvec){0} + index);
    if (m == LARGEST_AND_WHERE) *where = (uvec)vec_select(number, vec_select(larger, here, (vec)*where), here);
}

INLINE void meet_window(method m, int vectors, stage *s, i64 channel, i64 output, reach d, reach h, reach w) {
    float *y = s->y + output + channel, share = 1 / (d.divisor * h.divisor * w.divisor);
    uvec *indices = (uvec *)(s->index + output + channel), where[GROUP];
    u32 first_index = d.index + h.index + w.index;
    vec value[GROUP];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        value[v] = m == SUM ? vec_zero() : vec_load(y + v * LANES) * (m == TO_ALL ? share : 1);
        where[v] = m == LARGEST_AND_WHERE || m == TO_LARGEST ? indices[v] : (uvec){0};
        if (m == LARGEST_AND_WHERE) where[v] += (uvec)(where[v] == (u32)NO_INDEX) & (first_index + 1);
    }
    for (i64 i = 0; i < d.count; i++) {
        for (i64 k = 0; k < h.count; k++) {
            float *x = s->x_start + channel + d.offset + i * d.step + h.offset + k * h.step + w.offset;
            u32 index = first_index + (u32)i * d.index_step + (u32)k * h.index_step;
            for (i64 n = 0; n < w.count; n++, index += w.index_step) {
                UNROLL
                for (int v = 0; v < vectors; v++) meet_tap(m, x + n * w.step + v * LANES, index, &value[v], &where[v]);
            }
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++) {
        if (m <= SUM) vec_store(y + v * LANES, m == SUM ? vec_load(y + v * LANES) + value[v] * share : value[v]);
        if (m == LARGEST_AND_WHERE) indices[v] = where[v];
    }
}

INLINE void meet_row(method m, const job *j, stage *s, i64 output, reach d, reach h, const reach *row) {
    i64 channels = round_up(s->box[POOL_Y].size[AXIS_C], LANES), pitch = j->pitch;
    for (const reach *w = row, *end = row + s->box[POOL_Y].size[AXIS_W]; w < end; w++, output += pitch) {
        lookahead_step(&s->ahead);
        if (!w->count) continue;
        i64 c = 0;
        for (; c + GROUP_FLOATS <= channels; c += GROUP_FLOATS) meet_window(m, GROUP, s, c, output, d, h, *w);
        for (; c < channels; c += LANES) meet_window(m, 1, s, c, output, d, h, *w);
    }
}

INLINE void meet_windows(method m, const job *j, stage *s) {
    const i64 *outputs = s->box[POOL_Y].size;
    i64 pitch = j->pitch, output = 0;
    reach row[Y_FLOATS / LANES];
    for (i64 n = 0; n < outputs[AXIS_W]; n++) row[n] = reach_of(m, j, s, AXIS_W, n);
    s->ahead.step = min_of(ceil_div(s->ahead.lines, places_of(outputs)), MOST_LINES_AT_ONCE);
    for (i64 i = 0; i < outputs[AXIS_D]; i++) {
        reach d = reach_of(m, j, s, AXIS_D, i);
        for (i64 k = 0; k < outputs[AXIS_H]; k++, output += outputs[AXIS_W] * pitch) {
            reach h = reach_of(m, j, s, AXIS_H, k);
            if (d.count && h.count) meet_row(m, j, s, output, d, h, row);
        }
    }
}

/* ---- Tiles ---- */

/* The part of the source that `size` places of the result depend on, along one axis. */
static span source_along(const job *j, int k, i64 start, i64 size) {
    const pool_axis *a = &j->p->axis[k];
    if (j->p->backward) return windows_over(a, start, start + size);
    i64 end = window_start(a, start + size - 1) + (a->window - 1) * a->dilation + 1;
    return (span){max_of(window_start(a, start), 0), min_of(end, a->in)};
}

static box_block source_of(const job *j, box_block tile) {
    for (int k = AXIS_D; k < POOL_AXES; k++) {
        span source = source_along(j, k, tile.start[k], tile.size[k]);
        tile.start[k] = source.first, tile.size[k] = max_of(source.end - source.first, 0);
    }
    return tile;
}

static void expect(const job *j, stage *s, int which, box_block block) {
    box b = box_of(j, which, &block);
    FN(box_kernels).expect(&s->ahead, j->call->data[which], &b);
}

static void look_ahead(const job *j, stage *s, i64 number) {
    box_block next = source_of(j, box_block_at(j->whole, j->tile, number + 1));
    lookahead_clear(&s->ahead);
    if (places_of(next.size) <= room_of(j, j->source)) expect(j, s, j->source, next);
    expect(j, s, j->result, s->box[j->result]);
}

static void fill(float *buffer, i64 count, float value) {
    for (i64 i = 0; i < count; i += LANES) vec_store(buffer + i, vec_splat(value));
}

static void stage_piece(const job *j, stage *s) {
    const box_block *piece = &s->box[j->source];
    box b = box_of(j, j->source, piece), x = box_of(j, POOL_X, &s->box[POOL_X]);
    bool whole_vectors = piece->size[AXIS_C] % LANES == 0;
    bool in_place = j->source == POOL_X && whole_vectors && b.type == KILN_F32 && b.axis[0].tensor == 1;
    s->x_start = in_place ? (float *)j->call->data[POOL_X] + b.offset : s->x;
    for (int i = 1; i < x.rank; i++) s->x_step[POOL_AXES - i] = in_place ? x.axis[i].tensor : x.axis[i].buffer;
    if (in_place) return;
    float *staged = j->source == POOL_X ? s->x : s->y;
    if (!whole_vectors) fill(staged, places_of(piece->size) * j->pitch, 0);
    FN(box_load)(staged, j->call->data[j->source], &b);
}

static void add_piece(const job *j, stage *s) {
    stage_piece(j, s);
    switch (j->method) {
    case LARGEST: meet_windows(LARGEST, j, s); break;
    case LARGEST_AND_WHERE: meet_windows(LARGEST_AND_WHERE, j, s); break;
    case SUM: meet_windows(SUM, j, s); break;
    case TO_LARGEST: move_indices(false, j, s), meet_windows(TO_LARGEST, j, s); break;
    case TO_ALL: meet_windows(TO_ALL, j, s); break;
    }
}

static void run_tile(const job *j, i64 number) {
    stage s;
    box_block tile = s.box[j->result] = s.box[j->source] = box_block_at(j->whole, j->tile, number);
    float *result = j->result == POOL_X ? s.x : s.y;
    i64 floats = places_of(tile.size) * j->pitch;
    fill(result, floats, j->method < SUM ? -INFINITY : 0);
    if (j->method == LARGEST_AND_WHERE) memset(s.index, NO_INDEX, (size_t)floats * sizeof(i32));
    look_ahead(j, &s, number);

    /* An axis is cut only if those outside it are one place thick, so the pieces come in row-major order. */
    box_block source = source_of(j, tile);
    i64 needed[BOX_AXES] = {1, 1, 1, 1, 1, 1}, most[BOX_AXES] = {1, 1, 1, 1, 1, 1};
    for (i64 k = AXIS_W, room = room_of(j, j->source); k >= AXIS_D; room /= most[k--])
        needed[k] = source.size[k], most[k] = max_of(min_of(needed[k], room), 1);
    for (i64 i = 0, pieces = box_block_count(needed, most); i < pieces; i++) {
        box_block piece = box_block_at(needed, most, i);
        for (int k = AXIS_D; k < POOL_AXES; k++)
            s.box[j->source].start[k] = source.start[k] + piece.start[k], s.box[j->source].size[k] = piece.size[k];
        add_piece(j, &s);
    }
    box b = box_of(j, j->result, &tile);
    FN(box_blend)(result, floats, j->call->data[j->result], &b, j->call->alpha, j->call->beta);
    if (j->method == LARGEST_AND_WHERE) move_indices(true, j, &s);
}

static bool tile_fits(const job *j) {
    double source = 1;
    for (int k = AXIS_D; k < POOL_AXES; k++) {
        const pool_axis *a = &j->p->axis[k];
        i64 extra = (a->window - 1) * a->dilation;
        source *= (double)(j->p->backward ? min_of(a->out, ceil_div(j->tile[k] + extra, a->stride))
                                          : min_of(a->in, (j->tile[k] - 1) * a->stride + extra + 1));
    }
    return places_of(j->tile) <= room_of(j, j->result) && source <= (double)room_of(j, j->source);
}

/* Rows are what lies together in memory, so they are halved only when much longer than the tile is high. */
static void choose_tile(job *j) {
    for (int k = 0; k < BOX_AXES; k++)
        j->tile[k] = j->whole[k] = k >= POOL_AXES ? 1 : j->p->backward ? j->p->axis[k].in : j->p->axis[k].out;
    j->pitch = even_block(j->whole[AXIS_C], j->p->channels_last ? MOST_CHANNELS : LANES, LANES);
    j->tile[AXIS_N] = 1, j->tile[AXIS_C] = j->pitch;
    i64 *tile = j->tile, slenderness = j->p->channels_last ? 2 : 32;
    while (!tile_fits(j) && places_of(tile) > 1) {
        int k = tile[AXIS_D] >= tile[AXIS_H] ? AXIS_D : AXIS_H;
        if (tile[k] == 1 || tile[AXIS_W] > slenderness * tile[k]) k = AXIS_W;
        tile[k] = ceil_div(tile[k], 2);
    }
}

void FN(pooling_vectors)(const pooling_problem *p, const call *c) {
    job j = {p, c, p->backward ? TO_ALL : SUM, p->backward ? POOL_X : POOL_Y, p->backward ? POOL_Y : POOL_X};
    if (p->given.mode == KILN_POOL_MAX)
        j.method = p->backward ? TO_LARGEST : p->given.indices.type ? LARGEST_AND_WHERE : LARGEST;
    choose_tile(&j);
    i64 tiles = box_block_count(j.whole, j.tile);
    bool shared = tiles > 1 && p->base.flops > 2 * ELEMENTS_PER_THREAD;
#pragma omp parallel for num_threads(threads_up_to(p->base.threads)) if (shared)
    for (i64 i = 0; i < tiles; i++) run_tile(&j, i);
}
