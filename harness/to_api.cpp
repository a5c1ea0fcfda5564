#include "harness/to_api.hpp"

namespace graft::harness {

api::op to_api(const op_t &op) {
    api::op result(op.id, op.kind, op.name);
    result.add_inputs({op.inputs.begin(), op.inputs.end()});
    result.add_outputs({op.outputs.begin(), op.outputs.end()});
    for (const auto &[name, value] : op.attributes) {
        std::visit(
            [&]<class T>(T held) {
                // The API takes no null pointer, even for an empty list.
                if constexpr (std::is_class_v<T>) held.reserve(1);
                result.set_attr<T>(name, held);
            },
            value);
    }
    return result;
}

api::graph to_api(const graph_file_t &file) {
    api::graph graph(static_cast<dnnl::engine::kind>(file.settings.engine_kind));
    graph.set_fpmath_mode(static_cast<dnnl::fpmath_mode>(file.settings.fpmath),
                          file.settings.fpmath_applies_to_int);
    for (const op_t &op : file.ops)
        graph.add_op(to_api(op));
    graph.finalize();
    return graph;
}

} // namespace graft::harness
