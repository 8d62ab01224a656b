/* MIOpen's recurrent networks. They are held against the native reference, which meets PyTorch in tests/python.
 */
#include "support.h"

enum { STEPS = 4, BATCH = 3, INPUT = 3, HIDDEN = 2, LAYERS = 2, OUTPUT = 2 * HIDDEN, ROOM = 1 << 14 };

static miopenRNNDescriptor_t rnn;
static miopenSeqTensorDescriptor_t x_seq, y_seq;

static int open_all(void **state) {
    return set_up(state) || miopenCreateRNNDescriptor(&rnn) || miopenCreateSeqTensorDescriptor(&x_seq) ||
           miopenCreateSeqTensorDescriptor(&y_seq);
}

static int close_all(void **state) {
    return miopenDestroyRNNDescriptor(rnn) || miopenDestroySeqTensorDescriptor(x_seq) ||
           miopenDestroySeqTensorDescriptor(y_seq) || tear_down(state);
}

#define RNN_TEST(function) cmocka_unit_test_setup_teardown(function, open_all, close_all)
#define FLOATS(seed, ...) ARRAY(miopenFloat, FIRST, seed, __VA_ARGS__)

static void set_network(miopenRNNMode_t cell, miopenRNNBiasMode_t bias, miopenDropoutDescriptor_t dropout) {
    assert_success(miopenSetRNNDescriptor_V2(rnn, HIDDEN, LAYERS, dropout, miopenRNNlinear, miopenRNNbidirection, cell,
                                             bias, miopenRNNdefault, miopenFloat));
}

/* ---- Descriptors and weights ---- */

static void descriptors_give_back_what_was_set(void **state) {
    (void)state;
    int hidden, layers;
    miopenRNNMode_t cell;
    miopenRNNAlgo_t algorithm;
    miopenRNNInputMode_t input;
    miopenRNNDirectionMode_t direction;
    miopenRNNBiasMode_t bias;
    miopenRNNPaddingMode_t padding;
    miopenDataType_t type;
    miopenDropoutDescriptor_t dropout;
    assert_success(miopenGetRNNDescriptor(rnn, &cell, NULL, NULL, NULL, NULL, &hidden, &layers));
    assert_true(cell == miopenRNNTANH && hidden == 0 && layers == 1);
    assert_success(miopenSetRNNPaddingMode(rnn, miopenRNNIOWithPadding));
    assert_success(miopenSetRNNDescriptor(rnn, 7, 5, miopenRNNskip, 0, miopenGRU, 1, 2, miopenBFloat16));
    assert_bad(miopenSetRNNDescriptor(rnn, 0, 1, 0, 0, 0, 0, 0, miopenFloat), "hsize is 0");
    assert_bad(miopenSetRNNDescriptor(rnn, 1, 1, 2, 0, 0, 0, 0, miopenFloat), "inMode is 2");
    assert_bad(miopenSetRNNDescriptor(rnn, 1, 1, 0, 0, 0, 0, 0, miopenInt8), "dataType is 3");
    assert_success(miopenGetRNNDescriptor_V2(rnn, &hidden, &layers, &dropout, &input, &direction, &cell, &bias,
                                             &algorithm, &type));
    assert_true(hidden == 7 && layers == 5 && !dropout && input == miopenRNNskip && direction == 0);
    assert_true(cell == miopenGRU && bias == 1 && algorithm == 2 && type == miopenBFloat16);
    assert_success(miopenGetRNNPaddingMode(rnn, &padding));
    assert_int_equal(padding, miopenRNNIONotPadded);

    int lengths[3] = {-1, -1, -1}, steps, batch, width;
    uint16_t marker[2] = {0xc500, 0}, found[2] = {1, 2};
    miopenRNNBaseLayout_t layout;
    assert_success(miopenSetRNNDataSeqTensorDescriptor(x_seq, miopenHalf, 3, 5, 3, 6, (int[]){2, 5, 0}, marker));
    assert_bad(miopenSetRNNDataSeqTensorDescriptor(x_seq, miopenHalf, 1, 5, 2, 6, (int[]){2, 5}, NULL), "longest");
    assert_bad(miopenSetRNNDataSeqTensorDescriptor(x_seq, miopenHalf, 2, 4, 2, 6, (int[]){2, 5}, NULL), "[1] is 5");
    assert_bad(miopenSetRNNDataSeqTensorDescriptor(x_seq, miopenHalf, 0, 5, 2, 6, (int[]){2, 5}, NULL), "layout is 0");
    assert_success(
        miopenGetRNNDataSeqTensorDescriptor(x_seq, &type, &layout, &steps, &batch, &width, 2, lengths, found));
    assert_true(type == miopenHalf && layout == 3 && steps == 5 && batch == 3 && width == 6);
    assert_true(lengths[0] == 2 && lengths[1] == 5 && lengths[2] == -1 && found[0] == 0xc500 && found[1] == 2);
}

