// Fills kiln's public structs from keyword arguments. The compiler supplies each field's place and type, so a family
// needs only its lists of names in families.cpp.
#pragma once

#include <kiln/kiln.h>
#include <nanobind/nanobind.h>

#include <forward_list>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace nb = nanobind;

// Raises the exception that goes with a failure, carrying kiln's sentence.
void check(kiln_status status);

struct Packed {
    std::shared_ptr<kiln_packed> handle;
};

struct Record;

struct Field {
    std::string_view name;
    size_t offset;
    void (*store)(void *place, nb::handle value, Record &record);
};

struct Layout {
    const char *name;
    size_t size;
    std::vector<Field> fields;

    const Field &find(nb::handle field_name) const;
};

struct Family {
    uint32_t first_op;
    Layout problem, args;
};

// A struct that starts with its size. Fields that are not named, or are None, stay zero.
struct Record {
    std::vector<uint64_t> words;
    std::forward_list<float> scalars; // what its pointers to host numbers point at

    Record(const Layout &layout, const nb::dict &values);
};

struct Problem {
    const Family *family;
    Record record;
};

struct Plan {
    std::shared_ptr<kiln_plan> handle;
    const Family *family;
};

const Family &family_of(uint32_t op);
// Adds the families' constants and helper functions.
void bind_families(nb::module_ &m);
void bind_arrays(nb::module_ &m);
void bind_calls(nb::module_ &m);

template <class T> std::enable_if_t<std::is_arithmetic_v<T>> assign(T &place, nb::handle value) {
    place = nb::cast<T>(value);
}

template <class T> void assign(T *&place, nb::handle address) {
    place = reinterpret_cast<T *>(nb::cast<uintptr_t>(address));
}

void assign(const kiln_packed *&place, nb::handle packed);
void assign(kiln_tensor &place, nb::handle type_shape_stride);
void assign(kiln_function &place, nb::handle mode_a_b_c);

template <class T, size_t N> void assign(T (&place)[N], nb::handle values) {
    size_t count = nb::len(values);
    if (count > N) throw nb::value_error(("got " + std::to_string(count) + " values for " + std::to_string(N)).c_str());
    for (size_t i = 0; i < count; i++)
        if (nb::object value = values[i]; !value.is_none()) assign(place[i], value);
}

template <class T> void store_value(void *place, nb::handle value, Record &) {
    assign(*static_cast<T *>(place), value);
}

inline void store_scalar(void *place, nb::handle value, Record &record) {
    *static_cast<const float **>(place) = &record.scalars.emplace_front(nb::cast<float>(value));
}

// Inside LAYOUT: a FIELD takes a number, an address, a tuple or a sequence of those, as its type asks. A SCALAR is a
// pointer to a float on the host, and takes the number itself.
#define FIELD(name) (Field{#name, offsetof(Struct, name), store_value<decltype(Struct::name)>})
#define SCALAR(name) (Field{#name, offsetof(Struct, name), store_scalar})
#define LAYOUT(type, ...)                                                                                              \
    [] {                                                                                                               \
        using Struct = type;                                                                                           \
        return Layout{#type, sizeof(Struct), {__VA_ARGS__}};                                                           \
    }()
#define CONSTANT(name) m.attr(#name) = static_cast<uint64_t>(KILN_##name)
