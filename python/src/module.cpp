// kiln._core: devices, problems and plans, for every family alike. _core.pyi documents it.
#include "device.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using namespace nb::literals;

namespace {

constexpr size_t most_choices = 256;

void *pointer(uintptr_t address) { return reinterpret_cast<void *>(address); }

struct Options {
    uint32_t effort;
    uint64_t flags;
    std::optional<uint64_t> workspace_limit;
    std::optional<std::string> choice;

    kiln_plan_options get() const {
        return {sizeof(kiln_plan_options), effort, flags | (workspace_limit ? KILN_LIMIT_WORKSPACE : 0),
                workspace_limit.value_or(0), choice ? choice->c_str() : nullptr};
    }
};

void create_plan(Plan *self, const Device &device, const Problem &problem, const Options &options) {
    nb::gil_scoped_release unlocked;
    kiln_plan_options settings = options.get();
    kiln_plan *plan;
    check(kiln_plan_create(device.handle.get(), problem.record.words.data(), &settings, &plan));
    new (self) Plan{{plan, kiln_plan_destroy}, problem.family};
}

void execute(const Plan &plan, const nb::dict &values, uintptr_t stream) {
    Record args(plan.family->args, values);
    nb::gil_scoped_release unlocked;
    check(kiln_execute(plan.handle.get(), args.words.data(), pointer(stream)));
}

Packed pack(const Plan &plan, uintptr_t weights, uintptr_t stream) {
    nb::gil_scoped_release unlocked;
    kiln_packed *packed;
    check(kiln_pack_weights(plan.handle.get(), pointer(weights), &packed, pointer(stream)));
    return {{packed, kiln_packed_destroy}};
}

auto find(const Device &device, const Problem &problem, const Options &options) {
    nb::gil_scoped_release unlocked;
    kiln_plan_options settings = options.get();
    std::vector<kiln_choice> choices(most_choices);
    size_t count;
    check(kiln_find(device.handle.get(), problem.record.words.data(), &settings, choices.data(), most_choices, &count));
    std::vector<std::tuple<std::string, double, uint64_t>> found(count);
    for (size_t i = 0; i < count; i++) found[i] = {choices[i].text, choices[i].seconds, choices[i].workspace_bytes};
    return found;
}

void create_problem(Problem *self, uint32_t op, const nb::kwargs &fields) {
    const Family &family = family_of(op);
    fields["op"] = op;
    new (self) Problem{&family, Record(family.problem, fields)};
}

} // namespace

NB_MODULE(_core, m) {
    nb::set_leak_warnings(false); // cached plans and devices live until the process ends
    m.attr("version") = kiln_version();
    CONSTANT(F32), CONSTANT(F16), CONSTANT(BF16), CONSTANT(F64), CONSTANT(I8), CONSTANT(I32);
    CONSTANT(F8_E4M3), CONSTANT(F8_E5M2), CONSTANT(F8_E4M3_FNUZ), CONSTANT(F8_E5M2_FNUZ), CONSTANT(BOOL), CONSTANT(I64);
    CONSTANT(ESTIMATE), CONSTANT(MEASURE);
    CONSTANT(PACKED_WEIGHTS), CONSTANT(UNALIGNED), CONSTANT(ALLOW_TF32), CONSTANT(ALLOW_ANY_ORDER);

    nb::class_<Device>(m, "Device")
        .def(nb::init<const std::optional<std::string> &>(), "name"_a = nb::none())
        .def_prop_ro("name", [](const Device &d) { return d.info.name; })
        .def_prop_ro("model", [](const Device &d) { return d.info.model; })
        .def_prop_ro("isa", [](const Device &d) { return d.info.isa; })
        .def_prop_ro("units", [](const Device &d) { return d.info.units; })
        .def(
            "synchronize", [](const Device &d) { check(kiln_synchronize(d.handle.get(), nullptr)); },
            nb::call_guard<nb::gil_scoped_release>());
    nb::class_<Problem>(m, "Problem").def("__init__", create_problem, "op"_a, "fields"_a);
    nb::class_<Options>(m, "Options")
        .def(nb::init<uint32_t, uint64_t, std::optional<uint64_t>, std::optional<std::string>>(), "effort"_a = 0,
             "flags"_a = 0, "workspace_limit"_a = nb::none(), "choice"_a = nb::none());
    nb::class_<Packed>(m, "Packed"); // NOLINT(bugprone-unused-raii)
    nb::class_<Plan>(m, "Plan")
        .def("__init__", create_plan)
        .def_prop_ro("choice", [](const Plan &p) { return kiln_plan_describe(p.handle.get()); })
        .def_prop_ro("workspace", [](const Plan &p) { return kiln_plan_workspace(p.handle.get()); })
        .def("execute", execute, "args"_a, "stream"_a = 0)
        .def("pack", pack, "weights"_a, "stream"_a = 0);
    m.def("find", find);
    m.def("type_name", [](uint32_t type) { return kiln_type_name(static_cast<kiln_type>(type)); });
    bind_families(m);
    bind_arrays(m);
    bind_calls(m);
}
