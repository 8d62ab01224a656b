#include "ops/attention/form.h"

#include <inttypes.h>
#include <stdio.h>

static kiln_status refuse_type(const problem *p, const char *name, u32 type, u32 types) {
    char list[128] = "";
    if (types != 1 << KILN_F64) types &= ~(1u << KILN_F64);
    for (u32 t = 0, at = 0; types >> t; t++)
        if (types >> t & 1)
            at += (u32)snprintf(list + at, sizeof list - at, "%s%s",
                                !at               ? ""
                                : types >> t == 1 ? " or "
                                                  : ", ",
                                kiln_type_name(t));
    return bad_argument("%s: %s is %s, but must be %s", p->family->name, name, kiln_type_name(type), list);
}

kiln_status form_add(problem *p, int index, operand_role role, const char *name, kiln_tensor *t, size_t arg,
                     tensor_form form) {
    if (form.optional && !t->type) return KILN_OK;
    TRY(problem_add(p, index, role, name, t, arg));
    p->operands[index].any_alignment = form.small;
    if (!(form.types >> t->type & 1)) return refuse_type(p, name, t->type, form.types);
    if (t->rank != form.rank)
        return bad_argument("%s: %s has shape %s, but needs the %u axes (%s)", p->family->name, name,
                            tensor_shape(t).chars, form.rank, form.axes);
    for (u32 i = 0; i < form.rank; i++)
        if (form.shape[i] != ANY_SIZE && t->shape[i] != form.shape[i] && !(form.broadcasts && t->shape[i] == 1))
            return bad_argument("%s: %s has shape %s, but axis %u of (%s) must be %" PRId64 "%s", p->family->name, name,
                                tensor_shape(t).chars, i, form.axes, form.shape[i], form.broadcasts ? " or 1" : "");
    return KILN_OK;
}

kiln_status form_rule(const problem *p, i64 queries, i64 keys, i64 window, bool causal, sequence_rule *rule) {
    if (window < 0) return bad_argument("%s: window is %" PRId64 "; 0 means none", p->family->name, window);
    if (queries > MAX_LENGTH || keys > MAX_LENGTH)
        return failure(KILN_UNSUPPORTED, "%s: there are %" PRId64 " queries and %" PRId64 " keys; the limit is 2^28",
                       p->family->name, queries, keys);
    i32 reach = window && window < max_of(queries, keys) ? (i32)window - 1 : NO_LIMIT;
    *rule = (sequence_rule){.queries = (i32)queries, .keys = (i32)keys, .before = reach, .after = causal ? 0 : reach};
    return KILN_OK;
}

kiln_status form_check_lengths(const problem *p, const call *c, int index, i64 highest) {
    const operand *o = &p->operands[index];
    for (i64 b = 0; b < o->tensor.shape[0]; b++) {
        i32 length = ((const i32 *)c->data[index])[b * o->tensor.stride[0]];
        if (length < 0 || length > highest)
            return bad_argument("%s: %s[%" PRId64 "] is %d, outside 0 to %" PRId64, p->family->name, o->name, b, length,
                                highest);
    }
    return KILN_OK;
}

double form_trial_length(i64 highest, rng *r) {
    if (random_one_in(r, 12)) return (double)RANDOM_PICK(r, 0, -1, INT32_MIN, highest + 1, INT32_MAX);
    return (double)(highest < 0 || random_one_in(r, 3) ? highest : random_between(r, 0, highest));
}

kiln_tensor form_sample_layout(kiln_tensor t, bool awkward, rng *r) {
    if (awkward && random_one_in(r, 2)) return tensor_scrambled(t, r);
    t = kiln_dense(t.type, t.rank, t.shape);
    if (t.rank == 4 && random_one_in(r, 2)) t.stride[1] = t.shape[3], t.stride[2] = t.shape[1] * t.shape[3];
    return t;
}
