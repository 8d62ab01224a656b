#include "ops/rnn/walk.h"

static const rnn_problem *problem_of(const rnn_job *job) { return as_rnn(job->plan->problem); }
static i64 gate_columns(const rnn_problem *p) { return p->gates * p->hidden; }
static i64 output_width(const rnn_problem *p) { return p->directions * p->width; }

static void *advanced(const rnn_problem *p, void *data, i64 elements) {
    return data ? (char *)data + elements * type_bytes(p->type) : NULL;
}

/* ---- Where things are ---- */

/* The stride from one row of x or dx to the next, if one stride serves them all. */
static bool x_row_stride(const rnn_problem *p, i64 *stride) {
    const i64 *s = rnn_tensor(p, RNN_X)->stride;
    *stride = p->layout == KILN_RNN_PACKED || p->batch == 1 ? s[0] : s[1];
    return p->layout == KILN_RNN_PACKED || p->batch == 1 || p->steps == 1 || s[0] == p->batch * s[1];
}

/* Whether x or dx passes through the workspace. Only W x can afford to meet dead steps, as nothing reads the result. */
static bool stages_x(const rnn_problem *p) {
    i64 stride;
    return !p->skip_input && (!x_row_stride(p, &stride) || (p->layout == KILN_RNN_PADDED && !rnn_is_forward(p)));
}

typedef enum { STAGED_X, U, BETWEEN_LAYERS, AREAS } area;

static i64 area_width(const rnn_problem *p, area a) {
    if (a == STAGED_X) return stages_x(p) ? p->input : 0;
    if (a == U) return rnn_is_forward(p) && p->layers > p->skip_input ? p->directions * gate_columns(p) : 0;
    return p->layers > 1 && (p->pass == RNN_INFERENCE || p->pass == RNN_BACKWARD_DATA) ? output_width(p) : 0;
}

static i64 area_start(const rnn_problem *p, area a) {
    i64 bytes = 0;
    for (area before = 0; before < a; before++)
        bytes += round_up(p->rows * area_width(p, before) * type_bytes(p->type), WORKSPACE_ALIGNMENT);
    return bytes;
}

size_t rnn_walk_bytes(const rnn_problem *p) { return (size_t)area_start(p, AREAS); }
bool rnn_walk_moves(const rnn_problem *p) {
    return stages_x(p) || p->dropout > 0 || (p->skip_input && p->pass == RNN_BACKWARD_DATA);
}

static void *area_of(const rnn_job *job, area a) {
    return job->call->workspace ? job->call->workspace + area_start(problem_of(job), a) : NULL;
}

static void *reserve_of(const rnn_job *job, int part, i64 layer) {
    const kiln_tensor *t = rnn_tensor(problem_of(job), part);
    char *data = job->call->data[part];
    return data ? data + (layer - (part == RNN_INPUTS)) * t->stride[0] * type_bytes(t->type) : NULL;
}

/* The dense rows that a layer reads, or their gradient. One area serves all layers: a product is done with it before
 * the recurrence writes it, or the other way round. Fused layers alternate with the area of u, which is free. */
static void *input_of(const rnn_job *job, i64 layer) {
    const rnn_problem *p = problem_of(job);
    if (!layer) return stages_x(p) ? area_of(job, STAGED_X) : job->call->data[RNN_X];
    if (rnn_has(p, RNN_INPUTS)) return reserve_of(job, RNN_INPUTS, layer);
    return area_of(job, job->fused && layer % 2 == 0 ? U : BETWEEN_LAYERS);
}

static rnn_view dense_view(const rnn_problem *p, void *data, i64 width) {
    return (rnn_view){data, p->layout == KILN_RNN_PACKED ? width : p->batch * width, width, 1, .fills = true};
}

static rnn_view callers_view(const rnn_job *job, int which) {
    const rnn_problem *p = problem_of(job);
    const i64 *s = rnn_tensor(p, which)->stride;
    bool packed = p->layout == KILN_RNN_PACKED;
    return (rnn_view){job->call->data[which], s[0], s[!packed], s[1 + !packed], (float)rnn_args_of(job->call)->padding,
                      !p->keep_padding};
}

static rnn_state state_of(const rnn_job *job, int which, i64 layer) {
    const kiln_tensor *t = rnn_tensor(problem_of(job), which);
    char *data = job->call->data[which];
    if (data) data += layer * problem_of(job)->directions * t->stride[0] * type_bytes(t->type);
    return (rnn_state){data, t->stride[0], t->stride[1], t->stride[2], t->type == KILN_F32};
}

/* ---- Products ---- */

static rnn_matrix transposed(rnn_matrix m) { return (rnn_matrix){m.data, m.column, m.row}; }

/* The gradient of a matrix that took `in` to `out` at each row; both are one direction's columns. */
static rnn_product weight_gradient(const rnn_problem *p, i64 out, rnn_matrix in, i64 in_width) {
    return (rnn_product){.rows = out, in_width, p->rows, {NULL, 1, p->directions * out}, in, {NULL, in_width, 1}};
}

