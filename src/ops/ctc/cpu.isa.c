/* The CTC loss of one sample on a CPU.
 * Flow:  go forward over the steps, keeping the chance of arriving in each state; then go back, and write each step's
 *        gradient from that and the chance of the rest.
 * Why:   a step is vectors across the states, whose three ways in are the same row shifted by 0, 1 and 2. */
#include "blocks/cpu/box.h"
#include "blocks/cpu/vecmath.h"
#include "ops/ctc/ctc.h"

/* mantissa 2^exponent */
typedef struct {
    vec mantissa, exponent;
} chance;

/* A row of chances is its mantissas and then its exponents, each `pitch` long with a vector of margin at both ends. */
typedef struct {
    const ctc_problem *p;
    const call *call;
    i64 sample, states, pitch;
    float *row;        /* a step's classes */
    float *log_p;      /* and its states' logarithms to base 2; later their shares of the total */
    float *skip;       /* to add to the exponent of a move to this state from two before: 0 or NO_CHANCE */
    i32 *class_of;     /* for each state */
    float *normaliser; /* for each step: the largest logit, and the logarithm of the sum relative to it */
    float *front[2];   /* the paths so far, at alternate steps */
    float *arrivals;   /* a row for each step */
} job;

static i64 pitch_of(i64 states) { return round_up(states, LANES) + 2 * (i64)LANES; }

static i64 scratch_floats(const ctc_problem *p) {
    i64 rows = 7 + (p->has_gradient ? 2 * (i64)p->shape.steps : 0);
    return rows * pitch_of(2 * p->shape.most_labels + 1) + round_up(p->shape.classes, LANES) +
           round_up(2 * (i64)p->shape.steps, LANES);
}

INLINE chance load_chance(const job *j, const float *at) { return (chance){vec_load(at), vec_load(at + j->pitch)}; }
INLINE void store_chance(const job *j, float *at, chance c) {
    vec_store(at, c.mantissa), vec_store(at + j->pitch, c.exponent);
}

/* For a whole number up to 127. Below the normal range it gives 0. */
INLINE vec two_to(vec exponent) { return (vec)((uvec)(vec_max(exponent, vec_splat(-127)) + (0x1.8p23f + 127)) << 23); }

/* The chance of the paths that can move to the states from `i` on. */
INLINE chance arrive(const job *j, const float *front, i64 i, i64 direction) {
    chance stay = load_chance(j, front + i), move = load_chance(j, front + i - direction);
    chance skip = load_chance(j, front + i - 2 * direction);
    skip.exponent += vec_load(j->skip + i + (direction < 0 ? 2 : 0));
    vec top = vec_max(stay.exponent, vec_max(move.exponent, skip.exponent));
    return (chance){stay.mantissa * two_to(stay.exponent - top) + move.mantissa * two_to(move.exponent - top) +
                        skip.mantissa * two_to(skip.exponent - top),
                    top};
}

/* Times 2^log_p, with the mantissa brought back between 1 and 2. */
INLINE chance emit(chance c, vec log_p) {
    log_p = vec_max(vec_splat(NO_CHANCE), log_p);
    vec whole = vec_select(vec_less(vec_abs(log_p), vec_splat(0x1p22f)), log_p + 0x1.8p23f - 0x1.8p23f, log_p);
    vec mantissa = c.mantissa * vec_exp2(log_p - whole), excess = vec_from_ivec((ivec)((uvec)mantissa >> 23) - 127);
    return (chance){mantissa * two_to(-excess), vec_max(c.exponent + (whole + excess), vec_splat(NO_CHANCE))};
}

static box row_box(const job *j, int which, i64 t) {
    const kiln_tensor *x = &j->p->base.operands[which].tensor;
    return (box){x->type, 1, t * x->stride[0] + j->sample * x->stride[1], {{x->shape[2], 1, x->stride[2]}}};
}

static void load_row(const job *j, i64 t) {
    box b = row_box(j, CTC_X, t);
    vec_store(j->row + round_up(j->p->shape.classes, LANES) - LANES, vec_splat(-INFINITY));
    FN(box_load)(j->row, j->call->data[CTC_X], &b);
}

static void normalise(const job *j, i64 t) {
    float *normaliser = j->normaliser + 2 * t;
    normaliser[0] = normaliser[1] = 0;
    if (j->p->shape.input != CTC_LOGITS) return;
    load_row(j, t);
    vec largest = vec_splat(-INFINITY), sum = vec_zero();
    for (i64 k = 0; k < j->p->shape.classes; k += LANES) largest = vec_max(vec_load(j->row + k), largest);
    float top = normaliser[0] = vec_largest(largest);
    for (i64 k = 0; k < j->p->shape.classes; k += LANES) sum += vec_exp(vec_load(j->row + k) - top);
    normaliser[1] = logf(vec_sum(sum));
}

