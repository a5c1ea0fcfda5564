#include "graph/tensor.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <ranges>

namespace graft {

int64_t product(const dims_t &dims) {
    return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

dims_t dense_strides(const dims_t &dims) {
    dims_t strides(dims.size(), 1);
    for (auto axis = std::ssize(dims) - 1; axis > 0; --axis)
        strides[axis - 1] = strides[axis] * std::max<int64_t>(dims[axis], 1);
    return strides;
}

dims_t strides_in_order(const dims_t &dims, const dims_t &order) {
    return permuted(dense_strides(permuted(dims, order)), inverse_permutation(order));
}

std::optional<dims_t> broadcast(const dims_t &first, const dims_t &second) {
    const bool first_is_longer = first.size() >= second.size();
    dims_t result = first_is_longer ? first : second;
    const dims_t &shorter = first_is_longer ? second : first;
    for (size_t axis = 0; axis < shorter.size(); ++axis) {
        int64_t &dim = result[result.size() - shorter.size() + axis];
        if (dim == 1) dim = shorter[axis];
        if (shorter[axis] != 1 && shorter[axis] != dim) return std::nullopt;
    }
    return result;
}

dims_t permuted(const dims_t &values, const dims_t &order) {
    dims_t result;
    for (const int64_t axis : order)
        result.push_back(values[axis]);
    return result;
}

dims_t inverse_permutation(const dims_t &order) {
    dims_t inverse(order.size());
    for (int64_t axis = 0; axis < std::ssize(order); ++axis)
        inverse[order[axis]] = axis;
    return inverse;
}

dims_t identity_order(int64_t rank) {
    dims_t order(rank);
    std::iota(order.begin(), order.end(), 0);
    return order;
}

int64_t offset_of(int64_t index, const dims_t &dims, const dims_t &strides) {
    int64_t offset = 0;
    for (auto axis = std::ssize(dims) - 1; axis >= 0 && index != 0; --axis) {
        offset += index % dims[axis] * strides[axis];
        index /= dims[axis];
    }
    return offset;
}

std::string to_text(const dims_t &dims) {
    std::string result = "[";
    for (const int64_t dim : dims) {
        if (result.size() > 1) result += ',';
        result += dim == DNNL_GRAPH_UNKNOWN_DIM ? "?" : std::to_string(dim);
    }
    return result + ']';
}

int64_t tensor_t::span_bytes() const {
    if (empty()) return 0;
    int64_t last = 0;
    for (int64_t axis = 0; axis < rank(); ++axis)
        last += (dims[axis] - 1) * strides[axis];
    return bytes_of(type, last + 1);
}

dims_t tensor_t::memory_order() const {
    dims_t order = identity_order(rank());
    std::ranges::sort(order, [&](int64_t first, int64_t second) {
        return strides[first] != strides[second] ? strides[first] > strides[second]
                                                 : first < second;
    });
    return order;
}

bool tensor_t::overlaps_itself() const {
    if (empty()) return false;
    const dims_t order = memory_order();
    int64_t reach = 0; // The greatest offset within the faster axes.
    for (const int64_t axis : std::views::reverse(order)) {
        if (dims[axis] > 1 && strides[axis] <= reach) return true;
        reach += (dims[axis] - 1) * strides[axis];
    }
    return false;
}

bool tensor_t::same_layout(const tensor_t &other) const {
    if (type != other.type || dims != other.dims || offset != other.offset) return false;
    for (int64_t axis = 0; axis < rank(); ++axis)
        if (dims[axis] > 1 && strides[axis] != other.strides[axis]) return false;
    return true;
}

tensor_t tensor_t::transposed(const dims_t &order) const {
    tensor_t view = *this;
    view.dims = permuted(dims, order);
    view.strides = permuted(strides, order);
    return view;
}

tensor_t tensor_t::flipped() const {
    dims_t order = identity_order(rank());
    std::swap(order[rank() - 2], order[rank() - 1]);
    return transposed(order);
}

tensor_t tensor_t::unsqueezed(int64_t axis) const {
    tensor_t view = *this;
    view.dims.insert(view.dims.begin() + axis, 1);
    view.strides.insert(view.strides.begin() + axis, 1);
    return view;
}

tensor_t tensor_t::with_axis_split(int64_t axis, int64_t parts) const {
    tensor_t view = unsqueezed(axis);
    view.dims[axis] = parts;
    view.dims[axis + 1] /= parts;
    view.strides[axis] = view.dims[axis + 1] * view.strides[axis + 1];
    return view;
}

tensor_t tensor_t::sliced(int64_t axis) const {
    tensor_t view = *this;
    if (axis < 0) axis += rank();
    view.dims.erase(view.dims.begin() + axis);
    view.strides.erase(view.strides.begin() + axis);
    return view;
}

tensor_t tensor_t::batches() const {
    tensor_t view = *this;
    view.dims.resize(dims.size() - 2);
    view.strides.resize(dims.size() - 2);
    return view;
}

tensor_t tensor_t::broadcast_to(const dims_t &shape) const {
    tensor_t view = *this;
    view.dims = shape;
    view.strides.assign(shape.size(), 0);
    for (int64_t axis = 0; axis < rank(); ++axis)
        if (dims[axis] != 1) view.strides[view.rank() - rank() + axis] = strides[axis];
    return view;
}

std::optional<tensor_t> tensor_t::reshaped(const dims_t &shape) const {
    tensor_t view = *this;
    view.dims = shape;
    view.strides = dense_strides(shape);
    if (empty()) return view;

    // Each new axis has to fall inside one evenly spaced run of the old ones.
    dims_t runs = dims;
    dims_t steps = strides;
    merge_axes(runs, std::array{&steps});
    for (int64_t axis = view.rank() - 1; axis >= 0 && !runs.empty(); --axis) {
        if (runs.back() % shape[axis] != 0) return std::nullopt;
        view.strides[axis] = steps.back();
        steps.back() *= shape[axis];
        runs.back() /= shape[axis];
        if (runs.back() == 1) {
            runs.pop_back();
            steps.pop_back();
        }
    }
    return view;
}

void merge_axes(dims_t &dims, std::span<dims_t *const> stride_lists) {
    size_t kept = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
        const int64_t dim = dims[axis];
        if (dim == 1) continue;
        const bool continues =
            kept > 0 && std::ranges::all_of(stride_lists, [&](const dims_t *list) {
                return (*list)[kept - 1] == (*list)[axis] * dim;
            });
        if (continues) {
            dims[kept - 1] *= dim;
        } else {
            dims[kept] = dim;
            ++kept;
        }
        for (dims_t *list : stride_lists)
            (*list)[kept - 1] = (*list)[axis];
    }
    dims.resize(kept);
    for (dims_t *list : stride_lists)
        list->resize(kept);
}

dims_t dims_of(const logical_tensor_t &tensor) {
    return {tensor.dims, tensor.dims + std::clamp(tensor.ndims, 0, DNNL_MAX_NDIMS)};
}

dims_t strides_of(const logical_tensor_t &tensor) {
    if (tensor.layout_type != dnnl_graph_layout_type_strided) return {};
    const int64_t *strides = tensor.layout.strides;
    return {strides, strides + std::clamp(tensor.ndims, 0, DNNL_MAX_NDIMS)};
}

bool same_description(const logical_tensor_t &first, const logical_tensor_t &second) {
    return first.data_type == second.data_type && first.property == second.property &&
           first.layout_type == second.layout_type && first.ndims == second.ndims &&
           dims_of(first) == dims_of(second) && strides_of(first) == strides_of(second) &&
           (first.layout_type != dnnl_graph_layout_type_opaque ||
            first.layout.layout_id == second.layout.layout_id);
}

void describe(logical_tensor_t &port, const tensor_t &tensor) {
    port.data_type = tensor.type;
    port.ndims = static_cast<int>(tensor.rank());
    port.layout_type = dnnl_graph_layout_type_strided;
    std::ranges::copy(tensor.dims, port.dims);
    std::ranges::copy(tensor.strides, port.layout.strides);
}

logical_tensor_t described(logical_tensor_t port, const tensor_t &tensor) {
    describe(port, tensor);
    return port;
}

logical_tensor_t byte_vector(int64_t size) {
    return described({.id = SIZE_MAX}, {.type = dnnl_u8, .dims = {size}, .strides = {1}});
}

} // namespace graft
