#include "support/notation.h"

#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

/* clang-format off */
#define KIND(x) _Generic(x, kiln_tensor: TENSOR_FIELD, u32: U32_FIELD, double: F64_FIELD, float: F32_FIELD, \
                         default: I64_FIELD)
#define F(name) {#name, offsetof(OF, name), sizeof((OF *)0)->name, KIND(((OF *)0)->name)}
#define FUNCTION F(function.mode), F(function.a), F(function.b), F(function.c)

#define OF kiln_conv
static const field conv[] = {F(x), F(w), F(y), F(stride), F(dilation), F(pad), F(pad_extra), F(output_pad), F(groups),
                             F(transposed), F(bias), F(residual), FUNCTION, {0}};
#undef OF
#define OF kiln_activation
static const field activation[] = {FUNCTION, F(x), F(y), F(dy), F(dx), {0}};
#undef OF
#define OF kiln_bias
static const field bias[] = {F(x), F(y), F(bias), {0}};
#undef OF
#define OF kiln_attention
static const field attention[] = {F(q), F(k), F(v), F(o), F(scale), F(softcap), F(window), F(causal), F(dropout),
                                  F(flags), F(mask), F(bias), F(sinks), F(query_lengths), F(key_lengths),
                                  F(block_table), F(lse), F(row_max), F(row_factor), F(d_o), F(dq), F(dk), F(dv),
                                  F(dbias), F(dsinks), {0}};
#undef OF
#define OF kiln_attention_merge
static const field merge[] = {F(part_o), F(part_lse), F(o), F(lse), {0}};
#undef OF
#define OF kiln_gqa
static const field gqa[] = {F(q), F(o), F(k), F(v), F(k_cache), F(v_cache), F(seqlens_k), F(scale), F(softcap),
                            F(window), F(bias), F(sinks), F(block_table), F(cos), F(sin), F(positions),
                            F(interleaved), {0}};
#undef OF
#define OF kiln_gqa_softmax
static const field gqa_softmax[] = {F(x), F(y), F(seqlens_k), F(window), F(chunked), {0}};
#undef OF
#define OF kiln_rnn
static const field rnn[] = {F(cell), F(gate_order), F(layout), F(layers), F(directions), F(bias), F(skip_input),
                            F(keep_padding), F(hidden), F(projection), F(steps), F(batch), F(dropout), F(x), F(y),
                            F(hx), F(cx), F(hy), F(cy), {0}};
#undef OF
#define OF kiln_batch_norm
static const field batch_norm[] = {F(x), F(y), F(dx), F(parameters), F(running_type), F(saved_type), FUNCTION, {0}};
#undef OF
#define OF kiln_pooling
static const field pooling[] = {F(mode), F(index_mode), F(x), F(y), F(indices), F(window), F(stride), F(dilation),
                                F(pad), F(pad_extra), F(round_up), {0}};
#undef OF
#define OF kiln_lrn
static const field lrn[] = {F(x), F(y), F(dx), F(mode), F(before), F(after), F(offset), F(weight), F(exponent), {0}};
#undef OF
#define OF kiln_ctc
static const field ctc[] = {F(input), F(gradient), F(blank), F(x), F(labels), F(loss), F(dx), {0}};
#undef OF
#define OF kiln_softmax
static const field softmax[] = {F(axes), F(log), F(x), F(y), F(dy), F(dx), {0}};
#undef OF
#define OF kiln_reduce
static const field reduce[] = {F(mode), F(skip_nan), F(x), F(y), F(indices), {0}};
#undef OF
#define OF kiln_arithmetic
static const field arithmetic[] = {F(a), F(b), F(y), {0}};
#undef OF
#define OF kiln_dropout
static const field dropout[] = {F(x), F(y), F(mask), {0}};

#define TABLE(name) {#name, name}
static const struct {
    const char *family;
    const field *fields;
} tables[] = {TABLE(conv), TABLE(activation), TABLE(bias), TABLE(attention), TABLE(merge), TABLE(gqa),
              TABLE(gqa_softmax), TABLE(rnn), TABLE(batch_norm), TABLE(pooling), TABLE(lrn), TABLE(ctc),
              TABLE(softmax), TABLE(reduce), TABLE(arithmetic), TABLE(dropout)};
/* clang-format on */

static _Noreturn void refuse(const char *word) {
    fprintf(stderr, "cannot make sense of \"%s\"\n", word);
    abort();
}

const field *fields_of(const family *f) {
    for (int i = 0; i < COUNT(tables); i++)
        if (!strcmp(tables[i].family, f->name)) return tables[i].fields;
    refuse(f->name);
}

