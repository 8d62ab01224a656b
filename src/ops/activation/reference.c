/* Activations and their gradients as formulas, in double. */
#include "ops/activation/activation.h"

#include "blocks/blend.h"
#include <math.h>

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double sigmoid_slope(double x) { return sigmoid(x) * sigmoid(-x); }

/* The slope of x gate(x). The gate's own slope falls to 0 faster than the factor before it can grow. */
static double gated_slope(double gate, double factor, double gate_slope) {
    return gate + (gate_slope == 0 ? 0 : factor * gate_slope);
}

static double slope_at_x(kiln_function f, u32 type, double x) {
    double root = sqrt(M_2_PI), u = 2 * root * (x + 0.044715 * x * x * x), base = f.a + f.b * x;
    switch ((kiln_function_mode)f.mode) {
    case KILN_IDENTITY: return 1;
    case KILN_SIGMOID: return sigmoid_slope(x);
    case KILN_SCALED_TANH: return fabsf(f.b) <= power_cutoff(type) ? 0 : 4.0 * f.a * f.b * sigmoid_slope(2 * x * f.a);
    case KILN_RELU: return x > 0;
    case KILN_SOFTPLUS: return sigmoid(x);
    case KILN_ABS: return x > 0 ? 1 : -1;
    case KILN_POWER: return base <= power_cutoff(type) ? 0 : (double)f.b * f.c * pow(base, f.c - 1.0);
    case KILN_CLIPPED_RELU: return x > 0 && x <= f.a;
    case KILN_LEAKY_RELU: return x > 0 ? 1 : f.a;
    case KILN_ELU: return x > 0 ? 1 : f.a * exp(x);
    case KILN_CLAMP: return x > f.a && x <= f.b;
    case KILN_GELU: return gated_slope(erfc(-x * M_SQRT1_2) / 2, x, root / 2 * exp(-x * x / 2));
    case KILN_GELU_TANH: return gated_slope(sigmoid(u), 2 * root * x * (1 + 3 * 0.044715 * x * x), sigmoid_slope(u));
    case KILN_SILU: return gated_slope(sigmoid(x), x, sigmoid_slope(x));
    case KILN_TANH: return 4 * sigmoid_slope(2 * x);
    }
    return NAN;
}

static double slope_at_y(kiln_function f, u32 type, double y) {
    switch (f.mode) {
    case KILN_SIGMOID: return y * (1 - y);
    case KILN_SCALED_TANH: return fabsf(f.b) <= power_cutoff(type) ? 0 : f.a * (f.b - y * y / f.b);
    case KILN_SOFTPLUS: return -expm1(-y);
    case KILN_ELU: return y > 0 ? 1 : y + f.a;
    case KILN_TANH: return 1 - y * y;
    default: return slope_at_x(f, type, y); /* only the sign counts, and y has that of x */
    }
}

static double result(const activation_problem *p, const call *c, u32 type, i64 i) {
    double in = problem_element(&p->base, c, ACTIVATION_IN, i);
    if (p->pass == ACTIVATION_VALUE || isnan(in)) return function_value(p->function, type, in);
    double slope = (p->pass == ACTIVATION_SLOPE_AT_X ? slope_at_x : slope_at_y)(p->function, type, in);
    return problem_element(&p->base, c, ACTIVATION_DY, i) * slope;
}

kiln_status activation_reference(const problem *p, const call *c, sink *out) {
    const kiln_tensor *output = &p->operands[ACTIVATION_OUT].tensor;
    i64 count = tensor_elements(output);
#pragma omp parallel for if (count > 100000)
    for (i64 i = 0; i < count; i += out->step)
        put_blended(p, c, out, ACTIVATION_OUT, i, result(as_activation(p), c, output->type, i));
    return KILN_OK;
}
