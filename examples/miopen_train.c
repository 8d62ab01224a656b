/* Trains three small models through MIOpen and HIP alone: a convolutional classifier, an LSTM and an attention layer.
 * Nothing here names kiln or a device, so one binary runs on a CPU and on a GPU. It fails unless each loss halves. */
#include <err.h>
#include <hip/hip_runtime_api.h>
#include <miopen/miopen.h>
#include <stdio.h>
#include <stdlib.h>

/* Both libraries give 0 for success. */
#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        int status = (int)(call);                                                                                      \
        if (status) errx(1, "line %d: %s gave status %d", __LINE__, #call, status);                                    \
    } while (0)

enum { TRAINING_STEPS = 40, MOST_FLOATS = 1 << 14, WORKSPACE_BYTES = 16 << 20 };

static miopenHandle_t handle;
static void *workspace;
static float one = 1, zero = 0, minus_one = -1, host[MOST_FLOATS];

/* ---- Tensors. They live until the program ends. ---- */

typedef struct {
    miopenTensorDescriptor_t desc;
    void *data;
    int count;
} tensor;

#define BOTH(t) (t).desc, (t).data

static void *allocate(size_t bytes) {
    void *memory;
    CHECK(hipMalloc(&memory, bytes));
    return memory;
}

static float noise(void) { return 2 * (float)drand48() - 1; }
static void upload(tensor t) { CHECK(hipMemcpy(t.data, host, t.count * sizeof(float), hipMemcpyHostToDevice)); }
static void download(tensor t) { CHECK(hipMemcpy(host, t.data, t.count * sizeof(float), hipMemcpyDeviceToHost)); }

/* Its values are `mean` plus noise of up to `spread`. */
#define TENSOR(mean, spread, ...) make(mean, spread, sizeof((int[]){__VA_ARGS__}) / sizeof(int), (int[]){__VA_ARGS__})
static tensor make(float mean, float spread, int rank, int *lengths) {
    tensor t = {.count = 1};
    for (int i = 0; i < rank; i++) t.count *= lengths[i];
    if (t.count > MOST_FLOATS) errx(1, "a tensor of %d elements is too large", t.count);
    CHECK(miopenCreateTensorDescriptor(&t.desc));
    CHECK(miopenSetTensorDescriptor(t.desc, miopenFloat, rank, lengths, NULL));
    t.data = allocate(t.count * sizeof(float));
    for (int i = 0; i < t.count; i++) host[i] = mean + spread * noise();
    upload(t);
    return t;
}

/* Another of the same form, such as its gradient. */
static tensor like(tensor t) { return (tensor){t.desc, allocate(t.count * sizeof(float)), t.count}; }

static void descend(tensor weights, tensor gradient, float rate) {
    CHECK(miopenOpTensor(handle, miopenTensorOpAdd, &one, BOTH(weights), &(float){-rate}, BOTH(gradient), &zero,
                         BOTH(weights)));
}

/* The mean squared error. It leaves y - target in dy. */
static double squared_error(tensor y, tensor target, tensor dy) {
    CHECK(miopenOpTensor(handle, miopenTensorOpAdd, &one, BOTH(y), &minus_one, BOTH(target), &zero, BOTH(dy)));
    download(dy);
    double sum = 0;
    for (int i = 0; i < dy.count; i++) sum += host[i] * host[i];
    return sum / dy.count;
}

/* ---- A classifier: convolution, batch norm, ReLU, max pooling, convolution, log-softmax ---- */

typedef struct {
    miopenConvolutionDescriptor_t desc;
    tensor x, w, y, dx, dw, dy;
    miopenConvAlgoPerf_t forward, data, weights;
} conv_layer;

static conv_layer conv_create(tensor x, tensor w, int pad) {
    conv_layer l = {.x = x, .w = w, .dx = like(x), .dw = like(w)};
    int n, c, h, width, found;
    CHECK(miopenCreateConvolutionDescriptor(&l.desc));
    CHECK(miopenInitConvolutionDescriptor(l.desc, miopenConvolution, pad, pad, 1, 1, 1, 1));
    CHECK(miopenGetConvolutionForwardOutputDim(l.desc, x.desc, w.desc, &n, &c, &h, &width));
    l.y = TENSOR(0, 0, n, c, h, width), l.dy = like(l.y);
    CHECK(miopenFindConvolutionForwardAlgorithm(handle, BOTH(x), BOTH(w), l.desc, BOTH(l.y), 1, &found, &l.forward,
                                                workspace, WORKSPACE_BYTES, false));
    CHECK(miopenFindConvolutionBackwardDataAlgorithm(handle, BOTH(l.dy), BOTH(w), l.desc, BOTH(l.dx), 1, &found,
                                                     &l.data, workspace, WORKSPACE_BYTES, false));
    CHECK(miopenFindConvolutionBackwardWeightsAlgorithm(handle, BOTH(l.dy), BOTH(x), l.desc, BOTH(l.dw), 1, &found,
                                                        &l.weights, workspace, WORKSPACE_BYTES, false));
    return l;
}

