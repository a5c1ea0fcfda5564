#include "backend/core/ports.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "graph/shapes.hpp"

namespace graft::core {
namespace {

bool all_known(const dims_t &values) {
    return !contains(values, DNNL_GRAPH_UNKNOWN_DIM);
}

void adopt_strides(const logical_tensor_t &given, tensor_t &tensor) {
    const dims_t strides = strides_of(given);
    if (strides.size() != tensor.dims.size() || !all_known(strides) || tensor.empty()) return;
    require(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }), "tensor ",
            given.id, " has a negative stride");
    check_extent(given.id, tensor.dims, strides);
    tensor.strides = strides;
    // Nothing steps along an axis of size one, and a huge stride there must not overflow a product.
    for (int64_t axis = 0; axis < tensor.rank(); ++axis)
        if (tensor.dims[axis] == 1) tensor.strides[axis] = std::min(strides[axis], max_elements);
}

} // namespace

size_t port_lists_t::position_of(size_t id, bool is_input) const {
    const auto list = is_input ? inputs : outputs;
    const auto found = std::ranges::find(list, id, &logical_tensor_t::id);
    require(found != list.end(), is_input ? "input " : "output ", id,
            " is missing from the list given to compile");
    return found - list.begin();
}

position_index_t::position_index_t(const port_lists_t &lists, bool is_input)
    : lists_(lists), is_input_(is_input) {
    const auto list = is_input ? lists.inputs : lists.outputs;
    sorted_.reserve(list.size());
    for (const logical_tensor_t *tensor : list)
        sorted_.emplace_back(tensor->id, sorted_.size());
    std::ranges::sort(sorted_);
}

size_t position_index_t::position_of(size_t id) const {
    const auto found = std::ranges::lower_bound(sorted_, std::pair(id, size_t{0}));
    const bool is_there = found != sorted_.end() && found->first == id;
    return is_there ? found->second : lists_.position_of(id, is_input_);
}

void check_complete(const logical_tensor_t &given, bool is_input) {
    const char *role = is_input ? "input " : "output ";
    require(given.data_type != dnnl_data_type_undef, role, given.id, " has no data type");
    require(given.layout_type != dnnl_graph_layout_type_undef, role, given.id, " has layout undef");
    require(given.ndims <= DNNL_MAX_NDIMS, role, given.id, " has rank ", given.ndims);
    if (!is_input) return;
    require(given.ndims >= 0 && all_known(dims_of(given)), role, given.id, " has an unknown shape");
    require(all_known(strides_of(given)), role, given.id, " has unknown strides");
}

std::vector<tensor_t> tensors_of_ports(const graph_t &graph, const ports_t &ports) {
    std::vector<tensor_t> tensors(graph.values.size());
    for (int index = 0; index < graph.value_count(); ++index) {
        tensors[index].type = graph.values[index].declared.data_type;
        tensors[index].buffer = index;
    }
    for (const port_t &port : ports) {
        tensor_t &tensor = tensors[port.value];
        tensor.type = port.given->data_type;
        tensor.dims = dims_of(*port.given);
        if (!port.is_input) continue;
        check_extent(port.given->id, tensor.dims, {});
        tensor.strides = dense_strides(tensor.dims);
        tensor.constant = port.given->property == dnnl_graph_tensor_property_constant;
        adopt_strides(*port.given, tensor);
    }
    return tensors;
}

void adopt_outputs(const ports_t &ports, std::vector<tensor_t> &tensors) {
    for (const port_t &port : ports) {
        if (port.is_input) continue;
        tensor_t &tensor = tensors[port.value];
        check_declared_shape(*port.given, tensor.dims);
        adopt_strides(*port.given, tensor);
        require(!tensor.overlaps_itself(), "the strides of output ", port.given->id,
                " make its elements overlap");
    }
}

} // namespace graft::core
