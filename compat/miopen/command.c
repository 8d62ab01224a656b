/* The flags and their order are those of AMD's log. Where that leaves out what the driver needs, this adds it. */
#include "command.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool commands_wanted(void) {
    static const char *const yes[] = {"yes", "on", "true", "enable", "enabled"};
    const char *value = getenv("MIOPEN_ENABLE_LOGGING_CMD");
    for (int i = 0; value && i < COUNT(yes); i++)
        if (!strcasecmp(value, yes[i])) return true;
    return value && strtol(value, NULL, 10);
}

static void start(FILE *out, const char *function, const char *command, uint32_t type) {
    const char *suffix = type == KILN_F16 ? "fp16" : type == KILN_BF16 ? "bfp16" : type == KILN_I8 ? "int8" : "";
    fprintf(out, "MIOpen(HIP): Command [%s] ./bin/MIOpenDriver %s%s", function, command, suffix);
}

static void put(FILE *out, const char *flag, int64_t value) { fprintf(out, " %s %" PRId64, flag, value); }

static void put_list(FILE *out, const char *before, const int64_t *values, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) fprintf(out, "%s%" PRId64, i ? "x" : before, values[i]);
}

/* One value for each spatial axis of `t`, under the flags for depth, height and width. */
#define PUT_AXES(out, t, values, ...) put_axes(out, (int)(t).rank - 2, values, (const char *[]){__VA_ARGS__})
static void put_axes(FILE *out, int axes, const int64_t *values, const char *const flags[3]) {
    for (int i = 0; i < axes; i++) put(out, flags[3 - axes + i], values[i]);
}

/* Any rank as four, with the leading spatial axes joined. */
static void put_images(FILE *out, const kiln_tensor *t) {
    int64_t height = 1;
    for (uint32_t i = 2; i + 1 < t->rank; i++) height *= t->shape[i];
    put(out, "-n", t->shape[0]);
    put(out, "-c", t->rank > 1 ? t->shape[1] : 1);
    put(out, "-H", height);
    put(out, "-W", t->rank > 2 ? t->shape[t->rank - 1] : 1);
}

/* Whether strides fall in this order of the axes. Those of length 1 fit anywhere. */
static bool has_order(const kiln_tensor *t, const char *axes, const char *order) {
    int64_t last = INT64_MAX;
    for (; *order; order++) {
        ptrdiff_t axis = strchr(axes, *order) - axes;
        if (t->shape[axis] == 1) continue;
        if (t->stride[axis] > last) return false;
        last = t->stride[axis];
    }
    return true;
}

/* For ranks 3 to 5. Channels-first goes without saying unless it is `always` wanted. */
static void put_layout(FILE *out, const char *flag, const kiln_tensor *t, bool always) {
    static const char *const layouts[][3] = {
        {"NCW", "NWC", "CWN"}, {"NCHW", "NHWC", "CHWN"}, {"NCDHW", "NDHWC", "CDHWN"}};
    const char *const *names = layouts[t->rank - 3];
    int found = 0;
    while (found < 3 && !has_order(t, names[0], names[found])) found++;
    if (found % 3 || always) fprintf(out, " %s %s", flag, names[found % 3]);
}

static void put_conv(FILE *out, const kiln_conv *d, uint64_t flags, bool searching) {
    start(out, searching ? "LogCmdFindConvolution" : "LogCmdConvolution", "conv", d->x.type);
    put(out, "-n", d->x.shape[0]);
    put(out, "-c", d->x.shape[1]);
    PUT_AXES(out, d->x, d->x.shape + 2, "--in_d", "-H", "-W");
    put(out, "-k", d->y.shape[1]);
    PUT_AXES(out, d->x, d->w.shape + 2, "--fil_d", "-y", "-x");
    PUT_AXES(out, d->x, d->pad, "--pad_d", "-p", "-q");
    PUT_AXES(out, d->x, d->stride, "--conv_stride_d", "-u", "-v");
    PUT_AXES(out, d->x, d->dilation, "--dilation_d", "-l", "-j");
    if (d->transposed) PUT_AXES(out, d->x, d->output_pad, "--trans_output_pad_d", "-Y", "-X");
    if (d->x.rank != 4) put(out, "--spatial_dim", d->x.rank - 2);
    put_layout(out, "--in_layout", &d->x, false);
    put_layout(out, "--fil_layout", &d->w, false);
    put_layout(out, "--out_layout", &d->y, false);
    fprintf(out, " -m %s -g %" PRId64 " -F %d -t 1", d->transposed ? "trans" : "conv", d->groups,
            1 << (d->op - KILN_CONV_FORWARD));
    if (flags & KILN_ALLOW_TF32) put(out, "--math_type", 0);
}

