/* Checking a call's pointers and running it. */
#include "core/planner.h"

#include <assert.h>
#include <inttypes.h>

enum { GPU_ALIGNMENT = 16 };

/* What every family's public arguments start with. */
typedef struct {
    u64 size;
    void *workspace;
    u64 workspace_bytes;
} args_head;

typedef struct {
    uintptr_t low, high;
    const kiln_tensor *tensor; /* NULL for plain bytes */
} byte_range;

static byte_range range_of(const kiln_tensor *t, const void *data) {
    i64 bytes = type_bytes(t->type);
    uintptr_t low = (uintptr_t)data + (uintptr_t)(tensor_lowest(t) * bytes);
    return (byte_range){low, low + (uintptr_t)(tensor_span(t) * bytes), t};
}

/* Whether the first or last element of `other`, which overlaps `range`, must land on an element of `range`. */
static bool holds_an_end(byte_range range, byte_range other) {
    const kiln_tensor *t = range.tensor;
    bool gapless = !t || (tensor_span(t) == tensor_elements(t) && tensor_is_disjoint(t));
    return gapless && (other.low >= range.low || other.high <= range.high);
}

/* Tensors with gaps may interleave, like two channel slices of one buffer, so only a certain collision counts. */
static bool collide(byte_range a, byte_range b) {
    if (a.low == a.high || b.low == b.high || a.high <= b.low || b.high <= a.low) return false;
    return a.low == b.low || a.high == b.high || holds_an_end(a, b) || holds_an_end(b, a);
}

static kiln_status check_reach(const problem *p, const char *name, const void *data, void *stream) {
    const backend *b = p->device->backend;
    if (!b->can_reach || b->can_reach(p->device, data, stream)) return KILN_OK;
    return bad_argument("%s: %s at %p is not memory that %s can reach", p->family->name, name, data, p->device->name);
}

kiln_status pointer_check(const problem *p, const operand *o, const void *data, void *stream) {
    int bytes = type_bytes(o->tensor.type);
    if ((uintptr_t)data % (size_t)bytes)
        return bad_argument("%s: %s at %p is not aligned to its %d-byte elements", p->family->name, o->name, data,
                            bytes);
    if (o->on_host) return KILN_OK;
    if (p->device->kind == DEVICE_GPU && !(p->flags & KILN_UNALIGNED) && !o->any_alignment &&
        (uintptr_t)data % GPU_ALIGNMENT)
        return bad_argument("%s: %s at %p is not aligned to %d bytes; plan with KILN_UNALIGNED to allow that",
                            p->family->name, o->name, data, GPU_ALIGNMENT);
    return check_reach(p, o->name, data, stream);
}

kiln_status operand_check_pointer(const problem *p, int index, const void *data, void *stream) {
    const operand *o = &p->operands[index];
    i64 elements = tensor_elements(&o->tensor);
    if (!elements || (!data && o->may_be_null)) return KILN_OK;
    if (!data) return bad_argument("%s: %s is NULL, but has %" PRId64 " elements", p->family->name, o->name, elements);
    return pointer_check(p, o, data, stream);
}

static kiln_status check_workspace(const kiln_plan *plan, const args_head *head, void *stream) {
    const problem *p = plan->problem;
    size_t needed = kiln_plan_workspace(plan);
    if (!needed) return KILN_OK;
    if (!head->workspace)
        return bad_argument("%s: the workspace is NULL, but the plan needs %zu bytes", p->family->name, needed);
    if (head->workspace_bytes < needed)
        return bad_argument("%s: the workspace has %" PRIu64 " bytes, but the plan needs %zu", p->family->name,
                            head->workspace_bytes, needed);
    return check_reach(p, "the workspace", head->workspace, stream);
}

static kiln_status check_overlaps(const kiln_plan *plan, const call *c) {
    const problem *p = plan->problem;
    byte_range ranges[MAX_OPERANDS];
    byte_range workspace = {(uintptr_t)c->workspace, (uintptr_t)c->workspace + kiln_plan_workspace(plan)};
    for (int i = 0; i < p->operand_count; i++) {
        ranges[i] = c->data[i] ? range_of(&p->operands[i].tensor, c->data[i]) : (byte_range){0};
        if (collide(ranges[i], workspace))
            return bad_argument("%s: %s at %p overlaps the workspace at %p", p->family->name, p->operands[i].name,
                                c->data[i], (void *)c->workspace);
    }
    for (int i = 0; i < p->operand_count; i++) {
        const operand *out = &p->operands[i];
        for (int j = 0; out->role >= OUTPUT && j < p->operand_count; j++) {
            const operand *other = &p->operands[j];
            if (i == j || !collide(ranges[i], ranges[j])) continue;
            bool allowed = out->in_place >> j & 1;
            if (allowed && c->data[i] == c->data[j] && tensor_same_strides(&out->tensor, &other->tensor)) continue;
            return bad_argument("%s: the output %s at %p overlaps %s at %p%s", p->family->name, out->name, c->data[i],
                                other->name, c->data[j], allowed ? "; in place needs equal addresses and strides" : "");
        }
    }
    return KILN_OK;
}

kiln_status plan_run(const kiln_plan *plan, call *c) {
    if (c->workspace) c->workspace += -(uintptr_t)c->workspace % WORKSPACE_ALIGNMENT;
    return plan->candidate.solver->run(plan, c);
}

kiln_status kiln_execute(const kiln_plan *plan, const void *args, void *stream) {
    if (!plan || !args) return bad_argument("kiln_execute: %s is NULL", plan ? "args" : "the plan");
    const problem *p = plan->problem;
    _Alignas(8) char copy[MAX_ARGS_BYTES];
    args_head head;
    assert(p->family->args_size <= sizeof copy);
    memcpy(&head.size, args, sizeof head.size);
    TRY(read_sized(copy, p->family->args_size, args, head.size, "args"));
    memcpy(&head, copy, sizeof head);

    call c = {.workspace = head.workspace, .stream = stream, .alpha = 1, .gamma = 1};
    bool packed = p->flags & KILN_PACKED_WEIGHTS;
    for (int i = 0; i < p->operand_count; i++) {
        if (!p->operands[i].role || (packed && i == p->weights)) continue;
        memcpy(&c.data[i], copy + p->operands[i].arg, sizeof(void *));
        TRY(operand_check_pointer(p, i, c.data[i], stream));
    }
    if (p->family->bind) TRY(p->family->bind(p, copy, &c));
    TRY(check_workspace(plan, &head, stream));
    TRY(check_overlaps(plan, &c));
    if (packed) TRY(packed_bind(plan, &c));
    return plan_run(plan, &c);
}