static void blocks_lie_where_miopen_has_them(void **state) {
    (void)state;
    set_network(miopenLSTM, miopenRNNwithBias, NULL);
    const size_t offsets[4][4] = {{0, 48, 176, 192}, {24, 64, 184, 200}, {80, 144, 208, 224}, {112, 160, 216, 232}};
    array x = FLOATS(0, BATCH, INPUT, 1), w = FLOATS(1, 240), part = FLOATS(2, HIDDEN, OUTPUT), back = FLOATS(3, 8);
    size_t n;
    for (int layer = 0; layer < 4; layer++) {
        for (int i = 0; i < 4; i++) {
            assert_success((i < 2 ? miopenGetRNNLayerParamOffset
                                  : miopenGetRNNLayerBiasOffset)(rnn, layer, x.desc, i % 2 * 4, back.desc, &n));
            assert_int_equal(n, offsets[layer][i]);
        }
    }
    int lengths[2], strides[2];
    miopenDataType_t type;
    assert_success(miopenGetRNNParamsDescriptor(handle, rnn, x.desc, w.desc, miopenFloat));
    assert_success(miopenGetTensorDescriptor(w.desc, &type, lengths, strides));
    assert_true(lengths[0] == 15 && lengths[1] == 16);
    assert_success(miopenGetRNNLayerParamSize(handle, rnn, 1, x.desc, 3, &n));
    assert_int_equal(n, HIDDEN * INPUT * 4);

    float *expected = read_values(w), *values = read_values(part);
    array bias = FLOATS(4, HIDDEN);
    memcpy(expected + 112 + 2 * 8, values, 8 * sizeof(float));
    memcpy(expected + 200 + 3 * HIDDEN, read_values(bias), HIDDEN * sizeof(float));
    assert_success(miopenSetRNNLayerParam(handle, rnn, 3, x.desc, BOTH(w), 2, BOTH(part)));
    assert_success(miopenSetRNNLayerBias(handle, rnn, 1, x.desc, BOTH(w), 7, BOTH(bias)));
    assert_bad(miopenSetRNNLayerParam(handle, rnn, 0, x.desc, BOTH(w), 2, BOTH(part)), "must have 3");
    assert_bad(miopenSetRNNLayerParam(handle, rnn, 4, x.desc, BOTH(w), 2, BOTH(part)), "layer is 4");
    assert_bad(miopenSetRNNLayerBias(handle, rnn, 0, x.desc, BOTH(w), 8, BOTH(bias)), "biasID is 8");
    assert_close(w, expected, 0);
    assert_success(miopenGetRNNLayerParam(handle, rnn, 3, x.desc, BOTH(w), 2, BOTH(back)));
    assert_close(back, values, 0);
    assert_success(miopenGetRNNLayerBias(handle, rnn, 2, x.desc, BOTH(w), 0, BOTH(bias)));
    assert_close(bias, expected + 208, 0);

    assert_success(miopenSetRNNDescriptor(rnn, INPUT, 1, miopenRNNskip, 0, miopenGRU, miopenRNNNoBias, 0, miopenFloat));
    assert_bad(miopenGetRNNLayerParamOffset(rnn, 0, x.desc, 2, back.desc, &n), "no input matrices");
    assert_bad(miopenGetRNNParamsSize(handle, rnn, x.desc, &n, miopenHalf), "dtype is 0");
    assert_success(miopenGetRNNLayerParamSize(handle, rnn, 0, x.desc, 2, &n));
    assert_success(miopenGetRNNLayerBiasOffset(rnn, 0, x.desc, 2, back.desc, &n));
    assert_int_equal(n, 0);
    assert_success(miopenGetRNNLayerBiasSize(handle, rnn, 0, 2, &n));
    assert_int_equal(n, INPUT * 4);
}

