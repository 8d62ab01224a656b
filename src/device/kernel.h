/* GPU kernels: from an embedded source file and a few constants to something that can be launched. */
#pragma once

#include "core/device.h"

/* Every .cu, .cuh, *_args.h and *_inline.h file under src/, by its path from there. The build generates the table. */
typedef struct {
    const char *path, *text;
} embedded_file;
extern const embedded_file embedded_files[]; /* ends with a NULL path */
const char *embedded_text(const char *path); /* NULL if there is none */

/* What goes between the device's prelude and a kernel's file. Start it as {0}. */
typedef struct {
    text lines;
} kernel_prefix;

/* #define NAME value */
void prefix_const(kernel_prefix *prefix, const char *name, i64 value);
/* Several at once: PREFIX_CONSTS(&prefix, {"TILE_M", 128}, {"STAGES", 3}). */
typedef struct {
    const char *name;
    i64 value;
} named_const;
void prefix_consts(kernel_prefix *prefix, const named_const *list); /* ends with a NULL name */
#define PREFIX_CONSTS(prefix, ...) prefix_consts(prefix, (const named_const[]){__VA_ARGS__, {NULL, 0}})
/* typedef f16 name;  and  #define name_bytes 2 */
void prefix_type(kernel_prefix *prefix, const char *name, u32 type);

/* Finds the kernel among the device's, or in the cache, or compiles it. Frees the prefix. The kernel belongs to the
 * device. `entry` is a string literal. Safe from many threads: each kernel is compiled once. */
kiln_status kernel_get(kiln_device *device, const char *path, const char *entry, kernel_prefix *prefix,
                       const kernel **out);

/* `args` points to the kernel's one parameter, a struct. A launch of no blocks does nothing. */
kiln_status kernel_launch(const kernel *k, launch_shape shape, const void *args, void *stream);
/* For a plan to call before it launches clusters or a cooperative grid: KILN_UNSUPPORTED if the blocks that must run
 * together do not fit, as on a slice of a GPU. The planner then takes the next candidate. */
kiln_status kernel_check_room(const kernel *k, launch_shape shape);

void kernels_release(kiln_device *device);
