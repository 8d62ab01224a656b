/* MIOpenDriver activ, softmax, pool and bnorm. */
#include "command.h"

#include <string.h>

enum { FORWARD = 1, BACKWARD = 2 };

static int64_t wanted_passes(command *c) {
    int64_t wanted = flag_whole(c, "forw", 0, FORWARD | BACKWARD);
    return wanted ? wanted : FORWARD | BACKWARD;
}

/* libMIOpen lends its own workspace to all of these but the activations. */
static pass *add(command *c, const char *name) {
    return command_add(c, name, c->operation == &activ_operation ? KILN_LIMIT_WORKSPACE : 0);
}

/* A depth of 0 means that there is none. */
static kiln_tensor images(command *c, int64_t depth) {
    int64_t n = flag_size(c, "batchsize"), channels = flag_size(c, "in_channels");
    int64_t h = flag_size(c, "in_h"), w = flag_size(c, "in_w");
    return depth ? KILN_DENSE(c->type, n, channels, depth, h, w) : KILN_DENSE(c->type, n, channels, h, w);
}

/* MIOpen's modes have the same numbers as kiln's. */
static kiln_function function_of(command *c, const char *mode, const char *alpha, const char *beta) {
    return (kiln_function){(uint32_t)flag_whole(c, mode, KILN_IDENTITY, KILN_CLAMP), (float)flag_real(c, alpha),
                           (float)flag_real(c, beta)};
}

/* ---- activ ---- */

/* clang-format off */
static const flag activ_flags[] = {
    {'n', "batchsize", "100"}, {'c', "in_channels", "3"}, {'H', "in_h", "32"}, {'W', "in_w", "32"},
    {'m', "mode", "3"}, {'A', "alpha", "1"}, {'B', "beta", "1"}, {'G', "gamma", "1"}, {'F', "forw", "0"},
    {'V', "verify", "1"}, {'i', "iter"}, {'t', "time"}, {'w', "wall"}, {0}};
/* clang-format on */

static void translate_activ(command *c) {
    kiln_tensor x = images(c, 0), none = {0};
    kiln_function f = function_of(c, "mode", "alpha", "beta");
    f.c = (float)flag_real(c, "gamma");
    bool from_y = f.mode == KILN_SIGMOID || f.mode == KILN_SCALED_TANH;
    if (wanted_passes(c) & FORWARD)
        add(c, "forward")->problem.activation =
            (kiln_activation){sizeof(kiln_activation), KILN_ACTIVATION_FORWARD, f, .x = x, .y = x};
    if (wanted_passes(c) & BACKWARD)
        add(c, "backward")->problem.activation = (kiln_activation){sizeof(kiln_activation),
                                                                   KILN_ACTIVATION_BACKWARD,
                                                                   f,
                                                                   .x = from_y ? none : x,
                                                                   .y = from_y ? x : none,
                                                                   .dy = x,
                                                                   .dx = x};
}

const operation activ_operation = {"activ", activ_flags, translate_activ};

/* ---- softmax ---- */

/* clang-format off */
static const flag softmax_flags[] = {
    {'n', "batchsize", "100"}, {'c', "in_channels", "3"}, {'H', "in_h", "32"}, {'W', "in_w", "32"},
    {'a', "algorithm", "1"}, {'m', "mode", "1"}, {'F', "forw", "0"}, {'V', "verify", "1"}, {'A', "alpha"},
    {'B', "beta"}, {'i', "iter"}, {'t', "time"}, {'w', "wall"}, {0}};
/* clang-format on */

static void translate_softmax(command *c) {
    enum { CHANNELS = 1 << 1, INSTANCE = 1 << 1 | 1 << 2 | 1 << 3, LOG_ALGORITHM = 2 };
    kiln_tensor x = images(c, 0);
    kiln_softmax forward = {sizeof forward, KILN_SOFTMAX_FORWARD, .y = x};
    forward.axes = flag_whole(c, "mode", 0, 1) ? CHANNELS : INSTANCE;
    forward.log = flag_whole(c, "algorithm", 0, LOG_ALGORITHM) == LOG_ALGORITHM;
    kiln_softmax backward = forward;
    backward.op = KILN_SOFTMAX_BACKWARD;
    forward.x = backward.dy = backward.dx = x;
    if (wanted_passes(c) & FORWARD) add(c, "forward")->problem.softmax = forward;
    if (wanted_passes(c) & BACKWARD) add(c, "backward")->problem.softmax = backward;
}