/* ---- Passes ---- */

enum { X, HX, CX, W, DY, DHY, DCY, Y, HY, CY, DX, DHX, DCX, DW, TENSORS };

typedef struct {
    kiln_rnn native; /* what the calls should amount to */
    int lengths[BATCH];
    array t[TENSORS];
    miopenTensorDescriptor_t x_steps[STEPS], y_steps[STEPS];
    size_t weight_bytes, workspace_bytes, reserve_bytes;
    void *workspace, *reserve;
} session;

static kiln_tensor native_sequences(miopenRNNBaseLayout_t layout, int rows, int64_t width) {
    kiln_tensor t = layout == 1 ? KILN_DENSE(KILN_F32, rows, width) : KILN_DENSE(KILN_F32, STEPS, BATCH, width);
    if (layout == 3) t.stride[0] = width, t.stride[1] = STEPS * width;
    return t;
}

static session open_session(miopenRNNMode_t cell, miopenRNNBaseLayout_t layout, const int *lengths) {
    int rows = layout == 1 ? lengths[0] + lengths[1] + lengths[2] : STEPS * BATCH;
    kiln_tensor state = KILN_DENSE(KILN_F32, 2 * LAYERS, BATCH, HIDDEN),
                c = cell == miopenLSTM ? state : (kiln_tensor){0};
    session s = {{sizeof(kiln_rnn), 0, cell + KILN_RNN_RELU, KILN_RNN_MIOPEN_ORDER,
                  layout == 1 ? KILN_RNN_PACKED : KILN_RNN_PADDED, LAYERS, 2, 1, .hidden = HIDDEN, .steps = STEPS,
                  .batch = BATCH, .x = native_sequences(layout, rows, INPUT),
                  .y = native_sequences(layout, rows, OUTPUT), state, c, state, c}};
    memcpy(s.lengths, lengths, sizeof s.lengths);
    for (int t = 0; t < STEPS; t++) {
        int batch = (lengths[0] > t) + (lengths[1] > t) + (lengths[2] > t);
        s.x_steps[t] = FLOATS(0, batch, INPUT, 1).desc, s.y_steps[t] = FLOATS(0, batch, OUTPUT, 1).desc;
    }
    assert_success(miopenGetRNNParamsSize(handle, rnn, s.x_steps[0], &s.weight_bytes, miopenFloat));
    for (int i = 0; i < TENSORS; i++) {
        if (i == X || i == DX || i == Y || i == DY) s.t[i] = FLOATS(i, rows, i == X || i == DX ? INPUT : OUTPUT);
        else if (i == W || i == DW) s.t[i] = FLOATS(i, (int)s.weight_bytes / 4);
        else s.t[i] = FLOATS(i, 2 * LAYERS, BATCH, HIDDEN, 1, 1);
    }
    float *w = read_values(s.t[W]);
    for (int i = 0; i < s.t[W].count; i++) w[i] = w[i] / 4 + 0.03f;
    write_values(s.t[W], w);
    return s;
}

static void allocate_spaces(session *s) {
    s->workspace = device_memory(s->workspace_bytes);
    s->reserve = (char *)device_memory(s->reserve_bytes + 4) + 4;
}

