#include "blocks/gpu/reduce.h"

#include "blocks/gpu/reduce_grid.h"

enum { BLOCKS_PER_UNIT = 8, WIDEST_PACK = 8, DEEPEST = 16, STAGED_TERMS = 64 };

typedef struct {
    i64 parts;
    bool narrow;      /* packs along a kept axis are half as wide */
    int staged_terms; /* for each lane, if rows are staged; or 0 */
} config;

static u32 tally_type(const walk *w) { return reduction_locates(w) ? KILN_I64 : KILN_F32; }

/* A pack along a kept axis needs a tally for each element, and keys take twice the registers. */
static reduce_layout layout_of(const problem *p, const walk *w, config c) {
    if (c.staged_terms) return reduce_rows_for(p, w, 1, 1, c.staged_terms);
    int widest = reduction_locates(w) && !axis_is_summed(w, 0) ? WIDEST_PACK / 2 : WIDEST_PACK;
    widest /= c.narrow ? 2 : 1;
    int batch = REDUCE_BATCH_BYTES / type_bytes(w->type[REDUCE_IN]);
    return reduce_layout_for(p, w, (reduce_needs){1, widest, DEEPEST, batch, REDUCE_MOST_THREADS, c.parts > 1});
}

void reduce_propose(const problem *p, const walk *w, proposals *out) {
    reduce_layout whole = layout_of(p, w, (config){1}), cut = layout_of(p, w, (config){2});
    double seconds = reduce_seconds(p, &whole, 1);
    offer(out, &(config){1}, sizeof(config), seconds, 0, "parts=1");
    if (layout_of(p, w, (config){1, true}).width < whole.width && !whole.inner_summed)
        offer(out, &(config){1, true}, sizeof(config), 1.05 * seconds, 0, "narrow");
    for (i64 terms = STAGED_TERMS, team = 0; terms >= STAGED_TERMS / 2; terms /= 2) {
        config c = {1, .staged_terms = (int)terms};
        reduce_layout l = layout_of(p, w, c);
        if (!l.staged || l.term_lanes == team) break;
        double factor = (whole.pack_bytes < 8 ? 0.7 : 1.2) * (team ? 1.1 : 1);
        offer(out, &c, sizeof c, factor * seconds, 0, "staged team=%d", (int)(team = l.term_lanes));
    }
    for (i64 blocks = BLOCKS_PER_UNIT, last = 0; blocks >= BLOCKS_PER_UNIT / 2; blocks /= 2) {
        i64 parts = reduce_parts(p, &cut, (int)blocks);
        if (parts < 2 || parts == last) return;
        offer(out, &(config){parts}, sizeof(config),
              (reduce_seconds(p, &cut, parts) + LAUNCH_SECONDS) * (last ? 1.02 : 1),
              (size_t)(parts * cut.kept.count * reduce_sums(&cut) * type_bytes(tally_type(w))), "parts=%d", (int)parts);
        last = parts;
    }
}

static kiln_status build_pass(const problem *p, const walk *w, reducer r, config c, bool second, reduce_pass *pass) {
    reduce_layout l = layout_of(p, w, c);
    if (l.staged) l.depth = 0; /* nothing is held, so all lengths share a kernel */
    kernel_prefix prefix = {0};
    pass->args.grid = reduce_grid_of(w, &l, c.parts, &prefix);
    memcpy(pass->args.pack_stride, w->axis[0].stride, sizeof pass->args.pack_stride);
    pass->shape = reduce_launch_shape(&l, c.parts, type_bytes(tally_type(w)));
    prefix_type(&prefix, "in_elem", w->type[REDUCE_IN]);
    prefix_type(&prefix, "out_elem", w->type[REDUCE_OUT]);
    if (reduction_locates(w)) prefix_type(&prefix, "index_elem", w->type[REDUCE_INDEX]);
    PREFIX_CONSTS(&prefix, {"TERM", r.term}, {"JOIN", r.join}, {"LOCATES", reduction_locates(w)},
                  {"SECOND_PASS", second});
    return kernel_get(p->device, l.staged ? "blocks/gpu/reduce_rows.cu" : "blocks/gpu/reduce.cu", "reduce", &prefix,
                      &pass->kernel);
}

/* From the workspace, which is a dense row of tallies for each part, to the outputs. */
static walk walk_of_partials(const walk *w, i64 parts) {
    walk partials = *w;
    partials.type[REDUCE_IN] = tally_type(w), partials.rank = 0;
    i64 outputs = 1;
    for (int i = 0; i < w->rank; i++) {
        if (axis_is_summed(w, i)) continue;
        partials.axis[partials.rank] = w->axis[i];
        partials.axis[partials.rank++].stride[REDUCE_IN] = outputs;
        outputs *= w->axis[i].size;
    }
    partials.axis[partials.rank++] = (walk_axis){parts, {outputs}};
    return partials;
}

kiln_status reduce_build(kiln_plan *plan, const walk *w, reducer r) {
    reduce_state *s = plan->state;
    config c = *(const config *)plan->candidate.config;
    s->factor = reducer_factor(r, w);
    TRY(build_pass(plan->problem, w, r, c, false, &s->first));
    if (c.parts == 1) return KILN_OK;
    walk partials = walk_of_partials(w, c.parts);
    return build_pass(plan->problem, &partials, r, (config){1}, true, &s->second);
}

static kiln_status launch_pass(const reduce_pass *pass, float factor, const void *in, void *partials, const call *c) {
    reduce_args args = pass->args;
    args.in = in, args.out = c->data[REDUCE_OUT], args.indices = c->data[REDUCE_INDEX], args.partials = partials;
    args.alpha = c->alpha * factor, args.beta = c->beta;
    return kernel_launch(pass->kernel, pass->shape, &args, c->stream);
}

kiln_status reduce_launch(const kiln_plan *plan, const call *c) {
    const reduce_state *s = plan->state;
    if (!s->second.kernel) return launch_pass(&s->first, s->factor, c->data[REDUCE_IN], NULL, c);
    TRY(launch_pass(&s->first, s->factor, c->data[REDUCE_IN], c->workspace, c));
    return launch_pass(&s->second, s->factor, c->workspace, NULL, c);
}
