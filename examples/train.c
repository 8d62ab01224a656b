/* train [FOLDER [EPOCHS]]: trains a small all-convolutional network on Fashion-MNIST, on the best device.
 * kiln runs the layers, forward and backward. The loss and Adam are plain C on the host. */
#include "training.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10, BATCH = 64, LAYERS = 4, MOST_IMAGES = 1000000 };
static const double PEAK_RATE = 4e-3;
static const struct {
    int64_t filters, taps, stride, pad;
} design[LAYERS] = {{32, 3, 1, 1}, {32, 3, 2, 1}, {64, 3, 2, 1}, {CLASSES, 7, 1, 0}};

/* ---- The data ---- */

typedef struct {
    uint32_t count;
    uint8_t *images, *labels;
} data_set;

/* An IDX file, gzipped or plain, is big-endian words (its kind, then its sizes) and then bytes. */
static uint8_t *read_idx(const char *folder, const char *set, int rank, uint32_t *count) {
    const char *what = rank == 3 ? "images" : "labels";
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte", folder, set, what, rank);
    if (access(path, F_OK)) snprintf(path + strlen(path), sizeof path - strlen(path), ".gz");
    gzFile file = gzopen(path, "rb");
    if (!file) err(1, "needs Fashion-MNIST (install dataset-fashion-mnist, or name its folder): %s", path);
    uint32_t head[4] = {0};
    for (int i = 0, byte; i < 4 * (rank + 1) && (byte = gzgetc(file)) >= 0; i++) head[i / 4] = head[i / 4] << 8 | byte;
    if (head[0] != 0x800u + rank) errx(1, "%s is not an IDX file of %s", path, what);
    if (rank == 3 && (head[2] != SIDE || head[3] != SIDE))
        errx(1, "%s has images of %ux%u, not %dx%d", path, head[2], head[3], SIDE, SIDE);
    if (!head[1] || head[1] > MOST_IMAGES) errx(1, "%s has %u %s, not 1 to %d", path, head[1], what, MOST_IMAGES);
    *count = head[1];
    int size = (int)*count * (rank == 3 ? PIXELS : 1);
    uint8_t *bytes = zeroed(size + 1, 1);
    /* Asking for a byte too many makes zlib reach the checksum. */
    if (gzread(file, bytes, size + 1) != size || gzclose(file) != Z_OK)
        errx(1, "%s is cut short or damaged: it should hold %u %s", path, *count, what);
    return bytes;
}

static data_set read_set(const char *folder, const char *set) {
    data_set d;
    uint32_t labels;
    d.images = read_idx(folder, set, 3, &d.count);
    d.labels = read_idx(folder, set, 1, &labels);
    if (labels != d.count) errx(1, "the %s set has %u images but %u labels", set, d.count, labels);
    for (uint32_t i = 0; i < labels; i++)
        if (d.labels[i] >= CLASSES) errx(1, "%s label %u is %d, not 0 to %d", set, i, d.labels[i], CLASSES - 1);
    return d;
}

/* ---- The network ---- */

typedef struct {
    kiln_plan *forward, *relu_backward, *bias_backward, *weights_backward, *data_backward;
    float *x, *y, *dy; /* on the device */
    size_t w, bias;    /* where they start among the parameters */
    int64_t fan_in;
} layer;

static layer layers[LAYERS];

/* Plans layer i, and gives the form of its output. */
static kiln_tensor add_layer(int i, kiln_tensor x) {
    layer *l = &layers[i];
    int64_t filters = design[i].filters, taps = design[i].taps;
    kiln_conv conv = {.size = sizeof conv,
                      .op = KILN_CONV_BACKWARD_WEIGHTS,
                      .x = x,
                      .w = kiln_channels_last(KILN_DENSE(KILN_F32, filters, x.shape[1], taps, taps)),
                      .stride = {design[i].stride, design[i].stride},
                      .pad = {design[i].pad, design[i].pad}};
    check(kiln_conv_output(&conv, &conv.y));
    l->weights_backward = plan(&conv);
    conv.op = KILN_CONV_BACKWARD_DATA;
    if (i > 0) l->data_backward = plan(&conv);
    conv.op = KILN_CONV_FORWARD; /* the bias and the ReLU are fused into it */
    conv.bias = KILN_DENSE(KILN_F32, filters);
    conv.function.mode = i < LAYERS - 1 ? KILN_RELU : KILN_IDENTITY;
    l->forward = plan(&conv);
    kiln_tensor y = conv.y;
    kiln_bias bias = {sizeof bias, KILN_BIAS_BACKWARD, .y = y, .bias = conv.bias};
    l->bias_backward = plan(&bias);
    kiln_activation relu = {sizeof relu, KILN_ACTIVATION_BACKWARD, conv.function, .y = y, .dy = y, .dx = y};
    if (i < LAYERS - 1) l->relu_backward = plan(&relu);

    l->x = i > 0 ? l[-1].y : on_device(kiln_tensor_bytes(&x));
    l->y = on_device(kiln_tensor_bytes(&y)), l->dy = on_device(kiln_tensor_bytes(&y));
    l->w = reserve_parameters(&conv.w), l->bias = reserve_parameters(&conv.bias);
    l->fan_in = x.shape[1] * taps * taps;
    return y;
}

