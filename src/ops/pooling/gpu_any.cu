/* Pooling with any window.
 *
 * Tile:  forward, TEAM lanes share one pack of y and take turns along its window's rows. Backward, a thread has one
 *        pack of dx, and visits the windows that it lies in.
 * Why:   a team reads a long row together, and keeps the GPU busy when windows are few. Gathering needs no atomics. */
#include "ops/pooling/gpu.cuh"

DEVICE index_t coordinate(const pool_axis *a, index_t out, index_t tap) {
    return window_start(a, out) + tap * (index_t)a->dilation;
}

#if !BACKWARD

/* Lanes hold interleaved taps, so their indices say which came first. NO_INDEX comes after all others. */
DEVICE pooled join_team(pooled mine) {
    UNROLL
    for (int mask = TEAM / 2; mask; mask /= 2) {
        pooled other = {wave_read_xor(mine.value, mask), MODE == POOL_MAX ? wave_read_xor(mine.index, mask) : 0};
        mine = other.index < mine.index ? join(other, mine) : join(mine, other);
    }
    return mine;
}

KERNEL(pool, pool_args, POOL_THREADS, 4) {
    const pool_axis axes[] = {axis_of(args, AXIS_D), axis_of(args, AXIS_H), axis_of(args, AXIS_W)};
    const pool_axis *d = axes, *h = axes + 1, *w = axes + 2;
    index_t item = (index_t)block_id() * (POOL_THREADS / TEAM) + thread_id() / TEAM;
    place p = place_of(args, MIN(item, (index_t)args.items - 1));
    span deep = taps_within(d, p.d, 0, (index_t)d->in), down = taps_within(h, p.h, 0, (index_t)h->in);
    span along = taps_within(w, p.w, 0, (index_t)w->in);
    along.first += thread_id() % TEAM;
    bool any = deep.first < deep.end && down.first < down.end && along.first < along.end;
    u32 first_index = index_along(d, p.d, deep.first, IN_IMAGE) + index_along(h, p.h, down.first, IN_IMAGE) +
                      index_along(w, p.w, along.first, IN_IMAGE);
    const pooled nothing = {MODE == POOL_MAX ? LOWEST : 0, any ? first_index : NO_INDEX};
    pooled results[WIDTH], row[WIDTH];
    UNROLL
    for (int j = 0; j < WIDTH; j++) results[j] = nothing;
    for (index_t i = deep.first; i < deep.end; i++) {
        for (index_t k = down.first; k < down.end; k++) {
            u32 row_index = index_along(d, p.d, i, IN_IMAGE) + index_along(h, p.h, k, IN_IMAGE);
            UNROLL
            for (int j = 0; j < WIDTH; j++) row[j] = nothing;
            UNROLL_BY_4
            for (index_t n = along.first; n < along.end; n += TEAM) {
                float x[WIDTH];
                index_t at =
                    offset_of(args, POOL_X, p, coordinate(d, p.d, i), coordinate(h, p.h, k), coordinate(w, p.w, n));
                load_f32(x, (const elem *)p.data[POOL_X] + at, WIDTH);
                UNROLL
                for (int j = 0; j < WIDTH; j++)
                    row[j] = join(row[j], pooled{x[j], row_index + index_along(w, p.w, n, IN_IMAGE)});
            }
            UNROLL
            for (int j = 0; j < WIDTH; j++) results[j] = join(results[j], row[j]);
        }
    }
    UNROLL
    for (int j = 0; j < WIDTH; j++) results[j] = join_team(results[j]);
    if (item < args.items && thread_id() % TEAM == 0)
        store_pooled(args, p, p.h, results, share_of(args, p.d, p.h, p.w), 0, true);
}

#else

/* The tap of a window that falls on a coordinate within its reach, or -1 if that lies between two. */
DEVICE index_t tap_at(const pool_axis *a, index_t out, index_t at) {
    index_t tap = steps_below(at - window_start(a, out), (index_t)a->dilation, (index_t)a->window);
    return coordinate(a, out, tap) == at ? tap : -1;
}

KERNEL(pool, pool_args, POOL_THREADS, 4) {
    const pool_axis axes[] = {axis_of(args, AXIS_D), axis_of(args, AXIS_H), axis_of(args, AXIS_W)};
    const pool_axis *d = axes, *h = axes + 1, *w = axes + 2;
    index_t item = (index_t)block_id() * POOL_THREADS + thread_id();
    if (item >= args.items) return;
    place p = place_of(args, item);
    span deep = windows_over(d, p.d, p.d + 1), down = windows_over(h, p.h, p.h + 1),
         along = windows_over(w, p.w, p.w + 1);
    float dx[WIDTH] = {};
    for (index_t i = deep.first; i < deep.end; i++) {
        for (index_t k = down.first; k < down.end; k++) {
            index_t tap_d = tap_at(d, i, p.d), tap_h = tap_at(h, k, p.h);
            if (tap_d < 0 || tap_h < 0) continue;
            u32 row_index = index_along(d, i, tap_d, IN_IMAGE) + index_along(h, k, tap_h, IN_IMAGE);
            for (index_t n = along.first; n < along.end; n++) {
                index_t tap = tap_at(w, n, p.w);
                float dy[WIDTH], share = share_of(args, i, k, n);
                u32 indices[WIDTH], mine = row_index + index_along(w, n, tap, IN_IMAGE);
                load_f32(dy, (const elem *)p.data[POOL_Y] + offset_of(args, POOL_Y, p, i, k, n), WIDTH);
                load_indices(indices, args, p, offset_of(args, POOL_INDICES, p, i, k, n));
                UNROLL
                for (int j = 0; j < WIDTH; j++)
                    if (tap >= 0 && (MODE != POOL_MAX || indices[j] == mine)) dx[j] = fmaf(dy[j], share, dx[j]);
            }
        }
    }
    store_result(args, p, offset_of(args, POOL_X, p, p.d, p.h, p.w), dx, WIDTH, true);
}

#endif
