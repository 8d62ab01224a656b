/* Adds up the partial sums of a folded dw in a fixed order, and puts them in their places: see gpu_fold.h. */
#include "blocks/gpu/epilogue.cuh"
#include "ops/conv/gpu_fold.cuh"

KERNEL(conv_unfold, unfold_args, FOLD_THREADS, 1) {
    follow_last_launch();
    const int across = FOLD_THREADS / UNFOLD_LANES, lane = thread_id() / across;
    index_t rest = (index_t)block_id() * across + thread_id() % across;
    bool wanted = rest < args.part_size;
    float sum = 0, *shared = (float *)shared_memory();
    UNROLL_BY_4
    for (int part = lane; part < (wanted ? (int)args.parts : 0); part += UNFOLD_LANES)
        sum += ((const float *)args.w.from)[part * args.part_size + rest];
    shared[thread_id()] = sum;
    block_barrier();
    if (lane || !wanted) return;
    for (int other = 1; other < UNFOLD_LANES; other++) sum += shared[thread_id() + other * across];

    int element = take_digit(rest, args.w.cell);
    index_t cell[3], offset;
    UNROLL
    for (int a = 0; a < 3; a++) cell[a] = take_digit(rest, args.w.axis[a].cells);
    if (unfolded(args.w, cell, element, offset))
        epilogue_store(args.epilogue, epilogue_place{offset + rest * (index_t)args.w.image_stride}, &sum, 1);
}
