/* Activation functions in f32. `mode` is a constant kiln_function_mode. */
#pragma once

#include "blocks/gpu/function_args.h"

DEVICE float function_value(int mode, const function_args &f, float x) {
    float gate;
    switch (mode) {
    case 0: return x;
    case 1: return 1 / (1 + expf(-x));
    case 2: return f.b * tanhf(f.a * x);
    case 3: return x < 0 ? 0 : x;
    case 4: return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x)));
    case 5: return fabsf(x);
    case 6: return x != x ? x : fmaf(f.b, x, f.a) <= f.cutoff ? 0 : powf(fmaf(f.b, x, f.a), f.c);
    case 7: return x != x ? x : fminf(fmaxf(x, 0), f.a);
    case 8: return x > 0 ? x : f.a * x;
    case 9: return x > 0 ? x : f.a * expm1f(x);
    case 10: return x != x ? x : fmaxf(fminf(x, f.b), f.a);
    case 11: gate = erfcf(-0.70710678f * x) / 2; break;
    case 12: gate = 1 / (1 + expf(-1.5957691f * (x + 0.044715f * x * x * x))); break;
    case 13: gate = 1 / (1 + expf(-x)); break;
    default: return tanhf(x);
    }
    return gate == 0 ? 0 : x * gate;
}
