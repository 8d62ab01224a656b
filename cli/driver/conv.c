/* MIOpenDriver conv. */
#include "command.h"

#include <string.h>

/* clang-format off */
static const flag flags[] = {
    {'F', "forw", "0"}, {'_', "spatial_dim", "2"}, {'m', "mode", "conv"}, {'g', "group_count", "1"},
    {'n', "batchsize", "100"}, {'c', "in_channels", "3"}, {'k', "out_channels", "32"}, {'!', "in_d", "32"},
    {'H', "in_h", "32"}, {'W', "in_w", "32"}, {'@', "fil_d", "3"}, {'y', "fil_h", "3"}, {'x', "fil_w", "3"},
    {'$', "pad_d", "0"}, {'p', "pad_h", "0"}, {'q', "pad_w", "0"}, {'z', "pad_mode", "default"},
    {'#', "conv_stride_d", "1"}, {'u', "conv_stride_h", "1"}, {'v', "conv_stride_w", "1"}, {'^', "dilation_d", "1"},
    {'l', "dilation_h", "1"}, {'j', "dilation_w", "1"}, {'%', "trans_output_pad_d", "0"},
    {'Y', "trans_output_pad_h", "0"}, {'X', "trans_output_pad_w", "0"}, {'I', "in_layout"}, {'f', "fil_layout"},
    {'O', "out_layout"}, {'Z', "tensor_vect", "0"}, {'b', "bias", "0"}, {'M', "math_type", "1"},
    {'S', "solution", "-1"}, {'s', "search", "0"}, {'V', "verify", "1"},
    /* These have no effect here. */
    {'i', "iter"}, {'t', "time"}, {'w', "wall"}, {'P', "printconv"}, {'o', "dump_output"}, {'r', "pad_val"},
    {'C', "verification_cache"}, {'d', "in_data"}, {'e', "weights"}, {'a', "in_bias"}, {'D', "dout_data"},
    {'G', "gpualloc"}, {'L', "vector_length"}, {'U', "in_cast_type"}, {'T', "out_cast_type"}, {'R', "wei_cast_type"},
    {0}};
/* clang-format on */

enum { FORWARD = 1, DATA = 2, WEIGHTS = 4 };

static kiln_conv describe(command *c) {
    kiln_conv d = {.size = sizeof d, .groups = flag_size(c, "group_count")};
    d.transposed = flag_choice(c, "mode", "conv|trans");
    int64_t channels = flag_size(c, "in_channels"), filters = flag_size(c, "out_channels");
    /* AMD's log gives a transposed layer's filters for one group, though its driver wants them all. */
    if (d.transposed && filters % d.groups) filters *= d.groups;
    if (channels % d.groups || filters % d.groups)
        command_fail(c, "%d channels and %d filters do not both split into %d groups", (int)channels, (int)filters,
                     (int)d.groups);
    int64_t x[5] = {flag_size(c, "batchsize"), channels};
    int64_t w[5] = {d.transposed ? channels : filters, (d.transposed ? filters : channels) / d.groups};

    int axes = (int)flag_whole(c, "spatial_dim", 1, 3);
    for (int i = 0; i < axes; i++) {
        char axis = "dhw"[3 - axes + i];
        x[i + 2] = axis_flag(c, "in", axis, 1);
        w[i + 2] = axis_flag(c, "fil", axis, 1);
        d.stride[i] = axis_flag(c, "conv_stride", axis, 1);
        d.dilation[i] = axis_flag(c, "dilation", axis, 1);
        d.pad[i] = padding_for(c, axis_flag(c, "pad", axis, 0), x[i + 2], w[i + 2], d.stride[i]);
        /* In MIOpen a filter that does not fit still gives one output. */
        int64_t lacking = (w[i + 2] - 1) * d.dilation[i] + 1 - x[i + 2] - 2 * d.pad[i];
        if (d.transposed) d.output_pad[i] = axis_flag(c, "trans_output_pad", axis, 0);
        else if (lacking > 0) d.pad_extra[i] = lacking;
    }
    d.x = laid_out(c, kiln_dense(c->type, (uint32_t)axes + 2, x), flag_text(c, "in_layout"));
    d.w = laid_out(c, kiln_dense(c->type, (uint32_t)axes + 2, w), flag_text(c, "fil_layout"));
    command_check(c, kiln_conv_output(&d, &d.y));
    d.y = laid_out(c, kiln_dense(d.y.type, d.y.rank, d.y.shape), flag_text(c, "out_layout"));
    return d;
}

static void add_pass(command *c, const char *name, kiln_conv d, uint32_t op) {
    bool tf32 = !flag_whole(c, "math_type", 0, 1) && c->type == KILN_F32;
    d.op = op;
    command_add(c, name, tf32 ? KILN_ALLOW_TF32 : 0)->problem.conv = d;
}

static void add_bias(command *c, const char *name, const kiln_tensor *y, uint32_t op) {
    kiln_bias d = {.size = sizeof d, .op = op, .y = *y, .bias = KILN_DENSE(y->type, y->shape[1])};
    if (op == KILN_BIAS_FORWARD) d.x = *y;
    command_add(c, name, op == KILN_BIAS_FORWARD ? KILN_LIMIT_WORKSPACE : 0)->problem.bias = d;
}

static void translate(command *c) {
    if (flag_whole(c, "tensor_vect", 0, 1)) command_fail(c, "kiln has no vector layouts, so --tensor_vect must be 0");
    kiln_conv d = describe(c);
    int64_t wanted = flag_whole(c, "forw", 0, FORWARD | DATA | WEIGHTS);
    if (!wanted) wanted = c->type == KILN_I8 ? FORWARD : FORWARD | DATA | WEIGHTS;
    if (wanted & FORWARD) add_pass(c, "forward", d, KILN_CONV_FORWARD);
    if (wanted & DATA) add_pass(c, "backward data", d, KILN_CONV_BACKWARD_DATA);
    if (wanted & WEIGHTS) add_pass(c, "backward weights", d, KILN_CONV_BACKWARD_WEIGHTS);
    bool bias = flag_whole(c, "bias", 0, 1);
    if (bias && wanted & FORWARD) add_bias(c, "forward bias", &d.y, KILN_BIAS_FORWARD);
    if (bias && wanted & (DATA | WEIGHTS)) add_bias(c, "backward bias", &d.y, KILN_BIAS_BACKWARD);

    /* AMD's solvers have numbers, and names with no dot. Asking for one is asking for Immediate mode's best. */
    const char *solution = flag_text(c, "solution");
    c->choice = strchr(solution, '.') ? solution : NULL;
    c->search = flag_whole(c, "search", 0, 1);
    c->find = c->search || !strcmp(solution, "-1");
}

const operation conv_operation = {"conv", flags, translate};
