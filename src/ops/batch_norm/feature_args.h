/* What both the host and kernels know of the features in one call. */
#pragma once

/* The operands. The first three and the scale make up the walk. OUT is y or dx. */
enum {
    NORM_X,
    NORM_OUT,
    NORM_DY,
    NORM_SCALE,
    NORM_BIAS,
    NORM_RUNNING_MEAN,
    NORM_RUNNING_VARIANCE,
    NORM_SAVED_MEAN,
    NORM_SAVED_INVERSE,
    NORM_DSCALE,
    NORM_DBIAS,
    NORM_OPERANDS
};

typedef struct {
    void *data[NORM_OPERANDS];
    double terms; /* in each feature */
    double epsilon, momentum;
    float alpha, beta, parameter_alpha, parameter_beta;
    float low, high; /* every function that is allowed is a clamp */
    u32 parameter_type, running_type, saved_type;
    u32 inference;
} norm_call;

/* With c = x - mean and g = dy f'(z):   z = gain c + shift,   dx = gain g + slope c + offset. */
typedef struct {
    float mean, gain, shift, slope, offset;
    float mean_rest; /* what rounding took from the mean; shift and offset make up for it */
    float inverse;   /* r */
} feature;

/* Over a feature: the sums of x and x^2, or of g and g x. In double they bear the cancellation that follows. */
typedef struct {
    double first, second;
} feature_sums;
