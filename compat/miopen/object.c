#include "object.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The table grows a page at a time and never moves or shrinks, which is what lets readers go without the lock. */
enum { PAGE_SLOTS = 1 << 12, PAGES = 1 << 16 };

typedef struct slot {
    _Atomic uint64_t token; /* uses << 32 | number while the object lives, and 0 otherwise */
    uint32_t uses, number;
    const object_kind *kind;
    union {
        void *object;
        struct slot *next_free;
    };
} slot;

_Static_assert(sizeof(void *) == sizeof(uint64_t), "a token travels as a pointer");

static _Atomic(slot *) pages[PAGES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the two below */
static slot *free_slots;
static uint32_t slots_made;

static slot *take_slot(void) {
    slot *s = free_slots;
    if (s) {
        free_slots = s->next_free;
        return s;
    }
    uint32_t page = slots_made / PAGE_SLOTS;
    if (page == PAGES) return NULL;
    if (!pages[page]) pages[page] = calloc(PAGE_SLOTS, sizeof(slot));
    if (!pages[page]) return NULL;
    s = &pages[page][slots_made % PAGE_SLOTS];
    s->number = slots_made++;
    return s;
}

miopenStatus_t object_create(const object_kind *kind, const void *initial, void *place) {
    if (!place) return bad_parameter("the place for %s is NULL", kind->name);
    void *object = malloc(kind->size);
    pthread_mutex_lock(&lock);
    slot *s = object ? take_slot() : NULL;
    pthread_mutex_unlock(&lock);
    if (!s) {
        free(object);
        return failure(miopenStatusUnknownError, "out of host memory for %s", kind->name);
    }
    s->object = memcpy(object, initial, kind->size);
    s->kind = kind;
    s->uses = s->uses % UINT32_MAX + 1;
    uint64_t token = (uint64_t)s->uses << 32 | s->number;
    s->token = token;
    memcpy(place, &token, sizeof token);
    return miopenStatusSuccess;
}

static slot *find_slot(const object_kind *kind, const void *token, const char *name) {
    uint32_t number = (uint32_t)(uintptr_t)token;
    slot *page = number / PAGE_SLOTS < PAGES ? pages[number / PAGE_SLOTS] : NULL;
    slot *s = page ? &page[number % PAGE_SLOTS] : NULL;
    if (!token) print_error("%s is NULL, but must be %s", name, kind->name);
    else if (!s || s->token != (uintptr_t)token)
        print_error("%s (%p) has been destroyed, or never was %s", name, token, kind->name);
    else if (s->kind != kind) print_error("%s is %s, but must be %s", name, s->kind->name, kind->name);
    else return s;
    return NULL;
}

void *object_find(const object_kind *kind, const void *token, const char *name) {
    const slot *s = find_slot(kind, token, name);
    return s ? s->object : NULL;
}

miopenStatus_t object_destroy(const object_kind *kind, const void *token) {
    if (!token) return miopenStatusSuccess;
    pthread_mutex_lock(&lock);
    slot *s = find_slot(kind, token, "the object to destroy");
    void *object = s ? s->object : NULL;
    if (s) {
        s->token = 0;
        s->next_free = free_slots;
        free_slots = s;
    }
    pthread_mutex_unlock(&lock);
    if (!object) return miopenStatusBadParm;
    if (kind->release) kind->release(object);
    free(object);
    return miopenStatusSuccess;
}