static void conv_forward(const conv_layer *l) {
    CHECK(miopenConvolutionForward(handle, &one, BOTH(l->x), BOTH(l->w), l->desc, l->forward.fwd_algo, &zero,
                                   BOTH(l->y), workspace, WORKSPACE_BYTES));
}

static void conv_learn(const conv_layer *l, float rate) {
    CHECK(miopenConvolutionBackwardData(handle, &one, BOTH(l->dy), BOTH(l->w), l->desc, l->data.bwd_data_algo, &zero,
                                        BOTH(l->dx), workspace, WORKSPACE_BYTES));
    CHECK(miopenConvolutionBackwardWeights(handle, &one, BOTH(l->dy), BOTH(l->x), l->desc, l->weights.bwd_weights_algo,
                                           &zero, BOTH(l->dw), workspace, WORKSPACE_BYTES));
    descend(l->w, l->dw, rate);
}

/* Image i has class i % 4, which is the direction of its stripes. */
static void train_classifier(double *losses) {
    enum { BATCH = 16, SIDE = 8, CHANNELS = 8, CLASSES = 4 };
    const float rate = 0.02f;
    const double epsilon = 1e-5;
    tensor images = TENSOR(0, 0, BATCH, 1, SIDE, SIDE);
    for (int i = 0; i < images.count; i++) {
        int row = i / SIDE % SIDE, column = i % SIDE, across[CLASSES] = {row, column, row + column, row - column};
        host[i] = (across[i / (SIDE * SIDE) % CLASSES] & 2 ? 1.0f : -1.0f) + 2 * noise();
    }
    upload(images);

    conv_layer first = conv_create(images, TENSOR(0, 0.3f, CHANNELS, 1, 3, 3), 1);
    tensor normal = like(first.y), active = like(first.y), d_normal = like(first.y), d_active = like(first.y);
    tensor scale = TENSOR(1, 0, 1, CHANNELS, 1, 1), bias = TENSOR(0, 0, 1, CHANNELS, 1, 1);
    tensor d_scale = like(scale), d_bias = like(scale), mean = like(scale), inverse_deviation = like(scale);
    tensor pooled = TENSOR(0, 0, BATCH, CHANNELS, SIDE / 2, SIDE / 2);
    conv_layer last = conv_create(pooled, TENSOR(0, 0.05f, CLASSES, CHANNELS, SIDE / 2, SIDE / 2), 0);
    tensor log_chances = like(last.y), d_log_chances = like(last.y);
    for (int i = 0; i < BATCH * CLASSES; i++) host[i] = i % CLASSES == i / CLASSES % CLASSES ? -1.0f / BATCH : 0;
    upload(d_log_chances);

    miopenActivationDescriptor_t relu;
    miopenPoolingDescriptor_t pool;
    size_t index_bytes;
    CHECK(miopenCreateActivationDescriptor(&relu));
    CHECK(miopenSetActivationDescriptor(relu, miopenActivationRELU, 0, 0, 0));
    CHECK(miopenCreatePoolingDescriptor(&pool));
    CHECK(miopenSet2dPoolingDescriptor(pool, miopenPoolingMax, 2, 2, 0, 0, 2, 2));
    CHECK(miopenPoolingGetWorkSpaceSizeV2(pool, pooled.desc, &index_bytes));
    void *indices = allocate(index_bytes);

    for (int step = 0; step < TRAINING_STEPS; step++) {
        conv_forward(&first);
        CHECK(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, BOTH(first.y), BOTH(normal),
                                                      BOTH(scale), bias.data, 0, NULL, NULL, epsilon, mean.data,
                                                      inverse_deviation.data));
        CHECK(miopenActivationForward(handle, relu, &one, BOTH(normal), &zero, BOTH(active)));
        CHECK(miopenPoolingForward(handle, pool, &one, BOTH(active), &zero, BOTH(pooled), true, indices, index_bytes));
        conv_forward(&last);
        CHECK(miopenSoftmaxForward_V2(handle, &one, BOTH(last.y), &zero, BOTH(log_chances), MIOPEN_SOFTMAX_LOG,
                                      MIOPEN_SOFTMAX_MODE_CHANNEL));
        download(log_chances);
        for (int i = 0; i < BATCH; i++) losses[step] -= host[i * CLASSES + i % CLASSES] / BATCH;

        CHECK(miopenSoftmaxBackward_V2(handle, &one, BOTH(log_chances), BOTH(d_log_chances), &zero, BOTH(last.dy),
                                       MIOPEN_SOFTMAX_LOG, MIOPEN_SOFTMAX_MODE_CHANNEL));
        conv_learn(&last, rate);
        CHECK(miopenPoolingBackward(handle, pool, &one, BOTH(pooled), BOTH(last.dx), BOTH(active), &zero,
                                    BOTH(d_active), indices));
        CHECK(miopenActivationBackward(handle, relu, &one, BOTH(active), BOTH(d_active), BOTH(normal), &zero,
                                       BOTH(d_normal)));
        CHECK(miopenBatchNormalizationBackward(handle, miopenBNSpatial, &one, &zero, &one, &zero, BOTH(first.y),
                                               BOTH(d_normal), BOTH(first.dy), BOTH(scale), d_scale.data, d_bias.data,
                                               epsilon, mean.data, inverse_deviation.data));
        descend(scale, d_scale, rate);
        descend(bias, d_bias, rate);
        conv_learn(&first, rate);
    }
}

