// The many ways to spell attention, reduced to one.
#pragma once

#include <optional>

#include "graph/match.hpp"
#include "kernels/quantization/quantization.hpp"

namespace graft {

/// Everything is described over the shape that the softmax sees, [outer axes..., keys]. Reshapes
/// and transposes on either side of it, the order of the operands and the sharing of keys between
/// heads are then all a matter of strides.
struct attention_problem_t {
    dims_t scores;                      ///< [outer..., keys]
    tensor_t queries;                   ///< [outer..., head size]
    tensor_t keys;                      ///< [outer..., head size, keys]
    tensor_t values;                    ///< [outer..., keys, value size]
    tensor_t result;                    ///< [outer..., value size]
    std::optional<tensor_t> statistics; ///< [outer..., 1]
    bool inf_as_zero = false;           ///< A row of -inf gives zeros instead of NaN.
    /// Set where the keys or the values are codes. The parameters have the same outer axes.
    std::optional<quantization_t> key_quantization;
    std::optional<quantization_t> value_quantization;

    /// A Multiply or Divide of the scores by one number, or no node. It costs less on the queries.
    int scaling = no_node;
    tensor_t scale;

    /// The other elementwise ops, which take the value `raw` to the softmax's input.
    indices_t modifiers;
    int raw = -1;    ///< The value that holds the scores before the modifiers.
    int logits = -1; ///< The value that the softmax reads.
};

/// The match has the captures "scores", "raw", "softmax", "probabilities" and "context".
refusal_t describe_attention(const context_t &context, const match_t &match,
                             attention_problem_t &problem);

} // namespace graft
