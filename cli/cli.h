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
int demo_main(int argc, char **argv);
int info_main(int argc, char **argv);
int selftest_main(int argc, char **argv);

/* The option --device, as an entry of an argp table. */
#define DEVICE_OPTION                                                                                                  \
    { "device", 'd', "NAME", 0, "cpu, cuda or cuda:N (default: KILN_DEVICE, or else the best one)", 0 }

/* The value of an option that takes a whole number. Anything else ends the program as bad usage. */
uint64_t parse_number(const struct argp_state *state, const char *option, const char *text, uint64_t low,
                      uint64_t high);

/* Prints kiln's sentence and ends the program if the status is a failure. */
void require(kiln_status status);

/* Opens a device (the default one for NULL), and prints one line that says what it is. */
kiln_device *announce_device(const char *name, kiln_device_info *info);

/* A bar on stderr that each call redraws, shown only on a terminal. Clear it before printing anything else. */
void progress_show(const char *label, double fraction);
void progress_clear(void);
