/* Multi-head attention: its descriptor, and its Find 2.0 problem.
 *
 * The mask and the optional arguments are known only when a solution runs. So a search takes whatever is described and
 * no mask, and each run describes the problem anew from what it brings. */
#include "find/find.h"

#include <math.h>
#include <string.h>

typedef struct {
    float scale;
} mha;

static const object_kind mha_kind = {"an MHA descriptor", sizeof(mha)};

/* ---- The arguments ---- */

enum { FORWARD = 1, BACKWARD = 2, BOTH = FORWARD | BACKWARD };
enum { FIRST_ID = miopenTensorMhaK, LAST_ID = miopenTensorMhaBias };

typedef struct {
    const char *name;
    size_t pointer;       /* where it goes in a kiln_attention_args */
    int passes, required; /* the passes that use it, and those that cannot do without */
    size_t description;   /* of a tensor: where it goes in a kiln_attention */
    uint64_t flag;        /* of a number: the kiln_attention_flags that it calls for */
} argument;

#define ARGUMENT(id, field, ...)                                                                                       \
    [miopenTensorMha##id] = {"miopenTensorMha" #id, offsetof(kiln_attention_args, field), __VA_ARGS__}
#define TENSOR(id, field, passes, required) ARGUMENT(id, field, passes, required, offsetof(kiln_attention, field))
#define SCALING(id, field, passes) ARGUMENT(id, field, passes, .flag = KILN_ATTENTION_SCALED)

static const argument ARGUMENTS[] = {
    TENSOR(K, k, BOTH, BOTH),
    TENSOR(Q, q, BOTH, BOTH),
    TENSOR(V, v, BOTH, BOTH),
    TENSOR(O, o, BOTH, BOTH),
    TENSOR(M, row_max, BOTH, BACKWARD),
    TENSOR(ZInv, row_factor, BOTH, BACKWARD),
    TENSOR(Bias, bias, BOTH, 0),
    TENSOR(DO, d_o, BACKWARD, BACKWARD),
    TENSOR(DQ, dq, BACKWARD, BACKWARD),
    TENSOR(DK, dk, BACKWARD, BACKWARD),
    TENSOR(DV, dv, BACKWARD, BACKWARD),
    ARGUMENT(DropoutProbability, dropout, BOTH, .flag = KILN_ATTENTION_DEVICE_DROPOUT),
    ARGUMENT(DropoutSeed, seed, BOTH),
    ARGUMENT(DropoutOffset, offset, BOTH),
    SCALING(DescaleK, descale_k, BOTH),
    SCALING(DescaleQ, descale_q, BOTH),
    SCALING(DescaleV, descale_v, BOTH),
    SCALING(DescaleS, descale_s, BOTH),
    SCALING(ScaleS, scale_s, BOTH),
    SCALING(ScaleO, scale_o, FORWARD),
    SCALING(AmaxO, amax_o, FORWARD),
    SCALING(AmaxS, amax_s, FORWARD),
    SCALING(DescaleO, descale_o, BACKWARD),
    SCALING(DescaleDO, descale_do, BACKWARD),
    SCALING(DescaleDS, descale_ds, BACKWARD),
    SCALING(ScaleDS, scale_ds, BACKWARD),
    SCALING(ScaleDQ, scale_dq, BACKWARD),
    SCALING(ScaleDK, scale_dk, BACKWARD),
    SCALING(ScaleDV, scale_dv, BACKWARD),
    SCALING(AmaxDQ, amax_dq, BACKWARD),
    SCALING(AmaxDK, amax_dk, BACKWARD),
    SCALING(AmaxDV, amax_dv, BACKWARD),
    SCALING(AmaxDS, amax_ds, BACKWARD),
};

static int pass_of(const find_problem *p) { return p->direction == miopenProblemDirectionForward ? FORWARD : BACKWARD; }

/* No other operator takes FP8, so the shared translation is shown int8, which has the same size. */
static miopenStatus_t describe_tensor(const find_problem *p, int id, kiln_tensor *out) {
    const char *name = ARGUMENTS[id].name;
    tensor t = p->tensors[id];
    if (!t.rank) return failure(miopenStatusInvalidValue, "the problem has no descriptor for %s", name);
    if (t.type == miopenInt8 || t.type == miopenInt32)
        return failure(miopenStatusNotImplemented, "%s holds integers, which attention does not take", name);
    kiln_type fp8 = t.type == miopenFloat8_fnuz    ? KILN_F8_E4M3_FNUZ
                    : t.type == miopenBFloat8_fnuz ? KILN_F8_E5M2_FNUZ
                                                   : 0;
    if (fp8) t.type = miopenInt8;
    if ((id == miopenTensorMhaM || id == miopenTensorMhaZInv) && t.rank == 4 && t.length[3] == 1) t.rank = 3;
    TRY(tensor_to_native(&t, name, out));
    if (fp8) out->type = fp8;
    return miopenStatusSuccess;
}

static miopenStatus_t describe_argument(const find_problem *p, int id, kiln_attention *d) {
    const argument *a = &ARGUMENTS[id];
    if (a->description) return describe_tensor(p, id, (kiln_tensor *)((char *)d + a->description));
    if (a->flag && p->tensors[id].rank && p->tensors[id].type != miopenFloat)
        return bad_parameter("%s must be a miopenFloat", a->name);
    d->flags |= a->flag;
    return miopenStatusSuccess;
}

/* ---- The problem ---- */

static float scale_of(const find_problem *p) {
    mha m;
    memcpy(&m, p->settings, sizeof m);
    return m.scale;
}

static miopenStatus_t check_scale(float scale) {
    return isfinite(scale) ? miopenStatusSuccess : bad_parameter("the scale is %g, but must be finite", scale);
}

static miopenStatus_t check(const find_problem *p) {
    TRY(check_range(p->direction, miopenProblemDirectionForward, miopenProblemDirectionBackward, "direction"));
    return check_scale(scale_of(p));
}

static kiln_attention bare_description(const find_problem *p) {
    return (kiln_attention){.size = sizeof(kiln_attention),
                            .op = pass_of(p) == FORWARD ? KILN_ATTENTION_FORWARD : KILN_ATTENTION_BACKWARD,
                            .scale = scale_of(p),
                            .flags = KILN_ATTENTION_SCALE_AS_GIVEN};
}

/* Small enough to lack the mark of a convolution's ids, and never 0. */
static uint64_t solver_id(const kiln_choice *choice) { return (choice_solver_hash(choice) >> 12) + 1; }

static miopenStatus_t find(context *h, const find_problem *p, bool exhaustive, uint64_t workspace_limit, choices *out) {
    kiln_attention d = bare_description(p);
    for (int id = 0; id < TENSOR_IDS; id++) {
        bool described = p->tensors[id].rank;
        if (id < FIRST_ID || id > LAST_ID) {
            if (described) return failure(miopenStatusInvalidValue, "attention has no tensor with id %d", id);
        } else if ((described ? ARGUMENTS[id].passes : ARGUMENTS[id].required) & pass_of(p))
            TRY(describe_argument(p, id, &d));
    }
    TRY(search(h, &(job){.problem = &d}, exhaustive ? SEARCH_AFRESH : SEARCH_ESTIMATE, workspace_limit, out));
    choices_keep_first(out, solver_id);
    return miopenStatusSuccess;
}

static miopenStatus_t read_mask(const run_arguments *arguments, kiln_attention *d) {
    const void *given = optional_buffer(arguments, miopenTensorMhaMask);
    int32_t mask = miopenMhaMaskNone;
    if (given) memcpy(&mask, given, sizeof mask);
    d->causal = mask == miopenMhaMaskCausal ? KILN_CAUSAL_FIRST : KILN_NOT_CAUSAL;
    return check_range(mask, miopenMhaMaskNone, miopenMhaMaskCausal, "the mask");
}

static miopenStatus_t run(context *h, const find_solution *s, const run_arguments *arguments) {
    const find_problem *p = &s->problem;
    kiln_attention d = bare_description(p);
    kiln_attention_args args = {
        .size = sizeof args, .workspace = arguments->workspace, .workspace_bytes = arguments->workspace_bytes};
    TRY(read_mask(arguments, &d));
    for (int id = FIRST_ID; id <= LAST_ID; id++) {
        const argument *a = &ARGUMENTS[id];
        void *buffer = a->passes & pass_of(p) ? optional_buffer(arguments, id) : NULL;
        if (a->required & pass_of(p)) TRY(argument_buffer(arguments, id, a->name, &buffer));
        else if (!buffer) continue;
        TRY(describe_argument(p, id, &d));
        memcpy((char *)&args + a->pointer, &buffer, sizeof buffer);
    }
    job j = {.problem = &d,
             .preferred = &s->choice,
             .addresses = ADDRESSES(args.q, args.k, args.v, args.o, args.d_o, args.dq, args.dk, args.dv)};
    return job_run(h, &j, &args);
}

const problem_type mha_problem_type = {.code = 2, .check = check, .search = find, .run = run, .solver_id = solver_id};

/* ---- MIOpen's calls ---- */

miopenStatus_t miopenCreateMhaDescriptor(miopenMhaDescriptor_t *mhaDesc) {
    return object_create(&mha_kind, &(mha){.scale = 1}, mhaDesc);
}

miopenStatus_t miopenSetMhaDescriptor(miopenMhaDescriptor_t mhaDesc, float scale) {
    OPEN(mha, m, mhaDesc);
    TRY(check_scale(scale));
    m->scale = scale;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetMhaDescriptor(miopenMhaDescriptor_t mhaDesc, float *scale) {
    OPEN(mha, m, mhaDesc);
    REQUIRE(scale);
    *scale = m->scale;
    return miopenStatusSuccess;
}

miopenStatus_t miopenCreateMhaProblem(miopenProblem_t *problem, miopenMhaDescriptor_t operatorDesc,
                                      miopenProblemDirection_t direction) {
    OPEN(mha, m, operatorDesc);
    return problem_create(&mha_problem_type, direction, m, sizeof *m, problem);
}
