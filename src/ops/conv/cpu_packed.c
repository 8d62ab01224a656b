#include "ops/conv/cpu_packed.h"

#include <inttypes.h>
#include <stdio.h>

static i64 panel_count(const layout *l) { return ceil_div(l->g.target.size[CHANNEL], l->panel); }

size_t packed_bytes(const layout *l) {
    return (size_t)(ceil_div(l->g.target.size[GROUP], l->bundle) * panel_count(l) * l->weight_floats) * sizeof(float);
}

i64 packed_offset(const layout *l, const box_block *block) {
    i64 panel = block->start[GROUP] / l->bundle * panel_count(l) + block->start[CHANNEL] / l->panel;
    return panel * l->weight_floats + offset_of(block, l->weight_stride, PLACE_AXES) + block->start[CHANNEL] % l->panel;
}

/* Packed weights of some source channels and all taps: so many runs of floats, `stride` apart. */
typedef struct {
    i64 runs, floats, stride;
} packed_extent;

static packed_extent extent_of(const layout *l, i64 channels) {
    return (packed_extent){l->taps_apart ? conv_taps(l->g.problem) : 1, channels * l->weight_stride[OUTER],
                           l->weight_stride[WIDTH]};
}

void packed_expect(const layout *l, lookahead *ahead, const float *packed, const box_block *block) {
    const i64 bytes = sizeof(float);
    packed_extent e = extent_of(l, block->size[OUTER]);
    lookahead_add(ahead, packed + packed_offset(l, block), e.floats * bytes, e.runs, e.stride * bytes);
}

void pack_all(const layout *l, const void *weights, float *packed) {
    const i64 *size = l->g.weights.size;
    i64 most[BOX_AXES] = {4 * LINE_FLOATS, size[DEPTH], size[HEIGHT], size[WIDTH], l->bundle, l->panel};
    i64 blocks = box_block_count(size, most);
#pragma omp for schedule(static)
    for (i64 i = 0; i < blocks; i++) {
        box_block block = task_block(size, most, i, true); /* so a thread may well use what it has packed */
        float *to = packed + packed_offset(l, &block);
        /* Idle lanes must not hold subnormal numbers, which some machines multiply slowly. */
        packed_extent e = extent_of(l, block.size[OUTER]);
        for (i64 run = 0; block.size[GROUP] * block.size[CHANNEL] < l->width && run < e.runs; run++)
            memset(to + run * e.stride, 0, (size_t)e.floats * sizeof *to);
        box b = box_of(&l->g.weights, &block, l->weight_stride);
        l->g.box->load(to, weights, &b);
    }
}

void packed_declare(kiln_plan *plan) {
    if (!conv_is_packed(as_conv(plan->problem))) return;
    const layout *l = plan->state;
    plan->packed_bytes = packed_bytes(l);
    snprintf(plan->packed_form, sizeof plan->packed_form,
             "%s%s panels of %" PRId64 " in %" PRId64 " of %" PRId64 " groups", l->t.backward ? "backward" : "forward",
             l->taps_apart ? " tap" : "", l->width, l->bundle, l->g.target.size[GROUP]);
}

kiln_status pack_snapshot(const kiln_plan *plan, const void *weights, void *packed, void *stream) {
    (void)stream;
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads))
    pack_all(plan->state, weights, packed);
    return KILN_OK;
}
