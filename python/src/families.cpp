// What the extension knows of each family: the names of its fields and constants.
#include "record.h"

#include <nanobind/stl/vector.h>

#define PROBLEM(type, ...) LAYOUT(type, FIELD(op), __VA_ARGS__)
#define ARGS(type, ...) LAYOUT(type, FIELD(workspace), FIELD(workspace_bytes), __VA_ARGS__)
#define ATTENTION_TENSORS                                                                                              \
    FIELD(q), FIELD(k), FIELD(v), FIELD(o), FIELD(mask), FIELD(bias), FIELD(sinks), FIELD(query_lengths),              \
        FIELD(key_lengths), FIELD(block_table), FIELD(lse), FIELD(row_max), FIELD(row_factor), FIELD(d_o), FIELD(dq),  \
        FIELD(dk), FIELD(dv), FIELD(dbias), FIELD(dsinks)
#define GQA_TENSORS                                                                                                    \
    FIELD(q), FIELD(k), FIELD(v), FIELD(k_cache), FIELD(v_cache), FIELD(o), FIELD(seqlens_k), FIELD(block_table),      \
        FIELD(bias), FIELD(sinks), FIELD(cos), FIELD(sin), FIELD(positions)

const Family &family_of(uint32_t op) {
    static const Family families[] = {
        {KILN_CONV_FORWARD,
         PROBLEM(kiln_conv, FIELD(x), FIELD(w), FIELD(y), FIELD(stride), FIELD(dilation), FIELD(pad), FIELD(pad_extra),
                 FIELD(output_pad), FIELD(groups), FIELD(transposed), FIELD(bias), FIELD(residual), FIELD(function)),
         ARGS(kiln_conv_args, FIELD(x), FIELD(w), FIELD(y), FIELD(bias), FIELD(dy), FIELD(dx), FIELD(dw),
              FIELD(residual), FIELD(packed_w), SCALAR(alpha), SCALAR(beta), SCALAR(gamma))},
        {KILN_RNN_FORWARD,
         PROBLEM(kiln_rnn, FIELD(cell), FIELD(gate_order), FIELD(layout), FIELD(layers), FIELD(directions), FIELD(bias),
                 FIELD(skip_input), FIELD(keep_padding), FIELD(hidden), FIELD(projection), FIELD(steps), FIELD(batch),
                 FIELD(dropout), FIELD(x), FIELD(y), FIELD(hx), FIELD(cx), FIELD(hy), FIELD(cy)),
         ARGS(kiln_rnn_args, FIELD(reserve), FIELD(reserve_bytes), FIELD(lengths), FIELD(w), FIELD(weights), FIELD(x),
              FIELD(hx), FIELD(cx), FIELD(y), FIELD(hy), FIELD(cy), FIELD(dy), FIELD(dhy), FIELD(dcy), FIELD(dx),
              FIELD(dhx), FIELD(dcx), FIELD(dw), FIELD(dweights), FIELD(seed), FIELD(device_seed), FIELD(padding))},
        {KILN_ACTIVATION_FORWARD, PROBLEM(kiln_activation, FIELD(function), FIELD(x), FIELD(y), FIELD(dy), FIELD(dx)),
         ARGS(kiln_activation_args, FIELD(x), FIELD(y), FIELD(dy), FIELD(dx), SCALAR(alpha), SCALAR(beta))},
        {KILN_BIAS_FORWARD, PROBLEM(kiln_bias, FIELD(x), FIELD(y), FIELD(bias)),
         ARGS(kiln_bias_args, FIELD(x), FIELD(bias), FIELD(y), FIELD(dy), FIELD(dbias), SCALAR(alpha), SCALAR(beta))},
        {KILN_SOFTMAX_FORWARD, PROBLEM(kiln_softmax, FIELD(axes), FIELD(log), FIELD(x), FIELD(y), FIELD(dy), FIELD(dx)),
         ARGS(kiln_softmax_args, FIELD(x), FIELD(y), FIELD(dy), FIELD(dx), SCALAR(alpha), SCALAR(beta))},
        {KILN_REDUCE, PROBLEM(kiln_reduce, FIELD(mode), FIELD(skip_nan), FIELD(x), FIELD(y), FIELD(indices)),
         ARGS(kiln_reduce_args, FIELD(x), FIELD(y), FIELD(indices), SCALAR(alpha), SCALAR(beta))},
        {KILN_ARITHMETIC_SET, PROBLEM(kiln_arithmetic, FIELD(a), FIELD(b), FIELD(y)),
         ARGS(kiln_arithmetic_args, FIELD(a), FIELD(b), FIELD(y), FIELD(value), SCALAR(alpha), SCALAR(beta),
              SCALAR(gamma))},
        {KILN_DROPOUT_DRAW, PROBLEM(kiln_dropout, FIELD(x), FIELD(y), FIELD(mask)),
         ARGS(kiln_dropout_args, FIELD(x), FIELD(y), FIELD(mask), FIELD(probability), FIELD(seed), FIELD(offset),
              FIELD(device_seed))},
        {KILN_BATCH_NORM_TRAINING,
         PROBLEM(kiln_batch_norm, FIELD(x), FIELD(y), FIELD(dx), FIELD(parameters), FIELD(running_type),
                 FIELD(saved_type), FIELD(function)),
         ARGS(kiln_batch_norm_args, FIELD(epsilon), FIELD(momentum), FIELD(x), FIELD(y), FIELD(scale), FIELD(bias),
              FIELD(running_mean), FIELD(running_variance), FIELD(saved_mean), FIELD(saved_inverse_deviation),
              FIELD(dy), FIELD(dx), FIELD(dscale), FIELD(dbias), SCALAR(alpha), SCALAR(beta))},
        {KILN_POOLING_FORWARD,
         PROBLEM(kiln_pooling, FIELD(mode), FIELD(index_mode), FIELD(x), FIELD(y), FIELD(indices), FIELD(window),
                 FIELD(stride), FIELD(dilation), FIELD(pad), FIELD(pad_extra), FIELD(round_up)),
         ARGS(kiln_pooling_args, FIELD(x), FIELD(y), FIELD(indices), FIELD(dy), FIELD(dx), SCALAR(alpha),
              SCALAR(beta))},
        {KILN_LRN_FORWARD,
         PROBLEM(kiln_lrn, FIELD(x), FIELD(y), FIELD(dx), FIELD(mode), FIELD(before), FIELD(after), FIELD(offset),
                 FIELD(weight), FIELD(exponent)),
         ARGS(kiln_lrn_args, FIELD(x), FIELD(y), FIELD(dy), FIELD(dx), SCALAR(alpha), SCALAR(beta))},
        {KILN_CTC_LOSS,
         PROBLEM(kiln_ctc, FIELD(input), FIELD(gradient), FIELD(blank), FIELD(x), FIELD(labels), FIELD(loss),
                 FIELD(dx)),
         ARGS(kiln_ctc_args, FIELD(x), FIELD(labels), FIELD(input_lengths), FIELD(label_lengths), FIELD(loss),
              FIELD(dx))},
        {KILN_ATTENTION_FORWARD,
         PROBLEM(kiln_attention, ATTENTION_TENSORS, FIELD(scale), FIELD(softcap), FIELD(window), FIELD(causal),
                 FIELD(dropout), FIELD(flags)),
         ARGS(kiln_attention_args, ATTENTION_TENSORS, FIELD(seed), FIELD(offset), FIELD(dropout), FIELD(descale_q),
              FIELD(descale_k), FIELD(descale_v), FIELD(scale_s), FIELD(descale_s), FIELD(scale_o), FIELD(descale_o),
              FIELD(descale_do), FIELD(scale_ds), FIELD(descale_ds), FIELD(scale_dq), FIELD(scale_dk), FIELD(scale_dv),
              FIELD(amax_s), FIELD(amax_o), FIELD(amax_ds), FIELD(amax_dq), FIELD(amax_dk), FIELD(amax_dv))},
        {KILN_ATTENTION_MERGE, PROBLEM(kiln_attention_merge, FIELD(part_o), FIELD(part_lse), FIELD(o), FIELD(lse)),
         ARGS(kiln_attention_merge_args, FIELD(part_o), FIELD(part_lse), FIELD(o), FIELD(lse))},
        {KILN_GQA, PROBLEM(kiln_gqa, GQA_TENSORS, FIELD(scale), FIELD(softcap), FIELD(window), FIELD(interleaved)),
         ARGS(kiln_gqa_args, GQA_TENSORS)},
        {KILN_GQA_SOFTMAX,
         PROBLEM(kiln_gqa_softmax, FIELD(x), FIELD(y), FIELD(seqlens_k), FIELD(window), FIELD(chunked)),
         ARGS(kiln_gqa_softmax_args, FIELD(x), FIELD(y), FIELD(seqlens_k))},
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

static std::vector<int64_t> pooling_output_shape(const Problem &problem) {
    if (problem.family != &family_of(KILN_POOLING_FORWARD)) throw nb::value_error("the problem is no pooling");
    kiln_tensor y;
    check(kiln_pooling_output(reinterpret_cast<const kiln_pooling *>(problem.record.words.data()), &y));
    return {y.shape, y.shape + y.rank};
}

static uint64_t rnn_reserve_bytes(const Problem &problem) {
    if (problem.family != &family_of(KILN_RNN_FORWARD)) throw nb::value_error("the problem is no recurrent network");
    kiln_rnn_sizes sizes = {sizeof sizes};
    check(kiln_rnn_size(reinterpret_cast<const kiln_rnn *>(problem.record.words.data()), &sizes));
    return sizes.reserve_bytes;
}

void bind_families(nb::module_ &m) {
    CONSTANT(CONV_FORWARD), CONSTANT(CONV_BACKWARD_DATA), CONSTANT(CONV_BACKWARD_WEIGHTS);
    m.def("conv_output_shape", conv_output_shape);

    CONSTANT(RNN_FORWARD), CONSTANT(RNN_FORWARD_TRAINING), CONSTANT(RNN_BACKWARD_DATA), CONSTANT(RNN_BACKWARD_WEIGHTS);
    CONSTANT(RNN_RELU), CONSTANT(RNN_TANH), CONSTANT(RNN_LSTM), CONSTANT(RNN_GRU), CONSTANT(RNN_MIOPEN_ORDER);
    CONSTANT(RNN_EQUAL), CONSTANT(RNN_PADDED), CONSTANT(RNN_PACKED);
    m.def("rnn_reserve_bytes", rnn_reserve_bytes);

    CONSTANT(ACTIVATION_FORWARD), CONSTANT(ACTIVATION_BACKWARD);
    CONSTANT(IDENTITY), CONSTANT(SIGMOID), CONSTANT(SCALED_TANH), CONSTANT(RELU), CONSTANT(SOFTPLUS), CONSTANT(ABS);
    CONSTANT(POWER), CONSTANT(CLIPPED_RELU), CONSTANT(LEAKY_RELU), CONSTANT(ELU), CONSTANT(CLAMP), CONSTANT(GELU);
    CONSTANT(GELU_TANH), CONSTANT(SILU), CONSTANT(TANH);

    CONSTANT(BIAS_FORWARD), CONSTANT(BIAS_BACKWARD);

    CONSTANT(SOFTMAX_FORWARD), CONSTANT(SOFTMAX_BACKWARD), CONSTANT(DROPOUT_DRAW), CONSTANT(DROPOUT_APPLY);
    CONSTANT(REDUCE), CONSTANT(REDUCE_SUM), CONSTANT(REDUCE_PRODUCT), CONSTANT(REDUCE_MIN), CONSTANT(REDUCE_MAX);
    CONSTANT(REDUCE_ABS_MAX), CONSTANT(REDUCE_MEAN), CONSTANT(REDUCE_NORM1), CONSTANT(REDUCE_NORM2);
    CONSTANT(ARITHMETIC_SET), CONSTANT(ARITHMETIC_TRANSFORM), CONSTANT(ARITHMETIC_ADD), CONSTANT(ARITHMETIC_MULTIPLY);
    CONSTANT(ARITHMETIC_MIN), CONSTANT(ARITHMETIC_MAX);

    CONSTANT(BATCH_NORM_TRAINING), CONSTANT(BATCH_NORM_INFERENCE), CONSTANT(BATCH_NORM_TRAINING_BACKWARD);
    CONSTANT(BATCH_NORM_INFERENCE_BACKWARD), CONSTANT(LRN_FORWARD), CONSTANT(LRN_BACKWARD);
    CONSTANT(LRN_ACROSS_CHANNELS), CONSTANT(LRN_WITHIN_CHANNEL), CONSTANT(CTC_LOSS), CONSTANT(CTC_LOGITS);
    CONSTANT(CTC_LOG_PROBABILITIES), CONSTANT(CTC_PROBABILITIES), CONSTANT(POOLING_FORWARD), CONSTANT(POOLING_BACKWARD);
    CONSTANT(POOL_MAX), CONSTANT(POOL_AVERAGE), CONSTANT(POOL_AVERAGE_PADDED), CONSTANT(POOL_SUM);
    CONSTANT(INDEX_IN_WINDOW), CONSTANT(INDEX_IN_IMAGE), CONSTANT(U8), CONSTANT(U16);
    m.def("pooling_output_shape", pooling_output_shape);

    CONSTANT(ATTENTION_FORWARD), CONSTANT(ATTENTION_BACKWARD), CONSTANT(ATTENTION_MERGE), CONSTANT(GQA);
    CONSTANT(GQA_SOFTMAX), CONSTANT(NOT_CAUSAL), CONSTANT(CAUSAL_FIRST), CONSTANT(CAUSAL_LAST);
    CONSTANT(ATTENTION_SCALED), CONSTANT(ATTENTION_DEVICE_DROPOUT), CONSTANT(ATTENTION_SCALE_AS_GIVEN);
}