static void gather_log_p(const job *j, i64 t) {
    const kiln_tensor *x = &j->p->base.operands[CTC_X].tensor;
    i64 offset = t * x->stride[0] + j->sample * x->stride[1];
    float top = j->normaliser[2 * t], rest = j->normaliser[2 * t + 1], blank = 0;
    for (i64 i = 0; i < j->states; i += i ? 2 : 1) {
        float value = scalar_load_as(x->type, j->call->data[CTC_X], offset + j->class_of[i] * x->stride[2]);
        j->log_p[i] = (value - top - rest) * (float)M_LOG2E;
        if (i) j->log_p[i + 1] = blank;
        else blank = j->log_p[0];
    }
    vec_store(j->log_p + j->states, vec_splat(NO_CHANCE));
}

static void start_in(const job *j, i64 state) {
    for (int k = 0; k < 2; k++)
        for (i64 i = -LANES; i < j->pitch - LANES; i += LANES)
            store_chance(j, j->front[k] + i, (chance){vec_splat(1), vec_splat(NO_CHANCE)});
    j->front[0][j->pitch + state] = 0;
}

/* Gives the total in lane 0. */
static chance go_forward(const job *j, i64 steps) {
    start_in(j, 0);
    for (i64 t = 0; t < steps; t++) {
        normalise(j, t);
        gather_log_p(j, t);
        for (i64 i = 0; i < j->states; i += LANES) {
            chance arrival = arrive(j, j->front[t % 2], i, 1);
            if (j->p->has_gradient) store_chance(j, j->arrivals + 2 * t * j->pitch + i, arrival);
            store_chance(j, j->front[1 - t % 2] + i, emit(arrival, vec_load(j->log_p + i)));
        }
    }
    return arrive(j, j->front[steps % 2], j->states - 1, 1);
}

static void store_row(const job *j, i64 t) {
    box b = row_box(j, CTC_DX, t);
    FN(box_store)(j->row, j->call->data[CTC_DX], &b);
}

static void write_gradient(const job *j, i64 t) {
    const ctc_shape *s = &j->p->shape;
    float top = j->normaliser[2 * t], rest = j->normaliser[2 * t + 1], blanks = 0;
    if (s->gradient == CTC_LOGITS) load_row(j, t);
    for (i64 k = 0; k < s->classes; k += LANES)
        vec_store(j->row + k, s->gradient == CTC_LOGITS ? vec_exp(vec_load(j->row + k) - top - rest) : vec_zero());
    for (i64 i = 1; i < j->states; i += 2) j->row[j->class_of[i]] -= j->log_p[i], blanks += j->log_p[i + 1];
    j->row[s->blank] -= blanks + j->log_p[0];
    store_row(j, t);
}

static void go_back(const job *j, i64 steps, float total_mantissa, float total_exponent) {
    start_in(j, j->states - 1);
    for (i64 t = steps - 1, k = 0; t >= 0; t--, k = 1 - k) {
        gather_log_p(j, t);
        for (i64 i = 0; i < j->states; i += LANES) {
            chance before = load_chance(j, j->arrivals + 2 * t * j->pitch + i), after = arrive(j, j->front[k], i, -1);
            chance emitted = emit(after, vec_load(j->log_p + i));
            store_chance(j, j->front[1 - k] + i, emitted);
            if (j->p->shape.gradient != CTC_PROBABILITIES) after = emitted;
            vec scale = two_to(vec_min(before.exponent + after.exponent - total_exponent, vec_splat(127)));
            vec_store(j->log_p + i, before.mantissa * after.mantissa * (1 / total_mantissa) * scale);
        }
        write_gradient(j, t);
    }
}

static void run_sample(const ctc_problem *p, const call *c, int sample, float *scratch) {
    i64 steps = ctc_length(c, CTC_INPUT_LENGTHS, sample), states = 2 * ctc_length(c, CTC_LABEL_LENGTHS, sample) + 1;
    job j = {p, c, sample, states, pitch_of(states), .row = scratch};
    j.normaliser = j.row + round_up(p->shape.classes, LANES);
    j.log_p = j.normaliser + round_up(2 * steps, LANES);
    j.skip = j.log_p + j.pitch, j.class_of = (i32 *)(j.skip + j.pitch);
    j.front[0] = j.skip + 2 * j.pitch + LANES, j.front[1] = j.front[0] + 2 * j.pitch;
    j.arrivals = j.skip + 6 * j.pitch;
    for (i64 i = 0; i < j.pitch; i++) {
        j.class_of[i] = ctc_class(&p->shape, c, sample, i < states ? i : 0);
        j.skip[i] = i >= 2 && j.class_of[i] != j.class_of[i - 2] ? 0 : NO_CHANCE;
    }
    chance total = go_forward(&j, steps);
    bool impossible = total.exponent[0] < NO_CHANCE / 2 && !isnan(total.mantissa[0]);
    double loss = impossible ? INFINITY : 0 - log((double)total.mantissa[0]) - total.exponent[0] * M_LN2;
    scalar_store_as(p->base.operands[CTC_LOSS].tensor.type, c->data[CTC_LOSS], sample * p->shape.loss_stride,
                    (float)loss);
    if (!p->has_gradient) return;
    if (impossible) steps = 0;
    go_back(&j, steps, total.mantissa[0], total.exponent[0]);
    memset(j.row, 0, (size_t)p->shape.classes * sizeof(float));
    for (i64 t = steps; t < p->shape.steps; t++) store_row(&j, t);
}

const ctc_kernels FN(ctc_kernels) = {scratch_floats, run_sample};
