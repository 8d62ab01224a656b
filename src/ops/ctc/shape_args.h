/* A CTC problem as the host and kernels see it.
 *
 * A sample with n labels has 2n + 1 states: its labels, with a blank before, between and after them. From one step to
 * the next a path stays, moves on by one, or skips a blank between two labels that differ. */
#pragma once

enum { CTC_X, CTC_LABELS, CTC_INPUT_LENGTHS, CTC_LABEL_LENGTHS, CTC_LOSS, CTC_DX, CTC_OPERANDS };
enum { CTC_LOGITS, CTC_LOG_PROBABILITIES, CTC_PROBABILITIES }; /* kiln_ctc_form */

/* A path's probability leaves the range of f32 within a few dozen steps, and its logarithm would lose digits as it
 * grows. So solvers keep a mantissa and a whole-numbered exponent, each in a float. This exponent stands for 0. */
#define NO_CHANCE (-1e30f)

typedef struct {
    i64 x_stride[3], dx_stride[3], label_stride[2], loss_stride;
    i32 steps, batch, classes, most_labels, blank;
    i32 input, gradient;
} ctc_shape;
