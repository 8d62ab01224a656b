/* Stand-ins for testing the core alone: a GPU made of host memory, and convolution solvers whose every move is known.
 * A program that defines `families` and `solvers` itself gets its own lists in place of the library's. */
#pragma once

#include "ops/conv/conv.h"
#include <kiln/kiln.h>

typedef struct {
    atomic_int builds, runs, packs, compiles, loads, unloads;
    double clock;            /* the GPU's; only a run advances it */
    bool compile_fails;      /* with the sentence "mock syntax error" */
    const char *uncompiled;  /* tiles of mock.gemm that fail so in any case; may be NULL */
    size_t binary_padding;   /* a binary is its source, and then this many zeros */
    const void *unreachable; /* an address that the GPU says it cannot reach */
} mock_state;

extern mock_state mock;

/* Resets `mock`. Each kernel's `module` is a copy of its binary. */
kiln_device *mock_open(void);

/* On the mock GPU. Tiles b and c pack weights in one form, and d in another; a does not pack.
 *     mock.gemm tile=    a       b       c       d
 *     estimate           1 ms    2 ms    2.5 ms  1 s
 *     real time          3 ms    1 ms    2 ms    1 s
 *     workspace          4096    1024    0       0     */
extern const solver mock_gemm;
/* On the mock GPU and on the CPU. They always decline, with "wants a full moon". */
extern const solver mock_picky, mock_picky_cpu;
/* On the CPU, for small problems. "faulty fault=none" is right, and the other candidates each have one fault. */
extern const solver mock_faulty;

/* x [2,3,6,6], w [4,3,3,3] and y [2,4,6,6] in f32. */
kiln_conv small_conv(uint32_t op);
