/* An activation's parameters as a kernel takes them (its mode is a constant), and the numbers in its formulas. */
#pragma once

typedef struct {
    float a, b, c;
    float cutoff; /* of KILN_POWER */
} function_args;

/* Past this size every gate is fully open or shut in f32. Holding x to it keeps infinity times 0 out of formulas. */
#define GATE_LIMIT 100.0f
/* KILN_GELU_TANH's gate is the sigmoid of x (LINEAR + CUBIC x^2). */
#define GELU_LINEAR 1.59576912f
#define GELU_CUBIC (GELU_LINEAR * 0.044715f)
#define NORMAL_PEAK 0.39894228f /* 1 / sqrt(2 pi) */
