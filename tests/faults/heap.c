#include "heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdbool.h>

heap_state heap;

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *block, size_t bytes);
int __real_posix_memalign(void **block, size_t alignment, size_t bytes);
void __real_free(void *block);

static bool fails(size_t bytes) {
    return (heap.countdown > 0 && --heap.countdown == 0) || (heap.cap && bytes > (size_t)(heap.cap - heap.bytes));
}

static void *count(void *block, long sign) {
    if (!block) return NULL;
    heap.blocks += sign;
    heap.bytes += sign * (long)malloc_usable_size(block);
    return block;
}

void *__wrap_malloc(size_t bytes) { return fails(bytes) ? NULL : count(__real_malloc(bytes), 1); }
void *__wrap_calloc(size_t items, size_t bytes) {
    return fails(items * bytes) ? NULL : count(__real_calloc(items, bytes), 1);
}
void *__wrap_realloc(void *block, size_t bytes) {
    return fails(bytes) ? NULL : count(__real_realloc(count(block, -1), bytes), 1);
}
void __wrap_free(void *block) { __real_free(count(block, -1)); }

int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
    int error = fails(bytes) ? ENOMEM : __real_posix_memalign(block, alignment, bytes);
    if (!error) count(*block, 1);
    return error;
}