/* Before the calls under test, since it starts from what the outputs hold. */
static void expect(const session *s, double padding, uint64_t seed, float *v[TENSORS]) {
    for (int i = 0; i < TENSORS; i++) v[i] = read_values(s->t[i]);
    _Alignas(16) char reserve[ROOM];
    kiln_rnn_args args = {sizeof args,
                          NULL,
                          0,
                          reserve,
                          ROOM,
                          s->lengths,
                          v[W],
                          NULL,
                          v[X],
                          v[HX],
                          v[CX],
                          v[Y],
                          v[HY],
                          v[CY],
                          v[DY],
                          v[DHY],
                          v[DCY],
                          v[DX],
                          v[DHX],
                          v[DCX],
                          v[DW],
                          .seed = seed,
                          .padding = padding};
    kiln_device *cpu;
    assert_ok(kiln_device_open("cpu", &cpu));
    kiln_rnn native = s->native;
    for (native.op = KILN_RNN_FORWARD_TRAINING; native.op <= KILN_RNN_BACKWARD_WEIGHTS; native.op++) {
        kiln_plan *plan;
        assert_ok(kiln_plan_create(cpu, &native, &(kiln_plan_options){sizeof(kiln_plan_options), .choice = "reference"},
                                   &plan));
        assert_ok(kiln_execute(plan, &args, NULL));
        kiln_plan_destroy(plan);
    }
    kiln_device_close(cpu);
}

static void assert_results(const session *s, float *expected[TENSORS]) {
    for (int i = Y; i < TENSORS; i++) assert_close(s->t[i], expected[i], 2e-5f);
}

static session open_steps(miopenRNNMode_t cell, bool padded, const int *lengths) {
    assert_success(miopenSetRNNPaddingMode(rnn, padded));
    session s = open_session(cell, 1 + padded, lengths);
    s.native.keep_padding = padded;
    assert_success(miopenGetRNNWorkspaceSize(handle, rnn, STEPS, s.x_steps, &s.workspace_bytes));
    assert_success(miopenGetRNNTrainingReserveSize(handle, rnn, STEPS, s.x_steps, &s.reserve_bytes));
    allocate_spaces(&s);
    return s;
}

static miopenStatus_t forward_steps(const session *s) {
    const array *t = s->t;
    return miopenRNNForwardTraining(handle, rnn, STEPS, s->x_steps, t[X].data, BOTH(t[HX]), BOTH(t[CX]), BOTH(t[W]),
                                    s->y_steps, t[Y].data, BOTH(t[HY]), BOTH(t[CY]), s->workspace, s->workspace_bytes,
                                    s->reserve, s->reserve_bytes);
}

static miopenStatus_t backward_steps(const session *s) {
    const array *t = s->t;
    return miopenRNNBackwardData(handle, rnn, STEPS, NULL, NULL, s->y_steps, t[DY].data, BOTH(t[DHY]), BOTH(t[DCY]),
                                 BOTH(t[W]), NULL, NULL, NULL, NULL, s->x_steps, t[DX].data, BOTH(t[DHX]), BOTH(t[DCX]),
                                 s->workspace, s->workspace_bytes, s->reserve, s->reserve_bytes);
}

/* Backward data runs twice and backward weights gets a new workspace, neither of which MIOpen allows. */
static void train_steps(const session *s, uint64_t seed) {
    float *expected[TENSORS];
    expect(s, 0, seed, expected);
    assert_success(forward_steps(s));
    assert_success(backward_steps(s));
    assert_success(backward_steps(s));
    assert_success(miopenRNNBackwardWeights(handle, rnn, STEPS, s->x_steps, s->t[X].data, NULL, NULL, NULL, NULL,
                                            BOTH(s->t[DW]), device_memory(s->workspace_bytes), s->workspace_bytes,
                                            s->reserve, s->reserve_bytes));
    assert_results(s, expected);
}

static void steps_match_the_reference(void **state) {
    (void)state;
    for (miopenRNNMode_t cell = miopenRNNRELU; cell <= miopenGRU; cell++) {
        set_network(cell, miopenRNNwithBias, NULL);
        session s = open_steps(cell, cell == miopenLSTM, cell == miopenRNNTANH ? (int[]){4, 4, 4} : (int[]){4, 2, 1});
        train_steps(&s, 0);
        size_t x_bytes, h_bytes;
        assert_success(miopenGetRNNInputTensorSize(handle, rnn, STEPS, s.x_steps, &x_bytes));
        assert_success(miopenGetRNNHiddenTensorSize(handle, rnn, STEPS, s.x_steps, &h_bytes));
        assert_true(x_bytes == 4 * (size_t)s.t[X].count && h_bytes == 4 * (size_t)s.t[HX].count);
        if (cell != miopenLSTM) continue;

        /* Inference, with the states in place. */
        const array *t = s.t;
        float *y = read_values(t[Y]);
        assert_success(miopenRNNForwardInference(handle, rnn, STEPS, s.x_steps, t[X].data, BOTH(t[HX]), BOTH(t[CX]),
                                                 BOTH(t[W]), s.y_steps, t[Y].data, BOTH(t[HX]), BOTH(t[CX]),
                                                 s.workspace, s.workspace_bytes));
        assert_close(t[Y], y, 2e-5f);
        assert_close(t[HX], read_values(t[HY]), 2e-5f);
        assert_close(t[CX], read_values(t[CY]), 2e-5f);
    }
}

