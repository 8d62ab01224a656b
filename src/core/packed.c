/* Weights packed ahead. */
#include "core/planner.h"

#include <stdlib.h>

/* Solvers that share this function share their snapshots. */
typedef kiln_status packer(const kiln_plan *plan, const void *weights, void *packed, void *stream);

struct kiln_packed {
    kiln_device *device;
    void *memory;
    char *data; /* what the solver gets; a plain copy with negative strides starts inside `memory` */
    kiln_tensor weights;
    packer *packer; /* NULL for a plain copy */
    char form[sizeof((kiln_plan *)0)->packed_form];
};

static packer *packer_of(const kiln_plan *plan) { return plan->packed_bytes ? plan->candidate.solver->pack : NULL; }

static kiln_status fill(const kiln_plan *plan, const char *weights, kiln_packed *packed, void *stream) {
    kiln_device *device = packed->device;
    if (packed->packer) {
        TRY(kiln_alloc(device, plan->packed_bytes, &packed->memory));
        packed->data = packed->memory;
        return packed->packer(plan, weights, packed->data, stream);
    }
    size_t bytes = kiln_tensor_bytes(&packed->weights);
    if (!bytes) return KILN_OK;
    i64 before = -tensor_lowest(&packed->weights) * type_bytes(packed->weights.type);
    i64 start = round_up(before, WORKSPACE_ALIGNMENT);
    TRY(kiln_alloc(device, bytes + (size_t)(start - before), &packed->memory));
    packed->data = (char *)packed->memory + start;
    return device->backend->copy(device, packed->data - before, weights - before, bytes, stream);
}

kiln_status kiln_pack_weights(const kiln_plan *plan, const void *weights, kiln_packed **out, void *stream) {
    if (!plan || !out) return bad_argument("kiln_pack_weights: %s is NULL", plan ? "packed" : "the plan");
    *out = NULL;
    const problem *p = plan->problem;
    if (!(p->flags & KILN_PACKED_WEIGHTS))
        return bad_argument("kiln_pack_weights: the plan was made without KILN_PACKED_WEIGHTS");
    TRY(operand_check_pointer(p, p->weights, weights, stream));
    kiln_packed *packed = calloc(1, sizeof *packed);
    if (!packed) return out_of_memory("packed weights");
    packed->device = device_retain(p->device);
    packed->weights = p->operands[p->weights].tensor;
    packed->packer = packer_of(plan);
    memcpy(packed->form, plan->packed_form, sizeof packed->form);
    kiln_status status = fill(plan, weights, packed, stream);
    if (status) kiln_packed_destroy(packed);
    else *out = packed;
    return status;
}

void kiln_packed_destroy(kiln_packed *packed) {
    if (!packed) return;
    kiln_free(packed->device, packed->memory);
    kiln_device_close(packed->device);
    free(packed);
}

kiln_status packed_bind(const kiln_plan *plan, call *c) {
    const problem *p = plan->problem;
    const kiln_packed *packed = c->packed;
    const char *name = p->family->name;
    if (!packed) return bad_argument("%s: packed_w is NULL, but the plan was made with KILN_PACKED_WEIGHTS", name);
    if (problem_is_empty(p)) return KILN_OK;
    if (strcmp(packed->device->name, p->device->name) != 0)
        return bad_argument("%s: packed_w is on %s, but the plan is for %s", name, packed->device->name,
                            p->device->name);
    const kiln_tensor *weights = &p->operands[p->weights].tensor;
    if (memcmp(&packed->weights, weights, sizeof *weights) != 0)
        return bad_argument("%s: packed_w came from %s weights %s, but the plan's are %s %s or have other strides",
                            name, kiln_type_name(packed->weights.type), tensor_shape(&packed->weights).chars,
                            kiln_type_name(weights->type), tensor_shape(weights).chars);
    if (packed->packer != packer_of(plan) || strcmp(packed->form, plan->packed_form) != 0)
        return bad_argument("%s: packed_w is in the form \"%s\", but this plan reads \"%s\"; pack again with this plan",
                            name, packed->packer ? packed->form : "plain",
                            packer_of(plan) ? plan->packed_form : "plain");
    c->data[p->weights] = packed->data;
    return KILN_OK;
}
