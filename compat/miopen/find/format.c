/* Saved solutions. docs/miopen.md gives the format; whatever any kiln has saved must load for ever. */
#include "find/find.h"

#include <inttypes.h>
#include <string.h>

static const problem_type *const types[] = {&conv_problem_type, &mha_problem_type};

static const char MAGIC[8] = {'k', 'i', 'l', 'n', '.', 's', 'o', 'l'};
enum { VERSION = 1, HEAD_BYTES = 16, CHECKSUM_BYTES = 4, LONGEST = 1 << 16 };

/* The CRC-32 of zlib and PNG. */
static uint32_t checksum(const uint8_t *data, size_t bytes) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < bytes; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

/* ---- Saving ---- */

/* With no data it only counts. */
typedef struct {
    uint8_t *data;
    size_t at;
} writer;

static void put(writer *w, uint64_t value, int bytes) {
    for (int i = 0; i < bytes; i++, w->at++)
        if (w->data) w->data[w->at] = (uint8_t)(value >> 8 * i);
}

static void put_chars(writer *w, const char *chars, size_t count) {
    for (size_t i = 0; i < count; i++) put(w, (uint8_t)chars[i], 1);
}

static void put_problem(writer *w, const find_problem *p) {
    put(w, p->type->code, 4);
    put(w, p->direction, 4);
    size_t words = SETTINGS_WORDS, tensors = 0;
    while (words && !p->settings[words - 1]) words--;
    put(w, words, 4);
    for (size_t i = 0; i < words; i++) put(w, p->settings[i], 4);

    for (int id = 0; id < TENSOR_IDS; id++) tensors += p->tensors[id].rank != 0;
    put(w, tensors, 4);
    for (unsigned id = 0; id < TENSOR_IDS; id++) {
        const tensor *t = &p->tensors[id];
        if (!t->rank) continue;
        put(w, id, 4);
        put(w, t->type, 4);
        put(w, (uint64_t)t->vector, 4);
        put(w, (uint64_t)t->rank, 4);
        for (int i = 0; i < t->rank; i++) {
            put(w, (uint64_t)t->length[i], 8);
            put(w, (uint64_t)t->stride[i], 8);
        }
    }
}

static void put_choice(writer *w, const kiln_choice *choice) {
    uint64_t seconds;
    memcpy(&seconds, &choice->seconds, sizeof seconds);
    put(w, seconds, 8);
    put(w, choice->workspace_bytes, 8);
    put(w, strlen(choice->text), 4);
    put_chars(w, choice->text, strlen(choice->text));
}

/* Gives the size. */
static size_t save(const find_solution *s, uint8_t *data) {
    writer body = {data, HEAD_BYTES}, head = {data, 0};
    put_problem(&body, &s->problem);
    put_choice(&body, &s->choice);
    put_chars(&head, MAGIC, sizeof MAGIC);
    put(&head, VERSION, 4);
    put(&head, body.at + CHECKSUM_BYTES, 4);
    put(&body, data ? checksum(data, body.at) : 0, CHECKSUM_BYTES);
    return body.at;
}

miopenStatus_t miopenGetSolutionSize(miopenSolution_t solution, size_t *size) {
    OPEN(find_solution, s, solution);
    REQUIRE(size);
    *size = save(s, NULL);
    return miopenStatusSuccess;
}

miopenStatus_t miopenSaveSolution(miopenSolution_t solution, char *data) {
    OPEN(find_solution, s, solution);
    REQUIRE(data);
    save(s, (uint8_t *)data);
    return miopenStatusSuccess;
}

/* ---- Loading ---- */

/* Once it has failed it gives zeros, so a parser need only look at the end. */
typedef struct {
    const uint8_t *data;
    size_t at, end;
    bool failed;
} reader;

static uint64_t get(reader *r, int bytes) {
    r->failed |= r->at + (size_t)bytes > r->end;
    uint64_t value = 0;
    for (int i = 0; i < bytes && !r->failed; i++) value |= (uint64_t)r->data[r->at++] << 8 * i;
    return value;
}

