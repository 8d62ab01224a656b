/* One turn of gpu_cell.cuh for all sequences and directions: the matrix main loop, with the cell as its epilogue.
 * m counts sequences, and n counts units, with a unit's gates side by side so that one thread gets them all. */
#define GEMM_OWN_STORE
#include "blocks/gpu/gemm.cuh"
#include "ops/rnn/gpu_cell.cuh"
#include "ops/rnn/gpu_step_args.h"

#define UNITS (DOES_CELL ? HIDDEN : WIDTH)

DEVICE void gemm_own_store(const gemm_args &product, const gemm_job &job, index_t m, index_t n, const float *run) {
    const rnn_step_args &args = (const rnn_step_args &)product;
    const rnn_layer &l = args.layer;
    cell_place p = cell_place_of(l, (int)job.group, (int)(n / OUT_RUN), (int)m);
    cell_time when = cell_time_of(l, p.direction, (u32)args.turn);
    index_t row = job.group * (index_t)l.time.batch + m, carried = row * UNITS + p.unit;

    cell_inputs in = {};
    cell_fetch(&in, l, p, when, true);
    float bias[4], sums[4];
    cell_biases(bias, l, p.direction, p.unit);
    UNROLL
    for (int g = 0; g < CELL_SUMS; g++) sums[g] = run[CELL_SUMS > 1 ? gate_place(g) : 0];
    cell_state s = args.turn ? cell_state{DOES_H ? args.h[carried] : 0, HAS_C ? args.c[carried] : 0} : cell_start(l, p);
    cell_results r = cell_advance(s, in, sums, bias, is_live(p, when));

    UNROLL
    for (int g = 0; g < CELL_SENDS; g++)
        set_f32(((elem *)args.sent)[(row * CELL_SENDS + (CELL_SENDS > 1 ? gate_place(g) : 0)) * UNITS + p.unit],
                r.sent[g]);
    cell_save(r, l, p, when, true);
    if (DOES_H) args.h[carried] = s.h;
    if (HAS_C) args.c[carried] = s.c;
    if (args.turn == last_turn(l)) cell_finish(l, p, s);
}

KERNEL(rnn_step, rnn_step_args, THREADS, 1) {
    gemm_job job = gemm_job_of(args.gemm);
    follow_last_launch();
    if (!args.turn) job.sum_axis.size = 0;
    gemm_store(args.gemm, job, gemm_sum(args.gemm, job));
}
