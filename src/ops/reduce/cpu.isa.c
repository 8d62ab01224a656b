/* Reductions on a CPU: the shared block does it all. */
#include "blocks/cpu/reduce.h"
#include "ops/reduce/reduce.h"

void FN(reduce_vectors)(const reduce_problem *p, const call *c) { FN(reduce_run)(&p->base, &p->walk, p->reducer, c); }
