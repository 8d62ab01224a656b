/* Layers of real models, in batches that keep a device busy for a moment. */
#include "demo.h"

#include <assert.h>

static demo_row *add(demo *d, const char *operation, const char *model, kiln_tensor input, demo_rate rate) {
    assert(d->count < DEMO_MOST_ROWS);
    d->rows[d->count] = (demo_row){.operation = operation, .model = model, .input = input, .rate = rate};
    return &d->rows[d->count++];
}

/* ---- Convolution ---- */

/* A forward pass with the same stride and padding on every axis. */
static kiln_conv layer(kiln_tensor x, kiln_tensor w, int64_t stride, int64_t pad) {
    return (kiln_conv){.size = sizeof(kiln_conv),
                       .op = KILN_CONV_FORWARD,
                       .x = x,
                       .w = w,
                       .stride = {stride, stride, stride},
                       .pad = {pad, pad, pad}};
}

static kiln_conv channels_last(kiln_conv conv) {
    conv.x = kiln_channels_last(conv.x);
    conv.w = kiln_channels_last(conv.w);
    return conv;
}

static demo_row *add_conv(demo *d, const char *operation, const char *model, kiln_conv conv) {
    require(kiln_conv_output(&conv, &conv.y));
    demo_row *row = add(d, operation, model, conv.x, conv.x.type == KILN_I8 ? RATE_INTEGER_OPS : RATE_FLOPS);
    row->problem.conv = conv;
    return row;
}

static void add_resnet(demo *d) {
    const char *model = "ResNet-50 3x3";
    kiln_conv first =
        layer(KILN_DENSE(d->type, d->gpu ? 128 : 4, 256, 14, 14), KILN_DENSE(d->type, 256, 256, 3, 3), 1, 1);
    kiln_conv last = channels_last(first);
    add_conv(d, "conv forward", model, first);
    add_conv(d, "conv forward", model, last);
    add_conv(d, "conv backward data", model, last)->problem.conv.op = KILN_CONV_BACKWARD_DATA;
    add_conv(d, "conv backward weights", model, last)->problem.conv.op = KILN_CONV_BACKWARD_WEIGHTS;

    demo_row *fused = add_conv(d, "conv packed+bias+add+ReLU", model, last);
    fused->flags = KILN_PACKED_WEIGHTS;
    fused->problem.conv.bias = KILN_DENSE(d->type, last.w.shape[0]);
    fused->problem.conv.residual = fused->problem.conv.y;
    fused->problem.conv.function.mode = KILN_RELU;

    last.x.type = last.w.type = KILN_I8;
    add_conv(d, "conv int8", model, last);
}

static void add_other_convolutions(demo *d) {
    kiln_type t = d->type;
    kiln_conv depthwise = layer(KILN_DENSE(t, d->gpu ? 32 : 4, 144, 56, 56), KILN_DENSE(t, 144, 1, 3, 3), 1, 1);
    depthwise.groups = 144;
    add_conv(d, "conv depthwise", "MobileNetV2 3x3", channels_last(depthwise))->rate = RATE_BYTES;

    kiln_conv up = layer(KILN_DENSE(t, d->gpu ? 128 : 8, 256, 8, 8), KILN_DENSE(t, 256, 128, 4, 4), 2, 1);
    up.transposed = 1;
    add_conv(d, "conv transposed", "DCGAN 4x4", channels_last(up));

    int64_t width = d->gpu ? 768 : 384;
    kiln_conv audio = layer(KILN_DENSE(t, d->gpu ? 4 : 1, width, 3000), KILN_DENSE(t, width, width, 3), 2, 1);
    add_conv(d, "conv 1-D", d->gpu ? "Whisper small" : "Whisper tiny", channels_last(audio));

    int64_t side = d->gpu ? 64 : 32;
    kiln_conv volume = layer(KILN_DENSE(t, 1, 32, side, side, side), KILN_DENSE(t, 32, 32, 3, 3, 3), 1, 1);
    add_conv(d, "conv 3-D", "3D U-Net 3x3x3", channels_last(volume));
}

/* ---- Bias and activations ---- */

static void add_bias(demo *d) {
    kiln_tensor y = kiln_channels_last(KILN_DENSE(d->type, d->gpu ? 16 : 4, 256, 56, 56));
    kiln_bias bias = {.size = sizeof bias, .op = KILN_BIAS_FORWARD, .x = y, .y = y, .bias = KILN_DENSE(d->type, 256)};
    add(d, "bias forward", "ResNet-50", y, RATE_BYTES)->problem.bias = bias;
    bias.op = KILN_BIAS_BACKWARD;
    bias.x = (kiln_tensor){0};
    add(d, "bias backward", "ResNet-50", y, RATE_BYTES)->problem.bias = bias;
}

static void add_activation(demo *d, const char *operation, const char *model, uint32_t op, uint32_t mode,
                           kiln_tensor x) {
    kiln_activation a = {.size = sizeof a, .op = op, .function = {mode}, .x = x};
    if (op == KILN_ACTIVATION_FORWARD) a.y = x;
    else a.dy = a.dx = x;
    add(d, operation, model, x, RATE_BYTES)->problem.activation = a;
}

