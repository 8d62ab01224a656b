/* An activation's parameters as a kernel takes them. Its mode is a constant. */
#pragma once

typedef struct {
    float a, b, c;
    float cutoff; /* of KILN_POWER */
} function_args;
