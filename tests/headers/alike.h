/* Compares kiln's own declarations with a vendor's, at compile time. */
#pragma once

#include <cstddef>
#include <type_traits>

template <typename ours, typename theirs> struct alike;

/* Types are alike if a call passes them in the same way, and what they point to has the same size. kiln's void * stands
 * for any handle or address, even one that the vendor makes a 64-bit integer. */
template <typename ours, typename theirs> constexpr bool are_alike() {
    using a = std::remove_cv_t<ours>;
    using b = std::remove_cv_t<theirs>;
    if constexpr (std::is_same_v<a, void *> || std::is_same_v<a, const void *>)
        return std::is_pointer_v<b> || std::is_same_v<b, unsigned long long>;
    else if constexpr (std::is_pointer_v<a> && std::is_pointer_v<b>)
        return are_alike<std::remove_pointer_t<a>, std::remove_pointer_t<b>>();
    else if constexpr (std::is_function_v<a> && std::is_function_v<b>) return alike<a, b>::value;
    else if constexpr (std::is_void_v<a> || std::is_void_v<b>) return std::is_void_v<a> && std::is_void_v<b>;
    else if constexpr (std::is_enum_v<b>) return std::is_integral_v<a> && sizeof(a) == sizeof(b);
    else if constexpr (std::is_class_v<a>) return std::is_class_v<b> && sizeof(a) == sizeof(b);
    else
        return std::is_arithmetic_v<a> && std::is_arithmetic_v<b> && sizeof(a) == sizeof(b) &&
               std::is_integral_v<a> == std::is_integral_v<b> && std::is_signed_v<a> == std::is_signed_v<b>;
}

template <typename our_result, typename... ours, typename their_result, typename... theirs>
struct alike<our_result(ours...), their_result(theirs...)> {
    static constexpr bool compare() {
        if constexpr (sizeof...(ours) != sizeof...(theirs)) return false;
        else return are_alike<our_result, their_result>() && (are_alike<ours, theirs>() && ...);
    }
    static constexpr bool value = compare();
};

static_assert(!are_alike<int(int), int(int, int)>() && !are_alike<int(int), int(long)>() &&
              !are_alike<int(int *), int(float *)>() && !are_alike<int(void *), int(int)>() &&
              !are_alike<int(void **), int(int *)>() && !are_alike<int(unsigned), int(int)>());

#define SAME_FUNCTION(name, ...) static_assert(are_alike<int(__VA_ARGS__), decltype(name)>(), #name);
#define SAME_RTC_FUNCTION(name, field)                                                                                 \
    static_assert(are_alike<decltype(rtc_functions::field), decltype(&name)>(), #name);
#define SAME_DRIVER_FUNCTION(name, field)                                                                              \
    static_assert(are_alike<decltype(driver_functions::field), decltype(&name)>(), #name);
#define SAME_VALUE(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs), #ours)
#define SAME_FIELD(our_type, ours, their_type, theirs)                                                                 \
    static_assert(offsetof(our_type, ours) == offsetof(their_type, theirs) &&                                          \
                      sizeof(our_type::ours) == sizeof(their_type::theirs),                                            \
                  #ours)
