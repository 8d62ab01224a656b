#include "blocks/function.h"

#include "core/number.h"
#include <math.h>

static const int parameter_count[FUNCTION_MODES] = {[KILN_SCALED_TANH] = 2, [KILN_POWER] = 3, [KILN_CLIPPED_RELU] = 1,
                                                    [KILN_LEAKY_RELU] = 1,  [KILN_ELU] = 1,   [KILN_CLAMP] = 2};

kiln_status function_check(kiln_function *f, const char *op) {
    if (f->mode >= FUNCTION_MODES)
        return bad_argument("%s: the function's mode is %u, and the last is %d", op, f->mode, FUNCTION_MODES - 1);
    float *parameters[] = {&f->a, &f->b, &f->c};
    for (int i = 0; i < COUNT(parameters); i++) {
        if (i >= parameter_count[f->mode]) *parameters[i] = 0;
        if (isnan(*parameters[i])) return bad_argument("%s: the function's parameter %c is NaN", op, 'a' + i);
    }
    return KILN_OK;
}

/* The parameters hardly bear on speed, so problems that differ only in them share a tuning record. */
void function_describe(kiln_function f, text *out) {
    if (f.mode) text_printf(out, " function=%u", f.mode);
}

kiln_function function_sample(rng *r) {
    kiln_function f = {(u32)random_between(r, 0, FUNCTION_MODES - 1), (float)(0.75 + random_real(r) / 2),
                       (float)(1.5 + random_real(r) / 4), (float)(2 + random_real(r) / 2)};
    if (f.mode == KILN_CLAMP) f.a = -f.a;
    return f;
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
/* x times a gate that closes towards minus infinity, where the limit is 0 and the plain product NaN. */
static double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

double function_value(kiln_function f, u32 type, double x) {
    if (isnan(x)) return x;
    switch ((kiln_function_mode)f.mode) {
    case KILN_IDENTITY: return x;
    case KILN_SIGMOID: return sigmoid(x);
    case KILN_SCALED_TANH: return f.b * tanh(f.a * x);
    case KILN_RELU: return fmax(x, 0);
    case KILN_SOFTPLUS: return fmax(x, 0) + log1p(exp(-fabs(x)));
    case KILN_ABS: return fabs(x);
    case KILN_POWER: return f.a + f.b * x <= power_cutoff(type) ? 0 : pow(f.a + f.b * x, f.c);
    case KILN_CLIPPED_RELU: return fmin(fmax(x, 0), f.a);
    case KILN_LEAKY_RELU: return x > 0 ? x : f.a * x;
    case KILN_ELU: return x > 0 ? x : f.a * expm1(x);
    case KILN_CLAMP: return fmax(fmin(x, f.b), f.a);
    case KILN_GELU: return gated(x, erfc(-x * M_SQRT1_2) / 2);
    case KILN_GELU_TANH: return gated(x, sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
    case KILN_SILU: return gated(x, sigmoid(x));
    case KILN_TANH: return tanh(x);
    }
    return NAN;
}
