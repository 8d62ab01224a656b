/* Setting and transforming i8 and i32, which an f32 cannot hold: one element, in double. */
#pragma once

/* y = constant + alpha a + beta y */
typedef struct {
    double constant, alpha, beta;
    double largest; /* of y's type */
} integer_formula;

ANYWHERE i32 integer_result(integer_formula f, double a, double y) {
    double value = rint(f.constant + f.alpha * a + f.beta * y), least = -f.largest - 1;
    return (i32)(value < least ? least : value > f.largest ? f.largest : value);
}