static void add_activations(demo *d) {
    int64_t batch = d->gpu ? 4 : 1;
    add_activation(d, "ReLU forward", "ResNet-50", KILN_ACTIVATION_FORWARD, KILN_RELU,
                   KILN_DENSE(d->type, 4 * batch, 256, 56, 56));
    add_activation(d, "GELU forward", "GPT-2", KILN_ACTIVATION_FORWARD, KILN_GELU_TANH,
                   KILN_DENSE(d->type, batch, 1024, 3072));
    add_activation(d, "SiLU backward", "Llama 2 7B", KILN_ACTIVATION_BACKWARD, KILN_SILU,
                   KILN_DENSE(d->type, batch, 256, 11008));
}

/* ---- Recurrent networks ---- */

static void add_lstm(demo *d) {
    int64_t steps = d->gpu ? 128 : 32, batch = d->gpu ? 32 : 8, hidden = 256;
    kiln_rnn lstm = {.size = sizeof lstm,
                     .op = KILN_RNN_FORWARD,
                     .cell = KILN_RNN_LSTM,
                     .directions = 2,
                     .bias = 1,
                     .hidden = hidden,
                     .x = KILN_DENSE(d->type, steps, batch, 300),
                     .y = KILN_DENSE(d->type, steps, batch, 2 * hidden)};
    add(d, "LSTM forward", "BiLSTM tagger", lstm.x, RATE_FLOPS)->problem.rnn = lstm;
}

/* ---- Attention ---- */

static void add_attention(demo *d) {
    kiln_tensor q = KILN_DENSE(d->type, d->gpu ? 8 : 1, 12, d->gpu ? 1024 : 512, 64);
    kiln_attention a = {
        .size = sizeof a, .op = KILN_ATTENTION_FORWARD, .q = q, .k = q, .v = q, .o = q, .causal = KILN_CAUSAL_LAST};
    add(d, "attention forward", "GPT-2 causal", q, RATE_FLOPS)->problem.attention = a;
    a.op = KILN_ATTENTION_BACKWARD;
    a.lse = kiln_dense(KILN_F32, 3, q.shape);
    a.d_o = a.dq = a.dk = a.dv = q;
    add(d, "attention backward", "GPT-2 causal", q, RATE_FLOPS)->problem.attention = a;

    kiln_attention decode = {.size = sizeof decode, .op = KILN_ATTENTION_FORWARD, .causal = KILN_CAUSAL_LAST};
    decode.q = decode.o = KILN_DENSE(d->type, d->gpu ? 4 : 1, 32, 1, 128);
    decode.k = decode.v = KILN_DENSE(d->type, d->gpu ? 4 : 1, 8, 4096, 128);
    add(d, "attention decode", "Llama 3 8B", decode.k, RATE_BYTES)->problem.attention = decode;
}

static void add_gqa_softmax(demo *d) {
    kiln_tensor x = KILN_DENSE(d->type, d->gpu ? 16 : 2, 32, 16, 2048);
    kiln_gqa_softmax softmax = {.size = sizeof softmax,
                                .op = KILN_GQA_SOFTMAX,
                                .x = x,
                                .y = x,
                                .seqlens_k = KILN_DENSE(KILN_I32, x.shape[0]),
                                .chunked = 1};
    add(d, "gqa_softmax", "Llama 3 8B", x, RATE_BYTES)->problem.gqa_softmax = softmax;
}

/* ---- The other layers ---- */

static void add_image_layers(demo *d) {
    kiln_tensor x = kiln_channels_last(KILN_DENSE(d->type, d->gpu ? 16 : 2, 64, 112, 112));
    add(d, "batch norm training", "ResNet-50", x, RATE_BYTES)->problem.batch_norm =
        (kiln_batch_norm){sizeof(kiln_batch_norm),
                          KILN_BATCH_NORM_TRAINING,
                          .x = x,
                          .y = x,
                          .parameters = KILN_DENSE(KILN_F32, 1, 64, 1, 1),
                          .running_type = KILN_F32};
    kiln_pooling pool = {sizeof pool,      KILN_POOLING_FORWARD, KILN_POOL_MAX, .x = x,
                         .window = {3, 3}, .stride = {2, 2},     .pad = {1, 1}};
    require(kiln_pooling_output(&pool, &pool.y));
    add(d, "max pooling", "ResNet-50 3x3", x, RATE_BYTES)->problem.pooling = pool;
}

static void add_token_layers(demo *d) {
    int64_t batch = d->gpu ? 4 : 1;
    kiln_tensor logits = KILN_DENSE(d->type, 64 * batch, 32000), x = KILN_DENSE(d->type, 512 * batch, 4096);
    add(d, "log-softmax", "Llama 2 7B", logits, RATE_BYTES)->problem.softmax =
        (kiln_softmax){sizeof(kiln_softmax), KILN_SOFTMAX_FORWARD, .axes = 1 << 1, .log = 1, .x = logits, .y = logits};
    add(d, "reduce to norms", "Llama 2 7B", x, RATE_BYTES)->problem.reduce = (kiln_reduce){
        sizeof(kiln_reduce), KILN_REDUCE, KILN_REDUCE_NORM2, .x = x, .y = KILN_DENSE(KILN_F32, x.shape[0], 1)};
    add(d, "dropout", "BERT large", x, RATE_BYTES)->problem.dropout =
        (kiln_dropout){sizeof(kiln_dropout), KILN_DROPOUT_DRAW, x, x};
}

void demo_add_rows(demo *d) {
    add_resnet(d);
    add_other_convolutions(d);
    add_lstm(d);
    add_attention(d);
    add_gqa_softmax(d);
    add_bias(d);
    add_activations(d);
    add_image_layers(d);
    add_token_layers(d);
}
