/* The backward pass of an average over blocks: dy, repeated. The division is in alpha. */
#include "blocks/gpu/map.cuh"

DEVICE float map_formula(const float *, const float *inputs) { return inputs[0]; }
