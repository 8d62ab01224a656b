/* The loss of connectionist temporal classification, and its gradient.
 *
 * A path gives a class for each step. It spells the labels if merging its repeats and then dropping its blanks leaves
 * them. A sample's loss is -ln of the total probability of such paths: infinity, with a zero gradient, if there is
 * none. */
#ifndef KILN_CTC_H
#define KILN_CTC_H

#include <kiln/core.h>

enum { KILN_CTC_LOSS = 0x1300 };

/* p is the probability of a class at a step, and q the share of the total that comes from paths through it. */
typedef enum {
    KILN_CTC_LOGITS = 0,            /* x is p before a softmax over the classes; the gradient by it is p - q */
    KILN_CTC_LOG_PROBABILITIES = 1, /* x is ln p; the gradient by it is -q */
    KILN_CTC_PROBABILITIES = 2,     /* for `gradient` alone: -q / p */
} kiln_ctc_form;

typedef struct {
    uint32_t size, op;
    uint32_t input;     /* what x is */
    uint32_t gradient;  /* what dx is taken by, which need not be x */
    int64_t blank;      /* its class */
    kiln_tensor x;      /* (steps, batch, classes) in f32, f16 or bf16 */
    kiln_tensor labels; /* (batch, most labels) in i32; a row's entries past its length are not read */
    kiln_tensor loss;   /* (batch), in any of x's possible types */
    kiln_tensor dx;     /* optional, with x's shape and type: each sample's gradient, and 0 past its last step */
} kiln_ctc;

/* Labels and lengths are on the device. A CPU refuses a length that is out of range and a label that is the blank or no
 * class. A GPU cannot without waiting, and gives NaN for that sample. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const void *x;
    const int32_t *labels;
    const int32_t *input_lengths, *label_lengths; /* one for each sample, side by side */
    void *loss, *dx;
} kiln_ctc_args;

#endif
