/* One thread's view of the source: the patch of the current tile and chunk, and the tables that address it. */
#pragma once

#include "ops/conv/cpu_tiling.h"

typedef struct {
    const layout *layout;
    float *patch; /* a buffer, or a place in the source if that is read in place */
    tile_phase *phases;
    i64 phase_count;
    box_block tile, chunk; /* what the tables were made for */
    plane_run runs[PLACE_AXES][MOST_AXIS_TAPS];
    lookahead ahead;
} window;

/* Takes table_floats + patch_floats of the scratch. */
void window_open(window *w, const layout *l, float *scratch);
/* Starts the lookahead afresh, with what a move to this tile and chunk will read. A NULL tile leaves it empty. */
void window_expect(window *w, const void *source, const box_block *tile, const box_block *chunk);
/* Makes the tables for a tile of the target and a chunk of the weights, and fills the patch. */
void window_move(window *w, const void *source, const box_block *tile, const box_block *chunk);
