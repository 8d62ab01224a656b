/* char_lstm FILE [STEPS]: teaches an LSTM to predict a text file's next byte, on the best device, and lets it write.
 * The text is cut into BATCH streams, which are read side by side in windows. The state carries over from one window to
 * the next. A convolution with one tap takes the LSTM's output to the logits. */
#include "training.h"

#include <stdio.h>
#include <string.h>

enum { HIDDEN = 128, BATCH = 16, WINDOW = 32, ROWS = WINDOW * BATCH, MOST_BYTES = 64 << 20, WRITTEN = 400 };
static const double RATE = 1e-2;

/* ---- The text ---- */

static unsigned char *text;         /* as numbers of symbols */
static unsigned char alphabet[256]; /* each symbol's byte, in rising order */
static size_t length;
static int symbols;

static void read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) err(1, "%s", path);
    text = zeroed(MOST_BYTES + 1, 1);
    size_t bytes = fread(text, 1, MOST_BYTES + 1, file);
    if (ferror(file)) err(1, "%s", path);
    fclose(file);
    if (bytes > MOST_BYTES) errx(1, "%s is over the limit of %d MiB", path, MOST_BYTES >> 20);
    if (memchr(text, 0, bytes)) errx(1, "%s has zero bytes in it, so it is not ASCII or UTF-8 text", path);
    for (size_t i = memcmp(text, "\xef\xbb\xbf", 3) != 0 ? 0 : 3; i < bytes; i++)
        if (text[i] != '\r' || text[i + 1] != '\n') text[length++] = text[i];
    if (!length) errx(1, "%s is empty", path);
    if (length <= ROWS) errx(1, "%s has only %zu bytes of text, and training needs %d", path, length, ROWS + 1);
}

static void number_symbols(void) {
    unsigned char symbol_of[256] = {0};
    for (int byte = 0; byte < 256; byte++)
        if (memchr(text, byte, length)) alphabet[symbols] = byte, symbol_of[byte] = symbols++;
    for (size_t i = 0; i < length; i++) text[i] = symbol_of[text[i]];
}

/* ---- The network ---- */

static struct { kiln_plan *lstm, *head; } learning, writing, data_backward, weights_backward;
static kiln_plan *bias_backward;

static size_t lstm_w, head_w, head_bias;   /* where they start among the parameters */
static float *x, *y, *dy, *logits, *h, *c; /* on the device */
static void *reserve;
static size_t reserve_bytes;
static float staged[ROWS * 256]; /* x or the logits, on the host */

static kiln_rnn describe_lstm(uint32_t op, int64_t steps, int64_t batch) {
    kiln_rnn lstm = {.size = sizeof lstm,
                     .op = op,
                     .cell = KILN_RNN_LSTM,
                     .bias = 1,
                     .hidden = HIDDEN,
                     .x = KILN_DENSE(KILN_F32, steps, batch, symbols),
                     .y = KILN_DENSE(KILN_F32, steps, batch, HIDDEN)};
    /* No gradient flows from one window to another. */
    if (op <= KILN_RNN_FORWARD_TRAINING) lstm.hx = lstm.cx = lstm.hy = lstm.cy = KILN_DENSE(KILN_F32, 1, batch, HIDDEN);
    return lstm;
}

static kiln_plan *plan_lstm(uint32_t op, int64_t steps, int64_t batch) {
    kiln_rnn lstm = describe_lstm(op, steps, batch);
    return plan(&lstm);
}

static kiln_plan *plan_head(uint32_t op, int64_t rows) {
    kiln_conv head = {.size = sizeof head,
                      .op = op,
                      .x = kiln_channels_last(KILN_DENSE(KILN_F32, 1, HIDDEN, rows)),
                      .w = KILN_DENSE(KILN_F32, symbols, HIDDEN, 1),
                      .y = kiln_channels_last(KILN_DENSE(KILN_F32, 1, symbols, rows))};
    if (op == KILN_CONV_FORWARD) head.bias = KILN_DENSE(KILN_F32, symbols);
    return plan(&head);
}

static void build_network(void) {
    learning.lstm = plan_lstm(KILN_RNN_FORWARD_TRAINING, WINDOW, BATCH);
    learning.head = plan_head(KILN_CONV_FORWARD, ROWS);
    data_backward.lstm = plan_lstm(KILN_RNN_BACKWARD_DATA, WINDOW, BATCH);
    data_backward.head = plan_head(KILN_CONV_BACKWARD_DATA, ROWS);
    weights_backward.lstm = plan_lstm(KILN_RNN_BACKWARD_WEIGHTS, WINDOW, BATCH);
    weights_backward.head = plan_head(KILN_CONV_BACKWARD_WEIGHTS, ROWS);
    writing.lstm = plan_lstm(KILN_RNN_FORWARD, 1, 1);
    writing.head = plan_head(KILN_CONV_FORWARD, 1);
    kiln_bias bias = {sizeof bias, KILN_BIAS_BACKWARD, .y = KILN_DENSE(KILN_F32, ROWS, symbols),
                      .bias = KILN_DENSE(KILN_F32, symbols)};
    bias_backward = plan(&bias);

    kiln_rnn lstm = describe_lstm(KILN_RNN_FORWARD_TRAINING, WINDOW, BATCH);
    kiln_rnn_sizes sizes = {.size = sizeof sizes};
    check(kiln_rnn_size(&lstm, &sizes));
    reserve = on_device(reserve_bytes = sizes.reserve_bytes);
    x = on_device(kiln_tensor_bytes(&lstm.x)), logits = on_device(kiln_tensor_bytes(&lstm.x));
    y = on_device(kiln_tensor_bytes(&lstm.y)), dy = on_device(kiln_tensor_bytes(&lstm.y));
    h = on_device(kiln_tensor_bytes(&lstm.hx)), c = on_device(kiln_tensor_bytes(&lstm.cx));

    kiln_tensor flat = KILN_DENSE(KILN_F32, (int64_t)sizes.weight_elements),
                head = KILN_DENSE(KILN_F32, symbols, HIDDEN);
    lstm_w = reserve_parameters(&flat), head_w = reserve_parameters(&head), head_bias = reserve_parameters(&bias.bias);
    allocate_parameters();
    srand48(1);
    randomise(0, head_bias, 1 / sqrt(HIDDEN));
}

