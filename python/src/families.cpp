// What the extension knows of each family: the names of its fields and constants.
#include "record.h"

#include <nanobind/stl/vector.h>

#define PROBLEM(type, ...) LAYOUT(type, FIELD(op), __VA_ARGS__)
#define ARGS(type, ...) LAYOUT(type, FIELD(workspace), FIELD(workspace_bytes), __VA_ARGS__)

const Family &family_of(uint32_t op) {
    static const Family families[] = {
        {KILN_CONV_FORWARD,
         PROBLEM(kiln_conv, FIELD(x), FIELD(w), FIELD(y), FIELD(stride), FIELD(dilation), FIELD(pad), FIELD(pad_extra),
                 FIELD(output_pad), FIELD(groups), FIELD(transposed), FIELD(bias), FIELD(residual), FIELD(function)),
         ARGS(kiln_conv_args, FIELD(x), FIELD(w), FIELD(y), FIELD(bias), FIELD(dy), FIELD(dx), FIELD(dw),
              FIELD(residual), FIELD(packed_w), SCALAR(alpha), SCALAR(beta), SCALAR(gamma))},
        {KILN_ACTIVATION_FORWARD, PROBLEM(kiln_activation, FIELD(function), FIELD(x), FIELD(y), FIELD(dy), FIELD(dx)),
         ARGS(kiln_activation_args, FIELD(x), FIELD(y), FIELD(dy), FIELD(dx), SCALAR(alpha), SCALAR(beta))},
        {KILN_BIAS_FORWARD, PROBLEM(kiln_bias, FIELD(x), FIELD(y), FIELD(bias)),
         ARGS(kiln_bias_args, FIELD(x), FIELD(bias), FIELD(y), FIELD(dy), FIELD(dbias), SCALAR(alpha), SCALAR(beta))},
    };
    for (const Family &family : families)
        if (op >> 8 == family.first_op >> 8) return family;
    throw nb::value_error(("op " + std::to_string(op) + " belongs to no family").c_str());
}

static std::vector<int64_t> conv_output_shape(const Problem &problem) {
    if (problem.family != &family_of(KILN_CONV_FORWARD)) throw nb::value_error("the problem is no convolution");
    kiln_tensor y;
    check(kiln_conv_output(reinterpret_cast<const kiln_conv *>(problem.record.words.data()), &y));
    return {y.shape, y.shape + y.rank};
}

void bind_families(nb::module_ &m) {
    CONSTANT(CONV_FORWARD), CONSTANT(CONV_BACKWARD_DATA), CONSTANT(CONV_BACKWARD_WEIGHTS);
    m.def("conv_output_shape", conv_output_shape);

    CONSTANT(ACTIVATION_FORWARD), CONSTANT(ACTIVATION_BACKWARD);
    CONSTANT(IDENTITY), CONSTANT(SIGMOID), CONSTANT(SCALED_TANH), CONSTANT(RELU), CONSTANT(SOFTPLUS), CONSTANT(ABS);
    CONSTANT(POWER), CONSTANT(CLIPPED_RELU), CONSTANT(LEAKY_RELU), CONSTANT(ELU), CONSTANT(CLAMP), CONSTANT(GELU);
    CONSTANT(GELU_TANH), CONSTANT(SILU), CONSTANT(TANH);

    CONSTANT(BIAS_FORWARD), CONSTANT(BIAS_BACKWARD);
}
