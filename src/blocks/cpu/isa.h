/* One kernel body, compiled once for each instruction set.
 *
 * The build compiles every *.isa.c file with ISA defined as portable, avx2 and avx512 in turn, or on aarch64 as
 * portable and neon. The file names what it exports FN(name); its header declares ISA_DECLARE(type, name); a solver
 * takes ISA_PICK(device, name). */
#pragma once

#include "core/device.h"

#define ISA_PASTE(name, isa) name##_##isa
#define ISA_EXPAND(name, isa) ISA_PASTE(name, isa)
#define FN(name) ISA_EXPAND(name, ISA)

/* `type` is a function type, or a const struct of functions and block sizes. ISA_PICK gives a pointer to one. */
#if defined(__x86_64__)
#define ISA_DECLARE(type, name) extern type name##_portable, name##_avx2, name##_avx512
#define ISA_PICK(device, name)                                                                                         \
    ((device)->cpu.isa == ISA_AVX512 ? &name##_avx512 : (device)->cpu.isa == ISA_AVX2 ? &name##_avx2 : &name##_portable)
#elif defined(__aarch64__)
#define ISA_DECLARE(type, name) extern type name##_portable, name##_neon
#define ISA_PICK(device, name) ((device)->cpu.isa == ISA_NEON ? &name##_neon : &name##_portable)
#else
#define ISA_DECLARE(type, name) extern type name##_portable
#define ISA_PICK(device, name) (&name##_portable)
#endif
