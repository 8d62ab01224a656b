/* From a squad's sums to the output, a part of boxes.cu.
 * Flow:  64 columns at a time are finished in registers and rounded, and then cross shared memory, where they lie as the
 *        output does: ROWS_INNER says that its rows are neighbours. The old output and the residual come the other way.
 * Why:   a table of the columns' places, made once, leaves one addition and one comparison for each run. */
#pragma once

#include "blocks/gpu/boxes_job.cuh"
#include "blocks/gpu/function.cuh"

#define SQUAD_THREADS 128
#define PIECE_FRAGS (BOX_LINE / 16)
#define PIECE_SIZE (PIECE_FRAGS * SUM_SIZE)

DEVICE int squad_thread() { return (u32)thread_id() % SQUAD_THREADS; }
DEVICE int first_wave_row() { return squad_thread() / WAVE * 16; }

DEVICE void list_columns(const box_product &args, int squad) {
    for (int i = squad_thread(); i < BOX_WIDEST; i += SQUAD_THREADS) {
        box_column column = {};
        int place = i + squad * args.squad_columns;
        UNROLL
        for (int a = 0; a < BOX_AXES; a++) {
            const box_axis &axis = args.axis[a];
            int digit = a < BOX_AXES - 1 ? digit_of(place, axis.column)
                        : i < args.width ? quotient(place, axis.column.below)
                                         : 2 * BOX_WIDEST;
            column.offset += digit * (u32)axis.phase.count.value * (u32)axis.out_stride;
            column.fields += digit << axis.shift;
        }
        the_books().columns[squad][i] = column;
    }
}

/* A squad's share of a job, from one column on. */
struct piece {
    out_type *shared;
    const box_column *columns;
    i64 offset;
    i64 row_stride;
    int rows; /* that the output has */
    int run_bytes;
    u32 last, guards;
};

/* Given plain stores, the compiler shares code among the lengths of run by cutting all of them into words. */
DEVICE void store_run_if(bool wanted, void *to, const u32 *words, int bytes) {
#define STORE_RUN(form)                                                                                                \
    asm volatile(ONLY_IF("%1", "st.global." form)::"l"(to), "r"((int)wanted), "r"(words[0]), "r"(words[1]),            \
                 "r"(words[2]), "r"(words[3]))
    if (bytes == 16) STORE_RUN("v4.u32 [%0], {%2, %3, %4, %5}");
    else if (bytes == 8) STORE_RUN("v2.u32 [%0], {%2, %3}");
    else store_if(wanted, to, words[0], bytes);
}

template <int RUN, bool STORING> DEVICE void move_runs(const piece &p, out_type *tensor) {
    const int across = BOX_LINE / RUN, down = SQUAD_THREADS / across, bytes = RUN * out_type_bytes;
    int inner = squad_thread() % across * RUN, top = squad_thread() / across;
    tensor += p.offset + (ROWS_INNER ? inner : top) * p.row_stride;
    NO_UNROLL
    for (int first = 0; first < BOX_LINE; first += 4 * down) {
        u32 words[4][4] = {};
        out_type *places[4];
        bool wanted[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            int on = first + i * down;
            box_column column = p.columns[ROWS_INNER ? top + on : inner];
            wanted[i] = (ROWS_INNER ? inner : top + on) < p.rows && !(p.guards & ~(p.last - column.fields));
            places[i] = tensor + column.offset + (ROWS_INNER ? 0 : on * p.row_stride);
            if (STORING) load_words(words[i], p.shared + (top + on) * BOX_PITCH + inner, bytes);
            else if (wanted[i]) load_words(words[i], places[i], bytes);
        }
        UNROLL
        for (int i = 0; i < 4; i++) {
            if (!STORING) store_words(p.shared + (top + first + i * down) * BOX_PITCH + inner, words[i], bytes);
            else store_run_if(wanted[i], places[i], words[i], bytes);
        }
    }
}

template <bool STORING> DEVICE void move_piece(const piece &p, const void *tensor) {
    if (p.run_bytes == 16) move_runs<16 / out_type_bytes, STORING>(p, (out_type *)tensor);
    else if (p.run_bytes == 8) move_runs<8 / out_type_bytes, STORING>(p, (out_type *)tensor);
    else if (p.run_bytes == 4) move_runs<4 / out_type_bytes, STORING>(p, (out_type *)tensor);
    else move_runs<1, STORING>(p, (out_type *)tensor);
}

DEVICE out_type *place_in_piece(const piece &p, int row, int col) {
    return p.shared + (ROWS_INNER ? col * BOX_PITCH + row : row * BOX_PITCH + col);
}

DEVICE out_type *place_of_value(const piece &p, int i) {
    return place_in_piece(p, first_wave_row() + sum_row(i % SUM_SIZE), i / SUM_SIZE * 16 + sum_col(i % SUM_SIZE));
}

DEVICE void write_piece(const piece &p, const float *values) {
#if out_type_bytes == 2
    int line = lane_id() % 8, row = first_wave_row() + (lane_id() & 8), col = lane_id() / 16 * 8;
    UNROLL
    for (int f = 0; f < PIECE_FRAGS; f++) {
        u32 words[4];
        UNROLL
        for (int i = 0; i < 4; i++) words[i] = pack(values, 4 * f + i, 2, out_type());
        store_matrices(place_in_piece(p, row, col + 16 * f) + line * BOX_PITCH, words, ROWS_INNER);
    }
#else
    UNROLL
    for (int i = 0; i < PIECE_SIZE; i++) *place_of_value(p, i) = values[i];
#endif
}