static void build_network(void) {
    kiln_tensor x = kiln_channels_last(KILN_DENSE(KILN_F32, BATCH, 1, SIDE, SIDE));
    for (int i = 0; i < LAYERS; i++) x = add_layer(i, x);
    allocate_parameters();
    for (const layer *l = layers; l < layers + LAYERS; l++)
        randomise(l->w, l->bias - l->w, sqrt(3.0 / (double)l->fan_in));
}

static void forward(const data_set *d, const uint32_t chosen[BATCH], float logits[BATCH][CLASSES]) {
    static float pixels[BATCH][PIXELS];
    for (int n = 0; n < BATCH; n++)
        for (int i = 0; i < PIXELS; i++) pixels[n][i] = ((float)d->images[(size_t)chosen[n] * PIXELS + i] - 73) / 90;
    check(kiln_copy(device, layers[0].x, pixels, sizeof pixels, NULL));
    for (const layer *l = layers; l < layers + LAYERS; l++)
        RUN(l->forward, kiln_conv_args, .x = l->x, .w = parameters + l->w, .bias = parameters + l->bias, .y = l->y);
    check(kiln_copy(device, logits, layers[LAYERS - 1].y, sizeof(float[BATCH][CLASSES]), NULL));
}

static void backward(float dlogits[BATCH][CLASSES]) {
    check(kiln_copy(device, layers[LAYERS - 1].dy, dlogits, sizeof(float[BATCH][CLASSES]), NULL));
    for (int i = LAYERS - 1; i >= 0; i--) {
        const layer *l = &layers[i];
        if (l->relu_backward) RUN(l->relu_backward, kiln_activation_args, .y = l->y, .dy = l->dy, .dx = l->dy);
        RUN(l->bias_backward, kiln_bias_args, .dy = l->dy, .dbias = gradients + l->bias);
        RUN(l->weights_backward, kiln_conv_args, .x = l->x, .dy = l->dy, .dw = gradients + l->w);
        if (i > 0) RUN(l->data_backward, kiln_conv_args, .dy = l->dy, .w = parameters + l->w, .dx = l[-1].dy);
    }
}

/* ---- Training ---- */

/* A terminal gets a bar that moves; a file gets only its last state. */
static void show_progress(long epoch, long done, long steps, double loss) {
    if (done < steps && (done % 8 || !isatty(STDOUT_FILENO))) return;
    printf("epoch %ld [%-30.*s] loss %.4f%s", epoch, (int)(30 * done / steps), "##############################", loss,
           done < steps ? "\r" : "\n");
    fflush(stdout);
}

static void train(const data_set *d, long epochs) {
    long steps = (d->count + BATCH - 1) / BATCH, step = 0;
    uint32_t *order = zeroed(steps * BATCH, sizeof *order); /* the last batch is filled up with repeats */
    for (long epoch = 1; epoch <= epochs; epoch++) {
        for (long i = 0; i < steps * BATCH; i++) {
            long other = lrand48() % (i + 1);
            order[i] = order[other], order[other] = i % d->count;
        }
        double loss = 0;
        for (long done = 1; done <= steps; done++) {
            const uint32_t *chosen = order + (done - 1) * BATCH;
            float logits[BATCH][CLASSES];
            forward(d, chosen, logits);
            for (int n = 0; n < BATCH; n++) loss += cross_entropy(logits[n], CLASSES, d->labels[chosen[n]], BATCH);
            backward(logits);
            double along = ((double)step++ + 0.5) / (double)(epochs * steps);
            adam(step, PEAK_RATE * fmin(20 * along, 1 - along)); /* a short warm-up, then down to zero */
            show_progress(epoch, done, steps, loss / (double)done);
        }
    }
    free(order);
}

static double accuracy(const data_set *d) {
    uint32_t right = 0, chosen[BATCH];
    float logits[BATCH][CLASSES];
    for (uint32_t first = 0; first < d->count; first += BATCH) {
        for (int n = 0; n < BATCH; n++) chosen[n] = (first + n) % d->count;
        forward(d, chosen, logits);
        for (int n = 0; n < BATCH && first + n < d->count; n++) {
            int best = 0;
            for (int c = 1; c < CLASSES; c++) best = logits[n][c] > logits[n][best] ? c : best;
            right += best == d->labels[chosen[n]];
        }
    }
    return (double)right / d->count;
}

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
    char *rest;
    long epochs = strtol(argc > 2 ? argv[2] : "2", &rest, 10);
    if (argc > 3 || *folder == '-' || *rest || epochs < 1 || epochs > 1000)
        errx(2, "usage: train [FOLDER [EPOCHS]], with Fashion-MNIST's four IDX files in FOLDER and 1 to 1000 epochs");
    static data_set training, test; /* like the network, they last until the program ends */
    training = read_set(folder, "train"), test = read_set(folder, "t10k");

    kiln_device_info info = {.size = sizeof info};
    check(kiln_device_open(NULL, &device));
    check(kiln_device_describe(device, &info));
    printf("training on %u images, on %s (%s)\n", training.count, info.name, info.model);
    build_network();
    train(&training, epochs);
    printf("test accuracy %.2f%% on %u images\n", 100 * accuracy(&test), test.count);
    return 0;
}