static void put_activation(FILE *out, const kiln_activation *d) {
    const kiln_tensor *t = d->x.type ? &d->x : &d->y;
    start(out, "LogCmdActivation", "activ", t->type);
    put_images(out, t);
    fprintf(out, " -m %u --forw %d -A %.9g -B %.9g -G %.9g", d->function.mode, d->op == KILN_ACTIVATION_FORWARD ? 1 : 2,
            d->function.a, d->function.b, d->function.c);
}

static void put_softmax(FILE *out, const kiln_softmax *d, const kiln_softmax_args *args) {
    start(out, "LogCmdSoftmax", "softmax", d->y.type);
    put_images(out, &d->y);
    fprintf(out, " -F %d -a %d -m %d -A %.9g -B %.9g", d->op == KILN_SOFTMAX_FORWARD ? 1 : 2, d->log ? 2 : 1,
            d->axes == 1 << 1, args->alpha ? *args->alpha : 1, args->beta ? *args->beta : 0);
}

static void put_pooling(FILE *out, const kiln_pooling *d) {
    start(out, "Pooling_logging_cmd", "pool", d->x.type);
    put(out, "-M", d->index_mode);
    put_list(out, " --input ", d->x.shape, d->x.rank);
    put_list(out, ",", d->x.stride, d->x.rank);
    kiln_tensor usual;
    kiln_pooling plain = *d;
    memset(plain.pad_extra, 0, sizeof plain.pad_extra);
    if (kiln_pooling_output(&plain, &usual) || memcmp(&usual, &d->y, sizeof usual) != 0) {
        put_list(out, " --output ", d->y.shape, d->y.rank);
        put_list(out, ",", d->y.stride, d->y.rank);
    }
    PUT_AXES(out, d->x, d->window, "-Z", "-y", "-x");
    PUT_AXES(out, d->x, d->pad, "-o", "-p", "-q");
    PUT_AXES(out, d->x, d->stride, "-s", "-v", "-u");
    /* Only with both passes does the driver keep indices. */
    fprintf(out, " -m %s -F %d -t 1",
            d->mode == KILN_POOL_MAX       ? "max"
            : d->mode == KILN_POOL_AVERAGE ? "avg"
                                           : "avg_in",
            d->op == KILN_POOLING_FORWARD && !d->indices.type);
    uint32_t type = d->indices.type;
    if (type && type != KILN_U8)
        fprintf(out, " -I miopenIndexUint%d", type == KILN_U16 ? 16 : type == KILN_I32 ? 32 : 64);
}

static void put_batch_norm(FILE *out, const kiln_batch_norm *d) {
    start(out, "LogCmdBNorm", "bnorm", d->x.type);
    if (d->x.type != d->parameters.type) fputs("fp32", out);
    kiln_tensor slice = d->x;
    if (slice.rank == 5) slice.shape[2] = 1;
    put_images(out, &slice);
    if (slice.rank == 5) put(out, "-D", d->x.shape[2]);
    bool spatial = true, backward = d->op >= KILN_BATCH_NORM_TRAINING_BACKWARD;
    for (uint32_t i = 2; i < d->x.rank; i++) spatial &= d->parameters.shape[i] == 1;
    fprintf(out, " -m %d --forw %d -b %d", spatial, backward ? 0 : d->op == KILN_BATCH_NORM_TRAINING ? 1 : 2, backward);
    if (d->saved_type) put(out, "-s", 1);
    if (d->running_type) put(out, "-r", 1);
    if (d->x.rank == 4 || d->x.rank == 5) put_layout(out, "--layout", &d->x, true);
    const kiln_function *f = &d->function;
    if (f->mode) fprintf(out, " --activ_mode %u --activ_alpha %.9g --activ_beta %.9g", f->mode, f->a, f->b);
}