static void forget(void) {
    static const float zeros[BATCH][HIDDEN];
    check(kiln_copy(device, h, zeros, sizeof zeros, NULL));
    check(kiln_copy(device, c, zeros, sizeof zeros, NULL));
}

/* Takes a symbol for each row, updates the state in place, and leaves the logits in `staged`. */
static void predict(const kiln_plan *lstm, const kiln_plan *head, const unsigned char *inputs, size_t rows) {
    size_t bytes = rows * symbols * sizeof(float);
    memset(staged, 0, bytes);
    for (size_t row = 0; row < rows; row++) staged[row * symbols + inputs[row]] = 1;
    check(kiln_copy(device, x, staged, bytes, NULL));
    RUN(lstm, kiln_rnn_args, reserve, reserve_bytes, .w = parameters + lstm_w, .x = x, .hx = h, .cx = c, .y = y,
        .hy = h, .cy = c);
    RUN(head, kiln_conv_args, .x = y, .w = parameters + head_w, .bias = parameters + head_bias, .y = logits);
    check(kiln_copy(device, staged, logits, bytes, NULL));
}

/* From the logits' gradient in `staged`. */
static void backward(void) {
    check(kiln_copy(device, logits, staged, (size_t)symbols * ROWS * sizeof(float), NULL));
    RUN(bias_backward, kiln_bias_args, .dy = logits, .dbias = gradients + head_bias);
    RUN(weights_backward.head, kiln_conv_args, .x = y, .dy = logits, .dw = gradients + head_w);
    RUN(data_backward.head, kiln_conv_args, .dy = logits, .w = parameters + head_w, .dx = dy);
    RUN(data_backward.lstm, kiln_rnn_args, reserve, reserve_bytes, .w = parameters + lstm_w, .dy = dy);
    RUN(weights_backward.lstm, kiln_rnn_args, reserve, reserve_bytes, .x = x, .dw = gradients + lstm_w);
}

/* ---- Training and writing ---- */

static double learn_window(size_t window) {
    size_t stream = (length - 1) / BATCH;
    unsigned char inputs[ROWS], targets[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        size_t at = row % BATCH * stream + window * WINDOW + row / BATCH;
        inputs[row] = text[at], targets[row] = text[at + 1];
    }
    if (!window) forget();
    predict(learning.lstm, learning.head, inputs, ROWS);
    double loss = 0;
    for (size_t row = 0; row < ROWS; row++) loss += cross_entropy(staged + row * symbols, symbols, targets[row], ROWS);
    backward();
    return loss;
}

/* Prints the mean loss of each tenth of the steps. */
static void train(long steps) {
    double loss = 0;
    for (long step = 1, shown = 0; step <= steps; step++) {
        loss += learn_window((size_t)(step - 1) % ((length - 1) / ROWS));
        adam(step, RATE);
        if (10 * step / steps == 10 * (step - 1) / steps) continue;
        printf("step %ld loss %.4f\n", step, loss / (double)(step - shown));
        fflush(stdout);
        loss = 0, shown = step;
    }
}

/* The largest logit after Gumbel noise is a draw from their softmax. Less noise gives likelier text. */
static void write_text(void) {
    unsigned char symbol = text[0];
    forget();
    for (int i = 0; i < WRITTEN; i++) {
        putchar(alphabet[symbol]);
        predict(writing.lstm, writing.head, &symbol, 1);
        for (int s = 0; s < symbols; s++) staged[s] -= (float)(0.6 * log(-log(drand48())));
        for (int s = 0; s < symbols; s++) symbol = staged[s] > staged[symbol] ? s : symbol;
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    char *rest;
    long steps = strtol(argc > 2 ? argv[2] : "1000", &rest, 10);
    if (argc < 2 || argc > 3 || *argv[1] == '-' || *rest || steps < 1 || steps > 100000000)
        errx(2, "usage: char_lstm FILE [STEPS], with text in FILE and 1 to 100000000 steps");
    read_text(argv[1]);
    number_symbols();

    kiln_device_info info = {.size = sizeof info};
    check(kiln_device_open(NULL, &device));
    check(kiln_device_describe(device, &info));
    printf("learning %zu bytes of %d kinds, on %s (%s)\n", length, symbols, info.name, info.model);
    build_network();
    train(steps);
    putchar('\n');
    write_text();
    return 0;
}
