/* Random activations for the self-test. */
#include "ops/activation/activation.h"

void activation_sample(rng *r, void *description) {
    kiln_activation *d = description;
    *d = (kiln_activation){.size = sizeof *d, .op = KILN_ACTIVATION_FORWARD, .function = function_sample(r)};
    kiln_tensor out = walk_sample_strides(walk_sample_shape(r, 0), false, r);
    kiln_tensor in = random_one_in(r, 2) ? out : walk_sample_strides(out, true, r);
    if (random_one_in(r, 2)) {
        d->x = in, d->y = out;
        return;
    }
    d->op = KILN_ACTIVATION_BACKWARD;
    *(activation_slope_follows_y(d->function) && random_one_in(r, 2) ? &d->y : &d->x) = in;
    d->dy = random_one_in(r, 2) ? out : walk_sample_strides(out, true, r);
    d->dx = out;
}
