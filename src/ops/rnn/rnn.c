/* Recurrent networks: checks, shapes and the layout of the reserve space. */
#include "ops/rnn/rnn.h"

#include <inttypes.h>

enum { MAX_LAYERS = 1 << 16, MAX_WIDTH = 1 << 24, RESERVE_ALIGNMENT = 16 };

/* ---- The network and its sequences ---- */

static kiln_status check_range(i64 value, i64 low, i64 high, const char *name) {
    if (value >= low && value <= high) return KILN_OK;
    return bad_argument("rnn: %s is %" PRId64 ", outside %" PRId64 " to %" PRId64, name, value, low, high);
}

static kiln_status check_settings(const kiln_rnn *d) {
    TRY(check_range(d->cell, KILN_RNN_RELU, KILN_RNN_GRU, "cell"));
    TRY(check_range(d->gate_order, 0, KILN_RNN_MIOPEN_ORDER, "gate_order"));
    TRY(check_range(d->layout, 0, KILN_RNN_PACKED, "layout"));
    TRY(check_range(d->layers, 0, MAX_LAYERS, "layers"));
    TRY(check_range(d->directions, 0, 2, "directions"));
    TRY(check_range(d->bias, 0, 1, "bias"));
    TRY(check_range(d->skip_input, 0, 1, "skip_input"));
    TRY(check_range(d->keep_padding, 0, 1, "keep_padding"));
    TRY(check_range(d->hidden, 1, MAX_WIDTH, "hidden"));
    TRY(check_range(d->projection, 0, MAX_WIDTH, "projection"));
    if (d->projection && d->cell != KILN_RNN_LSTM)
        return bad_argument("rnn: projection is %" PRId64 ", but only an LSTM has one", d->projection);
    if (d->dropout >= 0 && d->dropout <= 1) return KILN_OK;
    return bad_argument("rnn: dropout is %g, outside 0 to 1", d->dropout);
}

static kiln_status check_sequences(kiln_rnn *d, rnn_problem *p) {
    TRY(tensor_check(&d->x, "rnn", "x"));
    if (type_is_integer(d->x.type) || type_is_fp8(d->x.type))
        return failure(KILN_UNSUPPORTED, "rnn: x is %s, but must be f32, f16 or bf16", kiln_type_name(d->x.type));
    bool packed = d->layout == KILN_RNN_PACKED;
    if (d->x.rank != (packed ? 2 : 3))
        return bad_argument("rnn: x has rank %u, but in this layout it is %s", d->x.rank,
                            packed ? "(rows, width)" : "(steps, batch, width)");
    p->steps = packed ? d->steps : d->x.shape[0];
    p->batch = packed ? d->batch : d->x.shape[1];
    p->input = d->x.shape[d->x.rank - 1];
    TRY(check_range(p->steps, 0, INT32_MAX, "the number of steps"));
    TRY(check_range(p->batch, 0, INT32_MAX, "the batch size"));
    TRY(check_range(p->input, 1, MAX_ELEMENTS, "the width of x"));
    p->rows = packed ? d->x.shape[0] : p->steps * p->batch;
    if (p->rows > p->steps * p->batch)
        return bad_argument("rnn: x has %" PRId64 " rows, more than a batch of %" PRId64 " with %" PRId64
                            " steps can fill",
                            p->rows, p->batch, p->steps);
    if (!d->skip_input || p->input == d->hidden) return KILN_OK;
    return bad_argument("rnn: with skip_input the width of x must equal hidden, but they are %" PRId64 " and %" PRId64,
                        p->input, d->hidden);
}

static void set_network(const kiln_rnn *d, rnn_problem *p) {
    p->type = d->x.type, p->cell = d->cell, p->layout = d->layout;
    p->layers = max_of(d->layers, 1), p->directions = max_of(d->directions, 1);
    p->hidden = d->hidden, p->width = d->projection ? d->projection : d->hidden;
    p->gates = d->cell == KILN_RNN_LSTM ? 4 : d->cell == KILN_RNN_GRU ? 3 : 1;
    p->saved_gates = p->gates > 1 ? 4 : 1;
    for (int i = 0; i < 4; i++) p->place[i] = i;
    if (d->gate_order == KILN_RNN_MIOPEN_ORDER && p->gates == 4) p->place[LSTM_G] = 3, p->place[LSTM_O] = 2;
    if (d->gate_order == KILN_RNN_MIOPEN_ORDER && p->gates == 3) p->place[GRU_R] = 1, p->place[GRU_Z] = 0;
    p->bias = d->bias, p->skip_input = d->skip_input, p->projects = d->projection;
    p->keep_padding = d->keep_padding && d->layout == KILN_RNN_PADDED;
    p->dropout = p->layers > 1 ? d->dropout : 0;
}

