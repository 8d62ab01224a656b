#include "record.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstring>

void check(kiln_status status) {
    if (!status) return;
    nb::gil_scoped_acquire gil;
    PyErr_SetString(status == KILN_BAD_ARGUMENT    ? PyExc_ValueError
                    : status == KILN_UNSUPPORTED   ? PyExc_NotImplementedError
                    : status == KILN_OUT_OF_MEMORY ? PyExc_MemoryError
                                                   : PyExc_RuntimeError,
                    kiln_last_error());
    throw nb::python_error();
}

const Field &Layout::find(nb::handle field_name) const {
    auto wanted = nb::cast<std::string_view>(field_name);
    auto field = std::find_if(fields.begin(), fields.end(), [&](const Field &f) { return f.name == wanted; });
    if (field == fields.end()) nb::raise_type_error("%s has no field %s", name, nb::str(field_name).c_str());
    return *field;
}

Record::Record(const Layout &layout, const nb::dict &values) : words((layout.size + 7) / 8) {
    char *bytes = reinterpret_cast<char *>(words.data());
    auto size = static_cast<uint32_t>(layout.size); // little-endian, so it serves a 64-bit size too
    std::memcpy(bytes, &size, sizeof size);
    for (auto [key, value] : values) {
        const Field &field = layout.find(key);
        try {
            if (!value.is_none()) field.store(bytes + field.offset, value, *this);
        } catch (const nb::cast_error &) {
            nb::raise_type_error("%s: %s cannot be %s", layout.name, nb::str(key).c_str(), nb::repr(value).c_str());
        }
    }
}

void assign(const kiln_packed *&place, nb::handle packed) { place = nb::cast<const Packed &>(packed).handle.get(); }

void assign(kiln_tensor &place, nb::handle type_shape_stride) {
    nb::object shape = type_shape_stride[1], stride = type_shape_stride[2];
    if (nb::len(shape) != nb::len(stride)) throw nb::cast_error();
    assign(place.type, type_shape_stride[0]);
    place.rank = static_cast<uint32_t>(nb::len(shape));
    if (place.rank > KILN_MAX_RANK) return; // kiln has a sentence for that
    assign(place.shape, shape);
    assign(place.stride, stride);
}

void assign(kiln_function &place, nb::handle mode_a_b_c) {
    assign(place.mode, mode_a_b_c[0]);
    assign(place.a, mode_a_b_c[1]);
    assign(place.b, mode_a_b_c[2]);
    assign(place.c, mode_a_b_c[3]);
}
