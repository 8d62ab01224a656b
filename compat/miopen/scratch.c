#include "scratch.h"

#include <stdlib.h>

/* CUDA's name for a stream that is another one on each thread. */
enum { STREAM_PER_THREAD = 2 };

scratch *scratch_create(void) {
    scratch *s = calloc(1, sizeof *s);
    if (s) pthread_mutex_init(&s->lock, NULL);
    return s;
}

void scratch_destroy(scratch *s, kiln_device *device) {
    if (!s) return;
    if (s->buffers[0].memory) kiln_device_synchronize(device);
    for (int i = 0; i < SCRATCH_STREAMS; i++) kiln_free(device, s->buffers[i].memory);
    pthread_mutex_destroy(&s->lock);
    free(s);
}

/* The oldest buffer's stream may be gone by now, so taking it over waits for the whole device. */
static void *find_buffer(scratch *s, kiln_device *device, void *stream) {
    int at = 0;
    while (at < SCRATCH_STREAMS - 1 && s->buffers[at].memory && s->buffers[at].stream != stream) at++;
    void *memory = s->buffers[at].memory;
    if (!memory && kiln_alloc(device, SCRATCH_BYTES, &memory)) return NULL;
    if (s->buffers[at].memory && s->buffers[at].stream != stream && kiln_device_synchronize(device)) return NULL;
    for (; at > 0; at--) s->buffers[at] = s->buffers[at - 1];
    s->buffers[0] = (struct scratch_buffer){stream, memory};
    return memory;
}

void *scratch_take(scratch *s, kiln_device *device, void *stream) {
    if ((uintptr_t)stream == STREAM_PER_THREAD) return NULL;
    pthread_mutex_lock(&s->lock);
    void *memory = find_buffer(s, device, stream);
    if (!memory) scratch_give_back(s);
    return memory;
}

void scratch_give_back(scratch *s) { pthread_mutex_unlock(&s->lock); }
