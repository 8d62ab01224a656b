/* What a handle remembers about problems: plans, and choices that the caller will name later. It holds a bounded
 * number of entries and drops the least recently used. Threads may share it. */
#pragma once

#include <kiln/kiln.h>

/* Compared byte for byte, so whatever is not named must be zero. */
typedef struct {
    uint64_t label; /* 0 for a plan; otherwise the name under which a choice is remembered */
    uint64_t flags, workspace_limit;
    char choice[sizeof(((kiln_choice *)0)->text)];
} cache_key;

typedef struct {
    kiln_plan *plan; /* owned; may be NULL */
    kiln_choice choice;
} cache_value;

typedef struct cache cache;

/* NULL if there is no memory. */
cache *cache_create(void);
void cache_destroy(cache *c);

/* `problem` is a native description, such as a kiln_conv. What these two give stays valid until it is released, even if
 * it is dropped meanwhile. The first gives NULL on a miss. The second replaces any earlier value; if there is no memory
 * it destroys the plan and gives NULL. */
const cache_value *cache_get(cache *c, const void *problem, const cache_key *key);
const cache_value *cache_put(cache *c, const void *problem, const cache_key *key, const cache_value *value);
/* Accepts NULL. */
void cache_release(const cache_value *value);
