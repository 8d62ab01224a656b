#include "script.h"

#include "buffers.h"
#include "fuzz.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <kiln/kiln.h>
#include <miopen/miopen.h>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

namespace {

enum { ARRAY_LENGTH = 300, SHARED_BUFFERS = 16 };

const char *at, *end;
int buffers_used;
uint64_t solution_id; /* the latest that a call listed */

char next() { return at < end ? *at++ : '.'; }

int64_t number(char c) { return c == '.' ? 1 : edge_number((uint8_t)(c >= '0' && c <= '~' ? c - '0' : c)); }

template <class T> std::vector<T *> made;

void *buffer(char c) {
    if (c == '-') return nullptr;
    if (c == '0') return buffer_at(0);
    if (c >= 'a' && c < 'a' + SHARED_BUFFERS) return buffer_at(c - 'a');
    return (char *)buffer_at(SHARED_BUFFERS + buffers_used++ % (BUFFERS - SHARED_BUFFERS)) + (c == 'u');
}

template <class T> constexpr bool is_object(decltype(sizeof(T))) { return false; }
template <class T> constexpr bool is_object(...) { return std::is_class_v<T>; } /* they are never defined */

template <class T> T draw() {
    static const double reals[] = {0, 1, 2, 0.5, 1e-5, -1, 1e30, 1e300, INFINITY, NAN};
    using Target = std::remove_cv_t<std::remove_pointer_t<T>>;
    char c = next();
    if constexpr (std::is_floating_point_v<T>) return (T)reals[(uint8_t)number(c) % 10];
    else if constexpr (std::is_same_v<T, size_t>) /* sizes of buffers must be true */
        return c == '#' ? solution_id : c == '.' ? BUFFER_BYTES - 1 : (uint64_t)number(c) % BUFFER_BYTES;
    else if constexpr (std::is_same_v<T, miopenTensorArgument_t>)
        return {(miopenTensorArgumentId_t)number(c), nullptr, draw<void *>()};
    else if constexpr (std::is_class_v<T>) return {};
    else if constexpr (!std::is_pointer_v<T>) return (T)number(c);
    else if constexpr (std::is_function_v<Target>) return nullptr;
    else if constexpr (is_object<Target>(0))
        return c == '-' || made<Target>.empty() ? nullptr
                                                : made<Target>[c == '.' ? 0 : number(c) % made<Target>.size()];
    else return (T)buffer(c);
}

/* Holds one argument during a call. */
template <class T, class = void> struct Argument {
    T value = draw<T>();
    T get() { return value; }
};

template <class T>
constexpr bool is_element =
    !std::is_void_v<T> && !std::is_same_v<T, char> && !std::is_function_v<T> && !is_object<T>(0);

/* An array, or a place for results. Objects that the call leaves there can be named by later lines. */
template <class T> struct Argument<T *, std::enable_if_t<is_element<std::remove_cv_t<T>>>> {
    using Element = std::remove_cv_t<T>;
    Element items[ARRAY_LENGTH] = {}, before[ARRAY_LENGTH];
    bool null = at < end && *at == '!';

    Argument() {
        if constexpr (std::is_same_v<T, const int>) std::fill_n(items, ARRAY_LENGTH, -1); /* ends any list */
        for (int i = 0; at < end && *at != ',' && i < 10; i++)
            if constexpr (std::is_same_v<Element, size_t>) items[i] = number(next());
            else items[i] = draw<Element>();
        next();
        memcpy(before, items, sizeof items);
    }
    ~Argument() {
        if constexpr (std::is_same_v<T, miopenConvSolution_t>) solution_id = items[0].solution_id;
        if constexpr (std::is_pointer_v<T> && is_object<std::remove_pointer_t<Element>>(0))
            for (int i = 0; i < ARRAY_LENGTH; i++)
                if (items[i] != before[i]) made<std::remove_pointer_t<Element>>.push_back(items[i]);
    }
    T *get() { return null ? nullptr : items; }
};

/* Draws the arguments from the first to the last, and then calls. */
template <class R, class... A, class... Drawn> R call(R (*function)(A...), Drawn... drawn) {
    if constexpr (sizeof...(Drawn) == sizeof...(A)) return function(drawn...);
    else {
        Argument<std::tuple_element_t<sizeof...(Drawn), std::tuple<A...>>> argument;
        return call(function, drawn..., argument.get());
    }
}

bool succeeded(miopenStatus_t status) {
    expect(status <= miopenStatusVersionMismatch && status != miopenStatusInternalError);
    return !status;
}
bool succeeded(const char *text) { return *text; }

const struct {
    std::string_view name;
    bool (*run)();
} functions[] = {
#define FUNCTION(name, type) {&#name[sizeof "miopen" - 1], [] { return succeeded(call(name)); }},
#define TYPE(...)
#define ENUM(...)
#define VALUE(...)
#define FIELD(...)
#define SIZE(...)
#include "miopen/abi.def"
};

template <class... T> void destroy_all(miopenStatus_t (*...destroy)(T *)) {
    ((std::for_each(made<T>.begin(), made<T>.end(), destroy), made<T>.clear()), ...);
}

} // namespace

bool script_call(const char *line, size_t length) {
    end = line + length;
    std::string_view name(line, std::find(line, end, ' ') - line);
    at = line + std::min(name.size() + 1, length);
    for (const auto &f : functions)
        if (name == f.name) return f.run();
    return functions[std::hash<std::string_view>()(name) % std::size(functions)].run();
}

void script_reset(void) {
    static const std::vector<float> ones(BUFFER_BYTES / 16 / sizeof(float), 1);
    for (int i = 1; i < BUFFERS; i++) memcpy(buffer_at(i), ones.data(), BUFFER_BYTES / 16);
    memset(buffer_at(0), 0, BUFFER_BYTES / 16);
    buffers_used = 0, solution_id = 0;
    destroy_all(miopenDestroy, miopenDestroyTensorDescriptor, miopenDestroySeqTensorDescriptor,
                miopenDestroyConvolutionDescriptor, miopenDestroyPoolingDescriptor, miopenDestroyLRNDescriptor,
                miopenDestroyActivationDescriptor, miopenDestroyFusionPlan, miopenDestroyOperatorArgs,
                miopenDestroyRNNDescriptor, miopenDestroyCTCLossDescriptor, miopenDestroyDropoutDescriptor,
                miopenDestroyReduceTensorDescriptor, miopenDestroyProblem, miopenDestroyFindOptions,
                miopenDestroySolution);
    made<miopenFusionOpDescriptor>.clear(), made<miopenMhaDescriptor>.clear(), made<miopenSoftmaxDescriptor>.clear();
}
