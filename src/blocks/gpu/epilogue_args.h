/* What becomes of a sum: out = function(alpha sum + beta out + bias + gamma residual). */
#pragma once

#include "blocks/gpu/function_args.h"

typedef struct {
    void *out;
    const void *bias, *residual;
    float alpha, beta, gamma;
    function_args function;
} epilogue_args;
