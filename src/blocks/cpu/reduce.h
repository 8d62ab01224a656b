/* Sums over any axes on a CPU: output = alpha sum + beta output, for any strides and float types, with no workspace. */
#pragma once

#include "blocks/cpu/isa.h"
#include "blocks/walk.h"
#include "core/problem.h"

/* The walk's operands, REDUCE_IN and REDUCE_OUT, are the call's first two. */
void FN(reduce_run)(const problem *p, const walk *w, const call *c);
