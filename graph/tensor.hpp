// Tensors as kernels see them: a known shape and strides, at an offset in a numbered buffer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <boost/container/static_vector.hpp>
#include <oneapi/dnnl/dnnl_graph_types.h>

#include "base/range.hpp"

namespace graft {

using data_type_t = dnnl_data_type_t;

/// A tensor as the API describes it, in which anything may still be unknown.
using logical_tensor_t = dnnl_graph_logical_tensor_t;

/// Holds any rank of the API, and the axes that kernels add to it.
using dims_t = boost::container::static_vector<int64_t, DNNL_MAX_NDIMS + 4>;

constexpr int64_t bits_of(data_type_t type) {
    switch (type) {
    case dnnl_s4:
    case dnnl_u4:
    case dnnl_f4_e2m1: return 4;
    case dnnl_bf16:
    case dnnl_f16: return 16;
    case dnnl_f32:
    case dnnl_s32: return 32;
    case dnnl_f64:
    case dnnl_s64: return 64;
    default: return 8;
    }
}

/// The bytes that `count` consecutive elements take.
constexpr int64_t bytes_of(data_type_t type, int64_t count) {
    return ceil_div(count * bits_of(type), 8);
}

constexpr bool is_float(data_type_t type) {
    return type == dnnl_f32 || type == dnnl_bf16 || type == dnnl_f16;
}

int64_t product(const dims_t &dims);
/// Row-major strides. A zero dim counts as one.
dims_t dense_strides(const dims_t &dims);
/// Dense, with the axes lying in memory in this order.
dims_t strides_in_order(const dims_t &dims, const dims_t &order);
/// The NumPy broadcast of two shapes, if there is one.
std::optional<dims_t> broadcast(const dims_t &first, const dims_t &second);
/// Element i of the result is `values[order[i]]`.
dims_t permuted(const dims_t &values, const dims_t &order);
dims_t inverse_permutation(const dims_t &order);
/// 0, 1, ..., rank - 1.
dims_t identity_order(int64_t rank);
/// The offset of element number `index`, counted in row-major order.
int64_t offset_of(int64_t index, const dims_t &dims, const dims_t &strides);
std::string to_text(const dims_t &dims);

struct tensor_t {
    data_type_t type = dnnl_data_type_undef;
    dims_t dims;
    dims_t strides; ///< In elements, like the offset.
    int buffer = -1;
    int64_t offset = 0;
    bool constant = false;

    int64_t rank() const { return std::ssize(dims); }
    int64_t size() const { return product(dims); }
    bool empty() const { return size() == 0; }
    /// Negative axes count from the end.
    int64_t dim(int64_t axis) const { return dims[axis < 0 ? axis + rank() : axis]; }
    int64_t stride(int64_t axis) const { return strides[axis < 0 ? axis + rank() : axis]; }

    /// From the first element to past the last, gaps included.
    int64_t span_bytes() const;
    /// The axes from the outermost in memory to the innermost.
    dims_t memory_order() const;
    bool overlaps_itself() const;
    /// Whether equal indices lie at equal offsets in the two buffers.
    bool same_layout(const tensor_t &other) const;
    bool same_place(const tensor_t &other) const {
        return buffer == other.buffer && same_layout(other);
    }

    // Views of the same memory.

    tensor_t transposed(const dims_t &order) const;
    /// With the last two axes exchanged.
    tensor_t flipped() const;
    /// With an axis of size one before `axis`.
    tensor_t unsqueezed(int64_t axis) const;
    /// One axis becomes two, of which the outer has so many `parts`.
    tensor_t with_axis_split(int64_t axis, int64_t parts) const;
    /// Without `axis`, at its index 0.
    tensor_t sliced(int64_t axis) const;
    /// Of matrices: where each begins.
    tensor_t batches() const;
    /// Repeated to fill `shape`. Every axis that had size one gets stride zero.
    tensor_t broadcast_to(const dims_t &shape) const;
    /// Nothing if no strides can describe the elements in the new shape.
    std::optional<tensor_t> reshaped(const dims_t &shape) const;
};

/// Drops the axes of size one and merges neighbours that every list of strides walks as one axis.
void merge_axes(dims_t &dims, std::span<dims_t *const> stride_lists);

dims_t dims_of(const logical_tensor_t &tensor);
/// Empty unless the layout is strided.
dims_t strides_of(const logical_tensor_t &tensor);
/// Whether type, shape, layout and property are all equal.
bool same_description(const logical_tensor_t &first, const logical_tensor_t &second);
/// Gives `port` the type, shape and strides of `tensor`.
void describe(logical_tensor_t &port, const tensor_t &tensor);
/// Likewise for a copy.
logical_tensor_t described(logical_tensor_t port, const tensor_t &tensor);
/// A list as compile takes it.
inline std::vector<const logical_tensor_t *>
pointers_to(const std::vector<logical_tensor_t> &tensors) {
    std::vector<const logical_tensor_t *> pointers;
    pointers.reserve(tensors.size());
    for (const logical_tensor_t &tensor : tensors)
        pointers.push_back(&tensor);
    return pointers;
}

/// A vector of bytes that belongs to no graph.
logical_tensor_t byte_vector(int64_t size);

} // namespace graft
