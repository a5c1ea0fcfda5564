#include "provider/lowering/idioms.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "provider/lowering/quantized.hpp"

namespace graft::provider {
namespace {

using pair_t = std::array<term_t, 2>;

/// The operands of a commutative op, in both orders. None if the term is another op.
small_vector_t<pair_t, 2> both_orders(term_t term, kind_t kind) {
    if (!term->is(kind)) return {};
    return {{term->operands[0], term->operands[1]}, {term->operands[1], term->operands[0]}};
}

/// Null unless the term is that op.
term_t operand_of(term_t term, kind_t kind) {
    return term != nullptr && term->is(kind) ? term->operands[0] : nullptr;
}

/// tensor + scalar, or two nulls.
struct shifted_t {
    term_t tensor = nullptr;
    term_t scalar = nullptr;
};

shifted_t without_addend(term_t term) {
    if (term == nullptr) return {};
    for (const auto &[tensor, other] : both_orders(term, ops::Add))
        if (other->scalar() && tensor->dims == term->dims) return {tensor, other};
    return {};
}

/// The x in mean(x), if that runs along the last axis and keeps it.
term_t averaged_rows(term_t term) {
    const term_t rows = operand_of(term, ops::ReduceMean);
    const bool is_by_row = rows != nullptr && term->op.get<bool>(attr_t::keep_dims) &&
                           term->op.get<integers_t>(attr_t::axes) == integers_t{rows->rank() - 1};
    return is_by_row ? rows : nullptr;
}

/// rows / root, if root = sqrt(mean(rows^2) + epsilon). Rows that have had their mean taken away
/// make it a layer norm.
term_t norm_of(builder_t &b, term_t rows, term_t root) {
    const auto [mean_square, addend] = without_addend(operand_of(root, ops::Sqrt));
    if (operand_of(averaged_rows(mean_square), ops::Square) != rows) return nullptr;
    const float epsilon = addend->known->floats()[0];

    const term_t uncentred = operand_of(rows, ops::Subtract);
    if (uncentred == nullptr || averaged_rows(rows->operands[1]) != uncentred)
        return b.op(ops::RMSNorm, {rows}, {{attr_t::epsilon, epsilon}});
    return b.op(
        ops::LayerNorm, {uncentred},
        {{attr_t::epsilon, epsilon}, {attr_t::use_affine, false}, {attr_t::keep_stats, false}});
}

term_t norm(builder_t &b, term_t term) {
    if (term->is(ops::Divide)) return norm_of(b, term->operands[0], term->operands[1]);
    for (const auto &[rows, factor] : both_orders(term, ops::Multiply))
        if (const term_t found = norm_of(b, rows, operand_of(factor, ops::Reciprocal)))
            return found;
    return nullptr;
}

bool is_bare(term_t norm, kind_t kind) {
    return norm->is(kind) && norm->operands.size() == 1;
}

bool is_vector_for(term_t vector, term_t rows) {
    return vector->dims == dims_t{rows->dim(-1)};
}

/// rms_norm(x) * gamma, and layer_norm(x) * gamma + beta.
term_t affine_norm(builder_t &b, term_t term) {
    for (const auto &[bare, gamma] : both_orders(term, ops::Multiply))
        if (is_bare(bare, ops::RMSNorm) && is_vector_for(gamma, bare))
            return b.op(ops::RMSNorm, {bare->operands[0], gamma}, bare->op.attributes);

    for (const auto &[scaled, beta] : both_orders(term, ops::Add)) {
        for (const auto &[bare, gamma] : both_orders(scaled, ops::Multiply)) {
            if (!is_bare(bare, ops::LayerNorm) || !is_vector_for(gamma, bare) ||
                !is_vector_for(beta, bare))
                continue;
            attributes_t attributes = bare->op.attributes;
            attributes[attr_t::use_affine] = true;
            return b.op(ops::LayerNorm, {bare->operands[0], gamma, beta}, std::move(attributes));
        }
    }
    return nullptr;
}

/// The coefficients of 1, x, x^2 and x^3.
using cubic_t = std::array<double, 4>;

std::optional<cubic_t> times(const cubic_t &first, const cubic_t &second) {
    cubic_t result{};
    for (size_t i = 0; i < first.size(); ++i) {
        for (size_t j = 0; j < second.size(); ++j) {
            if (first[i] == 0 || second[j] == 0) continue;
            if (i + j >= result.size()) return std::nullopt;
            result[i + j] += first[i] * second[j];
        }
    }
    return result;
}

/// The term as a polynomial in x, if no more than `depth` ops lie between them.
std::optional<cubic_t> as_cubic(term_t term, term_t x, int depth) {
    if (term == x) return cubic_t{0, 1};
    if (const std::optional<float> scalar = term->scalar()) return cubic_t{*scalar};
    if (!term->is_computed() || depth == 0) return std::nullopt;
    if (term->is(ops::Pow) && term->operands[0] == x && term->op.get<float>(attr_t::beta) == 3)
        return cubic_t{0, 0, 0, 1};

    const std::optional<cubic_t> first = as_cubic(term->operands.front(), x, depth - 1);
    const std::optional<cubic_t> last = as_cubic(term->operands.back(), x, depth - 1);
    if (!first || !last) return std::nullopt;
    if (term->is(ops::Multiply) || term->is(ops::Square)) return times(*first, *last);
    if (term->is(ops::Divide) && term->operands[1]->scalar())
        return times(*first, {1 / (*last)[0]});
    if (!term->is(ops::Add)) return std::nullopt;
    cubic_t sum{};
    std::ranges::transform(*first, *last, sum.begin(), std::plus());
    return sum;
}

/// x * gate / 2, if gate = 1 + erf(x / sqrt(2)) or its approximation by tanh.
term_t gelu_of(builder_t &b, term_t x, term_t gate) {
    const auto [curve, one] = without_addend(gate);
    if (curve == nullptr || one->scalar() != 1) return nullptr;
    const bool is_exact = curve->is(op_kind(graft_op_erf));
    if (!is_exact && !curve->is(ops::Tanh)) return nullptr;

    constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const cubic_t wanted =
        is_exact ? cubic_t{0, 1 / std::numbers::sqrt2} : cubic_t{0, slope, 0, 0.044715 * slope};
    // Files hold the constants to six digits or more, and then round them to their type.
    const double tolerance = one->type == dnnl_f32 ? 2e-6 : 1e-3;
    const auto agree = [&](double given, double exact) {
        return std::abs(given - exact) <= tolerance * exact;
    };
    constexpr int longest_spelling = 5;
    const std::optional<cubic_t> argument = as_cubic(curve->operands[0], x, longest_spelling);
    if (!argument || !std::ranges::equal(*argument, wanted, agree)) return nullptr;
    return b.op(ops::GELU, {x}, {{attr_t::mode, std::string(is_exact ? "gelu_erf" : "gelu_tanh")}});
}

/// The half may come last, or with either of the other factors.
term_t gelu(builder_t &b, term_t term) {
    constexpr float half = 0.5;
    if (const scaled_t whole = without_factor(term); whole.factor == half)
        for (const auto &[x, gate] : both_orders(whole.tensor, ops::Multiply))
            if (const term_t found = gelu_of(b, x, gate)) return found;

    for (const auto &[first, second] : both_orders(term, ops::Multiply)) {
        const scaled_t halved = without_factor(first);
        if (halved.factor != half) continue;
        if (const term_t found = gelu_of(b, halved.tensor, second)) return found;
        if (const term_t found = gelu_of(b, second, halved.tensor)) return found;
    }
    return nullptr;
}

/// where(isnan(p), 0, p), by which PyTorch gives zeros for a row of scores that is all masked.
term_t safe_softmax(builder_t &b, term_t term) {
    if (!term->is(ops::Select)) return nullptr;
    const term_t condition = term->operands[0];
    const term_t softmax = term->operands[2];
    const bool tests_for_nan = condition->is(op_kind(graft_op_not_equal)) &&
                               condition->operands == terms_t{softmax, softmax};
    if (!softmax->is(ops::SoftMax) || !tests_for_nan || term->operands[1]->scalar() != 0)
        return nullptr;
    attributes_t attributes = softmax->op.attributes;
    attributes[attr_t::mode] = std::string("inf_as_zero");
    return b.op(ops::SoftMax, softmax->operands, std::move(attributes));
}

/// What the term dequantizes, if it does so with a scale of one.
std::optional<coded_t> unscaled_codes(builder_t &b, term_t term) {
    const terms_t &operands = term->operands;
    if (term->is(ops::DynamicDequantize) && operands[1]->scalar() == 1)
        return coded_t{operands[0], operands[1], operands.size() > 2 ? operands[2] : nullptr,
                       term->op.get<int64_t>(attr_t::axis)};
    if (!term->is(ops::Dequantize) ||
        term->op.get<std::vector<float>>(attr_t::scales) != std::vector{1.0F})
        return std::nullopt;
    const auto zero_point = static_cast<double>(term->op.get<integers_t>(attr_t::zps)[0]);
    return coded_t{operands[0], nullptr, b.number(zero_point, dnnl_s32)};
}

/// sums * (scale of the source * scales of the weights), which follows each MatMulInteger. With the
/// scales inside, the product finishes its bias and its activation in the same pass.
term_t scaled_sums(builder_t &b, term_t term) {
    for (const auto &[sums, factor] : both_orders(term, ops::Multiply)) {
        if (!sums->is(ops::MatMul) || sums->op.get<bool>(attr_t::transpose_a) ||
            sums->op.get<bool>(attr_t::transpose_b) || sums->operands.size() != 2)
            continue;
        std::optional<coded_t> source = unscaled_codes(b, sums->operands[0]);
        std::optional<coded_t> weights = unscaled_codes(b, sums->operands[1]);
        if (!source || !weights || weights->codes->rank() != 2) continue;
        const bool is_by_column = weights->axis == -1 || weights->axis == 1;
        const bool is_by_tensor =
            source->zero_points == nullptr || source->zero_points->size() == 1;
        for (const auto &[of_source, of_weights] : both_orders(factor, ops::Multiply)) {
            const bool fits = of_weights->size() == 1 || is_vector_for(of_weights, sums);
            if (!is_by_column || !is_by_tensor || of_source->size() != 1 ||
                of_weights->stored == nullptr || !fits)
                continue;
            source->scales = of_source;
            weights->scales = of_weights;
            return multiply_codes(b, *source, *weights);
        }
    }
    return nullptr;
}

} // namespace

scaled_t without_factor(term_t term) {
    const auto fits = [&](term_t tensor) { return tensor->dims == term->dims; };
    for (const auto &[tensor, other] : both_orders(term, ops::Multiply))
        if (const std::optional<float> factor = other->scalar(); factor && fits(tensor))
            return {tensor, *factor};
    if (term->is(ops::Divide) && fits(term->operands[0]))
        if (const std::optional<float> divisor = term->operands[1]->scalar())
            return {term->operands[0], 1 / *divisor};
    return {term};
}

term_t recognised(builder_t &b, term_t term) {
    if (!is_float(term->type)) return term;
    for (const auto idiom : {norm, affine_norm, gelu, safe_softmax, scaled_sums})
        if (const term_t found = idiom(b, term); found != nullptr && found->dims == term->dims)
            return found;
    return term;
}

} // namespace graft::provider
