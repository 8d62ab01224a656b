/* The CTC loss. MIOpen takes the labels end to end, from the host. kiln takes a row for each sample, on the device, so
 * they are laid out anew at the start of the workspace. */
#include "search.h"
#include "tensor.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    miopenDataType_t type;
    int blank;
    bool softmax;
} ctc;

static const object_kind ctc_kind = {"a CTC descriptor", sizeof(ctc)};

miopenStatus_t miopenCreateCTCLossDescriptor(miopenCTCLossDescriptor_t *ctcLossDesc) {
    return object_create(&ctc_kind, &(ctc){miopenFloat, 0, true}, ctcLossDesc);
}

miopenStatus_t miopenDestroyCTCLossDescriptor(miopenCTCLossDescriptor_t ctcLossDesc) {
    return object_destroy(&ctc_kind, ctcLossDesc);
}

miopenStatus_t miopenSetCTCLossDescriptor(miopenCTCLossDescriptor_t ctcLossDesc, miopenDataType_t dataType,
                                          int blank_label_id, bool apply_softmax_layer) {
    OPEN(ctc, c, ctcLossDesc);
    TRY(type_check(dataType));
    *c = (ctc){dataType, blank_label_id, apply_softmax_layer};
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetCTCLossDescriptor(miopenCTCLossDescriptor_t ctcLossDesc, miopenDataType_t *dataType,
                                          int *blank_label_id, bool *apply_softmax_layer) {
    OPEN(ctc, c, ctcLossDesc);
    if (dataType) *dataType = c->type;
    if (blank_label_id) *blank_label_id = c->blank;
    if (apply_softmax_layer) *apply_softmax_layer = c->softmax;
    return miopenStatusSuccess;
}

/* ---- Labels ---- */

typedef struct {
    context *handle;
    kiln_ctc problem;
    size_t batch;
    const int *labels, *label_lengths, *input_lengths; /* the caller's */
    int32_t *table; /* on the host: each sample's input length, then each one's label length, then the rows */
    size_t table_bytes;
} ctc_call;

static miopenStatus_t grow_table(ctc_call *c, size_t columns) {
    size_t bytes = c->batch * columns * sizeof *c->table;
    int32_t *grown = realloc(c->table, bytes);
    if (!grown) return failure(miopenStatusUnknownError, "out of host memory for %zu bytes of labels", bytes);
    memset((char *)grown + c->table_bytes, 0, bytes - c->table_bytes);
    c->table = grown, c->table_bytes = bytes;
    return miopenStatusSuccess;
}

/* kiln_copy reads the host as well as the device. */
static miopenStatus_t fetch(const ctc_call *c, int32_t *to, const int *from, size_t count) {
    return from_kiln(kiln_copy(c->handle->device, to, from, count * sizeof *to, c->handle->stream));
}

static miopenStatus_t check_sample(const kiln_ctc *d, size_t sample, const int32_t *row, int length, int steps) {
    int needed = length;
    for (int i = 0; i < length; i++) {
        if (row[i] < 0 || row[i] >= d->x.shape[2] || row[i] == d->blank)
            return bad_parameter("label %d of sample %zu is %d, but must be one of %" PRId64
                                 " classes and not the blank, %" PRId64,
                                 i, sample, row[i], d->x.shape[2], d->blank);
        needed += i && row[i] == row[i - 1]; /* a blank must part them */
    }
    if (needed <= steps) return miopenStatusSuccess;
    return bad_parameter("the labels of sample %zu need %d steps, but its input length is %d", sample, needed, steps);
}

/* Fills the table, and describes its rows in the problem. */
static miopenStatus_t read_labels(ctc_call *c) {
    size_t batch = c->batch, total = 0, width = 1;
    TRY(grow_table(c, 2));
    TRY(fetch(c, c->table, c->input_lengths, batch));
    TRY(fetch(c, c->table + batch, c->label_lengths, batch));
    for (size_t i = 0; i < batch; i++) {
        int32_t steps = c->table[i], length = c->table[batch + i];
        if (steps > c->problem.x.shape[0] || length < 0 || length > steps)
            return bad_parameter("sample %zu has label length %d and input length %d, with %" PRId64
                                 " steps in probsDesc; each must be from 0 to the next",
                                 i, length, steps, c->problem.x.shape[0]);
        total += (size_t)length;
        if ((size_t)length > width) width = (size_t)length;
    }
    TRY(grow_table(c, 2 + width));
    int32_t *rows = c->table + 2 * batch;
    if (total) TRY(fetch(c, rows, c->labels, total));
    /* From the last, so that no row lands on labels that have yet to move. */
    for (size_t i = batch; i--;) {
        int32_t length = c->table[batch + i];
        total -= (size_t)length;
        memmove(rows + i * width, rows + total, (size_t)length * sizeof *rows);
        TRY(check_sample(&c->problem, i, rows + i * width, length, c->table[i]));
    }
    c->problem.labels = KILN_DENSE(KILN_I32, (int64_t)batch, (int64_t)width);
    return miopenStatusSuccess;
}

/* ---- The two calls ---- */

/* All but the labels. `c` brings the caller's three arrays. */
static miopenStatus_t describe(miopenHandle_t handle, miopenTensorDescriptor_t probsDesc,
                               miopenTensorDescriptor_t gradientsDesc, miopenCTCLossAlgo_t algo,
                               miopenCTCLossDescriptor_t ctcLossDesc, ctc_call *c) {
    enum { MOST_SIZE = 1 << 24 }; /* kiln's limit, which here bounds what is read before kiln sees the problem */
    OPEN(context, h, handle);
    OPEN(ctc, settings, ctcLossDesc);
    TRY(check_range(algo, MIOPEN_CTC_LOSS_ALGO_DETERMINISTIC, MIOPEN_CTC_LOSS_ALGO_DETERMINISTIC, "algo"));
    if (!(c->labels && c->label_lengths && c->input_lengths))
        return bad_parameter("the labels or their lengths are NULL");
    kiln_ctc *d = &c->problem;
    *d = (kiln_ctc){sizeof *d, KILN_CTC_LOSS, .blank = settings->blank};
    if (!settings->softmax) d->input = KILN_CTC_LOG_PROBABILITIES, d->gradient = KILN_CTC_PROBABILITIES;
    TRY(TO_NATIVE(probsDesc, &d->x));
    TRY(TO_NATIVE(gradientsDesc, &d->dx));
    if (d->x.rank != 3) return bad_parameter("probsDesc has rank %u, but needs steps, a batch and classes", d->x.rank);
    TRY(check_range(d->x.shape[0], 1, MOST_SIZE, "the number of steps"));
    TRY(check_range(d->x.shape[1], 1, MOST_SIZE, "the batch"));
    d->loss = KILN_DENSE(d->x.type, d->x.shape[1]);
    c->handle = h, c->batch = (size_t)d->x.shape[1];
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetCTCLossWorkspaceSize(miopenHandle_t handle, miopenTensorDescriptor_t probsDesc,
                                             miopenTensorDescriptor_t gradientsDesc, const int *labels,
                                             const int *labelLengths, const int *inputLengths, miopenCTCLossAlgo_t algo,
                                             miopenCTCLossDescriptor_t ctcLossDesc, size_t *workSpaceSize) {
    ctc_call c = {.labels = labels, .label_lengths = labelLengths, .input_lengths = inputLengths};
    TRY(describe(handle, probsDesc, gradientsDesc, algo, ctcLossDesc, &c));
    REQUIRE(workSpaceSize);
    miopenStatus_t status = read_labels(&c);
    free(c.table);
    TRY(status);
    TRY(search_workspace(c.handle, &(job){.problem = &c.problem}, workSpaceSize));
    *workSpaceSize += sizeof(int32_t) + c.table_bytes; /* with room to align the table */
    return miopenStatusSuccess;
}

/* `args` brings the caller's pointers and the whole workspace. */
static miopenStatus_t run(ctc_call *c, kiln_ctc_args args) {
    TRY(read_labels(c));
    job j = {.problem = &c->problem};
    size_t skipped = -(uintptr_t)args.workspace % sizeof(int32_t), taken = sizeof(int32_t) + c->table_bytes, needed;
    TRY(search_workspace(c->handle, &j, &needed));
    if (!args.workspace || args.workspace_bytes < taken + needed)
        return bad_parameter("the workspace has %" PRIu64 " bytes, but these labels need %zu",
                             args.workspace ? args.workspace_bytes : 0, taken + needed);
    int32_t *table = (int32_t *)((char *)args.workspace + skipped);
    TRY(from_kiln(kiln_copy_async(c->handle->device, table, c->table, c->table_bytes, c->handle->stream)));
    args.input_lengths = table, args.label_lengths = table + c->batch, args.labels = table + 2 * c->batch;
    args.workspace = (char *)args.workspace + taken, args.workspace_bytes = needed;
    return job_run(c->handle, &j, &args);
}

miopenStatus_t miopenCTCLoss(miopenHandle_t handle, miopenTensorDescriptor_t probsDesc, const void *probs,
                             const int *labels, const int *labelLengths, const int *inputLengths, void *losses,
                             miopenTensorDescriptor_t gradientsDesc, void *gradients, miopenCTCLossAlgo_t algo,
                             miopenCTCLossDescriptor_t ctcLossDesc, void *workSpace, size_t workSpaceSize) {
    ctc_call c = {.labels = labels, .label_lengths = labelLengths, .input_lengths = inputLengths};
    TRY(describe(handle, probsDesc, gradientsDesc, algo, ctcLossDesc, &c));
    if (!(probs && losses && gradients))
        return bad_parameter("%s is NULL", !probs ? "probs" : !losses ? "losses" : "gradients");
    kiln_ctc_args args = {sizeof args, workSpace, workSpaceSize, .x = probs, .loss = losses, .dx = gradients};
    miopenStatus_t status = run(&c, args);
    free(c.table);
    return as_unknown(status);
}