/* ---- The reserve space ---- */

/* Has type 0 if the network has no such part. */
static kiln_tensor reserve_part(const rnn_problem *p, int part) {
    i64 layers = p->layers, width = 0;
    u32 type = p->type;
    switch (part) {
    case RNN_SEED: return p->dropout > 0 ? KILN_DENSE(KILN_I32, 2) : (kiln_tensor){0};
    case RNN_INPUTS: width = --layers ? p->width : 0; break;
    case RNN_GATES: width = p->saved_gates * p->hidden; break;
    case RNN_H_BEFORE: width = p->width; break;
    case RNN_C_BEFORE:
        width = p->cell == KILN_RNN_LSTM ? p->hidden : 0, type = type == KILN_F64 ? type : KILN_F32;
        break;
    case RNN_UNPROJECTED: width = p->projects ? p->hidden : 0; break;
    case RNN_U_GRADIENTS: width = p->gates * p->hidden; break;
    case RNN_V_GRADIENTS: width = p->cell == KILN_RNN_GRU ? p->gates * p->hidden : 0; break;
    default: width = p->projects ? p->width : 0;
    }
    return width ? KILN_DENSE(type, layers, p->rows, p->directions, width) : (kiln_tensor){0};
}

/* The seed has its place with or without dropout, so the size does not depend on it. */
static kiln_status lay_out_reserve(rnn_problem *p) {
    p->reserve_bytes = WORKSPACE_ALIGNMENT;
    for (int part = RNN_SEED + 1; part < RNN_OPERANDS; part++) {
        kiln_tensor t = reserve_part(p, part);
        if (t.type) TRY(tensor_check(&t, "rnn", "a part of the reserve space"));
        p->reserve_at[part] = p->reserve_bytes;
        p->reserve_bytes += round_up(tensor_elements(&t) * type_bytes(t.type), WORKSPACE_ALIGNMENT);
    }
    return KILN_OK;
}

static operand_role reserve_role(const rnn_problem *p, int part) {
    bool gradient = part >= RNN_U_GRADIENTS;
    switch (p->pass) {
    case RNN_TRAINING: return gradient ? UNUSED : OUTPUT;
    case RNN_BACKWARD_DATA: return gradient ? OUTPUT : part == RNN_INPUTS || part == RNN_UNPROJECTED ? UNUSED : INPUT;
    case RNN_BACKWARD_WEIGHTS: return part == RNN_SEED || part == RNN_GATES || part == RNN_C_BEFORE ? UNUSED : INPUT;
    default: return UNUSED;
    }
}

static kiln_status add_reserve(rnn_problem *p) {
    static const char *const names[] = {"reserve.seed",        "reserve.inputs",      "reserve.gates",
                                        "reserve.h_before",    "reserve.c_before",    "reserve.unprojected",
                                        "reserve.u_gradients", "reserve.v_gradients", "reserve.h_gradients"};
    for (int part = RNN_SEED; part < RNN_OPERANDS; part++) {
        kiln_tensor t = reserve_part(p, part);
        operand_role role = t.type ? reserve_role(p, part) : UNUSED;
        if (role) TRY(problem_add(&p->base, part, role, names[part - RNN_SEED], &t, offsetof(kiln_rnn_args, reserve)));
    }
    return KILN_OK;
}

/* ---- Sizes on request ---- */

/* All that does not depend on the op, y or the states. */
static kiln_status check_network(kiln_rnn *d, rnn_problem *p) {
    TRY(check_settings(d));
    TRY(check_sequences(d, p));
    set_network(d, p);
    if (rnn_weight_elements(p) > (double)MAX_ELEMENTS)
        return failure(KILN_UNSUPPORTED, "rnn: there are %.3g weights; the limit is 2^46", rnn_weight_elements(p));
    return lay_out_reserve(p);
}

static kiln_status read_network(const kiln_rnn *rnn, rnn_problem *p) {
    kiln_rnn d;
    TRY(read_sized(&d, sizeof d, rnn, rnn->size, "rnn"));
    return check_network(&d, p);
}

kiln_status kiln_rnn_size(const kiln_rnn *rnn, kiln_rnn_sizes *sizes) {
    if (!rnn || !sizes) return bad_argument("kiln_rnn_size: %s is NULL", rnn ? "sizes" : "rnn");
    rnn_problem p = {0};
    TRY(read_network(rnn, &p));
    kiln_rnn_sizes mine = {.weight_elements = (u64)rnn_weight_elements(&p), .reserve_bytes = (u64)p.reserve_bytes};
    return write_sized(sizes, sizes->size, &mine, sizeof mine, sizeof mine.size, "sizes");
}

