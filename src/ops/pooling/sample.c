/* Random poolings, and indices for trial runs of a backward pass. */
#include "blocks/walk.h"
#include "ops/pooling/pooling.h"

/* Mostly small windows; sometimes a large one, or windows that tile the axis. Gives x's size. */
static i64 sample_axis(rng *r, kiln_pooling *d, int i, i64 room, bool tiled, bool odd) {
    i64 large = random_between(r, 6, RANDOM_PICK(r, 20, 1500));
    i64 window =
        min_of(room, tiled ? RANDOM_PICK(r, 2, 4, 7, large) : RANDOM_PICK(r, 1, 2, 2, 3, 3, 3, 4, 5, odd ? large : 3));
    d->window[i] = d->stride[i] = window;
    if (tiled) return window * (random_one_in(r, 2) ? 1 : random_between(r, 1, room / window));
    d->stride[i] = RANDOM_PICK(r, 1, 2, 2, 3, window);
    d->pad[i] = random_between(r, 0, odd ? min_of(window + 1, 6) : window / 2);
    if (odd) d->dilation[i] = RANDOM_PICK(r, 1, 2, 3), d->pad_extra[i] = random_between(r, -d->pad[i], 2);
    i64 least = (window - 1) * max_of(d->dilation[i], 1) + 1 - 2 * d->pad[i] - d->pad_extra[i];
    i64 size = max_of(least, 1) + random_between(r, 0, min_of(room, RANDOM_PICK(r, 3, 20, 70)));
    return random_one_in(r, 2) ? round_up(size, 2) : size;
}

void pooling_sample(rng *r, void *description) {
    kiln_pooling *d = description;
    bool backward = random_one_in(r, 2), tiled = random_one_in(r, 3), odd = random_one_in(r, 4);
    *d = (kiln_pooling){.size = sizeof *d,
                        .op = backward ? KILN_POOLING_BACKWARD : KILN_POOLING_FORWARD,
                        .mode = random_one_in(r, 2) ? KILN_POOL_MAX : (u32)random_between(r, 1, KILN_POOL_SUM),
                        .index_mode = random_one_in(r, 2),
                        .round_up = random_one_in(r, 4)};
    kiln_tensor x = {
        .type = (u32)RANDOM_PICK(r, KILN_F32, KILN_F16, KILN_BF16),
        .rank = (u32)RANDOM_PICK(r, 3, 4, 4, 4, 5),
        .shape = {random_one_in(r, 60) ? 0 : random_between(r, 1, 3), RANDOM_PICK(r, 1, 3, 8, 12, 19, 64, 264)}};
    i64 room = 30000 / x.shape[1], places = 1;
    for (int i = (int)x.rank - 3; i >= 0; i--) {
        x.shape[2 + i] = sample_axis(r, d, i, max_of(room, 1), tiled, odd);
        room /= x.shape[2 + i];
        places *= d->index_mode == KILN_INDEX_IN_IMAGE ? x.shape[2 + i] : d->window[i];
    }
    d->x = walk_sample_strides(x, !backward, r);
    kiln_pooling_output(d, &d->y);
    if (random_one_in(r, 5)) d->y = walk_sample_strides(d->y, backward, r);
    if (d->mode != KILN_POOL_MAX || (!backward && random_one_in(r, 3))) return;
    d->indices = random_one_in(r, 3) ? walk_sample_strides(d->y, backward, r) : d->y;
    d->indices.type = (u32)RANDOM_PICK(r, KILN_I32, KILN_I64, places > UINT16_MAX ? KILN_I32 : KILN_U16,
                                       places > UINT8_MAX ? KILN_I32 : KILN_U8);
}

/* Any tap of the window, or the nearest element to it. */
double pooling_trial_index(const problem *p, i64 index, rng *r) {
    const kiln_pooling *d = &as_pooling(p)->given;
    i64 number = 0, step = 1;
    for (int i = (int)d->x.rank - 3; i >= 0; i--) {
        i64 size = d->x.shape[2 + i], tap = random_between(r, 0, d->window[i] - 1);
        i64 at = index % d->y.shape[2 + i] * d->stride[i] - d->pad[i] + tap * d->dilation[i];
        number += step * (d->index_mode == KILN_INDEX_IN_IMAGE ? max_of(0, min_of(at, size - 1)) : tap);
        step *= d->index_mode == KILN_INDEX_IN_IMAGE ? size : d->window[i];
        index /= d->y.shape[2 + i];
    }
    return (double)number;
}
