/* Every function of abi.def refuses a bad object in every place that takes one.
 *
 * Calls are put together from the text of each signature. That works because the calling conventions of x86-64 and
 * AArch64 give each integer and pointer one 64-bit slot, in order, and floating-point values others. */
#include "support.h"

enum { MOST_SLOTS = 32, BUFFER_WORDS = 64 };

typedef struct {
    uintptr_t slot[MOST_SLOTS];
    bool is_object[MOST_SLOTS];
} arguments;

static const struct {
    const char *name, *signature;
    void (*address)(void);
} functions[] = {
#define FUNCTION(name, type) {#name, #type, (void (*)(void))(name)},
#define TYPE(name, type)
#define ENUM(name)
#define VALUE(name, value)
#define FIELD(name, field, type, offset)
#define SIZE(name, bytes)
#include "abi.def"
};

static struct {
    const char *type;
    uintptr_t token;
} objects[24];
static int object_count;

/* Gives the place for the token. */
static void *keep(const char *type) {
    objects[object_count].type = type;
    return &objects[object_count++].token;
}

static uintptr_t token_of(const char *type, size_t length) {
    for (int i = 0; i < object_count; i++)
        if (strlen(objects[i].type) == length && !strncmp(objects[i].type, type, length)) return objects[i].token;
    return 0;
}

#define MAKE(name) assert_success(miopenCreate##name(keep("miopen" #name "_t")))
#define KEPT(type) ((type)token_of(#type, strlen(#type)))

static void make_one_of_each(void) {
    memcpy(keep("miopenHandle_t"), (void *)&handle, sizeof(uintptr_t));
    MAKE(TensorDescriptor);
    MAKE(SeqTensorDescriptor);
    MAKE(ConvolutionDescriptor);
    MAKE(PoolingDescriptor);
    MAKE(LRNDescriptor);
    MAKE(ActivationDescriptor);
    MAKE(RNNDescriptor);
    MAKE(CTCLossDescriptor);
    MAKE(DropoutDescriptor);
    MAKE(ReduceTensorDescriptor);
    MAKE(MhaDescriptor);
    MAKE(SoftmaxDescriptor);
    MAKE(OperatorArgs);
    MAKE(FindOptions);
    miopenTensorDescriptor_t t = KEPT(miopenTensorDescriptor_t);
    assert_success(miopenSet4dTensorDescriptor(t, miopenFloat, 1, 1, 1, 1));
    assert_success(miopenSet2dPoolingDescriptor(KEPT(miopenPoolingDescriptor_t), miopenPoolingMax, 1, 1, 0, 0, 1, 1));
    assert_success(
        miopenSetRNNDescriptor(KEPT(miopenRNNDescriptor_t), 1, 2, 0, 0, miopenLSTM, miopenRNNwithBias, 0, miopenFloat));
    assert_success(miopenSetRNNDataSeqTensorDescriptor(KEPT(miopenSeqTensorDescriptor_t), miopenFloat, 1, 1, 1, 1,
                                                       &(int){1}, NULL));
    assert_success(miopenCreateFusionPlan(keep("miopenFusionPlanDescriptor_t"), miopenVerticalFusion, t));
    assert_success(
        miopenCreateOpBiasForward(KEPT(miopenFusionPlanDescriptor_t), keep("miopenFusionOpDescriptor_t"), t));
    assert_success(miopenCreateConvProblem(keep("miopenProblem_t"), KEPT(miopenConvolutionDescriptor_t), 0));
    assert_success(miopenSetConvolutionFindMode(KEPT(miopenConvolutionDescriptor_t), miopenConvolutionFindModeFast));
    for (int id = miopenTensorConvolutionX; id <= miopenTensorConvolutionY; id++)
        assert_success(miopenSetProblemTensorDescriptor(KEPT(miopenProblem_t), id, t));
    assert_success(miopenFindSolutions(handle, KEPT(miopenProblem_t), NULL, keep("miopenSolution_t"), NULL, 1));
}