/* A 32-bit count or index. */
static int get_up_to(reader *r, int most) {
    uint64_t value = get(r, 4);
    r->failed |= value > (uint64_t)most;
    return r->failed ? 0 : (int)value;
}

static void get_problem(reader *r, find_problem *p) {
    p->direction = (miopenProblemDirection_t)get(r, 4);
    for (int i = 0, words = get_up_to(r, SETTINGS_WORDS); i < words; i++) p->settings[i] = (uint32_t)get(r, 4);
    for (int left = get_up_to(r, TENSOR_IDS); left > 0; left--) {
        tensor *t = &p->tensors[get_up_to(r, TENSOR_IDS - 1)];
        t->type = (miopenDataType_t)get(r, 4);
        t->vector = (int)get(r, 4);
        t->rank = get_up_to(r, KILN_MAX_RANK);
        for (int i = 0; i < t->rank; i++) {
            t->length[i] = (int64_t)get(r, 8);
            t->stride[i] = (int64_t)get(r, 8);
        }
        r->failed = r->failed || tensor_check(t);
    }
}

static void get_choice(reader *r, kiln_choice *choice) {
    uint64_t seconds = get(r, 8);
    memcpy(&choice->seconds, &seconds, sizeof seconds);
    choice->workspace_bytes = get(r, 8);
    for (int i = 0, length = get_up_to(r, sizeof choice->text - 1); i < length; i++) choice->text[i] = (char)get(r, 1);
}

/* Checks the head and the checksum, and gives a reader of what lies between them. */
static miopenStatus_t open_body(const uint8_t *data, size_t size, reader *body) {
    if (size && memcmp(data, MAGIC, size < sizeof MAGIC ? size : sizeof MAGIC) != 0)
        return failure(miopenStatusInvalidValue, "the data is not a solution that kiln saved");
    reader head = {data, sizeof MAGIC, size};
    uint64_t version = get(&head, 4), length = get(&head, 4);
    if (!head.failed && version != VERSION)
        return failure(miopenStatusVersionMismatch, "the solution has format %" PRIu64 ", and kiln %s knows only %d",
                       version, kiln_version(), VERSION);
    if (length > LONGEST)
        return failure(miopenStatusUnknownError,
                       "the solution is damaged: its head says %" PRIu64 " bytes, and the limit is %d", length,
                       LONGEST);
    if (length > size || length < HEAD_BYTES + CHECKSUM_BYTES)
        return failure(miopenStatusUnknownError,
                       "the solution is cut short or damaged: it has %zu bytes, and its head says %" PRIu64, size,
                       length);
    *body = (reader){data, HEAD_BYTES, length - CHECKSUM_BYTES};
    if (get(&(reader){data, body->end, length}, CHECKSUM_BYTES) == checksum(data, body->end))
        return miopenStatusSuccess;
    return failure(miopenStatusUnknownError, "the solution is damaged: its checksum does not match");
}

miopenStatus_t miopenLoadSolution(miopenSolution_t *solution, const char *data, size_t size) {
    REQUIRE(solution);
    REQUIRE(data);
    reader r;
    TRY(open_body((const uint8_t *)data, size, &r));
    find_solution s = {0};
    uint64_t code = get(&r, 4);
    for (int i = 0; i < COUNT(types); i++)
        if (types[i]->code == code) s.problem.type = types[i];
    if (!s.problem.type)
        return failure(miopenStatusVersionMismatch,
                       "the solution is for operator %" PRIu64 ", which kiln %s does not know", code, kiln_version());
    get_problem(&r, &s.problem);
    get_choice(&r, &s.choice);
    if (r.failed || r.at != r.end || s.problem.type->check(&s.problem))
        return failure(miopenStatusUnknownError, "the solution is malformed, at or before byte %zu", r.at);
    return object_create(&find_solution_kind, &s, solution);
}
