/* The loops that visit the elements of a few tensors together, in the memory order of the first.
 *
 * Element-wise operations (cpu/map.h, gpu/map.h) and reductions (cpu/reduce.h, gpu/reduce.h) start from one. */
#pragma once

#include "core/problem.h"

#include "blocks/reducer_inline.h"

enum { WALK_OPERANDS = 4 };

typedef struct {
    i64 size, stride[WALK_OPERANDS];
} walk_axis;

typedef struct {
    int operands;
    u32 type[WALK_OPERANDS];
    int rank;                      /* at least 1 */
    walk_axis axis[KILN_MAX_RANK]; /* the innermost first; those past the rank have size 1 and strides 0 */
    u32 crossed;                   /* a bit for each input that runs along axis 1 in memory, rather than axis 0 */
} walk;

/* A checked tensor with only the axes that have a bit; the others get size 1. */
kiln_tensor axes_of(const kiln_tensor *t, u32 axes);
/* The same shape and order of axes, without gaps. */
kiln_tensor packed_like(kiln_tensor t);
/* Refuses a checked tensor unless it has the rank of `whole`, and on each axis its size or 1. */
kiln_status check_spreads(const kiln_tensor *t, const kiln_tensor *whole, const char *op, const char *name,
                          const char *whole_name);

/* Drops axes of size 1 and joins those that follow each other in every tensor, so dense tensors give one loop.
 * The tensors are checked and have the first one's rank and sizes, or size 1 where they are to repeat. */
walk walk_of(const kiln_tensor *const *tensors, int count);

/* The same for an output and its inputs. If an input's innermost axis is not the output's, it becomes axis 1. */
walk walk_for_map(const kiln_tensor *const *tensors, int count);

i64 walk_elements(const walk *w);
/* True if the operand's elements lie side by side in the order of the walk. */
bool walk_is_dense(const walk *w, int which);
/* True if an axis falls into runs of `width` neighbours in the operand's memory, each starting at a multiple of it. */
bool walk_has_runs(const walk *w, int which, int axis, int width);
/* The widest such run on axis 0, up to `most`, that the first so many operands all have. */
int walk_run_width(const walk *w, int operands, int most);
/* A bound on the size of every index and offset. */
i64 walk_reach(const walk *w);

/* How the public arguments of most layers start, and the `bind` of a family that takes no other numbers. */
typedef struct {
    u64 size;
    void *workspace;
    u64 workspace_bytes;
    const float *alpha, *beta;
} blend_args;
kiln_status bind_blend(const problem *p, const void *args, call *c);

/* A walk is bound by memory, of which a core moves about 10 GB a second. */
static inline double walk_cpu_seconds(const problem *p) { return problem_bytes(p) / 1e10 / p->threads; }
/* For a solver that has one way, and needs no workspace. */
void walk_cpu_propose(const problem *p, proposals *out);

/* A reduction walks its input and then its output, which has size 1 on the axes that are summed. To say where an
 * extreme lies it also walks the terms' positions, a tensor that has no memory, and the indices that it is to write. */
enum { REDUCE_IN, REDUCE_OUT, REDUCE_POSITION, REDUCE_INDEX };
static inline bool reduction_locates(const walk *w) { return w->operands > REDUCE_INDEX; }
/* Whatever else a reduction walks, its last operand is one of its results. */
static inline bool axis_is_summed(const walk *w, int axis) { return !w->axis[axis].stride[w->operands - 1]; }
/* What the joined terms, or their root, are multiplied by. */
float reducer_factor(reducer r, const walk *w);

/* For random problems: one or more of these axes, as bits. */
u32 walk_sample_axes(u32 rank, rng *r);
/* A small float tensor of at least this rank, with sizes on both sides of the kernels' limits. */
kiln_tensor walk_sample_shape(rng *r, int least_rank);
/* The same type and shape, channels-first, channels-last or scrambled. An input may also repeat along an axis. */
kiln_tensor walk_sample_strides(kiln_tensor t, bool input, rng *r);