static rnn_product input_product(const rnn_problem *p, i64 layer) {
    i64 width = rnn_input_width(p, layer), columns = gate_columns(p);
    rnn_matrix input = {NULL, width, 1}, w = {NULL, width, 1}, u = {NULL, p->directions * columns, 1};
    if (!layer && !stages_x(p)) {
        const kiln_tensor *x = rnn_tensor(p, RNN_X);
        x_row_stride(p, &input.row);
        input.column = x->stride[x->rank - 1];
    }
    if (rnn_is_forward(p)) return (rnn_product){.rows = p->rows, columns, width, input, transposed(w), u};
    if (p->pass == RNN_BACKWARD_DATA) return (rnn_product){.rows = p->rows, width, columns, u, w, input};
    return weight_gradient(p, columns, input, width);
}

bool rnn_product_form(const rnn_problem *p, rnn_product_kind kind, rnn_product *m) {
    if (kind == RNN_R) *m = weight_gradient(p, gate_columns(p), (rnn_matrix){NULL, output_width(p), 1}, p->width);
    else if (kind == RNN_P)
        *m = weight_gradient(p, p->width, (rnn_matrix){NULL, p->directions * p->hidden, 1}, p->hidden);
    else *m = input_product(p, kind == RNN_LATER_W);
    m->kind = kind;
    if (kind == RNN_FIRST_W) return !p->skip_input;
    return kind == RNN_LATER_W ? p->layers > 1 : p->pass == RNN_BACKWARD_WEIGHTS && (kind == RNN_R || p->projects);
}

static kiln_status multiply(const rnn_job *job, rnn_product_kind kind, void *a, void *b, void *c, bool accumulate) {
    rnn_product m;
    if (!rnn_product_form(problem_of(job), kind, &m) || !m.rows) return KILN_OK;
    m.a.data = a, m.b.data = b, m.c.data = c, m.accumulate = accumulate;
    return job->engine->multiply(job, &m);
}

static rnn_product_kind input_kind(i64 layer) { return layer ? RNN_LATER_W : RNN_FIRST_W; }

/* ---- Moves ---- */

static kiln_status move_x(const rnn_job *job, rnn_view from, rnn_view to, i64 terms) {
    return job->engine->move(job, &(rnn_move){job->time, from, to, problem_of(job)->input, terms});
}

static kiln_status stage_x(const rnn_job *job) {
    const rnn_problem *p = problem_of(job);
    return stages_x(p) ? move_x(job, callers_view(job, RNN_X), dense_view(p, input_of(job, 0), p->input), 1) : KILN_OK;
}

/* In place, on a later layer's input or on its gradient. */
static kiln_status drop(const rnn_job *job, i64 layer) {
    const rnn_problem *p = problem_of(job);
    if (!layer || p->dropout == 0) return KILN_OK;
    rnn_view view = dense_view(p, input_of(job, layer), output_width(p));
    rnn_move m = {job->time, view, view, output_width(p), 1, .drops = true, (float)p->dropout, (u64)layer};
    if (p->pass == RNN_TRAINING) {
        m.seed = rnn_args_of(job->call)->seed;
        m.more_seed = (const u32 *)rnn_args_of(job->call)->device_seed;
        m.saved_seed = job->call->data[RNN_SEED];
    } else {
        m.more_seed = job->call->data[RNN_SEED];
    }
    return job->engine->move(job, &m);
}

/* ---- The passes ---- */

static kiln_rnn_weights weights_of(const rnn_job *job, i64 layer, i64 direction) {
    return rnn_weights_of(problem_of(job), job->call, layer * problem_of(job)->directions + direction);
}

static rnn_input fused_input(const rnn_job *job, i64 layer) {
    const rnn_problem *p = problem_of(job);
    rnn_input in = {.width = rnn_input_width(p, layer)};
    in.x = layer || stages_x(p) ? dense_view(p, input_of(job, layer), in.width) : callers_view(job, RNN_X);
    for (i64 d = 0; d < p->directions; d++) in.weights[d] = weights_of(job, layer, d).input;
    return in;
}

