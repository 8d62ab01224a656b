/* MIOpenDriver rnn and rnn_seq. Both read and write all states. kiln makes up the lengths of ragged sequences, so only
 * their number, their limit and their sum count. */
#include "command.h"

/* clang-format off */
#define SHARED_FLAGS \
    {'F', "forw", "0"}, {'c', "fwdtype", "0"}, {'m', "mode", "tanh"}, {'l', "num_layer", "1"}, {'H', "hid_h", "32"}, \
    {'r', "bidirection", "0"}, {'b', "bias", "0"}, {'p', "inputmode", "0"}, {'U', "use_dropout", "0"}, \
    {'P', "dropout", "0"}, {'V', "verify", "1"}, {'a', "rnnalgo"}, {'f', "datatype"}, {'L', "seed_low"}, \
    {'M', "seed_high"}, {'i', "iter"}, {'t', "time"}, {'w', "wall"}, {'o', "dump_output"}, {'d', "in_data"}, \
    {'e', "weights"}, {'C', "verification_cache"}

static const flag rnn_flags[] = {
    {'n', "batchsize", "4"}, {'k', "seq_len", "1"}, {'W', "in_h", "32"}, {'q', "use_padding", "0"}, SHARED_FLAGS,
    {0}};
static const flag rnn_seq_flags[] = {
    {'n', "batch_size", "4"}, {'k', "seq_len", "10"}, {'W', "in_vec", "32"}, {'K', "seq_len_array"},
    {'I', "io_layout", "1"}, SHARED_FLAGS, {0}};
/* clang-format on */

enum { FORWARD = 1, DATA = 2, WEIGHTS = 4 };
enum { NOT_PADDED = 1, PADDED = 2, BATCH_MAJOR = 3 };

typedef struct {
    int64_t layout, steps, batch, width, rows;
    bool keeps_padding;
} sequences;

/* The sum of a list of `count` numbers up to `most`, in which a short list's last stands for the rest. */
static int64_t sum_of_list(command *c, const char *name, int64_t count, int64_t most, int64_t *first) {
    const char *at = flag_text(c, name);
    int64_t sum = 0, value = 0, given = 0;
    bool good = true;
    for (; good && *at; at += *at == ',', given++) {
        good = read_list(&at, '-', &value, 1) == 1 && (!*at || *at == ',') && value <= most && given < count;
        if (!given) *first = value;
        sum += good ? value : 0;
    }
    if (good && given) return sum + (count - given) * value;
    command_fail(c, "--%s is \"%.60s\", but must be at most %d whole numbers up to %d, with commas between", name,
                 flag_text(c, name), (int)count, (int)most);
    return *first = 1;
}

static kiln_tensor tensor_of(const command *c, const sequences *s, uint32_t layout, int64_t width) {
    if (layout == KILN_RNN_PACKED) return KILN_DENSE(c->type, s->rows, width);
    kiln_tensor t = KILN_DENSE(c->type, s->steps, s->batch, width);
    if (s->layout == BATCH_MAJOR) t.stride[0] = width, t.stride[1] = s->steps * width;
    return t;
}

static kiln_rnn describe(command *c, const sequences *s) {
    kiln_rnn d = {.size = sizeof d,
                  .cell = KILN_RNN_RELU + (uint32_t)flag_choice(c, "mode", "relu|tanh|lstm|gru"),
                  .gate_order = KILN_RNN_MIOPEN_ORDER,
                  .layers = (uint32_t)flag_size(c, "num_layer"),
                  .directions = 1 + (uint32_t)flag_whole(c, "bidirection", 0, 1),
                  .bias = (uint32_t)flag_whole(c, "bias", 0, 1),
                  .skip_input = (uint32_t)flag_whole(c, "inputmode", 0, 1),
                  .hidden = flag_size(c, "hid_h")};
    bool ragged = s->rows != s->steps * s->batch;
    if (ragged && s->layout == NOT_PADDED) d.layout = KILN_RNN_PACKED, d.steps = s->steps, d.batch = s->batch;
    else if (ragged) d.layout = KILN_RNN_PADDED, d.keep_padding = s->keeps_padding;
    d.x = tensor_of(c, s, d.layout, s->width);
    d.y = tensor_of(c, s, d.layout, d.directions * d.hidden);
    return d;
}

static void add_passes(command *c, const sequences *s) {
    kiln_rnn plain = describe(c, s), d = plain;
    d.hx = d.hy = KILN_DENSE(c->type, (int64_t)d.layers * d.directions, s->batch, d.hidden);
    if (d.cell == KILN_RNN_LSTM) d.cx = d.cy = d.hx;
    bool inference = flag_whole(c, "fwdtype", 0, 1);
    if (flag_whole(c, "use_dropout", 0, 1) && d.layers > 1 && !inference) d.dropout = (float)flag_real(c, "dropout");
    int64_t wanted = flag_whole(c, "forw", 0, FORWARD | DATA | WEIGHTS);
    if (!wanted) wanted = inference ? FORWARD : FORWARD | DATA | WEIGHTS;

    d.op = inference ? KILN_RNN_FORWARD : KILN_RNN_FORWARD_TRAINING;
    if (wanted & FORWARD) command_add(c, inference ? "inference" : "training", 0)->problem.rnn = d;
    d.op = KILN_RNN_BACKWARD_DATA;
    if (wanted & DATA) command_add(c, "backward data", 0)->problem.rnn = d;
    plain.op = KILN_RNN_BACKWARD_WEIGHTS;
    if (wanted & WEIGHTS) command_add(c, "backward weights", 0)->problem.rnn = plain;
}

/* -n gives each step's batch. */
static void translate_rnn(command *c) {
    sequences s = {.layout = flag_whole(c, "use_padding", 0, 1) ? PADDED : NOT_PADDED,
                   .steps = flag_size(c, "seq_len"),
                   .width = flag_size(c, "in_h"),
                   .keeps_padding = true};
    sum_of_list(c, "batchsize", s.steps, INT32_MAX, &s.batch);
    s.rows = sum_of_list(c, "batchsize", s.steps, s.batch, &s.batch);
    if (!s.batch) command_fail(c, "-n (--batchsize) starts with 0");
    add_passes(c, &s);
}

/* -K gives each sequence's length. */
static void translate_rnn_seq(command *c) {
    sequences s = {.layout = flag_whole(c, "io_layout", NOT_PADDED, BATCH_MAJOR),
                   .steps = flag_size(c, "seq_len"),
                   .batch = flag_size(c, "batch_size"),
                   .width = flag_size(c, "in_vec")};
    s.rows = *flag_text(c, "seq_len_array") ? sum_of_list(c, "seq_len_array", s.batch, s.steps, &(int64_t){0})
                                            : s.steps * s.batch;
    add_passes(c, &s);
}

const operation rnn_operation = {"rnn", rnn_flags, translate_rnn};
const operation rnn_seq_operation = {"rnn_seq", rnn_seq_flags, translate_rnn_seq};
