/* The arithmetic that is done once for each feature, on any device. `at` is its offset among the parameters. */
#pragma once

#include "ops/batch_norm/feature_args.h"

ANYWHERE double parameter_or(const norm_call *n, int which, i64 at, double otherwise) {
    return n->data[which] ? scalar_load_as(n->parameter_type, n->data[which], at) : otherwise;
}

ANYWHERE void blend_number(u32 type, void *base, i64 at, double value, double alpha, double beta) {
    if (base)
        scalar_store_as(type, base, at,
                        (float)(alpha * value + (beta != 0 ? beta * scalar_load_as(type, base, at) : 0)));
}

ANYWHERE feature feature_of(const norm_call *n, i64 at, double mean, double inverse) {
    double gain = parameter_or(n, NORM_SCALE, at, 1) * inverse, rest = mean - (float)mean;
    feature f = {(float)mean, (float)gain,   (float)(parameter_or(n, NORM_BIAS, at, 0) - rest * gain), 0, 0,
                 (float)rest, (float)inverse};
    return f;
}

/* From the running or the saved statistics. */
ANYWHERE feature feature_stored(const norm_call *n, i64 at) {
    u32 type = n->inference ? n->running_type : n->saved_type;
    int first = n->inference ? NORM_RUNNING_MEAN : NORM_SAVED_MEAN;
    double spread = scalar_load_as(type, n->data[first + 1], at);
    return feature_of(n, at, scalar_load_as(type, n->data[first], at),
                      n->inference ? 1 / sqrt(spread + n->epsilon) : spread);
}

/* From the sums of x and x^2. Writes whichever statistics the call has. */
ANYWHERE feature feature_measured(const norm_call *n, i64 at, feature_sums s) {
    double count = n->terms > 1 ? n->terms : 1, mean = s.first / count, variance = s.second / count - mean * mean;
    if (variance < 0) variance = 0;
    double inverse = 1 / sqrt(variance + n->epsilon), unbiased = count > 1 ? variance * count / (count - 1) : variance;
    double step = n->terms > 0 ? n->momentum : 0;
    blend_number(n->saved_type, n->data[NORM_SAVED_MEAN], at, mean, 1, 0);
    blend_number(n->saved_type, n->data[NORM_SAVED_INVERSE], at, inverse, 1, 0);
    blend_number(n->running_type, n->data[NORM_RUNNING_MEAN], at, mean, step, 1 - step);
    blend_number(n->running_type, n->data[NORM_RUNNING_VARIANCE], at, unbiased, step, 1 - step);
    return feature_of(n, at, mean, inverse);
}

/* From the sums of g and g x. Writes dscale and dbias. */
ANYWHERE feature feature_with_gradients(const norm_call *n, i64 at, feature f, feature_sums s) {
    double dscale = (s.second - ((double)f.mean + f.mean_rest) * s.first) * f.inverse;
    blend_number(n->parameter_type, n->data[NORM_DSCALE], at, dscale, n->parameter_alpha, n->parameter_beta);
    blend_number(n->parameter_type, n->data[NORM_DBIAS], at, s.first, n->parameter_alpha, n->parameter_beta);
    if (n->inference) return f;
    double share = -f.gain / n->terms, slope = share * dscale * f.inverse;
    f.slope = (float)slope;
    f.offset = (float)(share * s.first - slope * f.mean_rest);
    return f;
}
