/* Small files in the cache folder, shared by processes without locks. Nothing here can fail a call: a file that cannot
 * be read is absent, and one that cannot be written is not kept. */
#pragma once

#include "core/text.h"

typedef struct {
    char hex[33];
} digest;

/* 128 bits, as hexadecimal. It names the files of tuning records, so it must not change. Not cryptographic. */
digest digest_of(const void *bytes, size_t length);

#define KERNEL_SHELF "kernels"
#define TUNING_SHELF "tuning"

/* KILN_CACHE_DIR, or the user's cache folder, or "" if there is neither. */
void store_locate(char *dir, size_t capacity);

/* Appends the file <dir>/<shelf>/<name> to `contents`, unless it is absent or longer than `limit`. */
bool store_read(const char *dir, const char *shelf, const char *name, size_t limit, text *contents);
/* The same, but a file is also absent if anyone may write it, or if it belongs to neither this user nor root. */
bool store_read_private(const char *dir, const char *shelf, const char *name, size_t limit, text *contents);
/* Publishes by rename, so a reader sees a whole file or none. The folders are private to the user: they hold code. */
void store_write(const char *dir, const char *shelf, const char *name, const text *contents);

typedef struct {
    u64 files, bytes;
} shelf_size;

/* Removes the files written longest ago until the shelf holds at most `limit` bytes, and tells what is left. */
shelf_size store_trim(const char *dir, const char *shelf, u64 limit);
