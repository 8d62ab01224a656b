/* Dropout as a formula, in double. */
#include "ops/dropout/dropout.h"

kiln_status dropout_reference(const problem *p, const call *c, sink *out) {
    const kiln_tensor *y = &p->operands[DROPOUT_Y].tensor;
    dropout_rule rule = dropout_host_rule(c);
    i64 count = tensor_elements(y);
#pragma omp parallel for if (count > 100000)
    for (i64 i = 0; i < count; i += out->step) {
        bool kept = as_dropout(p)->draws ? dropout_kept(rule, (u64)i / DROPOUT_BLOCK) >> i % DROPOUT_BLOCK & 1
                                         : problem_element(p, c, DROPOUT_MASK, i) != 0;
        out->put(out, DROPOUT_Y, tensor_offset(y, i), kept ? problem_element(p, c, DROPOUT_X, i) * rule.gain : 0);
        if (p->operands[DROPOUT_MASK].role == OUTPUT) out->put(out, DROPOUT_MASK, i, kept);
    }
    return KILN_OK;
}