/* ---- An LSTM that learns to repeat its input one step later ---- */

static void train_lstm(double *losses) {
    enum { STEPS = 6, BATCH = 8, WIDTH = 8 };
    tensor x = TENSOR(0, 1, STEPS, BATCH, WIDTH), target = like(x), y = like(x), dx = like(x), dy = like(x);
    download(x);
    for (int i = x.count - 1; i >= 0; i--) host[i] = i < BATCH * WIDTH ? 0 : host[i - BATCH * WIDTH] / 2;
    upload(target);

    miopenTensorDescriptor_t steps[STEPS], state = TENSOR(0, 0, 1, BATCH, WIDTH).desc;
    for (int t = 0; t < STEPS; t++) steps[t] = t ? steps[0] : TENSOR(0, 0, BATCH, WIDTH).desc;
    miopenRNNDescriptor_t rnn;
    size_t weight_bytes, work_bytes, reserve_bytes;
    CHECK(miopenCreateRNNDescriptor(&rnn));
    CHECK(miopenSetRNNDescriptor(rnn, WIDTH, 1, miopenRNNlinear, miopenRNNunidirection, miopenLSTM, miopenRNNwithBias,
                                 miopenRNNdefault, miopenFloat));
    CHECK(miopenGetRNNParamsSize(handle, rnn, steps[0], &weight_bytes, miopenFloat));
    CHECK(miopenGetRNNWorkspaceSize(handle, rnn, STEPS, steps, &work_bytes));
    CHECK(miopenGetRNNTrainingReserveSize(handle, rnn, STEPS, steps, &reserve_bytes));
    tensor w = TENSOR(0, 0.3f, (int)(weight_bytes / sizeof(float))), dw = like(w);
    void *work = allocate(work_bytes), *reserve = allocate(reserve_bytes);

    for (int step = 0; step < TRAINING_STEPS; step++) {
        CHECK(miopenRNNForwardTraining(handle, rnn, STEPS, steps, x.data, state, NULL, state, NULL, BOTH(w), steps,
                                       y.data, state, NULL, state, NULL, work, work_bytes, reserve, reserve_bytes));
        losses[step] = squared_error(y, target, dy);
        CHECK(miopenRNNBackwardData(handle, rnn, STEPS, steps, y.data, steps, dy.data, state, NULL, state, NULL,
                                    BOTH(w), state, NULL, state, NULL, steps, dx.data, state, NULL, state, NULL, work,
                                    work_bytes, reserve, reserve_bytes));
        CHECK(miopenRNNBackwardWeights(handle, rnn, STEPS, steps, x.data, state, NULL, steps, y.data, BOTH(dw), work,
                                       work_bytes, reserve, reserve_bytes));
        descend(w, dw, 0.15f);
    }
}

/* ---- Attention, through Find 2.0. Its queries, keys and values learn to give a random target. ---- */

typedef struct {
    miopenSolution_t solution;
    miopenTensorArgument_t arguments[miopenTensorMhaBias];
    size_t count;
} mha_pass;