static void set_sequences(miopenRNNBaseLayout_t layout, const int *lengths, float *marker) {
    assert_success(
        miopenSetRNNDataSeqTensorDescriptor(x_seq, miopenFloat, layout, STEPS, BATCH, INPUT, lengths, marker));
    assert_success(
        miopenSetRNNDataSeqTensorDescriptor(y_seq, miopenFloat, layout, STEPS, BATCH, OUTPUT, lengths, marker));
}

static miopenStatus_t forward_sequences(const session *s, miopenRNNFWDMode_t mode) {
    const array *t = s->t;
    return miopenRNNForward(handle, rnn, mode, x_seq, t[X].data, BOTH(t[HX]), t[HY].data, BOTH(t[CX]), t[CY].data,
                            y_seq, t[Y].data, t[W].data, s->weight_bytes, s->workspace, s->workspace_bytes, s->reserve,
                            s->reserve_bytes);
}

static void sequences_match_the_reference(void **state) {
    (void)state;
    set_network(miopenLSTM, miopenRNNwithBias, NULL);
    for (miopenRNNBaseLayout_t layout = 1; layout <= 3; layout++) {
        session s = open_session(miopenLSTM, layout, layout == 1 ? (int[]){4, 3, 0} : (int[]){2, 0, 4});
        float marker = layout == 3 ? -9 : 0, *expected[TENSORS];
        set_sequences(layout, (int[]){1, 1, 1}, NULL);
        assert_success(
            miopenGetRNNTempSpaceSizes(handle, rnn, x_seq, miopenRNNTraining, &s.workspace_bytes, &s.reserve_bytes));
        allocate_spaces(&s);
        set_sequences(layout, s.lengths, layout == 3 ? &marker : NULL);
        expect(&s, marker, 0, expected);
        const array *t = s.t;
        assert_success(forward_sequences(&s, miopenRNNTraining));
        assert_success(miopenRNNBackwardSeqData(handle, rnn, y_seq, NULL, t[DY].data, t[HX].desc, NULL, t[DHY].data,
                                                t[DHX].data, t[CX].desc, NULL, t[DCY].data, t[DCX].data, x_seq,
                                                t[DX].data, t[W].data, s.weight_bytes, s.workspace, s.workspace_bytes,
                                                s.reserve, s.reserve_bytes));
        assert_success(miopenRNNBackwardWeightsSeqTensor(handle, rnn, x_seq, t[X].data, NULL, NULL, y_seq, NULL,
                                                         t[DW].data, s.weight_bytes, s.workspace, s.workspace_bytes,
                                                         s.reserve, s.reserve_bytes));
        assert_results(&s, expected);

        fill(t[Y], 5);
        assert_success(
            miopenGetRNNTempSpaceSizes(handle, rnn, x_seq, miopenRNNInference, &s.workspace_bytes, &s.reserve_bytes));
        assert_int_equal(s.reserve_bytes, 0);
        s.reserve = NULL;
        assert_success(forward_sequences(&s, miopenRNNInference));
        assert_results(&s, expected);
    }
}

