/* Element-wise operations on a GPU: output = alpha formula(inputs) + beta output, for any strides and float types.
 *
 * The walk is from walk_for_map, and its operands are the call's first ones. An input may also be i8. */
#pragma once

#include "blocks/gpu/gpu.h"
#include "blocks/gpu/map_args.h"
#include "blocks/walk.h"

/* A solver's state. Its build may fill in args.parameters after map_build. */
typedef struct {
    bool needs_offsets; /* set before map_build by a kernel that must know each element's place in the whole */
    const kernel *kernel;
    launch_shape shape;
    map_args args;
    /* A walk past 32-bit offsets may take several launches. All but the last are alike. */
    i64 earlier_launches, earlier_elements, earlier_blocks;
    i64 advance[MAP_OPERANDS]; /* in bytes, from one to the next */
} map_state;

void map_propose(const problem *p, const walk *w, proposals *out);
/* `path` names a kernel file that includes map.cuh, and `prefix` holds that file's own constants. */
kiln_status map_build(kiln_plan *plan, const walk *w, const char *path, kernel_prefix *prefix);
map_args map_args_of(const walk *w);
/* These two are map_launch, for a solver that adds to the arguments of each call. */
map_args map_args_for_call(const map_state *s, const call *c);
kiln_status map_launch_with(const map_state *s, map_args *args, void *stream);
kiln_status map_launch(const kiln_plan *plan, const call *c);
