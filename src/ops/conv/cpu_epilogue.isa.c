/* The epilogue, as passes over a buffer of sums that is still in the cache. A plain call makes only the last one. */
#include "ops/conv/cpu_epilogue.h"

#include "blocks/cpu/function.h"

typedef enum { LOAD, ADD, STORE } transfer;

/* Between `buffer`, which is laid out like the sums, and their block of a tensor. */
static void exchange(const sum_block *s, float *buffer, transfer how, const tensor_view *v, const call *c,
                     float scale) {
    for (i64 index = 0; index < (s->apart ? s->apart->phase_count : 1); index++) {
        box b = box_of(v, &s->block, s->stride);
        float *values = buffer;
        if (s->apart) {
            const layout *l = s->apart->layout;
            const tile_phase *phase = &s->apart->phases[index];
            values += index * l->phase_floats;
            for (int i = 0; i < PLACE_AXES; i++) {
                b.offset += phase->start[i] * v->stride[i];
                b.axis[i].size = phase->size[i];
                b.axis[i].tensor *= phase->size[i] > 1 ? l->g.rule[i].down : 0;
            }
        }
        if (b.type == KILN_I32) b.type = KILN_F32; /* which keeps the bits */
        if (how == LOAD) FN(box_load)(values, c->data[v->operand], &b);
        else if (how == ADD) FN(box_add)(values, c->data[v->operand], &b, scale);
        else FN(box_store)(values, c->data[v->operand], &b);
    }
}

static void blend_integers(const call *c, const sum_block *s) {
    if (c->alpha == 1 && c->beta == 0) return;
    if (c->beta != 0) exchange(s, s->spare, LOAD, s->output, c, 1);
    for (i64 i = 0; i < s->count; i++) {
        double old = c->beta != 0 ? c->beta * (double)(i32)f32_bits(s->spare[i]) : 0;
        number_store(KILN_I32, s->values, i, c->alpha * (double)(i32)f32_bits(s->values[i]) + old);
    }
}

static void blend_reals(const conv_problem *p, const call *c, const sum_block *s) {
    u32 type = p->type == KILN_I8 ? KILN_I32 : KILN_F32;
    if (c->alpha != 1 || type == KILN_I32)
        for (i64 i = 0; i < s->count; i += LANES) vec_store(s->values + i, c->alpha * vec_load_as(type, s->values, i));
    if (c->beta != 0) exchange(s, s->values, ADD, s->output, c, c->beta);
    if (p->bias_type) {
        tensor_view bias = view_like(s->output, CONV_BIAS, &(conv_strides){.channel = p->bias_stride});
        bias.type = p->bias_type;
        exchange(s, s->values, ADD, &bias, c, 1);
    }
    if (p->has_residual) {
        tensor_view residual = view_like(s->output, CONV_RESIDUAL, &p->residual);
        exchange(s, s->values, ADD, &residual, c, c->gamma);
    }
    if (p->function.mode) FN(function_apply)(&p->function, p->output_type, s->values, s->count);
}

static void finish(const conv_problem *p, const call *c, const sum_block *s) {
    if (p->output_type == KILN_I32) blend_integers(c, s);
    else blend_reals(p, c, s);
    exchange(s, s->values, STORE, s->output, c, 1);
}

static void add_integers(float *totals, const float *parts, i64 count, bool first) {
    for (i64 i = 0; i < count; i += LANES) {
        uvec part = (uvec) __builtin_convertvector(vec_load(parts + i), ivec);
        vec_store(totals + i, (vec)(first ? part : part + (uvec)vec_load(totals + i)));
    }
}

const epilogue_kernels FN(conv_epilogue) = {finish, add_integers};
