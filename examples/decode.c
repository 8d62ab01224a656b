/* decode [PROMPT [TOKENS]]: continues a text with one layer of grouped-query attention and a KV cache, on the best
 * device. One plan takes the prompt, and a second serves every later step, because the length is on the device.
 *
 * The layer is wired by hand, so it needs no weights. A token's key spells the bytes before it and its value names its
 * own byte. A query spells the latest bytes, so it finds what followed them earlier: the text repeats itself. */
#include <err.h>
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEADS = 4, SIZE = 128, CAPACITY = 4096 };

/* One token's projections, packed as a model's would be. All query heads share the one head of keys and values. */
typedef struct {
    float q[HEADS][SIZE], k[SIZE], v[SIZE];
} token;

static char text[CAPACITY + 1];
static kiln_device *device;
static token *tokens; /* this and the rest are on the device */
static float *k_cache, *v_cache, *o;
static int32_t *seqlens_k;

static void check(kiln_status status) {
    if (status) errx(1, "%s", kiln_last_error());
}

static void *on_device(size_t bytes) {
    void *memory;
    check(kiln_alloc(device, bytes, &memory));
    return memory;
}

/* ---- The model ---- */

/* Writes the bits of so many bytes, from `last` backwards, as 1 and -1. */
static void spell(float *channels, int last, int bytes) {
    for (int i = 0; i < 8 * bytes && i / 8 <= last; i++) channels[i] = text[last - i / 8] >> i % 8 & 1 ? 1 : -1;
}

static token project(int position) {
    token t = {0};
    for (int head = 0; head < HEADS; head++) spell(t.q[head], position, 2 << head);
    spell(t.k, position - 1, SIZE / 8);
    t.v[(int)text[position]] = 1;
    return t;
}

static char vote(float heads[HEADS][SIZE]) {
    float votes[SIZE] = {0};
    int best = 0;
    for (int byte = 0; byte < SIZE; byte++) {
        for (int head = 0; head < HEADS; head++) votes[byte] += heads[head][byte];
        if (votes[byte] > votes[best]) best = byte;
    }
    return (char)best;
}

/* ---- Attention ---- */

typedef struct {
    int count; /* of new tokens */
    kiln_plan *plan;
    void *workspace;
} layer;

/* (batch, heads, tokens, head size), among the packed projections. */
static kiln_tensor packed(int heads, int count) {
    return (kiln_tensor){KILN_F32, 4, {1, heads, count, SIZE}, {0, SIZE, sizeof(token) / sizeof(float), 1}};
}

static layer layer_create(int count) {
    kiln_gqa gqa = {.size = sizeof gqa,
                    .op = KILN_GQA,
                    .q = packed(HEADS, count),
                    .k = packed(1, count),
                    .v = packed(1, count),
                    .o = {KILN_F32, 4, {1, HEADS, count, SIZE}, {0, SIZE, (int64_t)HEADS * SIZE, 1}},
                    .k_cache = KILN_DENSE(KILN_F32, 1, 1, CAPACITY, SIZE),
                    .v_cache = KILN_DENSE(KILN_F32, 1, 1, CAPACITY, SIZE),
                    .seqlens_k = KILN_DENSE(KILN_I32, 1),
                    .scale = 2};
    layer l = {.count = count};
    check(kiln_plan_create(device, &gqa, NULL, &l.plan));
    l.workspace = on_device(kiln_plan_workspace(l.plan));
    return l;
}

static void layer_destroy(layer l) {
    kiln_plan_destroy(l.plan);
    kiln_free(device, l.workspace);
}

/* Appends the layer's count of tokens, which end at `last`, to the caches, and gives the byte that comes next. */
static char predict(layer l, int32_t last) {
    static token staged[CAPACITY];
    for (int i = 0; i < l.count; i++) staged[i] = project(last + 1 - l.count + i);
    check(kiln_copy(device, tokens, staged, (size_t)l.count * sizeof(token), NULL));
    check(kiln_copy(device, seqlens_k, &last, sizeof last, NULL));
    kiln_gqa_args args = {.size = sizeof args,
                          .workspace = l.workspace,
                          .workspace_bytes = kiln_plan_workspace(l.plan),
                          .q = tokens->q,
                          .k = tokens->k,
                          .v = tokens->v,
                          .k_cache = k_cache,
                          .v_cache = v_cache,
                          .o = o,
                          .seqlens_k = seqlens_k};
    check(kiln_execute(l.plan, &args, NULL));
    float heads[HEADS][SIZE];
    check(kiln_copy(device, heads, o + (size_t)(l.count - 1) * HEADS * SIZE, sizeof heads, NULL));
    return vote(heads);
}

static void generate(int length, int total) {
    check(kiln_device_open(NULL, &device));
    tokens = on_device((size_t)length * sizeof(token)), o = on_device((size_t)length * sizeof tokens->q);
    k_cache = on_device(sizeof(float[CAPACITY][SIZE])), v_cache = on_device(sizeof(float[CAPACITY][SIZE]));
    seqlens_k = on_device(sizeof *seqlens_k);
    layer prompt = layer_create(length), step = layer_create(1);

    for (int next = length; next < total; next++) text[next] = predict(next == length ? prompt : step, next - 1);

    layer_destroy(prompt), layer_destroy(step);
    void *memory[] = {tokens, o, k_cache, v_cache, seqlens_k};
    for (size_t i = 0; i < sizeof memory / sizeof *memory; i++) kiln_free(device, memory[i]);
    kiln_device_close(device);
}

int main(int argc, char **argv) {
    const char *prompt = argc > 1 ? argv[1] : "The quick brown fox jumps over the lazy dog. The quick";
    char *rest = "";
    long length = (long)strlen(prompt), wanted = argc > 2 ? strtol(argv[2], &rest, 10) : 80;
    if (argc > 3 || *prompt == '-' || *rest || wanted < 1) {
        fputs("usage: decode [PROMPT [TOKENS]]\n", stderr);
        return 2;
    }
    if (!length) errx(1, "the prompt is empty");
    if (wanted > CAPACITY - length) errx(1, "%ld + %ld tokens do not fit the cache of %d", length, wanted, CAPACITY);
    for (long i = 0; i < length; i++) {
        if (prompt[i] & 0x80) errx(1, "byte %ld of the prompt is not ASCII", i);
        text[i] = prompt[i];
    }
    generate((int)length, (int)(length + wanted));
    puts(text);
    return 0;
}
