// What the functions of the interface share.
#pragma once

#include "base/failure.hpp"
#include "graph/names.hpp"
#include "python/native/interface.hpp"

namespace graft::python {

/// Runs the action, and returns the cause of its failure or null.
template <class Action>
const char *cause_of_failure(const Action &action) noexcept {
    // Not a string, whose allocation could be the next thing to fail.
    thread_local std::array<char, 1024> cause;
    try {
        action();
        return nullptr;
    } catch (const std::exception &error) {
        const size_t length = std::string_view(error.what()).copy(cause.data(), cause.size() - 1);
        cause[length] = '\0';
        return cause.data();
    }
}

template <class Enum>
Enum parsed(const char *name) {
    const std::optional<Enum> value = names_t<Enum>::parse(name);
    if (!value) fail(dnnl_invalid_arguments, "the core does not know the name ", name);
    return *value;
}

inline logical_tensor_t logical_tensor_of(size_t id, const layout_t &layout) {
    require(layout.rank <= DNNL_MAX_NDIMS, "a tensor has ", layout.rank, " axes");
    logical_tensor_t tensor{.id = id,
                            .ndims = static_cast<int>(layout.rank),
                            .data_type = parsed<data_type_t>(layout.type),
                            .property = layout.is_constant != 0
                                            ? dnnl_graph_tensor_property_constant
                                            : dnnl_graph_tensor_property_variable,
                            .layout_type = dnnl_graph_layout_type_strided};
    for (int64_t axis = 0; axis < layout.rank; ++axis) {
        tensor.dims[axis] = layout.dims[axis] < 0 ? DNNL_GRAPH_UNKNOWN_DIM : layout.dims[axis];
        tensor.layout.strides[axis] =
            layout.strides == nullptr ? DNNL_GRAPH_UNKNOWN_DIM : layout.strides[axis];
    }
    return tensor;
}

} // namespace graft::python