/* The command rnn gives the batch of each step, and rnn_seq the length of each sequence. */
static void put_sequences(FILE *out, const kiln_rnn *d, const int32_t *lengths) {
    bool packed = d->layout == KILN_RNN_PACKED, ragged = d->layout != KILN_RNN_EQUAL;
    int64_t steps = packed ? d->steps : d->x.shape[0], batch = packed ? d->batch : d->x.shape[1];
    bool batch_major = !packed && steps > 1 && batch > 1 && d->x.stride[1] > d->x.stride[0];
    bool by_sequence = batch_major || (d->layout == KILN_RNN_PADDED && !d->keep_padding);
    start(out, "LogCmdRNN", by_sequence ? "rnn_seq" : "rnn", d->x.type);
    put(out, "-n", batch);
    for (int64_t t = 1; ragged && !by_sequence && t < steps; t++) {
        int64_t active = 0;
        for (int64_t i = 0; i < batch; i++) active += lengths[i] > t;
        fprintf(out, ",%" PRId64, active);
    }
    put(out, "-k", steps);
    for (int64_t i = 0; ragged && by_sequence && i < batch; i++) fprintf(out, "%s%d", i ? "," : " -K ", lengths[i]);
    if (by_sequence) put(out, "-I", batch_major ? 3 : 2);
    else put(out, "-q", d->layout == KILN_RNN_PADDED);
}

static void put_rnn(FILE *out, const kiln_rnn *d, const kiln_rnn_args *args) {
    static const char *const cells[] = {
        [KILN_RNN_RELU] = "relu", [KILN_RNN_TANH] = "tanh", [KILN_RNN_LSTM] = "lstm", [KILN_RNN_GRU] = "gru"};
    put_sequences(out, d, args->lengths);
    put(out, "-W", d->x.shape[d->x.rank - 1]);
    put(out, "-H", d->hidden);
    fprintf(out, " -l %u -b %u -m %s -p %u -r %d", d->layers, d->bias, cells[d->cell], d->skip_input,
            d->directions == 2);
    bool forward = d->op <= KILN_RNN_FORWARD_TRAINING;
    if (forward) put(out, "-c", d->op == KILN_RNN_FORWARD);
    fprintf(out, " -F %d -w 1", forward ? 1 : d->op == KILN_RNN_BACKWARD_DATA ? 2 : 4);
    if (d->dropout) fprintf(out, " -U 1 -P %.9g", d->dropout);
}

static void put_command(FILE *out, const job *j, const void *args) {
    enum { FAMILY_MASK = ~0xff };
    uint32_t op = ((const uint32_t *)j->problem)[1]; /* every description starts with its size and its op */
    if (!args && (op & FAMILY_MASK) != KILN_CONV_FORWARD) return;
    switch (op & FAMILY_MASK) {
    case KILN_CONV_FORWARD: put_conv(out, j->problem, j->flags, !args); break;
    case KILN_ACTIVATION_FORWARD: put_activation(out, j->problem); break;
    case KILN_SOFTMAX_FORWARD: put_softmax(out, j->problem, args); break;
    case KILN_POOLING_FORWARD: put_pooling(out, j->problem); break;
    case KILN_BATCH_NORM_TRAINING: put_batch_norm(out, j->problem); break;
    case KILN_RNN_FORWARD: put_rnn(out, j->problem, args); break;
    default: break;
    }
}

/* In one write, so that the lines of threads do not mix. */
void command_log(const job *j, const void *args) {
    char *line;
    size_t length;
    FILE *out = open_memstream(&line, &length);
    if (!out) return;
    put_command(out, j, args);
    if (!fclose(out) && length) fprintf(stderr, "%s\n", line);
    free(line);
}
