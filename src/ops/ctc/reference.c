/* The CTC loss and its gradient as formulas, in logarithms and double. */
#include "ops/ctc/ctc.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    const ctc_shape *shape;
    const call *call;
    i64 number, steps, states;
    double *log_p; /* [step][class] */
} one_sample;

static double log_add(double a, double b) { return a == -INFINITY ? b : fmax(a, b) + log1p(exp(-fabs(a - b))); }

static int class_of(const one_sample *s, i64 state) { return ctc_class(s->shape, s->call, s->number, state); }

static void read_log_p(const problem *p, const one_sample *s) {
    i64 classes = s->shape->classes;
    for (i64 t = 0; t < s->steps; t++) {
        double *row = s->log_p + t * classes, total = -INFINITY;
        for (i64 k = 0; k < classes; k++) {
            row[k] = problem_element(p, s->call, CTC_X, (t * s->shape->batch + s->number) * classes + k);
            total = log_add(total, row[k]);
        }
        for (i64 k = 0; s->shape->input == CTC_LOGITS && k < classes; k++) row[k] -= total;
    }
}

/* paths[t][state] is for the steps before t (direction 1) or after it (-1), given that state at t. Gives the total. */
static double sum_paths(const one_sample *s, int direction, double *paths) {
    i64 start = direction > 0 ? 0 : s->states - 1;
    double total = s->states == 1 ? 0 : -INFINITY;
    for (i64 i = 0; i < s->steps; i++) {
        i64 t = direction > 0 ? i : s->steps - 1 - i, before = t - direction;
        total = -INFINITY;
        for (i64 state = 0; state < s->states; state++) {
            double sum = !i && llabs(state - start) < 2 ? 0 : -INFINITY;
            for (i64 move = 0; i && move <= min_of(2, llabs(state - start)); move++) {
                i64 from = state - direction * move;
                if (move == 2 && class_of(s, from) == class_of(s, state)) continue;
                sum = log_add(sum, paths[before * s->states + from] +
                                       s->log_p[before * s->shape->classes + class_of(s, from)]);
            }
            paths[t * s->states + state] = sum;
            if (llabs(state - start) >= s->states - 2)
                total = log_add(total, sum + s->log_p[t * s->shape->classes + class_of(s, state)]);
        }
    }
    return total;
}

static void put_gradient(const one_sample *s, const double *before, const double *after, double total, double *by_p,
                         sink *out) {
    const ctc_shape *shape = s->shape;
    for (i64 t = 0; t < shape->steps; t++) {
        bool counts = t < s->steps && total != -INFINITY;
        memset(by_p, 0, (size_t)shape->classes * sizeof *by_p);
        for (i64 i = t * s->states; counts && i < (t + 1) * s->states; i++)
            by_p[class_of(s, i % s->states)] -= exp(before[i] + after[i] - total);
        for (i64 k = 0; k < shape->classes; k++) {
            double p = counts ? exp(s->log_p[t * shape->classes + k]) : 0;
            double value =
                shape->gradient == CTC_PROBABILITIES ? by_p[k] : p * by_p[k] + (shape->gradient == CTC_LOGITS ? p : 0);
            out->put(out, CTC_DX, t * shape->dx_stride[0] + s->number * shape->dx_stride[1] + k * shape->dx_stride[2],
                     value);
        }
    }
}

kiln_status ctc_reference(const problem *p, const call *c, sink *out) {
    const ctc_shape *shape = &as_ctc(p)->shape;
    for (i64 n = 0; n < shape->batch; n += out->step) {
        one_sample s = {shape, c, n, ctc_length(c, CTC_INPUT_LENGTHS, n), 2 * ctc_length(c, CTC_LABEL_LENGTHS, n) + 1};
        i64 cells = s.steps * s.states;
        double *memory = calloc((size_t)(2 * cells + (s.steps + 1) * shape->classes), sizeof *memory);
        if (!memory) return out_of_memory("a sample's paths");
        double *before = memory, *after = before + cells, *row = after + cells;
        s.log_p = row + shape->classes;
        read_log_p(p, &s);
        double total = sum_paths(&s, 1, before);
        out->put(out, CTC_LOSS, n * shape->loss_stride, -total);
        if (as_ctc(p)->has_gradient) sum_paths(&s, -1, after), put_gradient(&s, before, after, total, row, out);
        free(memory);
    }
    return KILN_OK;
}
