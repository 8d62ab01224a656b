/* What the kernels of channels-last depthwise convolution share: a thread's walk down a strip of the image.
 *
 * A cell is ROW_PHASES rows of COLUMNS outputs, for CHANNELS neighbouring channels. With each step a thread takes
 * ROW_STRIDE more rows of the input, WINDOW columns wide. They meet LIVE cells, the newest being the step's own. So an
 * input is loaded and converted once for the whole filter. It is asked for AHEAD steps before its use. */
#pragma once

#include "ops/conv/gpu_walk_args.h"
#include "ops/conv/gpu_window.cuh"

#define LIVE CEIL_DIV(ROW_SPAN, ROW_STRIDE)
#define WORDS CEIL_DIV(CHANNELS *elem_bytes, 4)

typedef u32 input_rows[ROW_STRIDE][WINDOW][WORDS];
typedef float cell_values[ROW_PHASES][COLUMNS][CHANNELS];
typedef float filter_values[ROW_TAPS][COLUMN_TAPS][CHANNELS];

DEVICE int column_tap(int window_column, int cell_column) {
    return tap_at(window_column * COLUMN_PHASES - cell_column * COLUMN_STRIDE + COLUMN_LEAD, COLUMN_DILATION,
                  COLUMN_TAPS);
}

DEVICE bool column_is_met(int window_column) {
    bool met = false;
    UNROLL
    for (int j = 0; j < COLUMNS; j++) met |= column_tap(window_column, j) >= 0;
    return met;
}

struct walk {
    place in, out;   /* where its first window and its first cell start */
    int cells;       /* that the output has */
    int first, last; /* of the steps that meet the input */
    u64 columns;     /* a bit for each of the window's that the input has */
};

DEVICE walk walk_of(const walk_args &args, int index) {
    walk w;
    w.in = w.out = place_of(index, args.counts);
    w.in.axis[1] = w.out.axis[1] * args.length * ROW_STRIDE + args.row_origin;
    w.in.axis[2] = w.out.axis[2] * (COLUMNS * COLUMN_STRIDE / COLUMN_PHASES) + args.column_origin;
    w.out.axis[1] *= args.length * ROW_PHASES;
    w.out.axis[2] *= COLUMNS;
    w.cells = MIN(args.length, CEIL_DIV(args.out.rows - w.out.axis[1], ROW_PHASES));
    w.first = MAX(-w.in.axis[1], 0) / ROW_STRIDE;
    w.last = MIN(w.cells + LIVE - 1, CEIL_DIV(MAX(args.in.rows - w.in.axis[1], 0), ROW_STRIDE)) - 1;
    int low = MIN(MAX(-w.in.axis[2], 0), WINDOW), high = MIN(MAX(args.in.columns - w.in.axis[2], low), WINDOW);
    w.columns = (1ull << high) - (1ull << low);
    return w;
}

/* PITCH, unless it is 0, is the distance between neighbouring columns of both images. */
DEVICE int column_pitch(const window_strides &s) { return PITCH ? PITCH : s.axis[2]; }

/* A row that the image lacks is replaced by the nearest, so that loads need no other condition than their column. */
DEVICE const elem *row_of(const walk_image &image, place first, int rows_on, int channel) {
    first.axis[1] = MIN(MAX(first.axis[1] + rows_on, 0), image.rows - 1);
    return (const elem *)image.data + offset_of(image.stride, first, channel);
}

/* The words of a column that the input lacks keep the zeros that they started with. */
DEVICE void fetch_column(u32 *words, const walk_args &args, const walk &w, const elem *row, int column) {
    if (column_is_met(column) && w.columns >> column & 1)
        load_words(words, row + column * column_pitch(args.in.stride), CHANNELS * elem_bytes);
}

DEVICE void fetch_first_rows(input_rows *rows, const walk_args &args, const walk &w, int channel) {
    UNROLL
    for (int r = 0; r < AHEAD * ROW_STRIDE; r++) {
        const elem *row = row_of(args.in, w.in, w.first * ROW_STRIDE + r, channel);
        UNROLL
        for (int c = 0; c < WINDOW; c++) fetch_column(rows[r / ROW_STRIDE][r % ROW_STRIDE][c], args, w, row, c);
    }
}

DEVICE void multiply(cell_values &cell, filter_values &filter, const float *input, int row, int column) {
    UNROLL
    for (int i = 0; i < ROW_PHASES * COLUMNS; i++) {
        int r = row_tap(row, i / COLUMNS), t = column_tap(column, i % COLUMNS);
        UNROLL
        for (int c = 0; c < (r < 0 || t < 0 ? 0 : CHANNELS); c++) {
            if (WEIGHTS) filter[r][t][c] += input[c] * cell[i / COLUMNS][i % COLUMNS][c];
            else cell[i / COLUMNS][i % COLUMNS][c] += input[c] * filter[r][t][c];
        }
    }
}

/* Uses up a step's rows, and asks for those of a later step in their place. */
DEVICE void take_step(cell_values *cells, filter_values &filter, input_rows &rows, const walk_args &args, const walk &w,
                      int step, int channel) {
    UNROLL
    for (int r = 0; r < ROW_STRIDE; r++) {
        bool exists = ROW_STRIDE == 1 || (u32)(w.in.axis[1] + step * ROW_STRIDE + r) < (u32)args.in.rows;
        const elem *later = row_of(args.in, w.in, MIN(step + AHEAD, w.last) * ROW_STRIDE + r, channel);
        UNROLL
        for (int column = 0; column < WINDOW; column++) {
            u32 words[WORDS];
            float input[CHANNELS];
            UNROLL
            for (int i = 0; i < WORDS; i++) words[i] = exists ? rows[r][column][i] : 0;
            UNROLL
            for (int c = 0; c < CHANNELS; c++) input[c] = unpack(words, c, elem());
            fetch_column(rows[r][column], args, w, later, column);
            UNROLL
            for (int age = LIVE - 1; age >= 0; age--) multiply(cells[age], filter, input, age * ROW_STRIDE + r, column);
        }
    }
}

/* Makes room for a new cell, of zeros. */
DEVICE void age_cells(cell_values *cells) {
    UNROLL
    for (int age = LIVE - 1; age >= 0; age--) {
        UNROLL
        for (int i = 0; i < ROW_PHASES * COLUMNS * CHANNELS; i++) {
            int r = i / CHANNELS / COLUMNS, j = i / CHANNELS % COLUMNS, c = i % CHANNELS;
            cells[age][r][j][c] = age ? cells[age - 1][r][j][c] : 0;
        }
    }
}
