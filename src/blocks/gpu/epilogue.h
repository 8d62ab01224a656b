/* The host's side of epilogue.cuh. */
#pragma once

#include "blocks/function.h"
#include "blocks/gpu/epilogue_args.h"
#include "blocks/gpu/gpu.h"

/* The part that is compiled in. An i32 output has no bias, residual or function. */
typedef struct {
    u32 out_type, bias_type /* 0 if there is none */;
    bool has_residual;
    kiln_function function;
} epilogue_form;

static inline void epilogue_prefix(kernel_prefix *prefix, const epilogue_form *e) {
    prefix_type(prefix, "out_type", e->out_type);
    prefix_type(prefix, "bias_type", e->bias_type ? e->bias_type : KILN_F32);
    prefix_const(prefix, "OUT_IS_INTEGER", e->out_type == KILN_I32);
    prefix_const(prefix, "HAS_BIAS", e->bias_type != 0);
    prefix_const(prefix, "HAS_RESIDUAL", e->has_residual);
    prefix_const(prefix, "FUNCTION", e->function.mode);
}

/* The arguments of a plain store to `out`, to which the caller adds what it has. */
static inline epilogue_args epilogue_of(const epilogue_form *e, void *out) {
    kiln_function f = e->function;
    return (epilogue_args){.out = out, .alpha = 1, .gamma = 1, .function = {f.a, f.b, f.c, power_cutoff(e->out_type)}};
}
