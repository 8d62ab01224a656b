/* From a public description to a checked problem. */
#include "core/planner.h"

#include <assert.h>
#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>

enum {
    KNOWN_FLAGS = KILN_LIMIT_WORKSPACE | KILN_PACKED_WEIGHTS | KILN_UNALIGNED | KILN_ALLOW_TF32 | KILN_ALLOW_ANY_ORDER
};

kiln_status problem_add(problem *p, int index, operand_role role, const char *name, kiln_tensor *tensor, size_t arg) {
    TRY(tensor_check(tensor, p->family->name, name));
    if (role != INPUT && !tensor_is_disjoint(tensor)) {
        kiln_tensor strides = {.rank = tensor->rank};
        memcpy(strides.shape, tensor->stride, sizeof strides.shape);
        return bad_argument("%s: the output %s overlaps itself, with shape %s and strides %s", p->family->name, name,
                            tensor_shape(tensor).chars, tensor_shape(&strides).chars);
    }
    p->operands[index] =
        (operand){.name = name, .role = role, .tensor = *tensor, .arg = arg, .bound = type_error_bound(tensor->type)};
    p->operand_count = (int)max_of(p->operand_count, index + 1);
    return KILN_OK;
}

double problem_bytes(const problem *p) {
    double bytes = 0;
    for (int i = 0; i < p->operand_count; i++)
        bytes += (double)(tensor_elements(&p->operands[i].tensor) * type_bytes(p->operands[i].tensor.type));
    return bytes;
}

double problem_element(const problem *p, const call *c, int operand_index, i64 index) {
    const kiln_tensor *t = &p->operands[operand_index].tensor;
    return number_load(t->type, c->data[operand_index], tensor_offset(t, index));
}

bool problem_is_empty(const problem *p) {
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role >= OUTPUT && tensor_elements(&p->operands[i].tensor)) return false;
    return true;
}

void problem_describe(const problem *p, text *out) {
    text_printf(out, "%s.%u", p->family->name, p->op - p->family->first_op);
    for (int i = 0; i < p->operand_count; i++) {
        if (!p->operands[i].role) continue;
        text_printf(out, " %s=", p->operands[i].name);
        tensor_describe(&p->operands[i].tensor, out);
    }
    if (p->family->describe) p->family->describe(p, out);
    if (p->flags) text_printf(out, " flags=%" PRIu64, p->flags);
    if (p->flags & KILN_LIMIT_WORKSPACE) text_printf(out, " limit=%" PRIu64, p->workspace_limit);
}

static kiln_status check_options(const kiln_plan_options *options) {
    if (options->effort > KILN_SHORTLIST)
        return bad_argument("options: effort %u is not a kiln_effort", options->effort);
    if (options->flags & ~(u64)KNOWN_FLAGS)
        return failure(KILN_UNSUPPORTED, "options: flags 0x%" PRIx64 " are unknown to kiln %s",
                       options->flags & ~(u64)KNOWN_FLAGS, KILN_VERSION);
    if (options->workspace_limit && !(options->flags & KILN_LIMIT_WORKSPACE))
        return bad_argument("options: workspace_limit is %" PRIu64 ", but flags lack KILN_LIMIT_WORKSPACE",
                            options->workspace_limit);
    return KILN_OK;
}

/* GNU OpenMP's threads do not survive a fork, and the child would wait for them for ever. Once they are dismissed, the
 * parent and the child each start new ones. */
static void dismiss_threads(void) { omp_pause_resource_all(omp_pause_soft); }
static void prepare_for_forks(void) { pthread_atfork(dismiss_threads, NULL, NULL); }

kiln_status problem_create(kiln_device *device, const void *description, const kiln_plan_options *options,
                           problem **out) {
    if (!device) return bad_argument("the device is NULL");
    if (!description) return bad_argument("the problem is NULL");
    TRY(check_options(options));
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    u32 head[2]; /* size and op */
    memcpy(head, description, sizeof head);
    const family *const *f = families;
    while (*f && (*f)->first_op != (head[1] & ~0xffu)) f++;
    if (!*f) return bad_argument("the problem's op is 0x%x, which is no operation such as KILN_CONV_FORWARD", head[1]);

    _Alignas(8) char copy[MAX_DESCRIPTION_BYTES];
    assert((*f)->description_size <= sizeof copy);
    TRY(read_sized(copy, (*f)->description_size, description, head[0], (*f)->name));
    problem *p = calloc(1, (*f)->problem_size);
    if (!p) return out_of_memory("a problem");
    p->family = *f;
    p->device = device;
    p->op = head[1];
    p->flags = options->flags;
    p->workspace_limit = options->flags & KILN_LIMIT_WORKSPACE ? options->workspace_limit : UINT64_MAX;
    p->threads = omp_get_max_threads();
    p->weights = -1;
    kiln_status status = (*f)->check(copy, p);
    if (!status && p->flags & KILN_PACKED_WEIGHTS && p->weights < 0)
        status = bad_argument("%s: KILN_PACKED_WEIGHTS is set, but op 0x%x reads no weights", (*f)->name, p->op);
    if (status) free(p);
    else *out = p;
    return status;
}