const operation softmax_operation = {"softmax", softmax_flags, translate_softmax};

/* ---- pool ---- */

/* -u and -v are the reverse of conv's. */
/* clang-format off */
static const flag pool_flags[] = {
    {'W', "input", "100x3x32x32"}, {'O', "output"}, {'m', "mode", "max"}, {'F', "forw", "0"}, {'Z', "win_d", "3"},
    {'y', "win_h", "3"}, {'x', "win_w", "3"}, {'s', "pool_stride_d", "1"}, {'v', "pool_stride_h", "1"},
    {'u', "pool_stride_w", "1"}, {'o', "pad_d", "0"}, {'p', "pad_h", "0"}, {'q', "pad_w", "0"},
    {'z', "pad_mode", "default"}, {'M', "index_position", "0"}, {'I', "index_type", "miopenIndexUint8"},
    {'V', "verify", "1"}, {'D', "dinput"}, {'H', "doutput"}, {'r', "pad_val"}, {'i', "iter"}, {'t', "time"},
    {'w', "wall"}, {'P', "print"}, {'j', "in_data"}, {'k', "out_data"}, {'l', "dump_root"},
    {'n', "batchsize", "100"}, {'c', "in_channels", "3"}, {'d', "spatial_dim"}, {0}};
/* clang-format on */

/* Lengths such as 8x3x32x32, and after a comma a layout or the strides. */
static kiln_tensor tensor_flag(command *c, const char *name) {
    const char *at = flag_text(c, name);
    int64_t shape[KILN_MAX_RANK], rank = read_list(&at, 'x', shape, KILN_MAX_RANK);
    bool good = rank >= 3 && rank <= 5 && (!*at || *at++ == ',');
    kiln_tensor t = good ? kiln_dense(c->type, (uint32_t)rank, shape) : KILN_DENSE(c->type, 1, 1, 1, 1);
    if (good && (*at < '0' || *at > '9')) return laid_out(c, t, at);
    if (!good || read_list(&at, 'x', t.stride, rank) != rank || *at)
        command_fail(c, "--%s is \"%.100s\", but must be like 8x3x32x32, 8x3x32x32,NHWC or 8x3x32x32,3072x1024x32x1",
                     name, flag_text(c, name));
    return t;
}

static int64_t size_or(command *c, const char *name, int64_t usual) {
    return flag_given(c, name) ? flag_size(c, name) : usual;
}

/* Until 2022 the sizes came as -n, -c, -D, -H and -W, and many bug reports have them so. */
static kiln_tensor pool_input(command *c) {
    bool one_number = flag_given(c, "input") && !strchr(flag_text(c, "input"), 'x');
    if (!one_number && !flag_given(c, "batchsize") && !flag_given(c, "in_channels")) return tensor_flag(c, "input");
    int64_t n = flag_size(c, "batchsize"), channels = flag_size(c, "in_channels");
    int64_t depth = size_or(c, "dinput", 0), h = size_or(c, "doutput", 32), w = size_or(c, "input", 32);
    return depth ? KILN_DENSE(c->type, n, channels, depth, h, w) : KILN_DENSE(c->type, n, channels, h, w);
}

/* The padding that libMIOpen adds for a window that does not fit, and for an output whose size is rounded up. */
static int64_t extra_padding(const kiln_pooling *d, int i) {
    int64_t room = d->x.shape[i + 2] + 2 * d->pad[i] - d->window[i];
    if (room < 0) return -room;
    bool rounded_up = room % d->stride[i] && d->y.shape[i + 2] == room / d->stride[i] + 2;
    return rounded_up ? d->stride[i] - room % d->stride[i] : 0;
}

