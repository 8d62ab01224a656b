/* Sizing and running a pass, for both styles of call. */
#include "rnn/rnn.h"

#include "search.h"
#include <inttypes.h>

enum { RESERVE_ALIGNMENT = 16 }; /* kiln's; a caller's reserve space may start anywhere, so it has that much to spare */

static bool all_full(const sequences *s) { return s->rows == s->steps * s->batch; }

static kiln_tensor tensor_of(const network *n, const sequences *s, uint32_t layout, int64_t width) {
    if (layout == KILN_RNN_PACKED) return KILN_DENSE(native_type(n->type), s->rows, width);
    kiln_tensor t = KILN_DENSE(native_type(n->type), s->steps, s->batch, width);
    if (s->layout == miopenRNNDataBatchMajorPadded) t.stride[0] = width, t.stride[1] = s->steps * width;
    return t;
}

/* Without the op, the states and the dropout. Sequences that are not `ragged` go without their lengths. */
static kiln_rnn problem_of(const network *n, const sequences *s, bool ragged) {
    kiln_rnn rnn = network_to_native(n);
    if (ragged && s->layout == miopenRNNDataSeqMajorNotPadded)
        rnn.layout = KILN_RNN_PACKED, rnn.steps = s->steps, rnn.batch = s->batch;
    else if (ragged) rnn.layout = KILN_RNN_PADDED, rnn.keep_padding = s->keeps_padding;
    rnn.x = tensor_of(n, s, rnn.layout, s->width);
    rnn.y = tensor_of(n, s, rnn.layout, directions_of(n) * n->hidden);
    return rnn;
}

static kiln_tensor state_of(const network *n, const sequences *s) {
    return KILN_DENSE(native_type(n->type), n->layers * directions_of(n), s->batch, n->hidden);
}

/* ---- Sizes ---- */

miopenStatus_t rnn_reserve_bytes(const network *n, const sequences *s, size_t *bytes) {
    kiln_rnn rnn = problem_of(n, s, true);
    kiln_rnn_sizes sizes = {.size = sizeof sizes};
    TRY(from_kiln(kiln_rnn_size(&rnn, &sizes)));
    *bytes = sizes.reserve_bytes + RESERVE_ALIGNMENT;
    return miopenStatusSuccess;
}

/* Callers size once and then bring shorter sequences, or tensors that are not aligned. */
miopenStatus_t rnn_workspace_bytes(context *h, const network *n, const sequences *s, uint32_t last_op, size_t *bytes) {
    size_t most = 0;
    for (int ragged = !all_full(s); ragged < 2; ragged++) {
        kiln_rnn rnn = problem_of(n, s, ragged);
        for (rnn.op = KILN_RNN_FORWARD; rnn.op <= last_op; rnn.op++) {
            for (int unaligned = 0; unaligned <= h->is_gpu; unaligned++) {
                size_t own;
                TRY(search_workspace(h, &(job){.problem = &rnn, .flags = unaligned ? KILN_UNALIGNED : 0}, &own));
                if (own > most) most = own;
            }
        }
    }
    *bytes = most;
    return miopenStatusSuccess;
}

/* ---- Running ---- */

static miopenStatus_t add_states(const network *n, const sequences *s, const rnn_call *call, kiln_rnn *rnn) {
    const kiln_rnn_args *a = &call->args;
    const struct {
        const char *name;
        miopenTensorDescriptor_t descriptor;
        bool used;
        kiln_tensor *tensor;
    } states[] = {{"the descriptor of hx or dhx", call->hx, a->hx || a->dhx, &rnn->hx},
                  {"the descriptor of hy or dhy", call->hy, a->hy || a->dhy, &rnn->hy},
                  {"the descriptor of cx or dcx", call->cx, n->cell == miopenLSTM && (a->cx || a->dcx), &rnn->cx},
                  {"the descriptor of cy or dcy", call->cy, n->cell == miopenLSTM && (a->cy || a->dcy), &rnn->cy}};
    for (int i = 0; i < COUNT(states); i++) {
        if (!states[i].used) continue;
        *states[i].tensor = state_of(n, s);
        TRY(check_lengths(n, states[i].descriptor, states[i].name, 3, states[i].tensor->shape));
    }
    return miopenStatusSuccess;
}

static miopenStatus_t check_room(const char *name, size_t bytes, size_t needed) {
    if (bytes >= needed) return miopenStatusSuccess;
    return failure(miopenStatusUnknownError, "%s has %zu bytes, but %zu are needed", name, bytes, needed);
}

static miopenStatus_t align_reserve(const network *n, const sequences *s, kiln_rnn_args *args) {
    size_t needed;
    TRY(rnn_reserve_bytes(n, s, &needed));
    TRY(check_room("the reserve space", args->reserve_bytes, needed));
    if (!args->reserve) return bad_parameter("the reserve space is NULL");
    size_t skipped = -(uintptr_t)args->reserve % RESERVE_ALIGNMENT;
    args->reserve = (char *)args->reserve + skipped, args->reserve_bytes -= skipped;
    return miopenStatusSuccess;
}

/* The reserve space remembers the seed, not the mask, so `use_mask` has nothing to choose. */
static miopenStatus_t add_dropout(context *h, const network *n, kiln_rnn *rnn, kiln_rnn_args *args) {
    bool forward = rnn->op == KILN_RNN_FORWARD_TRAINING;
    if (!n->dropout || n->layers == 1 || !(forward || rnn->op == KILN_RNN_BACKWARD_DATA)) return miopenStatusSuccess;
    dropout_draw draw;
    TRY(dropout_take(h, n->dropout, forward, &draw));
    rnn->dropout = draw.probability, args->seed = draw.seed, args->device_seed = draw.device_seed;
    return miopenStatusSuccess;
}

miopenStatus_t rnn_run(context *h, const network *n, const sequences *s, rnn_call *call) {
    kiln_rnn rnn = problem_of(n, s, !all_full(s));
    kiln_rnn_args *a = &call->args;
    rnn.op = call->op, a->size = sizeof *a, a->lengths = s->lengths;
    if (!a->w && !a->dw) return bad_parameter("%s is NULL", rnn.op == KILN_RNN_BACKWARD_WEIGHTS ? "dw" : "w");
    if (rnn.op == KILN_RNN_BACKWARD_DATA && !a->dx) return bad_parameter("dx is NULL");
    size_t weight_bytes;
    TRY(rnn_weight_bytes(n, s->width, rnn.op, &weight_bytes));
    TRY(check_room("the weight buffer", call->weight_bytes, weight_bytes));
    TRY(add_states(n, s, call, &rnn));
    if (rnn.op != KILN_RNN_FORWARD) TRY(align_reserve(n, s, a));
    TRY(add_dropout(h, n, &rnn, a));
    uintptr_t addresses =
        ADDRESSES(a->x, a->hx, a->cx, a->w, a->y, a->hy, a->cy, a->dx, a->dhx, a->dcx, a->dw, a->dy, a->dhy, a->dcy);
    miopenStatus_t status = job_run(h, &(job){.problem = &rnn, .addresses = addresses}, a);
    /* Every network has a solver, so the cause is too small a workspace. */
    return status == miopenStatusNotImplemented ? miopenStatusUnknownError : status;
}
