/* The formulas of reference.c for one MODE and pass. blocks/gpu/map.cuh does the rest. */
#include "blocks/gpu/function.cuh"
#include "blocks/gpu/map.cuh"

/* sigmoid_base2 and the sigmoid's slope, from an exponential that cannot overflow and with nothing that cancels. */
struct gate {
    float value, slope;
};

DEVICE gate sigmoid_gate(float x) {
    float e = fast_exp2(-fabsf(x)), upper = fast_reciprocal(1 + e), lower = e * upper;
    return gate{x > 0 ? upper : lower, upper * lower};
}

DEVICE float keep_nan(float x, float slope) { return x == x ? slope : x; }

DEVICE float slope_at_x(const function_args &f, float x) {
    float held = fminf(fmaxf(x, -GATE_LIMIT), GATE_LIMIT);
    switch (MODE) {
    case KILN_SIGMOID: return sigmoid_gate(LOG2_E * x).slope;
    case KILN_SCALED_TANH:
        return (fabsf(f.b) <= f.cutoff ? 0 : 4 * f.a * f.b) * sigmoid_gate(2 * LOG2_E * f.a * x).slope;
    case KILN_RELU: return keep_nan(x, x > 0);
    case KILN_SOFTPLUS: return sigmoid_base2(LOG2_E * x);
    case KILN_ABS: return keep_nan(x, x > 0 ? 1 : -1);
    case KILN_POWER: return f.b * f.c * cut_power(f, x, f.c - 1);
    case KILN_CLIPPED_RELU: return keep_nan(x, x > 0 && x <= f.a);
    case KILN_LEAKY_RELU: return keep_nan(x, x > 0 ? 1 : f.a);
    case KILN_ELU: {
        float below = f.a * fast_exp2(LOG2_E * x);
        return x > 0 ? 1 : below;
    }
    case KILN_CLAMP: return keep_nan(x, x > f.a && x <= f.b);
    case KILN_GELU: {
        float size = fminf(fabsf(x), GATE_LIMIT);
        float below = bell(x) * fmaf(size, -NORMAL_PEAK, normal_tail_scaled(size));
        return x > 0 ? 1 - below : below;
    }
    case KILN_GELU_TANH: {
        gate g = sigmoid_gate(gelu_argument(x));
        return fmaf(held * fmaf(held * held, 3 * GELU_CUBIC, GELU_LINEAR), g.slope, g.value);
    }
    case KILN_SILU: {
        gate g = sigmoid_gate(LOG2_E * x);
        return fmaf(held, g.slope, g.value);
    }
    case KILN_TANH: return 4 * sigmoid_gate(2 * LOG2_E * x).slope;
    default: return keep_nan(x, 1);
    }
}

DEVICE float slope_at_y(const function_args &f, float y) {
    switch (MODE) {
    case KILN_SIGMOID: return y * (1 - y);
    case KILN_SCALED_TANH: return (fabsf(f.b) <= f.cutoff ? 0 : f.a * fast_reciprocal(f.b)) * (f.b - y) * (f.b + y);
    case KILN_SOFTPLUS: return -function_expm1(-y);
    case KILN_ELU: return y > 0 ? 1 : y + f.a;
    case KILN_TANH: return (1 - y) * (1 + y);
    default: return slope_at_x(f, y); /* only the sign counts, and y has that of x */
    }
}

DEVICE float map_formula(const float *parameters, const float *inputs) {
    function_args f = {parameters[0], parameters[1], parameters[2], parameters[3]};
#if BACKWARD
    return inputs[1] * (FROM_Y ? slope_at_y(f, inputs[0]) : slope_at_x(f, inputs[0]));
#else
    return function_value(MODE, f, inputs[0]);
#endif
}
