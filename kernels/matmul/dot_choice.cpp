#include "kernels/matmul/dot_choice.hpp"

#include <algorithm>

#include "base/assert.hpp"

namespace graft {
namespace {

bool may_be_bf16(data_type_t type, dnnl_fpmath_mode_t fpmath) {
    const bool may_round = fpmath == dnnl_fpmath_mode_bf16 || fpmath == dnnl_fpmath_mode_any;
    return type == dnnl_bf16 || (type == dnnl_f32 && may_round);
}

/// Codes of either sign are packed to fit.
bool has_same_weights(const simd::dot_t &dot, data_type_t weights) {
    if (is_float(weights) || is_float(dot.weights)) return weights == dot.weights;
    return bits_of(weights) == bits_of(dot.weights);
}

bool is_allowed(const simd::dot_t &dot, const dot_operands_t &operands) {
    const auto &[source, weights, fpmath, groups_hold_blocks, layout, is_worth_decoding] = operands;
    switch (dot.arithmetic) {
    case simd::arithmetic_t::f32: return has_same_weights(dot, weights);
    case simd::arithmetic_t::bf16:
        if (!may_be_bf16(source, fpmath)) return false;
        if (is_float(dot.weights)) return may_be_bf16(weights, fpmath);
        return is_worth_decoding && has_same_weights(dot, weights);
    case simd::arithmetic_t::int8: return !is_float(source);
    case simd::arithmetic_t::blocks:
        return fpmath == dnnl_fpmath_mode_any && groups_hold_blocks && is_float(source) &&
               has_same_weights(dot, weights);
    }
    return false;
}

bool can_read(const simd::dot_t &dot, const dot_operands_t &operands) {
    if (operands.layout == dot_operands_t::layout_t::panels) return true;
    // Weights that stay where they are can be neither rounded nor interleaved.
    if (!has_same_weights(dot, operands.weights)) return false;
    if (operands.layout == dot_operands_t::layout_t::contiguous_rows) return dot.kr == 1;
    return dot.columns != nullptr;
}

} // namespace

const simd::dot_t &choose_dot(const dot_operands_t &operands) {
    const std::span<const simd::dot_t> table = simd::dot_table();
    const auto chosen = std::ranges::find_if(table, [&](const simd::dot_t &dot) {
        return is_allowed(dot, operands) && can_read(dot, operands) && simd::may_use(dot.needs);
    });
    GRAFT_ASSERT(chosen != table.end());
    return *chosen;
}

} // namespace graft