/* Objects are good ones, numbers other than sizes are 1, and pointers lead to ones or to good tensor descriptors. */
static arguments arguments_for(const char *signature, size_t size) {
    static int ones[BUFFER_WORDS];
    static uintptr_t tensors[BUFFER_WORDS];
    for (int i = 0; i < BUFFER_WORDS; i++) ones[i] = 1, tensors[i] = (uintptr_t)KEPT(miopenTensorDescriptor_t);
    arguments a = {0};
    int count = 0;
    for (const char *type = strchr(signature, '('); *type != ')'; type += strcspn(type, ",)")) {
        type += strspn(type, "(, ");
        size_t length = strcspn(type, ",)");
        bool pointer = type[length - 1] == '*';
        if (!pointer && (!strncmp(type, "float", length) || !strncmp(type, "double", length))) continue;
        uintptr_t token = token_of(type, length);
        bool to_tensors = memmem(type, length, "miopenTensorDescriptor_t*", strlen("miopenTensorDescriptor_t*"));
        a.is_object[count] = token;
        if (token) a.slot[count++] = token;
        else if (pointer) a.slot[count++] = to_tensors ? (uintptr_t)tensors : (uintptr_t)ones;
        else a.slot[count++] = strncmp(type, "size_t", length) ? 1 : size;
    }
    return a;
}

#define FOUR_SLOTS(i) s[i], s[(i) + 1], s[(i) + 2], s[(i) + 3]
#define SIXTEEN_SLOTS(i) FOUR_SLOTS(i), FOUR_SLOTS((i) + 4), FOUR_SLOTS((i) + 8), FOUR_SLOTS((i) + 12)

static miopenStatus_t call(void (*address)(void), const uintptr_t *s) {
    return ((miopenStatus_t(*)(uintptr_t, ...))address)(SIXTEEN_SLOTS(0), SIXTEEN_SLOTS(16), 1.0, 1.0, 1.0);
}

/* Another argument may be what a call refuses, so each is tried with a weight buffer that is too short and without. */
static void check_place(int function, int place, uintptr_t bad) {
    miopenStatus_t statuses[2];
    for (int roomy = 0; roomy < 2; roomy++) {
        assert_success(
            miopenSet4dTensorDescriptor(KEPT(miopenTensorDescriptor_t), miopenFloat, 1, roomy ? 64 : 1, 1, 1));
        arguments a = arguments_for(functions[function].signature, roomy ? 4096 : 1);
        a.slot[place] = bad;
        statuses[roomy] = call(functions[function].address, a.slot);
    }
    if (!statuses[0] || !statuses[1] || (statuses[0] != miopenStatusBadParm && statuses[1] != miopenStatusBadParm))
        fail_msg("%s gave %d and %d for a bad object in slot %d", functions[function].name, statuses[0], statuses[1],
                 place);
}

static void dead_and_wrong_kind_objects_give_bad_parm(void **state) {
    (void)state;
    make_one_of_each();
    miopenTensorDescriptor_t dead;
    assert_success(miopenCreateTensorDescriptor(&dead));
    assert_success(miopenDestroyTensorDescriptor(dead));
    setenv("MIOPEN_LOG_LEVEL", "1", 1);
    int places = 0;
    for (int f = 0; f < LENGTH(functions); f++) {
        arguments a = arguments_for(functions[f].signature, 1);
        for (int place = 0; place < MOST_SLOTS; place++) {
            if (!a.is_object[place]) continue;
            check_place(f, place, (uintptr_t)dead);
            check_place(f, place, objects[a.slot[place] == objects[0].token].token);
            places++;
        }
    }
    assert_true(places > 2 * LENGTH(functions));
}

static void nothing_but_null_is_refused_or_harmless(void **state) {
    (void)state;
    setenv("MIOPEN_LOG_LEVEL", "1", 1);
    for (int f = 0; f < LENGTH(functions); f++) {
        const char *name = functions[f].name;
        if (!strcmp(name, "miopenGetErrorString")) continue;
        miopenStatus_t status = call(functions[f].address, (uintptr_t[MOST_SLOTS]){0});
        bool harmless = strstr(name, "Destroy") || !strcmp(name, "miopenGetVersion");
        if (status != (harmless ? miopenStatusSuccess : miopenStatusBadParm)) fail_msg("%s gave %d", name, status);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(dead_and_wrong_kind_objects_give_bad_parm),
                                       TEST(nothing_but_null_is_refused_or_harmless)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