static void markers_have_the_tensors_type(void **state) {
    (void)state;
    const struct {
        miopenDataType_t type;
        uint16_t bits;
        float value;
    } markers[] = {
        {miopenHalf, 0xc500, -5}, {miopenHalf, 0x7bff, 65504}, {miopenHalf, 3, 0x3p-24f}, {miopenBFloat16, 0x40e0, 7}};
    for (int i = 0; i < LENGTH(markers); i++) {
        miopenDataType_t type = markers[i].type;
        array x = ARRAY(type, FIRST, 0, 2), y = ARRAY(type, FIRST, 1, 2), w = ARRAY(type, FIRST, 2, 2);
        fill(x, 3), fill(w, 2);
        size_t bytes;
        assert_success(miopenSetRNNDescriptor(rnn, 1, 1, 0, 0, miopenRNNRELU, miopenRNNNoBias, 0, type));
        assert_success(
            miopenSetRNNDataSeqTensorDescriptor(x_seq, type, 2, 2, 1, 1, (int[]){1}, &(uint16_t){markers[i].bits}));
        assert_success(miopenGetRNNTempSpaceSizes(handle, rnn, x_seq, miopenRNNInference, &bytes, NULL));
        assert_success(miopenRNNForward(handle, rnn, miopenRNNInference, x_seq, x.data, NULL, NULL, NULL, NULL, NULL,
                                        NULL, x_seq, y.data, w.data, 4, device_memory(bytes), bytes, NULL, 0));
        assert_close(y, ((float[]){6, markers[i].value}), 0);
    }
}

static bool repeats_its_mask(const session *s) {
    float *before = read_values(s->t[Y]);
    assert_success(forward_steps(s));
    return !memcmp(before, read_values(s->t[Y]), (size_t)s->t[Y].count * sizeof(float));
}

static void dropout_follows_its_descriptor(void **state) {
    (void)state;
    miopenDropoutDescriptor_t dropout, found;
    size_t bytes;
    assert_success(miopenCreateDropoutDescriptor(&dropout));
    assert_success(miopenDropoutGetStatesSize(handle, &bytes));
    void *states = FLOATS(1, (int)bytes).data, *found_states;
    set_network(miopenGRU, miopenRNNwithBias, dropout);
    session s = open_steps(miopenGRU, false, (int[]){4, 2, 1});
    s.native.dropout = 0.5;
    assert_fails(miopenSetDropoutDescriptor(dropout, handle, 0.5f, states, 1, 11, false, false, 0),
                 miopenStatusUnknownError, "have 1 bytes");
    assert_success(miopenSetDropoutDescriptor(dropout, handle, 0.5f, states, bytes, 11, false, false, 0));
    train_steps(&s, 11);
    assert_true(repeats_its_mask(&s));

    /* As PyTorch's later steps: a new seed, and use_mask although the reserve space holds no mask. */
    assert_success(miopenRestoreDropoutDescriptor(dropout, handle, 0.5f, states, bytes, 12, true, false, 0));
    train_steps(&s, 12);
    assert_success(miopenRestoreDropoutDescriptor(dropout, handle, 0.5f, states, bytes, 12, true, true, 0));
    assert_false(repeats_its_mask(&s));
    assert_success(miopenRestoreDropoutDescriptor(dropout, handle, 0.5f, states, bytes, 12, true, false, 0));
    assert_true(repeats_its_mask(&s));
    assert_success(miopenRestoreDropoutDescriptor(dropout, handle, 1.5f, states, bytes, 12, false, false, 0));
    assert_fails(forward_steps(&s), miopenStatusUnknownError, "probability is 1.5");

    float probability;
    unsigned long long seed;
    bool use_mask, evolves;
    assert_success(miopenSetDropoutDescriptor(dropout, handle, 0.5f, states, bytes, 13, true, false, 0));
    assert_success(
        miopenGetDropoutDescriptor(dropout, handle, &probability, &found_states, &seed, &use_mask, &evolves, NULL));
    assert_true(probability == 0.5f && found_states == states && seed == 13 && use_mask && !evolves);

    /* The Rust binding destroys what the getter gives, and then its own. */
    assert_success(miopenGetRNNDescriptor_V2(rnn, NULL, NULL, &found, NULL, NULL, NULL, NULL, NULL, NULL));
    assert_success(miopenDestroyDropoutDescriptor(found));
    assert_bad(miopenDestroyDropoutDescriptor(dropout), "destroyed");
    train_steps(&s, 13);
}