kiln_status kiln_rnn_locate(const kiln_rnn *rnn, int64_t slice, kiln_rnn_offsets *offsets) {
    if (!rnn || !offsets) return bad_argument("kiln_rnn_locate: %s is NULL", rnn ? "offsets" : "rnn");
    rnn_problem p = {0};
    TRY(read_network(rnn, &p));
    TRY(check_range(slice, 0, p.layers * p.directions - 1, "slice"));
    *offsets = rnn_weight_offsets(&p, slice);
    return KILN_OK;
}

/* ---- The checked problem ---- */

typedef struct {
    const char *name;
    size_t arg;
} pointer;

#define ARG(field) ((pointer){#field, offsetof(kiln_rnn_args, field)})

static kiln_status add_like(rnn_problem *p, int index, operand_role role, pointer at, kiln_tensor *t,
                            kiln_tensor like) {
    TRY(problem_add(&p->base, index, role, at.name, t, at.arg));
    TRY(tensor_check_same_shape(t, &like, "rnn", at.name, "what goes with x and the settings"));
    bool is_cell = index == RNN_CX || index == RNN_CY;
    if (t->type == p->type || (is_cell && t->type == KILN_F32)) return KILN_OK;
    return bad_argument("rnn: %s is %s, but x is %s", at.name, kiln_type_name(t->type), kiln_type_name(p->type));
}

static kiln_status add_sequences(kiln_rnn *d, rnn_problem *p) {
    operand_role written = p->keep_padding ? UPDATED : OUTPUT;
    bool forward = rnn_is_forward(p), makes_dx = p->pass == RNN_BACKWARD_DATA;
    kiln_tensor y = d->x;
    y.shape[y.rank - 1] = p->directions * p->width;
    TRY(add_like(p, RNN_X, makes_dx ? written : INPUT, makes_dx ? ARG(dx) : ARG(x), &d->x, d->x));
    p->base.operands[RNN_X].may_be_null = makes_dx;
    if (p->pass != RNN_BACKWARD_WEIGHTS)
        TRY(add_like(p, RNN_Y, forward ? written : INPUT, forward ? ARG(y) : ARG(dy), &d->y, y));
    if (p->layout == KILN_RNN_EQUAL) return KILN_OK;
    kiln_tensor lengths = KILN_DENSE(KILN_I32, p->batch);
    TRY(problem_add(&p->base, RNN_LENGTHS, INPUT, "lengths", &lengths, offsetof(kiln_rnn_args, lengths)));
    p->base.operands[RNN_LENGTHS].on_host = true;
    return KILN_OK;
}

static kiln_status add_states(kiln_rnn *d, rnn_problem *p) {
    kiln_tensor *tensors[] = {&d->hx, &d->cx, &d->hy, &d->cy};
    const pointer pointers[2][4] = {{ARG(dhx), ARG(dcx), ARG(dhy), ARG(dcy)}, {ARG(hx), ARG(cx), ARG(hy), ARG(cy)}};
    bool forward = rnn_is_forward(p);
    for (int i = 0; i < 4 && p->pass != RNN_BACKWARD_WEIGHTS; i++) {
        bool is_cell = i % 2, written = (i >= 2) == forward;
        if (!tensors[i]->type) continue;
        if (is_cell && p->cell != KILN_RNN_LSTM)
            return bad_argument("rnn: %s is described, but only an LSTM has a cell state", pointers[1][i].name);
        kiln_tensor like = KILN_DENSE(p->type, p->layers * p->directions, p->batch, is_cell ? p->hidden : p->width);
        TRY(add_like(p, RNN_HX + i, written ? OUTPUT : INPUT, pointers[forward][i], tensors[i], like));
        const kiln_tensor *other = tensors[i ^ 2];
        if (written && other->type == tensors[i]->type)
            p->base.operands[RNN_HX + i].in_place = 1u << (RNN_HX + (i ^ 2));
    }
    return KILN_OK;
}

static kiln_status add_weights(rnn_problem *p) {
    bool written = p->pass == RNN_BACKWARD_WEIGHTS;
    kiln_tensor flat = KILN_DENSE(p->type, (i64)rnn_weight_elements(p));
    TRY(add_like(p, RNN_W, written ? OUTPUT : INPUT, written ? ARG(dw) : ARG(w), &flat, flat));
    p->base.operands[RNN_W].may_be_null = true;
    return KILN_OK;
}

