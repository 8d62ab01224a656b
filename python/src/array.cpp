// Other libraries' arrays, and new ones for them, by way of DLPack.
#include "device.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>

using namespace nb::literals;

namespace {

using Code = nb::dlpack::dtype_code;

struct Type {
    kiln_type ours;
    Code code;
    uint8_t bits;

    nb::dlpack::dtype theirs() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

constexpr Type types[] = {
    {KILN_F32, Code::Float, 32},
    {KILN_F16, Code::Float, 16},
    {KILN_BF16, Code::Bfloat, 16},
    {KILN_F64, Code::Float, 64},
    {KILN_I8, Code::Int, 8},
    {KILN_I32, Code::Int, 32},
    {KILN_I64, Code::Int, 64},
    {KILN_U8, Code::UInt, 8},
    {KILN_U16, Code::UInt, 16},
    {KILN_BOOL, Code::Bool, 8},
    {KILN_F8_E4M3, Code::Float8_E4M3FN, 8},
    {KILN_F8_E5M2, Code::Float8_E5M2, 8},
    {KILN_F8_E4M3_FNUZ, Code::Float8_E4M3FNUZ, 8},
    {KILN_F8_E5M2_FNUZ, Code::Float8_E5M2FNUZ, 8},
};

nb::tuple tuple_of(const int64_t *numbers, size_t count) {
    nb::list list;
    for (size_t i = 0; i < count; i++) list.append(numbers[i]);
    return nb::tuple(list);
}

struct View {
    nb::ndarray<nb::ro> array;
    nb::tuple form;
    std::string device;

    View(const char *name, nb::handle object, bool written) {
        if (!nb::try_cast(object, array, false))
            nb::raise_type_error("%s is a %s that gives no DLPack array", name, nb::inst_name(object).c_str());
        if (nb::ndarray<> writable; written && !nb::try_cast(object, writable, false))
            throw nb::value_error((std::string(name) + " is read-only").c_str());
        auto type = std::find_if(types, std::end(types), [&](Type t) { return t.theirs() == array.dtype(); });
        if (type == std::end(types))
            nb::raise_type_error("%s has the type %s, which kiln lacks", name,
                                 nb::str(nb::getattr(object, "dtype", nb::none())).c_str());
        form = nb::make_tuple(static_cast<uint32_t>(type->ours), tuple_of(array.shape_ptr(), array.ndim()),
                              tuple_of(array.stride_ptr(), array.ndim()));
        switch (array.device_type()) {
        case nb::device::cpu::value:
        case nb::device::rocm_host::value:
        case nb::device::cuda_host::value: device = "cpu"; break;
        case nb::device::cuda::value:
        case nb::device::cuda_managed::value: device = "cuda:" + std::to_string(array.device_id()); break;
        case nb::device::rocm::value: device = "hip:" + std::to_string(array.device_id()); break;
        default:
            nb::raise_type_error("%s is on a device of DLPack's kind %d, which kiln lacks", name, array.device_type());
        }
    }
};

nb::ndarray<nb::array_api> allocate(const Device &device, nb::handle form) {
    kiln_tensor tensor = {};
    assign(tensor, form);
    if (tensor.rank > KILN_MAX_RANK) throw nb::value_error("the result would have more axes than kiln takes");
    void *data;
    check(kiln_alloc(device.handle.get(), std::max<size_t>(kiln_tensor_bytes(&tensor), 1), &data));
    using Owner = std::shared_ptr<void>;
    nb::capsule owner(new Owner(data, [keep = device.handle](void *memory) { kiln_free(keep.get(), memory); }),
                      [](void *held) noexcept { delete static_cast<Owner *>(held); });

    std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.rank);
    auto type = std::find_if(types, std::end(types), [&](Type t) { return t.ours == tensor.type; });
    std::string name = device.info.name;
    bool on_host = name == "cpu";
    int gpu_kind = name.rfind("hip", 0) == 0 ? nb::device::rocm::value : nb::device::cuda::value;
    return {data,
            shape.size(),
            shape.data(),
            owner,
            tensor.stride,
            type->theirs(),
            on_host ? nb::device::cpu::value : gpu_kind,
            on_host ? 0 : std::stoi(name.substr(name.find(':') + 1))};
}

} // namespace

void bind_arrays(nb::module_ &m) {
    nb::class_<View>(m, "View")
        .def(nb::init<const char *, nb::handle, bool>(), "name"_a, "array"_a.none(), "written"_a = false)
        .def_ro("form", &View::form)
        .def_ro("device", &View::device)
        .def_prop_ro("address", [](const View &v) { return reinterpret_cast<uintptr_t>(v.array.data()); });
    m.def("allocate", allocate);
}
