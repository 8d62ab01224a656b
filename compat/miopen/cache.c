/* A set-associative table: the hash picks a set, and each set keeps its entries in the order of their last use. */
#include "cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { SETS = 128, WAYS = 16 };

typedef struct {
    cache_value value;
    atomic_int references;
    uint64_t hash;
    cache_key key;
    char problem[];
} entry;

struct cache {
    pthread_mutex_t lock;
    entry *sets[SETS][WAYS];
};

/* Every native description starts with its size. */
static size_t size_of(const void *problem) { return *(const uint32_t *)problem; }

static uint64_t mix(uint64_t hash, uint64_t word) { return ((hash << 23 | hash >> 41) ^ word) * 0x9e3779b97f4a7c15; }

/* A description has about a hundred words, so four chains of multiplications run side by side. */
static uint64_t hash_words(uint64_t hash, const void *data, size_t bytes) {
    uint64_t a = hash, b = 0, c = 0, d = 0, words[4];
    const char *at = data, *end = at + bytes;
    for (; at + sizeof words <= end; at += sizeof words) {
        memcpy(words, at, sizeof words);
        a = mix(a, words[0]), b = mix(b, words[1]), c = mix(c, words[2]), d = mix(d, words[3]);
    }
    for (; at + sizeof *words <= end; at += sizeof *words) {
        memcpy(words, at, sizeof *words);
        a = mix(a, *words);
    }
    return mix(mix(mix(mix(0, a), b), c), d);
}

static uint64_t hash_of(const void *problem, const cache_key *key) {
    return hash_words(hash_words(0, key, sizeof *key), problem, size_of(problem));
}

static entry **set_of(cache *c, uint64_t hash) { return c->sets[(hash >> 32) % SETS]; }

static bool matches(const entry *e, uint64_t hash, const void *problem, const cache_key *key) {
    return e && e->hash == hash && !memcmp(&e->key, key, sizeof *key) && size_of(e->problem) == size_of(problem) &&
           !memcmp(e->problem, problem, size_of(problem));
}

/* Puts `e` first, in exchange for the entry at `way`. */
static entry *promote(entry **set, int way, entry *e) {
    entry *displaced = set[way];
    for (; way > 0; way--) set[way] = set[way - 1];
    set[0] = e;
    return displaced;
}

cache *cache_create(void) {
    cache *c = calloc(1, sizeof *c);
    if (c) pthread_mutex_init(&c->lock, NULL);
    return c;
}

void cache_destroy(cache *c) {
    if (!c) return;
    for (int set = 0; set < SETS; set++)
        for (int way = 0; way < WAYS; way++) cache_release((const cache_value *)c->sets[set][way]);
    pthread_mutex_destroy(&c->lock);
    free(c);
}

const cache_value *cache_get(cache *c, const void *problem, const cache_key *key) {
    uint64_t hash = hash_of(problem, key);
    entry **set = set_of(c, hash), *found = NULL;
    pthread_mutex_lock(&c->lock);
    for (int way = 0; way < WAYS && !found; way++)
        if (matches(set[way], hash, problem, key)) found = promote(set, way, set[way]);
    if (found) found->references++;
    pthread_mutex_unlock(&c->lock);
    return (const cache_value *)found;
}

const cache_value *cache_put(cache *c, const void *problem, const cache_key *key, const cache_value *value) {
    entry *e = malloc(sizeof *e + size_of(problem));
    if (!e) {
        kiln_plan_destroy(value->plan);
        return NULL;
    }
    e->value = *value;
    atomic_init(&e->references, 2); /* the table's and the caller's */
    e->hash = hash_of(problem, key);
    e->key = *key;
    memcpy(e->problem, problem, size_of(problem));

    entry **set = set_of(c, e->hash);
    int way = 0;
    pthread_mutex_lock(&c->lock);
    while (way < WAYS - 1 && !matches(set[way], e->hash, problem, key)) way++;
    const entry *dropped = promote(set, way, e);
    pthread_mutex_unlock(&c->lock);
    cache_release((const cache_value *)dropped);
    return &e->value;
}

void cache_release(const cache_value *value) {
    entry *e = (entry *)value;
    if (!e || --e->references) return;
    kiln_plan_destroy(e->value.plan);
    free(e);
}
