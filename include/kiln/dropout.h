/* Dropout: y = x / (1 - probability) where an element is kept, and 0 where it is dropped.
 *
 * The backward pass is the same operation on dy, with the same seed and offset or with the saved mask. */
#ifndef KILN_DROPOUT_H
#define KILN_DROPOUT_H

#include <kiln/core.h>

enum {
    KILN_DROPOUT_DRAW = 0x2300,  /* draws the mask, and also writes it if it is described */
    KILN_DROPOUT_APPLY = 0x2301, /* reads the mask */
};

typedef struct {
    uint32_t size, op;
    kiln_tensor x, y; /* one shape and one type (f32, f16 or bf16), and each its own strides */
    kiln_tensor mask; /* their shape in bool, true where kept. One that is written is row-major, without gaps. */
} kiln_dropout;

/* y may be the same memory as x if their strides are the same. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const void *x;
    void *y, *mask;
    double probability; /* of being dropped, from 0 to 1; it is rounded to f32 */

    /* The mask is the same on every device and in every layout. The element that comes i-th in row-major order belongs
     * to block n = i / 8. Philox4x32-10 with the key `seed` and the counter (n, offset), low words first, gives eight
     * 16-bit numbers, low halves first. The element is dropped if number i % 8 is below floor(65536 probability). */
    uint64_t seed, offset;
    const uint64_t *device_seed; /* optional, and added to `seed`: in device memory, so that a graph can draw anew */
} kiln_dropout_args;

#endif