static const field *field_named(const field *f, const char *name) {
    while (f->name && strcmp(f->name, name) != 0) f++;
    if (!f->name) refuse(name);
    return f;
}

/* Reads numbers between commas, and gives how many. */
static u32 read_numbers(char **at, i64 n, i64 *numbers, size_t capacity) {
    for (u32 count = 0; count < capacity; ++*at) {
        numbers[count++] = **at == 'N' ? (++*at, n) : strtoll(*at, at, 10);
        if (**at != ',') return count;
    }
    refuse(*at);
}

static kiln_tensor read_tensor(char *value, u32 type, i64 n) {
    char *at = strchr(value, '[');
    *at++ = 0;
    for (u32 t = KILN_F32; kiln_type_name(t); t++)
        if (!strcmp(kiln_type_name(t), value)) type = t, *value = 0;
    if (*value) refuse(value);
    i64 shape[KILN_MAX_RANK];
    u32 rank = read_numbers(&at, n, shape, KILN_MAX_RANK);
    kiln_tensor t = kiln_dense(type, rank, shape);
    if (!strncmp(at, "]/[", 3)) at += 3, read_numbers(&at, n, t.stride, rank);
    if (!strcmp(at, "]last")) return kiln_channels_last(t);
    if (strcmp(at, "]") != 0) refuse(at);
    return t;
}

static void set_field(description *d, const field *fields, char *word, u32 type, i64 n) {
    char *value = strchr(word, '=');
    if (!value) refuse(word);
    *value++ = 0;
    const field *f = field_named(fields, word);
    void *place = d->bytes + f->offset;
    switch (f->kind) {
    case I64_FIELD: read_numbers(&value, n, place, f->bytes / sizeof(i64)); break;
    case U32_FIELD: *(u32 *)place = (u32)strtoul(value, NULL, 10); break;
    case F64_FIELD: *(double *)place = strtod(value, NULL); break;
    case F32_FIELD: *(float *)place = strtof(value, NULL); break;
    case TENSOR_FIELD:
        *(kiln_tensor *)place = strchr(value, '[') ? read_tensor(value, type, n)
                                                   : *(kiln_tensor *)(d->bytes + field_named(fields, value)->offset);
    }
}

description line_describe(const problem_line *line, u32 type, i64 n) {
    problem_line copy = *line;
    char *rest, *name = strtok_r(copy.rest, ".", &rest);
    const family *const *f = families;
    while (*f && strcmp((*f)->name, name) != 0) f++;
    if (!*f) refuse(name);
    description d = {0};
    u32 head[2] = {(u32)(*f)->description_size, (*f)->first_op + (u32)strtoul(rest, &rest, 10)};
    memcpy(d.bytes, head, sizeof head);
    for (char *word; (word = strtok_r(NULL, " ", &rest));) set_field(&d, fields_of(*f), word, type, n);

    kiln_conv *c = (kiln_conv *)d.bytes;
    kiln_pooling *p = (kiln_pooling *)d.bytes;
    if (fields_of(*f) == conv && !c->y.type) kiln_conv_output(c, &c->y);
    if (fields_of(*f) == pooling && !p->y.type) kiln_pooling_output(p, &p->y);
    return d;
}

/* The operands that count grow in proportion to N. */
i64 line_rows_below(const problem_line *line, kiln_device *device, u32 type, i64 most) {
    enum { PROBE = 1 << 12 };
    description d = line_describe(line, type, PROBE);
    problem *p;
    if (problem_create(device, &d, &(kiln_plan_options){0}, &p)) refuse(kiln_last_error());
    i64 largest = 1;
    for (int i = 0; i < p->operand_count; i++) largest = max_of(largest, tensor_elements(&p->operands[i].tensor));
    free(p);
    return (most - 1) / ceil_div(largest, PROBE);
}

problem_line *lines_read(const char *file, int *count) {
    char buffer[sizeof(problem_line)];
    snprintf(buffer, sizeof buffer, "%s%s", strchr(file, '/') ? "" : TESTS_DIR "/data/", file);
    FILE *in = fopen(buffer, "r");
    if (!in) refuse(buffer);
    text lines = {0};
    while (fgets(buffer, sizeof buffer, in)) {
        problem_line line;
        if (*buffer != '#' && sscanf(buffer, "%47s %463[^\n]", line.name, line.rest) == 2)
            text_append(&lines, (const char *)&line, sizeof line);
    }
    fclose(in);
    *count = (int)(lines.length / sizeof(problem_line));
    return (problem_line *)lines.chars;
}
