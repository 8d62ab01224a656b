/* The biases' gradients: sums down the columns of matrices of `source`, in a fixed order.
 * Tile:  RNN_SUM_ACROSS runs of RUN columns, by one part of the rows.
 * Why:   not the general reduction, which would take two launches for each of a layer's four biases. */
#include "blocks/gpu/common.cuh"
#include "ops/rnn/gpu_args.h"

#define DOWN (RNN_HELPER_THREADS / RNN_SUM_ACROSS)
#define TILE (RNN_SUM_ACROSS * RUN)

KERNEL(rnn_sums, rnn_sum_args, RNN_HELPER_THREADS, 1) {
    int tiles = (int)CEIL_DIV(args.columns, TILE), tile = block_id() % tiles;
    int part = block_id() / tiles % (int)args.parts, tensor = block_id() / tiles / (int)args.parts;
    i64 column = tile * TILE + thread_id() % RNN_SUM_ACROSS * RUN;
    i64 end = column < args.columns ? MIN(args.rows, (part + 1) * args.part_rows) : 0;
    float sums[RUN] = {}, terms[RUN], *shared = (float *)shared_memory();
    UNROLL_BY_4
    for (i64 row = part * args.part_rows + thread_id() / RNN_SUM_ACROSS; row < end; row += DOWN) {
        load_f32(terms, (const source *)args.from[tensor] + row * args.columns + column, RUN);
        UNROLL
        for (int i = 0; i < RUN; i++) sums[i] += terms[i];
    }
    store_f32(shared + thread_id() * RUN, sums, RUN);
    block_barrier();

    column = tile * TILE + thread_id();
    if (thread_id() >= TILE || column >= args.columns) return;
    float total = 0;
    for (int i = 0; i < DOWN; i++) total += shared[i * TILE + thread_id()];
    if (args.partial) {
        args.partial[(tensor * args.parts + part) * args.columns + column] = total;
        return;
    }
    int direction = column >= args.bias_columns;
    for (int which = tensor; which < 2; which += (int)args.tensors) /* a single tensor serves both biases */
        set_f32(((elem *)args.to[which][direction])[column - direction * args.bias_columns], total);
}
