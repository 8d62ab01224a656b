/* Recurrent networks: where the weights lie, in a flat buffer or in separate tensors. */
#include "ops/rnn/rnn.h"

#include <inttypes.h>

/* The elements of all matrices of the first `layers` layers. */
static double matrix_elements(const rnn_problem *p, i64 layers) {
    if (!layers) return 0;
    double columns = (double)rnn_input_width(p, 0) + (double)(layers - 1) * (double)rnn_input_width(p, 1) +
                     (double)layers * (double)p->width;
    return (double)(p->directions * p->hidden) * (p->gates * columns + (double)(p->projects * layers * p->width));
}

double rnn_weight_elements(const rnn_problem *p) {
    return matrix_elements(p, p->layers) + (double)(p->bias * p->layers * p->directions * p->gates * p->hidden * 2);
}

kiln_rnn_offsets rnn_weight_offsets(const rnn_problem *p, i64 slice) {
    i64 layer = slice / p->directions, direction = slice % p->directions;
    i64 rows = p->gates * p->hidden, columns = rnn_input_width(p, layer);
    i64 w = (i64)matrix_elements(p, layer), r = w + p->directions * rows * columns;
    i64 projections = r + p->directions * rows * p->width;
    i64 bias = (i64)matrix_elements(p, p->layers) + (2 * layer * p->directions + direction) * rows;
    return (kiln_rnn_offsets){.input = columns ? w + direction * rows * columns : -1,
                              .recurrent = r + direction * rows * p->width,
                              .input_bias = p->bias ? bias : -1,
                              .recurrent_bias = p->bias ? bias + p->directions * rows : -1,
                              .projection = p->projects ? projections + direction * p->width * p->hidden : -1};
}

static const kiln_rnn_weights *separate_tensors(const rnn_problem *p, const kiln_rnn_args *args) {
    return p->pass == RNN_BACKWARD_WEIGHTS ? args->dweights : args->weights;
}

static void *part_of(const rnn_problem *p, char *flat, i64 offset, void *separate) {
    return offset < 0 ? NULL : flat ? flat + offset * type_bytes(p->type) : separate;
}

kiln_rnn_weights rnn_weights_of(const rnn_problem *p, const call *c, i64 slice) {
    char *flat = c->data[RNN_W];
    kiln_rnn_offsets at = rnn_weight_offsets(p, slice);
    kiln_rnn_weights own = flat ? (kiln_rnn_weights){0} : separate_tensors(p, rnn_args_of(c))[slice];
    return (kiln_rnn_weights){part_of(p, flat, at.input, own.input), part_of(p, flat, at.recurrent, own.recurrent),
                              part_of(p, flat, at.input_bias, own.input_bias),
                              part_of(p, flat, at.recurrent_bias, own.recurrent_bias),
                              part_of(p, flat, at.projection, own.projection)};
}

static kiln_status check_slice(const rnn_problem *p, const kiln_rnn_weights *w, i64 slice, void *stream) {
    kiln_rnn_offsets at = rnn_weight_offsets(p, slice);
    const struct {
        const char *name;
        const void *data;
        bool needed, is_matrix;
    } parts[] = {{"input", w->input, at.input >= 0, true},
                 {"recurrent", w->recurrent, true, true},
                 {"input_bias", w->input_bias, p->bias, false},
                 {"recurrent_bias", w->recurrent_bias, p->bias, false},
                 {"projection", w->projection, p->projects, true}};
    for (int i = 0; i < COUNT(parts); i++) {
        if (!parts[i].needed) continue;
        operand part = {.name = parts[i].name, .tensor.type = p->type, .any_alignment = !parts[i].is_matrix};
        kiln_status status = parts[i].data ? pointer_check(&p->base, &part, parts[i].data, stream)
                                           : bad_argument("rnn: %s is NULL", parts[i].name);
        if (status) return failure(status, "%s (in the weights of slice %" PRId64 ")", kiln_last_error(), slice);
    }
    return KILN_OK;
}

kiln_status rnn_check_weights(const rnn_problem *p, const kiln_rnn_args *args, const call *c) {
    const kiln_rnn_weights *separate = separate_tensors(p, args);
    const char *d = p->pass == RNN_BACKWARD_WEIGHTS ? "d" : "";
    if (!separate == !c->data[RNN_W])
        return bad_argument("rnn: %sw and %sweights are both %s, but exactly one is needed", d, d,
                            separate ? "given" : "NULL");
    for (i64 slice = 0; separate && slice < p->layers * p->directions; slice++)
        TRY(check_slice(p, &separate[slice], slice, c->stream));
    return KILN_OK;
}