static void backward_data_ignores_a_false_claim_of_biases(void **state) {
    (void)state;
    set_network(miopenGRU, miopenRNNNoBias, NULL);
    session s = open_steps(miopenGRU, false, (int[]){4, 2, 1});
    s.native.bias = 0;
    train_steps(&s, 0);
    float *dx = read_values(s.t[DX]);
    fill(s.t[DX], 5);
    set_network(miopenGRU, miopenRNNwithBias, NULL);
    assert_success(backward_steps(&s));
    assert_close(s.t[DX], dx, 0);
}

static void bad_calls_write_nothing(void **state) {
    (void)state;
    set_network(miopenLSTM, miopenRNNwithBias, NULL);
    session good = open_steps(miopenLSTM, false, (int[]){4, 2, 1}), s;
    float *y = read_values(good.t[Y]);
    size_t bytes;
    assert_bad(miopenGetRNNWorkspaceSize(handle, rnn, 0, good.x_steps, &bytes), "steps is 0");
    assert_bad(miopenGetRNNWorkspaceSize(handle, rnn, 1, NULL, &bytes), "xDesc is NULL");
#define WITH(change) (s = good, s.change, forward_steps(&s))
    assert_bad(WITH(x_steps[3] = s.x_steps[0]), "may not grow");
    assert_bad(WITH(x_steps[1] = s.y_steps[1]), "has width 4");
    assert_bad(WITH(y_steps[1] = s.y_steps[0]), "yDesc has length 3, but must have 2");
    assert_bad(WITH(x_steps[0] = ARRAY(miopenFloat, GAPS, 0, BATCH, INPUT).desc), "dense");
    assert_bad(WITH(x_steps[0] = ARRAY(miopenHalf, FIRST, 0, BATCH, INPUT).desc), "is f16");
    assert_bad(WITH(x_steps[0] = FLOATS(0, BATCH, INPUT, 2).desc), "only the first 2");
    assert_bad(WITH(t[HY].desc = FLOATS(0, LAYERS, BATCH, HIDDEN).desc), "must have 4");
    assert_bad(WITH(t[CX].desc = NULL), "cx or dcx is NULL");
    assert_bad(WITH(t[X].data = NULL), "x is NULL");
    assert_bad(WITH(t[W].data = NULL), "w is NULL");
    assert_fails(WITH(t[W].desc = FLOATS(0, 239).desc), miopenStatusUnknownError, "has 956 bytes");
    assert_fails(WITH(reserve_bytes--), miopenStatusUnknownError, "reserve space has");
    assert_fails(WITH(workspace_bytes = 16), miopenStatusUnknownError, "bytes of workspace");
    assert_bad(forward_sequences(&good, miopenRNNTraining), "xDesc has not been set");
    set_sequences(1, good.lengths, NULL);
    assert_success(
        miopenSetRNNDataSeqTensorDescriptor(y_seq, miopenFloat, 1, STEPS, BATCH, OUTPUT, (int[]){3, 3, 1}, NULL));
    assert_bad(forward_sequences(&good, miopenRNNTraining), "a length of 3");
    assert_close(good.t[Y], y, 0);
}

/* MIOpen's own count of elements overflows 32 bits here. */
static void sizes_have_64_bits(void **state) {
    (void)state;
    static miopenTensorDescriptor_t steps[600];
    steps[0] = FLOATS(0, 583, 60).desc;
    for (int t = 1; t < LENGTH(steps); t++) steps[t] = steps[0];
    size_t bytes;
    assert_success(miopenSetRNNDescriptor(rnn, 128, 4, 0, miopenRNNbidirection, miopenLSTM, 1, 0, miopenFloat));
    assert_success(miopenGetRNNTrainingReserveSize(handle, rnn, LENGTH(steps), steps, &bytes));
    assert_true(bytes > (size_t)600 * 583 * 8 * 4 * 128 * sizeof(float));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RNN_TEST(descriptors_give_back_what_was_set),
        RNN_TEST(blocks_lie_where_miopen_has_them),
        RNN_TEST(steps_match_the_reference),
        RNN_TEST(sequences_match_the_reference),
        RNN_TEST(markers_have_the_tensors_type),
        RNN_TEST(dropout_follows_its_descriptor),
        RNN_TEST(backward_data_ignores_a_false_claim_of_biases),
        RNN_TEST(bad_calls_write_nothing),
        RNN_TEST(sizes_have_64_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
