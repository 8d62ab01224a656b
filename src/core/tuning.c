/* Tuning records: the winner of a measurement, in one text file for each device model and problem.
 *
 *     kiln-tuning 1
 *     device NVIDIA H100 80GB HBM3, sm_90a, 132 units
 *     problem conv.0 x=f16[...
 *     choice conv.igemm tile=128x128x64 ...
 *     nanoseconds 41250
 *
 * The file's name is the digest of its second and third lines. Blank lines, spaces around a line, carriage returns and
 * lines with other first words mean nothing. A record whose choice is no longer on offer is passed over. */
#include "core/planner.h"
#include "core/store.h"

#include <stdlib.h>

enum { LONGEST_RECORD = 1 << 16 };
static const char FORMAT[] = "1";

typedef struct {
    text device, problem;
    digest name;
} record_key;

static bool key_of(const problem *p, record_key *key) {
    const kiln_device *d = p->device;
    text both = {0};
    text_printf(&key->device, "%s, %s, %d units", d->model, d->isa, d->kind == DEVICE_CPU ? p->threads : d->units);
    problem_describe(p, &key->problem);
    if (key->device.failed || key->problem.failed) return false;
    text_printf(&both, "device %s\nproblem %s\n", key->device.chars, key->problem.chars);
    bool made = !both.failed;
    if (made) key->name = digest_of(both.chars, both.length);
    text_free(&both);
    return made;
}

static void key_free(record_key *key) {
    text_free(&key->device);
    text_free(&key->problem);
}

typedef struct {
    const char *format, *device, *problem, *choice, *nanoseconds;
} record;

/* Cuts the text into lines in place. */
static record parse(char *contents) {
    record r = {"", "", "", "", ""};
    if (!strncmp(contents, "\xef\xbb\xbf", 3)) contents += 3;
    for (char *rest, *line = strtok_r(contents, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        for (char *end = line + strlen(line); end > line && strchr(" \t", end[-1]);) *--end = 0;
        char *word = line + strspn(line, " \t"), *value = word + strcspn(word, " \t");
        if (*value) *value++ = 0;
        value += strspn(value, " \t");
        if (!strcmp(word, "kiln-tuning")) r.format = value;
        if (!strcmp(word, "device")) r.device = value;
        if (!strcmp(word, "problem")) r.problem = value;
        if (!strcmp(word, "choice")) r.choice = value;
        if (!strcmp(word, "nanoseconds")) r.nanoseconds = value;
    }
    return r;
}

static bool promote(record r, const record_key *key, candidate_list *list) {
    if (strcmp(r.format, FORMAT) != 0 || strcmp(r.device, key->device.chars) != 0 ||
        strcmp(r.problem, key->problem.chars) != 0)
        return false;
    for (int i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].choice.text, r.choice) != 0) continue;
        candidate winner = list->items[i];
        i64 nanoseconds = strtoll(r.nanoseconds, NULL, 10);
        if (nanoseconds > 0) winner.choice.seconds = (double)nanoseconds * 1e-9;
        memmove(list->items + 1, list->items, (size_t)i * sizeof winner);
        list->items[0] = winner;
        /* The others only have estimates; what is known is that none of them was faster. */
        for (int j = 1; j < list->count && list->items[j].choice.seconds < winner.choice.seconds; j++)
            list->items[j].choice.seconds = winner.choice.seconds;
        return true;
    }
    return false;
}

bool tuning_apply(const problem *p, candidate_list *list) {
    record_key key = {0};
    text contents = {0};
    bool applied = key_of(p, &key) &&
                   store_read(p->device->cache_dir, TUNING_SHELF, key.name.hex, LONGEST_RECORD, &contents) &&
                   promote(parse(contents.chars), &key, list);
    text_free(&contents);
    key_free(&key);
    return applied;
}

void tuning_record(const problem *p, const kiln_choice *winner) {
    record_key key = {0};
    text contents = {0};
    if (key_of(p, &key)) {
        text_printf(&contents, "kiln-tuning %s\ndevice %s\nproblem %s\nchoice %s\nnanoseconds %.0f\n", FORMAT,
                    key.device.chars, key.problem.chars, winner->text, winner->seconds * 1e9);
        store_write(p->device->cache_dir, TUNING_SHELF, key.name.hex, &contents);
    }
    text_free(&contents);
    key_free(&key);
}
