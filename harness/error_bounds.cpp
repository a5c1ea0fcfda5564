#include "harness/error_bounds.hpp"

#include <set>

#include "graph/op_classes.hpp"
#include "harness/array_math.hpp"
#include "harness/error_rules.hpp"

namespace graft::harness {
namespace {

/// A sum of independent errors, each uniform within its limit, exceeds c times the root sum of
/// squares of the limits with a probability below 2 exp(-3 c^2 / 2). Four is the least whole number
/// that keeps this under 1e-9, so that millions of elements pass without a false alarm.
constexpr double confidence = 4;

/// A tensor on the way through the graph.
struct tracked_t {
    array_t value;
    array_t bound;       ///< The smaller of both models' bounds.
    array_t independent; ///< The bound for independent errors. Each has `confidence` as a factor.
    code_range_t codes;
    bool are_probabilities = false;
};

tracked_t without_error(const array_t &value) {
    return {.value = value, .bound = filled_like(value, 0), .independent = filled_like(value, 0)};
}

/// The tensors that a product reads, directly or through views and casts.
std::set<size_t> product_operands(const std::vector<op_t> &all_ops) {
    std::set<size_t> ids;
    size_t known = 0;
    do {
        known = ids.size();
        for (const op_t &op : all_ops) {
            const bool multiplies = kinds_t{ops::MatMul, ops::Convolution}.has(op.kind);
            const bool passes_on = kinds_t{ops::views, ops::TypeCast}.has(op.kind);
            if (!multiplies && !(passes_on && ids.contains(op.outputs[0].id))) continue;
            for (const logical_tensor_t &input : op.inputs)
                ids.insert(input.id);
        }
    } while (ids.size() > known);
    return ids;
}

/// NaN and infinities are exact. Where the analysis of a finite value yields NaN, nothing is known.
array_t settled(const array_t &value, const array_t &error) {
    return combine(value, error, [](double x, double bound) {
        if (!std::isfinite(x)) return 0.0;
        return std::isnan(bound) ? HUGE_VAL : bound;
    });
}

class error_analysis_t {
public:
    error_analysis_t(const graph_file_t &file, const arrays_t &inputs)
        : fpmath_(file.settings.fpmath), product_operands_(product_operands(file.ops)) {
        for (const auto &[id, value] : inputs)
            tensors_[id] = without_error(value);
    }

    void follow(const op_t &op, const std::vector<array_t> &outputs) {
        const op_instance_t worst_case = instance_of(op, outputs, error_model_t::worst_case);
        const std::vector<output_error_t> worst = errors_of(worst_case);
        const std::vector<output_error_t> likely =
            errors_of(instance_of(op, outputs, error_model_t::independent));
        for (size_t i = 0; i < op.outputs.size(); ++i) {
            const array_t sum = worst[i].carried + worst[i].own;
            const array_t root_sum =
                roots(squares(likely[i].carried) + squares(confidence * likely[i].own));
            tracked_t &output = tensors_[op.outputs[i].id];
            output.value = outputs[i];
            output.independent = settled(outputs[i], root_sum);
            output.bound = minima(settled(outputs[i], sum), output.independent);
        }
        tensors_[op.outputs[0].id].codes = code_range_of(worst_case);
        tensors_[op.outputs[0].id].are_probabilities = worst_case.are_probabilities;
    }

    const tracked_t &tensor(size_t id) const { return tensors_.at(id); }

private:
    op_instance_t instance_of(const op_t &op, const std::vector<array_t> &outputs,
                              error_model_t model) const {
        op_instance_t instance{.op = op,
                               .outputs = outputs,
                               .model = model,
                               .fpmath = fpmath_,
                               .feeds_product = product_operands_.contains(op.outputs[0].id)};
        const bool passes_on = kinds_t{ops::views, ops::TypeCast}.has(op.kind);
        instance.are_probabilities =
            op.kind == ops::SoftMax || (passes_on && tensor(op.inputs[0].id).are_probabilities);
        for (const logical_tensor_t &port : op.inputs) {
            const tracked_t &input = tensor(port.id);
            const array_t &error =
                model == error_model_t::worst_case ? input.bound : input.independent;
            instance.inputs.push_back({.value = input.value, .error = error, .codes = input.codes});
        }
        return instance;
    }

    dnnl_fpmath_mode_t fpmath_;
    std::set<size_t> product_operands_;
    std::map<size_t, tracked_t> tensors_;
};

} // namespace

bounded_results_t evaluate_with_bounds(const graph_file_t &file, const arrays_t &inputs) {
    error_analysis_t analysis(file, inputs);
    const observer_t follow = std::bind_front(&error_analysis_t::follow, &analysis);
    bounded_results_t results;
    for (auto &[id, rounded] : evaluate(file.ops, inputs, false, follow)) {
        const tracked_t &result = analysis.tensor(id);
        results[id] = {.exact = result.value, .rounded = std::move(rounded), .bound = result.bound};
    }
    return results;
}

std::optional<size_t> first_outlier(const array_t &actual, const bounded_t &reference) {
    for (size_t i = 0; i < actual.values.size(); ++i) {
        const double got = actual.values[i];
        const double rounded = reference.rounded.values[i];
        if (got == rounded || (std::isnan(got) && std::isnan(rounded))) continue;
        if (!std::isfinite(got) || !std::isfinite(rounded)) return i;
        if (std::abs(got - reference.exact.values[i]) > reference.bound.values[i]) return i;
    }
    return std::nullopt;
}

} // namespace graft::harness
