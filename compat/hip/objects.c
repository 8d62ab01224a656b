/* The program's memory, streams and events, in one tree ordered by address. */
#include "stand_in.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

static const char *const kind_names[] = {[DEVICE_MEMORY] = "memory from hipMalloc",
                                         [HOST_MEMORY] = "memory from hipHostMalloc",
                                         [STREAM] = "a stream",
                                         [EVENT] = "an event"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;

/* Objects that overlap count as equal, so one byte finds the object around it. */
static int compare(const void *first, const void *second) {
    const object *a = first, *b = second;
    uintptr_t x = (uintptr_t)a->address, y = (uintptr_t)b->address;
    return x < y ? -(y - x >= a->bytes) : x - y >= b->bytes;
}

/* The lock is held. */
static object *locate(const void *address) {
    object *const *node = tfind(&(object){(void *)address, 1}, &tree, compare);
    return node ? *node : NULL;
}

static void forget(object *o) {
    tdelete(o, &tree, compare);
    free(o);
}

static void release(object o) {
    switch (o.kind) {
    case DEVICE_MEMORY: kiln_free(o.device.native, o.address); break;
    case HOST_MEMORY: kiln_host_free(o.device.native, o.address); break;
    case STREAM: kiln_stream_destroy(o.device.native, o.address); break;
    case EVENT: kiln_event_destroy(o.device.native, o.address); break;
    }
}

hipError_t object_add(object o, void *place) {
    object *note = malloc(sizeof *note);
    pthread_mutex_lock(&lock);
    /* Any note in the way is of something that was freed behind HIP's back, such as by cudaFree. */
    for (object *const *stale; (stale = tfind(&o, &tree, compare));) forget(*stale);
    bool added = note && tsearch(memcpy(note, &o, sizeof o), &tree, compare);
    pthread_mutex_unlock(&lock);
    if (added) {
        memcpy(place, &o.address, sizeof o.address);
        return hipSuccess;
    }
    free(note);
    release(o);
    return failure(hipErrorOutOfMemory, "out of host memory for %s", kind_names[o.kind]);
}

bool object_at(const void *address, object *found) {
    pthread_mutex_lock(&lock);
    const object *o = locate(address);
    if (o) *found = *o;
    pthread_mutex_unlock(&lock);
    return o;
}

static hipError_t take(const void *address, object_kind kind, bool remove, object *found) {
    pthread_mutex_lock(&lock);
    object *o = locate(address);
    bool right = o && o->address == address && o->kind == kind;
    if (right) *found = *o;
    if (right && remove) forget(o);
    pthread_mutex_unlock(&lock);
    if (right) return hipSuccess;
    return failure(kind == STREAM || kind == EVENT ? hipErrorInvalidHandle : hipErrorInvalidValue,
                   "%p has been freed, or never was %s", address, kind_names[kind]);
}

hipError_t object_find(const void *address, object_kind kind, object *found) {
    return take(address, kind, false, found);
}

hipError_t object_destroy(const void *address, object_kind kind) {
    object o = {0};
    TRY(take(address, kind, true, &o));
    kiln_status status = kind == STREAM || kind == EVENT ? KILN_OK : kiln_device_synchronize(o.device.native);
    release(o);
    return from_kiln(status);
}

static int doomed_device; /* the lock is held */

static void release_or_keep(void *note) {
    object *o = note;
    if (o->device.id == doomed_device) release(*o);
    else if (tsearch(o, &tree, compare)) return;
    free(o);
}

void objects_destroy_all(int device_id) {
    pthread_mutex_lock(&lock);
    void *all = tree;
    tree = NULL;
    doomed_device = device_id;
    tdestroy(all, release_or_keep);
    pthread_mutex_unlock(&lock);
}