static kiln_status recur(const rnn_job *job, i64 layer) {
    const rnn_problem *p = problem_of(job);
    bool forward = rnn_is_forward(p), skips = p->skip_input && !layer;
    rnn_layer l = {
        job->time,
        p->directions,
        p->hidden,
        p->width,
        .u = skips ? callers_view(job, RNN_X) : dense_view(p, area_of(job, U), p->directions * gate_columns(p)),
        .u_direction = skips ? 0 : gate_columns(p),
        .y = layer == p->layers - 1 ? callers_view(job, RNN_Y)
                                    : dense_view(p, input_of(job, layer + 1), output_width(p)),
        .h_in = state_of(job, forward ? RNN_HX : RNN_HY, layer),
        .c_in = state_of(job, forward ? RNN_CX : RNN_CY, layer),
        .h_out = state_of(job, forward ? RNN_HY : RNN_HX, layer),
        .c_out = state_of(job, forward ? RNN_CY : RNN_CX, layer),
        .gates = reserve_of(job, RNN_GATES, layer),
        .h_before = reserve_of(job, RNN_H_BEFORE, layer),
        .c_before = reserve_of(job, RNN_C_BEFORE, layer),
        .unprojected = reserve_of(job, RNN_UNPROJECTED, layer),
        .u_gradients = reserve_of(job, RNN_U_GRADIENTS, layer),
        .v_gradients = reserve_of(job, RNN_V_GRADIENTS, layer),
        .h_gradients = reserve_of(job, RNN_H_GRADIENTS, layer),
    };
    for (int g = 0; g < 4; g++) l.gate_at[g] = p->place[g] * p->hidden, l.u_gate[g] = skips ? 0 : l.gate_at[g];
    for (i64 d = 0; d < p->directions; d++) {
        kiln_rnn_weights w = weights_of(job, layer, d);
        l.weights[d].recurrent = w.recurrent, l.weights[d].projection = w.projection;
        l.weights[d].input_bias = w.input_bias, l.weights[d].recurrent_bias = w.recurrent_bias;
    }
    if (!job->fused) return job->engine->recur(job, &l);
    rnn_input input = fused_input(job, layer);
    return job->engine->recur_from(job, &l, &input);
}

static kiln_status forward(const rnn_job *job) {
    const rnn_problem *p = problem_of(job);
    TRY(stage_x(job));
    for (i64 layer = 0; layer < p->layers; layer++) {
        TRY(drop(job, layer));
        for (i64 d = 0; !job->fused && d < p->directions; d++)
            TRY(multiply(job, input_kind(layer), input_of(job, layer), weights_of(job, layer, d).input,
                         advanced(p, area_of(job, U), d * gate_columns(p)), false));
        TRY(recur(job, layer));
    }
    return KILN_OK;
}

static kiln_status backward_data(const rnn_job *job) {
    const rnn_problem *p = problem_of(job);
    for (i64 layer = p->layers - 1; layer >= 0; layer--) {
        TRY(recur(job, layer));
        if (!layer && !job->call->data[RNN_X]) return KILN_OK;
        for (i64 d = 0; d < p->directions; d++)
            TRY(multiply(job, input_kind(layer),
                         advanced(p, reserve_of(job, RNN_U_GRADIENTS, layer), d * gate_columns(p)),
                         weights_of(job, layer, d).input, input_of(job, layer), d > 0));
        TRY(drop(job, layer));
    }
    if (p->skip_input)
        return move_x(job, dense_view(p, reserve_of(job, RNN_U_GRADIENTS, 0), p->directions * gate_columns(p)),
                      callers_view(job, RNN_X), p->directions * p->gates);
    return stages_x(p) ? move_x(job, dense_view(p, input_of(job, 0), p->input), callers_view(job, RNN_X), 1) : KILN_OK;
}

static kiln_status layer_gradients(const rnn_job *job, i64 layer) {
    const rnn_problem *p = problem_of(job);
    void *du = reserve_of(job, RNN_U_GRADIENTS, layer);
    void *dv = rnn_has(p, RNN_V_GRADIENTS) ? reserve_of(job, RNN_V_GRADIENTS, layer) : du;
    rnn_bias_sums biases = {p->rows, p->directions, gate_columns(p), {du, dv}};
    for (i64 d = 0; d < p->directions; d++) {
        kiln_rnn_weights dw = weights_of(job, layer, d);
        TRY(multiply(job, input_kind(layer), advanced(p, du, d * gate_columns(p)), input_of(job, layer), dw.input,
                     false));
        TRY(multiply(job, RNN_R, advanced(p, dv, d * gate_columns(p)),
                     advanced(p, reserve_of(job, RNN_H_BEFORE, layer), d * p->width), dw.recurrent, false));
        TRY(multiply(job, RNN_P, advanced(p, reserve_of(job, RNN_H_GRADIENTS, layer), d * p->width),
                     advanced(p, reserve_of(job, RNN_UNPROJECTED, layer), d * p->hidden), dw.projection, false));
        biases.to[0][d] = dw.input_bias, biases.to[1][d] = dw.recurrent_bias;
    }
    return p->bias ? job->engine->sum_biases(job, &biases) : KILN_OK;
}

kiln_status rnn_walk(const rnn_job *job) {
    const rnn_problem *p = problem_of(job);
    if (rnn_is_forward(p)) return forward(job);
    if (p->pass == RNN_BACKWARD_DATA) return backward_data(job);
    TRY(stage_x(job));
    for (i64 layer = 0; layer < p->layers; layer++) TRY(layer_gradients(job, layer));
    return KILN_OK;
}
