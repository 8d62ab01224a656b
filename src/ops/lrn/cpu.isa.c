/* Local response normalisation on a CPU, forward and backward.
 * Tile:  a box of the walk with a margin around it, staged as one flat array with zeros outside the tensor.
 * Flow:  a sum over the window is a sum of shifted copies of that array, and all else is element-wise.
 * Why:   every layout and both modes are then the same few loops. What they compute in the margin is never stored. */
#include "blocks/cpu/box.h"
#include "blocks/cpu/patch.h"
#include "blocks/cpu/tasks.h"
#include "blocks/cpu/vecmath.h"
#include "ops/lrn/lrn.h"

enum { TILE_FLOATS = 8192 };

/* Loops go by whole vectors, and so hang over the end. */
typedef struct {
    _Alignas(64) float at[TILE_FLOATS + 2 * LANES];
} tile_buffer;

/* Axes are the walk's in reverse, so that tiles are numbered in memory order. */
typedef struct {
    const lrn_problem *p;
    const call *call;
    i64 whole[BOX_AXES], tile[BOX_AXES], pitch[BOX_AXES];
    i64 low[BOX_AXES], high[BOX_AXES]; /* the margin */
    i64 floats;
    i64 diagonal; /* floats to go one place on along every axis that has the window */
} job;

static int walk_axis_of(int i) { return BOX_AXES - 1 - i; }
static bool has_window(const job *j, int i) { return j->p->windowed >> walk_axis_of(i) & 1; }

static box box_of(const job *j, int which, const box_block *b) {
    box result = {j->p->walk.type[which], BOX_AXES};
    for (int i = 0; i < BOX_AXES; i++) {
        result.axis[i] = (box_axis){b->size[i], j->pitch[i], j->p->walk.axis[walk_axis_of(i)].stride[which]};
        result.offset += b->start[i] * result.axis[i].tensor;
    }
    return result;
}

static void stage(const job *j, int which, box_block b, float *buffer) {
    memset(buffer, 0, (size_t)(j->floats + 2 * LANES) * sizeof(float));
    for (int i = 0; i < BOX_AXES; i++) {
        i64 first = max_of(b.start[i] - j->low[i], 0), end = min_of(b.start[i] + b.size[i] + j->high[i], j->whole[i]);
        buffer += (first - b.start[i] + j->low[i]) * j->pitch[i];
        b.start[i] = first, b.size[i] = end - first;
    }
    box from = box_of(j, which, &b);
    FN(box_load)(buffer, j->call->data[which], &from);
}

/* Each entry becomes the sum of the window whose first place it is. Gives how many are left. */
static i64 sum_windows(const job *j, float *values, i64 count) {
    i64 neighbours = j->p->given.before + j->p->given.after;
    for (int axis = 0; axis < BOX_AXES; axis++) {
        if (!has_window(j, axis)) continue;
        i64 pitch = j->pitch[axis];
        count -= neighbours * pitch;
        for (i64 i = 0; i < count; i += LANES) {
            vec sum = vec_load(values + i);
            for (i64 k = 1; k <= neighbours; k++) sum += vec_load(values + i + k * pitch);
            vec_store(values + i, sum);
        }
    }
    return count;
}

static void run_tile(const job *j, i64 number) {
    const kiln_lrn *d = &j->p->given;
    const float factor = (float)j->p->factor, offset = (float)d->offset, power = (float)(-d->exponent * M_LOG2E);
    box_block tile = box_block_at(j->whole, j->tile, number);
    tile_buffer x, dy, sums;
    stage(j, LRN_X, tile, x.at);
    if (j->p->backward) stage(j, LRN_DY, tile, dy.at);
    for (i64 i = 0; i < j->floats + LANES; i += LANES) vec_store(sums.at + i, vec_load(x.at + i) * vec_load(x.at + i));

    i64 count = sum_windows(j, sums.at, j->floats), centre = d->before * j->diagonal;
    for (i64 i = 0; i < count; i += LANES) {
        vec s = vec_fma(vec_load(sums.at + i), vec_splat(factor), vec_splat(offset)),
            gain = vec_exp2(power * vec_log(s));
        vec y = gain * vec_load(x.at + centre + i);
        if (j->p->backward) {
            vec gradient = vec_load(dy.at + centre + i);
            vec_store(dy.at + centre + i, gradient * gain);
            y *= gradient / s;
        }
        vec_store(sums.at + i, y);
    }
    if (j->p->backward) {
        count = sum_windows(j, sums.at, count), centre += d->after * j->diagonal;
        vec weight = vec_splat((float)(-2 * j->p->factor * d->exponent));
        for (i64 i = 0; i < count; i += LANES) {
            vec feedback = vec_load(x.at + centre + i) * vec_load(sums.at + i);
            vec_store(sums.at + i, vec_fma(weight, feedback, vec_load(dy.at + centre + i)));
        }
    }
    box to = box_of(j, LRN_OUT, &tile);
    FN(box_blend)(sums.at, count, j->call->data[LRN_OUT], &to, j->call->alpha, j->call->beta);
}

/* Sets the pitches, and gives the axis that loses least by being halved. A window wants its axis long beside the
 * margin, and memory wants the innermost one long. */
static int lay_out(job *j) {
    int best = 0;
    double most_spare = 0;
    j->floats = 1, j->diagonal = 0;
    for (int i = BOX_AXES - 1; i >= 0; i--) {
        j->pitch[i] = j->floats;
        j->diagonal += has_window(j, i) ? j->floats : 0;
        j->floats = min_of(j->floats * (j->tile[i] + j->low[i] + j->high[i]), TILE_FLOATS + 1);
        double wanted = fmax(i == BOX_AXES - 1 ? 256 : 0.01, 8 * (double)(j->low[i] + j->high[i]));
        double spare = (double)(j->tile[i] - 1) / wanted * (wanted < 1 ? BOX_AXES - i : 1);
        if (spare > most_spare) most_spare = spare, best = i;
    }
    return best;
}

void FN(lrn_vectors)(const lrn_problem *p, const call *c) {
    job j = {p, c};
    for (int i = 0; i < BOX_AXES; i++) {
        j.tile[i] = j.whole[i] = p->walk.axis[walk_axis_of(i)].size;
        if (!has_window(&j, i)) continue;
        j.low[i] = p->given.before + p->backward * p->given.after;
        j.high[i] = p->given.after + p->backward * p->given.before;
    }
    for (int i = lay_out(&j); j.floats > TILE_FLOATS; i = lay_out(&j)) j.tile[i] = ceil_div(j.tile[i], 2);
    i64 tiles = box_block_count(j.whole, j.tile);
#pragma omp parallel for num_threads(threads_up_to(p->base.threads)) if (tiles * j.floats > ELEMENTS_PER_THREAD)
    for (i64 i = 0; i < tiles; i++) run_tile(&j, i);
}