static kiln_status check(void *description, problem *base) {
    kiln_rnn *d = description;
    rnn_problem *p = (rnn_problem *)base;
    if (d->op > KILN_RNN_BACKWARD_WEIGHTS) return bad_argument("rnn: op 0x%x is none of the four passes", d->op);
    if (base->flags & KILN_PACKED_WEIGHTS)
        return failure(KILN_UNSUPPORTED, "rnn: KILN_PACKED_WEIGHTS is set, but a network's weights cannot be packed");
    TRY(check_network(d, p));
    p->pass = (rnn_pass)(d->op - KILN_RNN_FORWARD);
    if (p->pass == RNN_BACKWARD_DATA) p->bias = false;
    if (p->pass == RNN_INFERENCE || p->pass == RNN_BACKWARD_WEIGHTS) p->dropout = 0;
    TRY(add_sequences(d, p));
    TRY(add_states(d, p));
    TRY(add_weights(p));
    TRY(add_reserve(p));
    base->flops = 2 * (double)p->rows * rnn_weight_elements(p);
    rnn_prepare_trials(p);
    return KILN_OK;
}

static void describe(const problem *base, text *out) {
    const rnn_problem *p = as_rnn(base);
    text_printf(out, " cell=%u gates=%d%d%d layout=%u size=", p->cell, p->place[0], p->place[1], p->place[2],
                p->layout);
    text_list(out, (i64[]){p->layers, p->directions, p->steps, p->batch, p->hidden, p->projects * p->width}, 6, "x");
    text_printf(out, " bias=%d skip=%d keep=%d dropout=%d", p->bias, p->skip_input, p->keep_padding, p->dropout > 0);
}

/* ---- A call ---- */

void rnn_fill_starts(const rnn_problem *p, const call *c, i64 *starts) {
    for (i64 t = 0, row = 0, live = p->batch; t < p->steps; t++, row += live) {
        while (p->layout == KILN_RNN_PACKED && live && rnn_length(p, c, live - 1) <= t) live--;
        starts[t] = row;
    }
}

static kiln_status check_lengths(const rnn_problem *p, const i32 *lengths) {
    bool packed = p->layout == KILN_RNN_PACKED;
    i64 rows = 0;
    for (i64 b = 0; b < p->batch; rows += lengths[b++]) {
        if (lengths[b] < 0 || lengths[b] > p->steps)
            return bad_argument("rnn: lengths[%" PRId64 "] is %d, outside 0 to %" PRId64, b, lengths[b], p->steps);
        if (packed && b && lengths[b] > lengths[b - 1])
            return bad_argument("rnn: lengths[%" PRId64
                                "] is %d and follows %d, but packed sequences come longest first",
                                b, lengths[b], lengths[b - 1]);
    }
    if (!packed || rows == p->rows) return KILN_OK;
    return bad_argument("rnn: the lengths add up to %" PRId64 ", but x has %" PRId64 " rows", rows, p->rows);
}

static kiln_status bind_reserve(const rnn_problem *p, const kiln_rnn_args *a, call *c) {
    if (a->reserve_bytes < (u64)p->reserve_bytes)
        return bad_argument("rnn: the reserve space has %" PRIu64 " bytes, but %" PRId64 " are needed",
                            a->reserve_bytes, p->reserve_bytes);
    if ((uintptr_t)a->reserve % RESERVE_ALIGNMENT)
        return bad_argument("rnn: the reserve space at %p is not aligned to %d bytes", a->reserve, RESERVE_ALIGNMENT);
    for (int part = RNN_SEED; part < RNN_OPERANDS; part++)
        if (c->data[part]) c->data[part] = (char *)a->reserve + p->reserve_at[part];
    return KILN_OK;
}

static kiln_status bind(const problem *base, const void *args, call *c) {
    const rnn_problem *p = as_rnn(base);
    const kiln_rnn_args *a = args;
    c->args = a;
    TRY(rnn_check_weights(p, a, c));
    if (p->layout != KILN_RNN_EQUAL) TRY(check_lengths(p, a->lengths));
    static const operand seed = {.name = "device_seed", .tensor.type = KILN_I64, .any_alignment = true};
    if (p->pass == RNN_TRAINING && p->dropout > 0 && a->device_seed)
        TRY(pointer_check(base, &seed, a->device_seed, c->stream));
    return p->pass == RNN_INFERENCE ? KILN_OK : bind_reserve(p, a, c);
}

const family rnn_family = {.name = "rnn",
                           .first_op = KILN_RNN_FORWARD,
                           .description_size = sizeof(kiln_rnn),
                           .problem_size = sizeof(rnn_problem),
                           .args_size = sizeof(kiln_rnn_args),
                           .needs_workspace = true,
                           .selftest_problems = 40,
                           .check = check,
                           .describe = describe,
                           .bind = bind,
                           .reference = rnn_reference,
                           .sample = rnn_sample};
