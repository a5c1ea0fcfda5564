// Decides where each value of a partition lies, so that most views cost nothing.
#pragma once

#include <optional>
#include <vector>

#include "kernels/context.hpp"

namespace graft {

/// The result of a reshape, transpose or reorder as a view of its input, if strides can express it.
std::optional<tensor_t> view_of_input(const context_t &context, int node, const tensor_t &input);

/// The other way round: the op's input as a view of its result.
std::optional<tensor_t> view_of_result(const context_t &context, int node, const tensor_t &result);

/// Where each input of a Concat or a Pad belongs in its result.
small_vector_t<tensor_t, 2> blocks_of_result(const context_t &context, int node);

/// Gives strides and a buffer to every value that is not `fixed`, as the ports with strides are.
/// They all start out dense and in a buffer of their own.
void assign_layouts(context_t &context, std::vector<bool> fixed);

} // namespace graft