/* `tensors` is indexed by id. */
static mha_pass mha_create(const tensor *tensors, miopenProblemDirection_t direction) {
    mha_pass p = {0};
    miopenMhaDescriptor_t mha;
    miopenProblem_t problem;
    size_t found;
    CHECK(miopenCreateMhaDescriptor(&mha));
    CHECK(miopenSetMhaDescriptor(mha, 0.25f));
    CHECK(miopenCreateMhaProblem(&problem, mha, direction));
    int end = direction == miopenProblemDirectionForward ? miopenTensorMhaDO : miopenTensorMhaBias;
    for (int id = miopenTensorMhaK; id < end; id++) {
        CHECK(miopenSetProblemTensorDescriptor(problem, id, tensors[id].desc));
        p.arguments[p.count++] = (miopenTensorArgument_t){id, NULL, tensors[id].data};
    }
    CHECK(miopenFindSolutions(handle, problem, NULL, &p.solution, &found, 1));
    if (!found) errx(1, "there is no solution for attention");
    CHECK(miopenDestroyProblem(problem));
    return p;
}

static void mha_run(const mha_pass *p) {
    CHECK(miopenRunSolution(handle, p->solution, p->count, p->arguments, workspace, WORKSPACE_BYTES));
}

static void train_attention(double *losses) {
    enum { BATCH = 2, HEADS = 2, LENGTH = 8, SIZE = 16 };
    /* MIOpen wants every scale of its FP8 scheme even for floats. Those are all that is not named below. */
    tensor t[miopenTensorMhaBias];
    for (int id = miopenTensorMhaK; id < miopenTensorMhaBias; id++) t[id] = TENSOR(1, 0, 1, 1, 1, 1);
    t[miopenTensorMhaDropoutProbability] = TENSOR(0, 0, 1, 1, 1, 1);
    tensor seed = TENSOR(0, 0, 2);
    CHECK(miopenSet4dTensorDescriptor(seed.desc, miopenInt64, 1, 1, 1, 1));
    t[miopenTensorMhaDropoutSeed] = t[miopenTensorMhaDropoutOffset] = seed;
    t[miopenTensorMhaM] = TENSOR(0, 0, BATCH, HEADS, LENGTH, 1), t[miopenTensorMhaZInv] = like(t[miopenTensorMhaM]);
    static const int learnt[3][2] = {{miopenTensorMhaQ, miopenTensorMhaDQ},
                                     {miopenTensorMhaK, miopenTensorMhaDK},
                                     {miopenTensorMhaV, miopenTensorMhaDV}};
    for (int i = 0; i < 3; i++) {
        t[learnt[i][0]] = TENSOR(0, 1, BATCH, HEADS, LENGTH, SIZE);
        t[learnt[i][1]] = like(t[learnt[i][0]]);
    }
    tensor target = TENSOR(0, 1, BATCH, HEADS, LENGTH, SIZE);
    t[miopenTensorMhaO] = like(target), t[miopenTensorMhaDO] = like(target);

    mha_pass forward = mha_create(t, miopenProblemDirectionForward);
    mha_pass backward = mha_create(t, miopenProblemDirectionBackward);
    for (int step = 0; step < TRAINING_STEPS; step++) {
        mha_run(&forward);
        losses[step] = squared_error(t[miopenTensorMhaO], target, t[miopenTensorMhaDO]);
        mha_run(&backward);
        for (int i = 0; i < 3; i++) descend(t[learnt[i][0]], t[learnt[i][1]], 0.3f);
    }
}

static bool learns(const char *name, void (*train)(double *losses)) {
    double losses[TRAINING_STEPS] = {0};
    train(losses);
    printf("%-11s loss %.4f at first, and %.4f after %d steps\n", name, losses[0], losses[TRAINING_STEPS - 1],
           TRAINING_STEPS);
    return losses[TRAINING_STEPS - 1] < losses[0] / 2;
}

int main(void) {
    hipDeviceProp_t device;
    hipStream_t stream;
    CHECK(hipGetDeviceProperties(&device, 0));
    printf("Training on %s (%s)\n", device.name, device.gcnArchName);
    CHECK(hipStreamCreate(&stream));
    CHECK(miopenCreateWithStream(&handle, stream));
    workspace = allocate(WORKSPACE_BYTES);
    srand48(1);

    bool all = learns("classifier", train_classifier);
    all &= learns("LSTM", train_lstm);
    all &= learns("attention", train_attention);
    CHECK(miopenDestroy(handle));
    CHECK(hipDeviceReset());
    return all ? EXIT_SUCCESS : EXIT_FAILURE;
}
