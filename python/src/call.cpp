// Calls that are worked out once and then repeated on other tensors of the same forms. Tensors are read through
// DLPack's table of C functions, which costs a fraction of asking Python and needs no linking with their library.
#include "record.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

namespace {

constexpr uintptr_t gpu_alignment = 16;

// DLPackExchangeAPI, version 1. A function that fails sets Python's error.
struct Exchange {
    uint32_t major_version, minor_version;
    void *unused[4];
    int (*view)(PyObject *tensor, nb::dlpack::dltensor *view);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
};

// A class of tensors. Its objects live as long as the process.
struct Reader {
    nb::handle type, is_negated;
    const Exchange *exchange;

    Reader(const nb::type_object &tensor_type, const nb::callable &negated)
        : type(tensor_type.inc_ref()), is_negated(negated.inc_ref()),
          exchange(static_cast<const Exchange *>(
              PyCapsule_GetPointer(type.attr("__dlpack_c_exchange_api__").ptr(), "dlpack_exchange_api"))) {
        if (!exchange) throw nb::python_error();
        if (exchange->major_version != 1) throw nb::import_error("kiln reads tensors through version 1 of DLPack");
    }

    // Leaves Python's error set if DLPack cannot describe the tensor.
    bool try_view(nb::handle tensor, nb::dlpack::dltensor &view) const {
        if (!PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject *>(type.ptr())))
            nb::raise_type_error("kiln needs a tensor, but got a %s", nb::inst_name(tensor).c_str());
        return !exchange->view(tensor.ptr(), &view);
    }

    nb::dlpack::dltensor view(nb::handle tensor) const {
        nb::dlpack::dltensor view;
        if (!try_view(tensor, view)) throw nb::python_error();
        return view;
    }

    static uintptr_t address(const nb::dlpack::dltensor &view) {
        return reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
    }

    nb::bytes signature(const nb::tuple &tensors) const {
        std::string key;
        key.reserve(512);
        auto add = [&](const auto *values, size_t count) {
            key.append(reinterpret_cast<const char *>(values), count * sizeof *values);
        };
        for (nb::handle tensor : tensors) {
            nb::dlpack::dltensor v;
            if (tensor.is_none() || !try_view(tensor, v)) {
                key += tensor.is_none() ? 'n' : '?';
                if (!tensor.is_none()) PyErr_Clear(); // the draft has a better sentence
                continue;
            }
            key += is_negated(tensor).ptr() == Py_True ? '-' : address(v) % gpu_alignment ? 'u' : 'a';
            add(&v.device, 1), add(&v.dtype, 1), add(&v.ndim, 1), add(v.shape, v.ndim), add(v.strides, v.ndim);
        }
        return nb::bytes(key.data(), key.size());
    }
};

// One execution. Tensors go by their numbers in the call.
struct Step {
    struct Pointer {
        size_t offset;
        std::vector<int> tensors; // in a table, -1 leaves a gap
        bool to_table;
    };

    std::shared_ptr<kiln_plan> plan;
    std::shared_ptr<const Record> constants;
    std::vector<Pointer> pointers;

    Step(const Plan &p, const nb::dict &tensors, const nb::dict &others)
        : plan(p.handle), constants(std::make_shared<Record>(p.family->args, others)) {
        for (auto [name, value] : tensors) {
            bool to_table = nb::isinstance<nb::list>(value);
            pointers.push_back({p.family->args.find(name).offset,
                                to_table ? nb::cast<std::vector<int>>(value) : std::vector{nb::cast<int>(value)},
                                to_table});
        }
    }

    kiln_status run(const std::vector<uintptr_t> &addresses, uintptr_t workspace, void *stream) const {
        std::vector<uint64_t> args = constants->words;
        args[1] = workspace, args[2] = kiln_plan_workspace(plan.get()); // as every family's arguments start
        std::forward_list<std::vector<uintptr_t>> tables;
        for (const Pointer &p : pointers) {
            uint64_t &place = args[p.offset / sizeof(uint64_t)];
            if (!p.to_table) {
                place = addresses.at(p.tensors[0]);
                continue;
            }
            std::vector<uintptr_t> &table = tables.emplace_front();
            for (int number : p.tensors) table.push_back(number < 0 ? 0 : addresses.at(number));
            place = reinterpret_cast<uintptr_t>(table.data());
        }
        return kiln_execute(plan.get(), args.data(), stream);
    }
};

// `pattern` is None, a number, or a tuple or list of patterns.
nb::object fill(nb::handle pattern, const std::vector<nb::object> &made, size_t first) {
    if (pattern.is_none()) return nb::none();
    if (PyLong_Check(pattern.ptr())) return made.at(PyLong_AsSize_t(pattern.ptr()) - first);
    nb::list items;
    for (nb::handle item : pattern) items.append(fill(item, made, first));
    return PyTuple_Check(pattern.ptr()) ? nb::object(nb::tuple(items)) : items;
}

struct Call {
    Reader reader;
    std::vector<Step> steps;
    std::vector<nb::callable> makers;
    nb::object make_workspace, results;

    nb::object run(const nb::tuple &tensors) const {
        std::vector<uintptr_t> addresses;
        std::vector<nb::object> made;
        addresses.reserve(tensors.size() + makers.size()), made.reserve(makers.size());
        for (nb::handle tensor : tensors)
            addresses.push_back(tensor.is_none() ? 0 : Reader::address(reader.view(tensor)));
        for (const nb::callable &make : makers)
            addresses.push_back(Reader::address(reader.view(made.emplace_back(make()))));
        // The allocator hands a freed block only to later work on the same stream, so this may end with the call.
        nb::object workspace = make_workspace.is_none() ? make_workspace : make_workspace();
        uintptr_t room = workspace.is_none() ? 0 : Reader::address(reader.view(workspace));
        void *stream = current_stream(reader.view(tensors[0]).device);
        {
            nb::gil_scoped_release unlocked;
            for (const Step &step : steps) check(step.run(addresses, room, stream));
        }
        return fill(results, made, tensors.size());
    }

    void *current_stream(nb::dlpack::device device) const {
        void *stream = nullptr;
        bool on_gpu =
            device.device_type != nb::device::cpu::value && device.device_type != nb::device::cuda_host::value;
        if (on_gpu && reader.exchange->current_stream(device.device_type, device.device_id, &stream))
            throw nb::python_error();
        return stream;
    }
};

} // namespace

void bind_calls(nb::module_ &m) {
    nb::class_<Reader>(m, "Reader")
        .def(nb::init<const nb::type_object &, const nb::callable &>())
        .def("signature", &Reader::signature);
    nb::class_<Step>(m, "Step").def(nb::init<const Plan &, const nb::dict &, const nb::dict &>());
    nb::class_<Call>(m, "Call")
        .def(nb::init<const Reader &, std::vector<Step>, std::vector<nb::callable>, nb::object, nb::object>(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
        .def("run", &Call::run);
}
