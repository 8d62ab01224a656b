/* What the sub-commands of `kiln` share. */
#pragma once

#include <argp.h>
#include <kiln/kiln.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Each parses its own arguments, with argv[0] as "kiln NAME", and gives the exit status. */
int cache_main(int argc, char **argv);
int compile_main(int argc, char **argv);
int demo_main(int argc, char **argv);
int driver_main(int argc, char **argv);
int info_main(int argc, char **argv);
int run_main(int argc, char **argv);
int selftest_main(int argc, char **argv);
int tune_main(int argc, char **argv);

/* The option --device, as an entry of an argp table. */
#define DEVICE_OPTION                                                                                                  \
    { "device", 'd', "NAME", 0, "cpu, cuda[:N] or hip[:N] (default: KILN_DEVICE, or else the best one)", 0 }

/* The value of an option that takes a whole number. Anything else ends the program as bad usage. */
uint64_t parse_number(const struct argp_state *state, const char *option, const char *text, uint64_t low,
                      uint64_t high);

/* Prints kiln's sentence and ends the program if the status is a failure. */
void require(kiln_status status);

/* Gives the result of an allocation, or ends the program if that is NULL. */
void *must(void *allocated) __attribute__((returns_nonnull));

/* Opens a device, the default one for NULL. */
kiln_device *open_device(const char *name, kiln_device_info *info);
/* One line that says what the device is. */
void print_device_line(const kiln_device_info *info);
/* Both of those. */
kiln_device *announce_device(const char *name, kiln_device_info *info);

/* Several lines with all that is known of the device. */
void print_device(const kiln_device *device);

/* Prints the cache's folder and sizes, and tells whether it holds anything. */
bool print_cache(const kiln_device *device);

/* A bar on stderr that each call redraws, shown only on a terminal. Clear it before printing anything else. */
void progress_show(const char *label, double fraction);
void progress_clear(void);
