// graft._native: graft::runner for Python. Tensors cross as addresses.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/failure.hpp"
#include "graft/graft.hpp"
#include "graft/runner.hpp"
#include "harness/to_api.hpp"

namespace nb = nanobind;

namespace graft {
namespace {

using shape_t = runner::dims;

class bound_runner_t {
public:
    /// Later calls list the inputs and the outputs in this order.
    bound_runner_t(dnnl::graph::graph graph, std::vector<size_t> inputs,
                   std::vector<size_t> outputs)
        : runner_(graph), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

    /// Takes the shapes and strides of the first inputs, and returns the shapes of the outputs.
    std::vector<shape_t> reshape(const std::vector<std::pair<shape_t, shape_t>> &layouts) {
        for (size_t i = 0; i < layouts.size(); ++i)
            runner_.set_shape(inputs_.at(i), layouts[i].first, layouts[i].second);
        std::vector<shape_t> shapes;
        shapes.reserve(outputs_.size());
        for (const size_t id : outputs_)
            shapes.push_back(runner_.describe(id).get_dims());
        return shapes;
    }

    void run(const std::vector<uintptr_t> &addresses) {
        require(addresses.size() == inputs_.size() + outputs_.size(),
                "one address is needed for each tensor");
        for (auto address = addresses.begin(); const auto *ids : {&inputs_, &outputs_})
            for (const size_t id : *ids)
                buffers_[id] = std::bit_cast<void *>(*address++);
        runner_.run(buffers_);
    }

private:
    runner runner_;
    std::vector<size_t> inputs_, outputs_;
    runner::buffers buffers_;
};

std::vector<std::vector<size_t>> partitions_of(const std::string &graph) {
    std::vector<std::vector<size_t>> ops;
    for (const auto &partition : harness::to_api(parse_graph(graph)).get_partitions())
        if (partition.is_supported()) ops.push_back(partition.get_ops());
    return ops;
}

void translate(const std::exception_ptr &thrown, void * /*payload*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const dnnl::error &error) {
        PyErr_SetString(PyExc_RuntimeError,
                        text("graft: ", error.what(), ": ", last_error()).c_str());
    }
}

} // namespace
} // namespace graft

NB_MODULE(_native, module) { // NOLINT(performance-unnecessary-value-param): nanobind's signature
    using namespace graft;
    using without_gil_t = nb::call_guard<nb::gil_scoped_release>;
    nb::set_leak_warnings(false); // Dynamo's caches outlive the interpreter's modules.
    nb::register_exception_translator(translate);
    nb::class_<bound_runner_t>(module, "Runner")
        .def("__init__",
             [](bound_runner_t *self, const std::string &graph, std::vector<size_t> inputs,
                std::vector<size_t> outputs) {
                 new (self) bound_runner_t(harness::to_api(parse_graph(graph)), std::move(inputs),
                                           std::move(outputs));
             })
        .def("reshape", &bound_runner_t::reshape, without_gil_t())
        .def("run", &bound_runner_t::run, without_gil_t());
    module.def("partitions_of", partitions_of);
    module.def("enable_constant_cache", [] {
        if (dnnl::graph::get_constant_tensor_cache() == 0)
            dnnl::graph::set_constant_tensor_cache(1);
    });
    module.def("invalidate_constants", invalidate_constants, without_gil_t());
    module.def("cached_bytes", [] { return constant_cache_statistics().bytes; });
}
