/* Batch normalisation and its gradients as formulas, in double, one feature at a time. */
#include "ops/batch_norm/batch_norm.h"

#include "blocks/function.h"
#include <math.h>

typedef struct {
    const batch_norm_problem *p;
    const norm_call *n;
    sink *out;
    i64 first[NORM_OPERANDS]; /* each operand's offset at the feature's first term */
    const kiln_tensor *along; /* for x, the output and dy: the axes that a feature runs over */
    double mean, inverse, scale, bias;
} one_feature;

static i64 offset_of(const one_feature *f, int which, i64 term) {
    return f->first[which] + (which <= NORM_DY ? tensor_offset(&f->along[which], term) : 0);
}

static double get(const one_feature *f, int which, i64 term) {
    return number_load(f->p->base.operands[which].tensor.type, f->n->data[which], offset_of(f, which, term));
}

static void put(const one_feature *f, int which, i64 term, double value, double alpha, double beta) {
    if (!f->n->data[which]) return;
    f->out->put(f->out, which, offset_of(f, which, term), alpha * value + (beta != 0 ? beta * get(f, which, term) : 0));
}

static void measure(one_feature *f) {
    i64 m = f->p->terms;
    double sum = 0, squares = 0, step = m ? f->n->momentum : 0;
    for (i64 i = 0; i < m; i++) sum += get(f, NORM_X, i);
    f->mean = sum / (double)max_of(m, 1);
    for (i64 i = 0; i < m; i++) squares += pow(get(f, NORM_X, i) - f->mean, 2);
    f->inverse = 1 / sqrt(squares / (double)max_of(m, 1) + f->n->epsilon);
    put(f, NORM_SAVED_MEAN, 0, f->mean, 1, 0);
    put(f, NORM_SAVED_INVERSE, 0, f->inverse, 1, 0);
    put(f, NORM_RUNNING_MEAN, 0, f->mean, step, 1 - step);
    put(f, NORM_RUNNING_VARIANCE, 0, squares / (double)max_of(m - 1, 1), step, 1 - step);
}

static double normalised(const one_feature *f, i64 i) { return (get(f, NORM_X, i) - f->mean) * f->inverse; }

/* dy times the slope of the function. */
static double gradient(const one_feature *f, i64 i) {
    double z = f->scale * normalised(f, i) + f->bias;
    return !f->p->function.mode || (f->n->low < z && z <= f->n->high) ? get(f, NORM_DY, i) : 0;
}

static void forward(const one_feature *f, i64 first) {
    for (i64 i = first; i < f->p->terms; i += f->out->step) {
        double y = function_value(f->p->function, KILN_F64, f->scale * normalised(f, i) + f->bias);
        put(f, NORM_OUT, i, y, f->n->alpha, f->n->beta);
    }
}

static void backward(const one_feature *f, i64 first) {
    i64 m = f->p->terms;
    double dbias = 0, dscale = 0;
    for (i64 i = 0; i < m; i++) dbias += gradient(f, i), dscale += gradient(f, i) * normalised(f, i);
    put(f, NORM_DSCALE, 0, dscale, f->n->parameter_alpha, f->n->parameter_beta);
    put(f, NORM_DBIAS, 0, dbias, f->n->parameter_alpha, f->n->parameter_beta);
    for (i64 i = first; i < m; i += f->out->step) {
        double through_statistics = f->p->inference ? 0 : (dbias + normalised(f, i) * dscale) / (double)m;
        put(f, NORM_OUT, i, f->scale * f->inverse * (gradient(f, i) - through_statistics), f->n->alpha, f->n->beta);
    }
}

kiln_status batch_norm_reference(const problem *base, const call *c, sink *out) {
    const batch_norm_problem *p = as_batch_norm(base);
    const kiln_tensor *parameters = &base->operands[NORM_SCALE].tensor;
    norm_call n = norm_call_of(p, c);
    kiln_tensor along[NORM_OPERANDS], across[NORM_OPERANDS];
    for (int k = 0; k < NORM_OPERANDS; k++) {
        along[k] = across[k] = base->operands[k].tensor;
        for (u32 i = 0; i < parameters->rank; i++) (parameters->shape[i] == 1 ? across : along)[k].shape[i] = 1;
    }
    /* A sample saves work only where it leaves out whole features. */
    i64 feature_step = min_of(out->step, ceil_div(p->features + 1, 8));
    while (gcd_of(feature_step, 6) > 1) feature_step--;
#pragma omp parallel for if (base->flops > 1e6)
    for (i64 index = 0; index < p->features; index += feature_step) {
        one_feature f = {.p = p, .n = &n, .out = out, .along = along};
        for (int k = 0; k < NORM_OPERANDS; k++) f.first[k] = tensor_offset(&across[k], index);
        f.scale = n.data[NORM_SCALE] ? get(&f, NORM_SCALE, 0) : 1;
        f.bias = n.data[NORM_BIAS] ? get(&f, NORM_BIAS, 0) : 0;
        if (p->measures) {
            measure(&f);
        } else {
            f.mean = get(&f, p->inference ? NORM_RUNNING_MEAN : NORM_SAVED_MEAN, 0);
            f.inverse =
                p->inference ? 1 / sqrt(get(&f, NORM_RUNNING_VARIANCE, 0) + n.epsilon) : get(&f, NORM_SAVED_INVERSE, 0);
        }
        (p->backward ? backward : forward)(&f, index % min_of(out->step, max_of(p->terms, 1)));
    }
    return KILN_OK;
}
