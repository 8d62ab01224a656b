/* The formulas of reference.c for vectors, as one loop for each mode and pass. blocks/cpu/map.h does the rest. */
#include "blocks/cpu/function.h"
#include "blocks/cpu/map.h"
#include "ops/activation/activation.h"

enum {
    LONG_MODES = 1 << KILN_SCALED_TANH | 1 << KILN_SOFTPLUS | 1 << KILN_POWER | 1 << KILN_GELU | 1 << KILN_GELU_TANH |
                 1 << KILN_SILU | 1 << KILN_TANH
};

typedef struct {
    kiln_function f;
    u32 type;
    activation_pass pass;
} formula;

/* The sigmoid and its slope, from an exponential that cannot overflow and with no difference that could cancel. */
typedef struct {
    vec value, slope;
} gate;

INLINE gate sigmoid_gate(vec x) {
    vec e = vec_exp(-vec_abs(x)), upper = 1 / (1 + e), lower = e * upper;
    return (gate){vec_by_sign(x, upper, lower), upper * lower};
}

INLINE vec keep_nan(vec x, vec slope) { return vec_select(vec_is_number(x), slope, x); }
INLINE vec step(vec x, float above, float below) {
    return keep_nan(x, vec_by_sign(x, vec_splat(above), vec_splat(below)));
}

INLINE vec window(vec x, float low, float high) {
    return keep_nan(
        x, vec_select(vec_less(vec_splat(low), x) & vec_less_equal(x, vec_splat(high)), vec_splat(1), vec_zero()));
}

INLINE vec slope_at_x(kiln_function f, u32 type, vec x) {
    vec held = vec_clamp(x, -GATE_LIMIT, GATE_LIMIT);
    switch ((kiln_function_mode)f.mode) {
    case KILN_IDENTITY: return keep_nan(x, vec_splat(1));
    case KILN_SIGMOID: return sigmoid_gate(x).slope;
    case KILN_SCALED_TANH:
        return (fabsf(f.b) <= power_cutoff(type) ? 0 : 4 * f.a * f.b) * sigmoid_gate(2 * f.a * x).slope;
    case KILN_RELU: return step(x, 1, 0);
    case KILN_SOFTPLUS: return vec_sigmoid(x);
    case KILN_ABS: return step(x, 1, -1);
    case KILN_POWER: return vec_cut_power(f, type, x, f.c - 1) * (f.b * f.c);
    case KILN_CLIPPED_RELU: return window(x, 0, f.a);
    case KILN_LEAKY_RELU: return step(x, 1, f.a);
    case KILN_ELU: return vec_by_sign(x, vec_splat(1), f.a * vec_exp(x));
    case KILN_CLAMP: return window(x, f.a, f.b);
    case KILN_GELU: {
        vec bell = vec_bell(held);
        return vec_fma(held * NORMAL_PEAK, bell, vec_normal_cdf(held, bell));
    }
    case KILN_GELU_TANH: {
        gate g = sigmoid_gate(gelu_argument(held));
        return vec_fma(held * vec_polynomial(held * held, GELU_LINEAR, 3 * GELU_CUBIC), g.slope, g.value);
    }
    case KILN_SILU: {
        gate g = sigmoid_gate(held);
        return vec_fma(held, g.slope, g.value);
    }
    case KILN_TANH: return 4 * sigmoid_gate(2 * x).slope;
    }
    return x;
}

INLINE vec slope_at_y(kiln_function f, u32 type, vec y) {
    switch (f.mode) {
    case KILN_IDENTITY: return keep_nan(y, vec_splat(1));
    case KILN_SIGMOID: return y * (1 - y);
    case KILN_SCALED_TANH: return (fabsf(f.b) <= power_cutoff(type) ? 0 : f.a / f.b) * (f.b - y) * (f.b + y);
    case KILN_SOFTPLUS: return -vec_expm1(-y);
    case KILN_ELU: return vec_by_sign(y, vec_splat(1), y + f.a);
    case KILN_TANH: return (1 - y) * (1 + y);
    default: return step(y, 1, f.a); /* ReLU is leaky ReLU with a = 0 */
    }
}

INLINE vec one_vector(const void *context, const vec *in) {
    const formula *m = context;
    if (m->pass == ACTIVATION_VALUE) return vec_function(m->f, m->type, in[0]);
    return in[1] *
           (m->pass == ACTIVATION_SLOPE_AT_X ? slope_at_x(m->f, m->type, in[0]) : slope_at_y(m->f, m->type, in[0]));
}

INLINE void one_pass(const activation_problem *p, activation_pass pass, float *out, const float *const *in, i64 count) {
    UNROLL
    for (u32 mode = 0; mode < FUNCTION_MODES; mode++) {
        if (p->function.mode != mode) continue;
        formula m = {{mode, p->function.a, p->function.b, p->function.c}, p->walk.type[ACTIVATION_OUT], pass};
        bool is_long = pass != ACTIVATION_SLOPE_AT_Y && LONG_MODES >> mode & 1;
        map_together(one_vector, &m, pass == ACTIVATION_VALUE ? 1 : 2, is_long ? MAP_SIDE_BY_SIDE : 1, out, in, count);
    }
}

static void values(const void *p, float *out, const float *const *in, i64 count) {
    one_pass(p, ACTIVATION_VALUE, out, in, count);
}

static void gradients_from_x(const void *p, float *out, const float *const *in, i64 count) {
    one_pass(p, ACTIVATION_SLOPE_AT_X, out, in, count);
}

static void gradients_from_y(const void *p, float *out, const float *const *in, i64 count) {
    one_pass(p, ACTIVATION_SLOPE_AT_Y, out, in, count);
}

void FN(activation_map)(const activation_problem *p, const call *c) {
    static map_formula *const passes[] = {values, gradients_from_x, gradients_from_y};
    FN(map_run)(&p->base, &p->walk, c, passes[p->pass], p);
}
