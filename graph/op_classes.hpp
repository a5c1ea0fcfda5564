// Op kinds that patterns and kernels treat alike, as the op table groups them.
#pragma once

#include "graph/op_table.hpp"

namespace graft::ops {

using enum kind_t;

// The extra kinds that some code has to name, spelled as oneDNN spells its own.
// NOLINTBEGIN(readability-identifier-naming)
inline constexpr kind_t Slice = op_kind(graft_op_slice);
inline constexpr kind_t Split = op_kind(graft_op_split);
inline constexpr kind_t Expand = op_kind(graft_op_expand);
inline constexpr kind_t Pad = op_kind(graft_op_pad);
inline constexpr kind_t Gather = op_kind(graft_op_gather);
inline constexpr kind_t SliceUpdate = op_kind(graft_op_slice_update);
inline constexpr kind_t Sin = op_kind(graft_op_sin);
inline constexpr kind_t Cos = op_kind(graft_op_cos);
// NOLINTEND(readability-identifier-naming)

template <class Condition>
consteval kinds_t all_that(Condition condition) {
    kinds_t kinds;
    for (const op_definition_t &row : op_table::rows)
        if (condition(row)) kinds = {kinds, row.kind};
    return kinds;
}

consteval kinds_t of_family(family_t family) {
    return all_that([=](const op_definition_t &row) { return row.family == family; });
}

inline constexpr kinds_t unary = of_family(family_t::unary);
inline constexpr kinds_t comparisons = of_family(family_t::comparison);
inline constexpr kinds_t binary = {of_family(family_t::binary), comparisons};
inline constexpr kinds_t commutative =
    all_that([](const op_definition_t &row) { return row.is_commutative; });
/// Their other inputs run along the channel axis of the first.
inline constexpr kinds_t per_channel = of_family(family_t::per_channel);
inline constexpr kinds_t quantizers = of_family(family_t::quantizer);
inline constexpr kinds_t dequantizers = of_family(family_t::dequantizer);
/// Each element of the result depends on one element of each input at most.
inline constexpr kinds_t elementwise = {
    unary, binary, per_channel, quantizers, dequantizers, of_family(family_t::other_elementwise)};

inline constexpr kinds_t reductions = of_family(family_t::reduction);
inline constexpr kinds_t softmaxes = of_family(family_t::softmax);
inline constexpr kinds_t norms = of_family(family_t::norm);
/// They read a whole row before they write.
inline constexpr kinds_t along_rows = {reductions, softmaxes, norms};

inline constexpr kinds_t products = of_family(family_t::product);

inline constexpr kinds_t pools = of_family(family_t::pool);
/// They slide a window over the spatial axes.
inline constexpr kinds_t windows = {Convolution, pools};

/// They rearrange all the elements of one tensor and compute nothing.
inline constexpr kinds_t views = of_family(family_t::view);
/// Their results are strides and an offset on their input, which may skip elements or repeat them.
inline constexpr kinds_t partial_views = of_family(family_t::partial_view);
/// Each of their inputs is a block of their result.
inline constexpr kinds_t assemblies = of_family(family_t::assembly);

} // namespace graft::ops
