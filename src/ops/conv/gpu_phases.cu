/* Backward data with a stride, as one product for each phase.
 * Flow:  positions of x that are equal modulo the stride (a phase) meet the same taps. The phases are digits of the
 *        product's group axis; a job finds its phase's first tap and its count of taps, and runs the common loop.
 * Why:   spreading dy out with zeros would waste all but one in stride^2 of the multiplications. */
#define GEMM_OWN_JOB
#include "blocks/gpu/gemm.cuh"
#include "ops/conv/gpu_phases_args.h"

DEVICE void gemm_own_job(const gemm_args &product, gemm_job &job) {
    const phases_args &args = (const phases_args &)product;
    digits in_y = job.group_digits, in_w = job.group_digits;
    job.sum_axis.size = args.filters;
    UNROLL
    for (int d = 1; d <= 3; d++) {
        if (!(G_DIGITS >> d & 1)) continue;
        const phase_axis &a = args.axis[d - 1];
        index_t tap = 0, whole = 0;
        NO_UNROLL
        for (; tap < (index_t)a.first_taps; tap++) {
            whole = job.group_digits.of[d] + (index_t)a.lift - tap * (index_t)a.dilation;
            if (!take_digit(whole, a.stride)) break;
        }
        in_y.of[d] = whole - (index_t)a.lifted;
        in_w.of[d] = tap;
        job.sum_axis.digit[d] = tap < (index_t)a.long_taps ? a.most : a.fewer;
        job.sum_axis.size =
            tap < (index_t)a.first_taps ? (index_t)job.sum_axis.size * (index_t)job.sum_axis.digit[d].value : 0;
    }
    job.a = group_origin(args.gemm.view[GEMM_A], SWAPPED ? in_w : in_y);
    job.b = group_origin(args.gemm.view[GEMM_B], SWAPPED ? in_y : in_w);
}

KERNEL(conv_phases, phases_args, BLOCK_THREADS, RESIDENT) { gemm_run(args.gemm); }