DEVICE void add_piece(const piece &p, int squad, const void *tensor, float factor, float *values) {
    squad_barrier(1 + squad);
    move_piece<false>(p, tensor);
    squad_barrier(1 + squad);
    UNROLL
    for (int i = 0; i < PIECE_SIZE; i++) values[i] += factor * to_f32(*place_of_value(p, i));
}

/* ---- Where the output is channels-last, the copy engine can take a whole tile while the squads go on. ---- */

#define CAN_BOX (ROWS_INNER && out_type_bytes == 2)

DEVICE char *boxed_lines(const box_product &args, int squad) {
    return shared_memory() + BOX_BOOK_BYTES + squad * args.width * 128;
}
DEVICE void both_squads_barrier() { squad_await(3); }

DEVICE void await_stored_boxes() {
    if (CAN_BOX && !thread_id()) await_boxes_read();
}

DEVICE void write_lines(char *lines, int count, const float *values) {
    int line = lane_id() / 16 * 8 + lane_id() % 8, row = first_wave_row() + (lane_id() & 8);
    UNROLL
    for (int f = 0; f < PIECE_FRAGS; f++) {
        u32 words[4];
        UNROLL
        for (int i = 0; i < 4; i++) words[i] = pack(values, 4 * f + i, 2, elem());
        void *to = tile_at((elem *)lines, BOX_LINE, line, row, 16 * f);
        store_matrices(16 * f + line < count ? to : &the_books().sink, words, true);
    }
}

DEVICE void store_boxes(const box_product &args, const tensor_map &map, box_corner corner) {
    squad_publish();
    both_squads_barrier();
    if (thread_id()) return;
    for (int i = 0; i < args.out_copies; i++, move_corner(corner, args.per_out_copy, 1))
        store_box(map, corner.at, boxed_lines(args, i));
    commit_boxes();
}

/* The two rows of which a thread holds sums. */
struct row_biases {
    float of[2];
};

DEVICE row_biases load_biases(const box_product &args, const box_job &job, int squad) {
    row_biases biases = {};
    UNROLL
    for (int i = 0; i < (HAS_BIAS ? 2 : 0); i++) {
        int row = job.row + squad * args.squad_rows + first_wave_row() + sum_row(2 * i);
        const bias_type *bias = (const bias_type *)args.epilogue.bias;
        if (row < args.rows) biases.of[i] = to_f32(bias[((i64)job.group * args.rows + row) * args.bias_stride]);
    }
    return biases;
}

/* fmaf in a form that stays in its branch, where the compiler would do all the branches' and then pick. */
DEVICE float sum_scaled(float sum, float alpha, float bias) {
    asm volatile("fma.rn.f32 %0, %0, %1, %2;" : "+f"(sum) : "f"(alpha), "f"(bias));
    return sum;
}

DEVICE void store_sums(const box_product &args, const tensor_map &map, const box_job &job, int squad,
                       const frag_sum *sums, row_biases biases) {
    const epilogue_args e = args.epilogue;
    int row = job.row + squad * args.squad_rows;
    piece p = {(out_type *)(shared_memory() + BOX_BOOK_BYTES) + squad * BOX_LINE * BOX_PITCH,
               the_books().columns[squad],
               job.out + squad * args.squad_stride + row * args.row_stride,
               args.row_stride,
               args.rows - row,
               args.run_bytes,
               job.last,
               args.guards};
    bool boxed = CAN_BOX && !HAS_RESIDUAL && args.out_copies && e.beta == 0;
    char *lines = boxed_lines(args, squad);
    if (boxed) await_stored_boxes(), both_squads_barrier();
    NO_UNROLL
    for (int first = 0, width = args.width; first < width; first += BOX_LINE, p.columns += BOX_LINE) {
        float values[PIECE_SIZE];
        UNROLL
        for (int f = 0; f < BOX_WIDEST / 16; f += PIECE_FRAGS) { /* registers cannot be indexed by `first` */
            if (first != 16 * f) continue;
            UNROLL
            for (int i = 0; i < PIECE_SIZE; i++)
                values[i] = sum_scaled(sums[f + i / SUM_SIZE].v[i % SUM_SIZE], e.alpha, biases.of[i / 2 % 2]);
        }
        if (e.beta != 0) add_piece(p, squad, e.out, e.beta, values);
        if (HAS_RESIDUAL) add_piece(p, squad, e.residual, e.gamma, values);
        UNROLL
        for (int i = 0; i < PIECE_SIZE; i++) values[i] = function_value(FUNCTION, e.function, values[i]);
        if (boxed) {
            write_lines(lines + first * 128, width - first, values);
            continue;
        }
        squad_barrier(1 + squad);
        write_piece(p, values);
        squad_barrier(1 + squad);
        move_piece<true>(p, e.out);
    }
    if (boxed) store_boxes(args, map, job.corner[BOX_OUT]);
}
