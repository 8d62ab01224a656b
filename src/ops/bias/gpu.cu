/* The forward pass of a bias. */
#include "blocks/gpu/map.cuh"

DEVICE float map_formula(const float *, const float *inputs) { return inputs[0] + inputs[1]; }
