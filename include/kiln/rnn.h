/* Recurrent networks: stacks of LSTM, GRU or plain layers over a batch of sequences, and their gradients.
 *
 * Each layer runs in one direction or two. The second walks each sequence from its own last step to its first. A
 * layer's output at a step is the directions' h side by side, and is the next layer's input. A "slice" is one direction
 * of one layer, and has the number  layer * directions + direction.
 *
 * Training is three calls with one description (but for `op`), the same lengths and one reserve space:
 * KILN_RNN_FORWARD_TRAINING, KILN_RNN_BACKWARD_DATA, and then KILN_RNN_BACKWARD_WEIGHTS. Either backward call may be
 * repeated. Nothing is kept in the workspace between calls.
 *
 * Unlike other operations a network cannot do without a workspace: a limit below its need gives KILN_UNSUPPORTED.
 * A plan for another batch size or number of steps is cheap, because those are not compiled into kernels. */
#ifndef KILN_RNN_H
#define KILN_RNN_H

#include <kiln/core.h>

enum {
    KILN_RNN_FORWARD = 0x800,          /* y, hy, cy from x, hx, cx and the weights; no dropout and no reserve space */
    KILN_RNN_FORWARD_TRAINING = 0x801, /* the same with dropout, and it fills the reserve space */
    KILN_RNN_BACKWARD_DATA = 0x802, /* dx, dhx, dcx from dy, dhy, dcy and the weights; it adds to the reserve space */
    KILN_RNN_BACKWARD_WEIGHTS = 0x803, /* overwrites the weights' gradients, from x and the reserve space */
};

/* For each gate, u = W x + input bias, and v = R h + recurrent bias. s is the logistic function. */
typedef enum {
    KILN_RNN_RELU = 1, /* h = max(u + v, 0) */
    KILN_RNN_TANH = 2, /* h = tanh(u + v) */
    KILN_RNN_LSTM = 3, /* i, f, o = s(u + v);  g = tanh(u + v);  c = f c + i g;  h = o tanh(c), or P (o tanh(c)) */
    KILN_RNN_GRU = 4,  /* r, z = s(u + v);  n = tanh(u + r v);  h = (1 - z) n + z h */
} kiln_rnn_cell;

/* How the gates follow one another in weights and biases. */
typedef enum {
    KILN_RNN_TORCH_ORDER = 0,  /* i, f, g, o  and  r, z, n */
    KILN_RNN_MIOPEN_ORDER = 1, /* i, f, o, g  and  z, r, n */
} kiln_rnn_gate_order;

typedef enum {
    /* x and y are (steps, batch, width), and every sequence has all the steps. Batch-major memory is only strides. */
    KILN_RNN_EQUAL = 0,
    /* The same shapes, and each call brings lengths in any order. What x and dy hold past a sequence's end is ignored,
     * even NaN; y and dx get `padding` there. */
    KILN_RNN_PADDED = 1,
    /* x and y are (rows, width): step 0 of each sequence that has one, then step 1, and so on. Each call brings
     * lengths, longest first, that add up to `rows`. */
    KILN_RNN_PACKED = 2,
} kiln_rnn_layout;

/* x, y, hx, hy and the weights have one type: f32, f16 or bf16. Whatever it is, the cell state is carried in f32.
 * In the backward passes each tensor describes its own gradient, so the strides may differ from the forward pass's,
 * and so may which states are left out. Backward weights reads x itself, and ignores the states. */
typedef struct {
    uint32_t size, op;
    uint32_t cell, gate_order, layout;
    uint32_t layers, directions; /* 0 means 1 */
    uint32_t bias;               /* 0, or 1 for both biases. Backward data reads none, whatever this says. */
    uint32_t skip_input;         /* 1: the first layer has no W, and x, of width `hidden`, is W x for every gate */
    uint32_t keep_padding;       /* 1: with KILN_RNN_PADDED, y and dx are left as they were past a sequence's end */
    int64_t hidden;
    int64_t projection;   /* LSTM only: if not 0, the matrix P takes h from `hidden` to this width */
    int64_t steps, batch; /* KILN_RNN_PACKED only: the greatest length allowed, and the number of sequences */
    double dropout;       /* the chance that training drops an element on its way from one layer to the next */

    kiln_tensor x, y; /* y's width is directions times that of h */
    /* (slices, batch, width of h or c), each optional: zeros come in, and nothing goes out. cx and cy are for an LSTM,
     * and may be f32 whatever the type of x. A sequence of length 0 has hy = hx and cy = cx. */
    kiln_tensor hx, cx, hy, cy;
} kiln_rnn;

/* The weights of one slice, or their gradients, each row-major without gaps. G is the number of gates.
 * What the network does not have is ignored. The matrices are aligned like any tensor, the biases to their elements. */
typedef struct {
    void *input;                       /* W: (G hidden, width of the layer's input) */
    void *recurrent;                   /* R: (G hidden, width of h) */
    void *input_bias, *recurrent_bias; /* (G hidden) */
    void *projection;                  /* P: (projection, hidden) */
} kiln_rnn_weights;

/* A pass ignores what it has no use for. Outputs share no memory with anything, except that with equal strides hy may
 * be hx, cy may be cx, dhx may be dhy and dcx may be dcy. What is on the host is read before kiln_execute returns. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    void *reserve; /* on the device, at a multiple of 16 bytes. Its contents are not a stored format. */
    uint64_t reserve_bytes;
    const int32_t *lengths; /* on the host, one for each sequence; 0 is allowed. Not read with KILN_RNN_EQUAL. */

    /* Give the weights one way or the other; any plan takes either. */
    const void *w;                   /* one flat buffer: see kiln_rnn_locate */
    const kiln_rnn_weights *weights; /* on the host, one for each slice. What they point to is only read. */

    const void *x, *hx, *cx;
    void *y, *hy, *cy;

    const void *dy, *dhy, *dcy;
    void *dx; /* may be NULL if it is not wanted */
    void *dhx, *dcx;
    void *dw; /* like w and weights, one or the other */
    const kiln_rnn_weights *dweights;

    /* The dropout masks follow from `seed`, plus *device_seed if that is not NULL. The latter is in the device's
     * memory, so a captured graph can draw new masks. Backward data needs neither: the reserve space keeps the sum. */
    uint64_t seed;
    const uint64_t *device_seed;
    double padding; /* for KILN_RNN_PADDED */
} kiln_rnn_args;

typedef struct {
    uint64_t size;
    uint64_t weight_elements; /* of the flat buffer */
    uint64_t reserve_bytes;   /* for training; it depends on neither the device, the plan, the strides nor `bias` */
} kiln_rnn_sizes;

/* Reads neither the op, y nor the states. */
KILN_API kiln_status kiln_rnn_size(const kiln_rnn *rnn, kiln_rnn_sizes *sizes);

/* Offsets in elements, as in kiln_rnn_weights; -1 for what the network does not have. */
typedef struct {
    int64_t input, recurrent, input_bias, recurrent_bias, projection;
} kiln_rnn_offsets;

/* Where a slice's weights lie in the flat buffer, which is MIOpen's and has no gaps. First come the matrices, layer by
 * layer: W of each direction, R of each, P of each. Then the biases, layer by layer: the input bias of each direction,
 * the recurrent bias of each. Reads neither the op, y nor the states. */
KILN_API kiln_status kiln_rnn_locate(const kiln_rnn *rnn, int64_t slice, kiln_rnn_offsets *offsets);

#endif
