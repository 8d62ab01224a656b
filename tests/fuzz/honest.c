/* Keeps a fuzzer of libMIOpen from lying about its buffers, which no library could survive. These definitions come
 * between libMIOpen and libkiln. Work that is too large for the buffers, or slow, is planned but not executed. */
#include "buffers.h"

#include "core/problem.h"
#include <dlfcn.h>
#include <kiln/kiln.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static bool fits(const kiln_tensor *t) {
    double elements = 1;
    for (u32 i = 0; i < t->rank; i++) elements *= (double)t->shape[i];
    return elements <= BUFFER_BYTES && kiln_tensor_bytes(t) <= BUFFER_BYTES / 16;
}

kiln_status kiln_execute(const kiln_plan *plan, const void *args, void *stream) {
    const problem *p = plan->problem;
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role && !fits(&p->operands[i].tensor)) return KILN_OK;
    if (plan->candidate.choice.seconds > 1e-3 || kiln_plan_workspace(plan) > BUFFER_BYTES / 2) return KILN_OK;
    return REAL(kiln_execute)(plan, args, stream);
}

kiln_status kiln_rnn_locate(const kiln_rnn *rnn, int64_t slice, kiln_rnn_offsets *offsets) {
    kiln_rnn_sizes sizes = {.size = sizeof sizes};
    if (!kiln_rnn_size(rnn, &sizes) && sizes.weight_elements >= BUFFER_BYTES / sizeof(float)) return KILN_UNSUPPORTED;
    return REAL(kiln_rnn_locate)(rnn, slice, offsets);
}

kiln_status kiln_copy_async(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    return bytes > BUFFER_BYTES / 16 ? KILN_OUT_OF_MEMORY : REAL(kiln_copy_async)(device, to, from, bytes, stream);
}

kiln_status kiln_copy(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    return kiln_copy_async(device, to, from, bytes, stream);
}

static kiln_plan_options estimating(const kiln_plan_options *options) {
    kiln_plan_options copy = *options;
    copy.effort = KILN_ESTIMATE;
    return copy;
}

kiln_status kiln_plan_create(kiln_device *device, const void *description, const kiln_plan_options *options,
                             kiln_plan **plan) {
    kiln_plan_options quick = estimating(options);
    return REAL(kiln_plan_create)(device, description, &quick, plan);
}

kiln_status kiln_find(kiln_device *device, const void *description, const kiln_plan_options *options,
                      kiln_choice *choices, size_t capacity, size_t *count) {
    kiln_plan_options quick = estimating(options);
    return REAL(kiln_find)(device, description, &quick, choices, capacity, count);
}