static void translate_pool(command *c) {
    static const kiln_type index_types[] = {KILN_U8, KILN_U16, KILN_I32, KILN_I64};
    kiln_pooling d = {.size = sizeof d, .x = pool_input(c)};
    if (flag_given(c, "output")) d.y = tensor_flag(c, "output");
    d.mode = (uint32_t)flag_choice(c, "mode", "max|avg|avg_in");
    double places = 1, window = 1;
    for (int i = 0, axes = (int)d.x.rank - 2; i < axes; i++) {
        char axis = "dhw"[3 - axes + i];
        d.window[i] = axis_flag(c, "win", axis, 1);
        d.stride[i] = axis_flag(c, "pool_stride", axis, 1);
        d.pad[i] = padding_for(c, axis_flag(c, "pad", axis, 0), d.x.shape[i + 2], d.window[i], d.stride[i]);
        d.pad_extra[i] = extra_padding(&d, i);
        places *= (double)d.x.shape[i + 2], window *= (double)d.window[i];
    }
    if (!d.y.type) command_check(c, kiln_pooling_output(&d, &d.y));

    /* AMD's log leaves the type of the indices out, so one that is too narrow is widened. */
    int width = flag_choice(c, "index_type", "miopenIndexUint8|miopenIndexUint16|miopenIndexUint32|miopenIndexUint64");
    uint32_t index_mode = (uint32_t)flag_whole(c, "index_position", 0, 1);
    while (width < 2 && (index_mode ? places : window) >= (width ? UINT16_MAX : UINT8_MAX)) width++;
    if (d.mode == KILN_POOL_MAX && wanted_passes(c) & BACKWARD) {
        d.indices = kiln_dense(index_types[width], d.y.rank, d.y.shape);
        d.index_mode = index_mode;
    }
    d.op = KILN_POOLING_FORWARD;
    if (wanted_passes(c) & FORWARD) add(c, "forward")->problem.pooling = d;
    d.op = KILN_POOLING_BACKWARD;
    if (wanted_passes(c) & BACKWARD) add(c, "backward")->problem.pooling = d;
}

const operation pool_operation = {"pool", pool_flags, translate_pool};

/* ---- bnorm ---- */

/* clang-format off */
static const flag bnorm_flags[] = {
    {'n', "batchsize", "32"}, {'c', "in_channels", "3"}, {'D', "in_d", "0"}, {'H', "in_h", "32"},
    {'W', "in_w", "32"}, {'L', "layout"}, {'m', "mode", "0"}, {'F', "forw", "0"}, {'b', "back", "0"},
    {'s', "save", "0"}, {'r', "run", "0"}, {'f', "activ_mode", "0"}, {'x', "activ_alpha", "1"},
    {'y', "activ_beta", "1"}, {'V', "verify", "1"}, {'A', "alpha"}, {'B', "beta"}, {'I', "inverse_variance"},
    {'i', "iter"}, {'t', "time"}, {'w', "wall"}, {'P', "printconv"}, {'M', "logged_mode"}, {0}};
/* clang-format on */

static void translate_bnorm(command *c) {
    enum { TRAINING = 1, INFERENCE = 2 };
    kiln_batch_norm d = {.size = sizeof d, .op = KILN_BATCH_NORM_TRAINING};
    d.x = d.y = laid_out(c, images(c, flag_whole(c, "in_d", 0, INT32_MAX)), flag_text(c, "layout"));
    bool spatial = flag_whole(c, flag_given(c, "logged_mode") ? "logged_mode" : "mode", 0, 1);
    int64_t shape[5] = {1, 1, 1, 1, 1};
    memcpy(shape + 1, d.x.shape + 1, (spatial ? 1 : d.x.rank - 1) * sizeof *shape);
    d.parameters = kiln_dense(c->parameters, d.x.rank, shape);
    d.function = function_of(c, "activ_mode", "activ_alpha", "activ_beta");
    if (!d.function.mode) d.function = (kiln_function){0};

    int64_t forward = flag_whole(c, "forw", 0, INFERENCE);
    bool backward = flag_whole(c, "back", 0, 1) && !forward;
    bool saved = flag_whole(c, "save", 0, 1), running = flag_whole(c, "run", 0, 1);
    /* AMD's log swaps those two flags. A pass that has only one kind of statistics takes either for it. */
    if (backward) {
        d.op = KILN_BATCH_NORM_TRAINING_BACKWARD, d.dx = d.x;
        saved |= running, running = false;
    } else if (forward == INFERENCE) {
        running |= saved, saved = false;
        if (running) d.op = KILN_BATCH_NORM_INFERENCE;
    }
    d.saved_type = saved ? c->parameters : 0;
    d.running_type = running ? c->parameters : 0;
    add(c, backward ? "backward" : forward == INFERENCE ? "inference" : "training")->problem.batch_norm = d;
}

const operation bnorm_operation = {"bnorm", bnorm_flags, translate_bnorm};
