/* The lists that the planner and the self-test walk. */
#include "core/problem.h"

#define FAMILY(name) extern const family name;
#define SOLVER(name) extern const solver name;
#include "ops/solvers.def"
#undef FAMILY
#undef SOLVER

#define FAMILY(name) &(name),
#define SOLVER(name)
const family *const families[] = {
#include "ops/solvers.def"
    NULL};
#undef FAMILY
#undef SOLVER

#define FAMILY(name)
#define SOLVER(name) &(name),
const solver *const solvers[] = {
#include "ops/solvers.def"
    NULL};
