#include "harness/error_rules.hpp"

#include <limits>

#include "graph/op_classes.hpp"
#include "harness/array_math.hpp"
#include "harness/inputs.hpp"

namespace graft::harness {
namespace {

using enum kind_t;
using array_list_t = std::vector<array_t>;

constexpr double unit_roundoff = 0x1p-24; // Of f32.
constexpr double bf16_roundoff = 0x1p-8;
/// What is below the normal range of f32 may be flushed to zero.
constexpr double underflow = std::numeric_limits<float>::min();

// As documented under "Types and accuracy".
constexpr double function_error = 3e-6;  // Relative to the true value.
constexpr double function_floor = 1e-36; // Absolute, where an exponential vanishes.
constexpr double gelu_floor = 1e-8;
constexpr double winograd_error = 1e-4; // Relative to the largest result.

/// They only move elements.
constexpr kinds_t movers = {ops::views, ops::partial_views, ops::assemblies, ops::Gather,
                            ops::SliceUpdate};
/// Each output is one of the inputs or a constant, but for its sign.
constexpr kinds_t choosers = {Abs, ReLU, Maximum, Minimum, Select, MaxPool, ReduceMax, ReduceMin};
/// Their outputs change in steps.
constexpr kinds_t steppers = {Round, ops::comparisons, TypeCast, ops::quantizers};

/// The relative error of that many roundings to f32.
double roundings(const op_instance_t &instance, double count) {
    return unit_roundoff * (instance.model == error_model_t::worst_case ? count : std::sqrt(count));
}

/// The distance between neighbouring values of a float type, at each of these magnitudes.
array_t ulps(data_type_t type, const array_t &sizes) {
    const int fraction_bits = type == dnnl_bf16 ? 7 : type == dnnl_f16 ? 10 : 23;
    const double least_normal = type == dnnl_f16 ? 0x1p-14 : underflow;
    return mapped(sizes, [=](double size) {
        return std::exp2(std::logb(std::max(size, least_normal)) - fraction_bits);
    });
}

array_list_t apply_op(const op_t &op, const array_list_t &inputs) {
    std::vector<const array_t *> pointers;
    pointers.reserve(inputs.size());
    for (const array_t &input : inputs)
        pointers.push_back(&input);
    return evaluate(op, pointers);
}

/// One array for each input of the op.
template <class Function>
array_list_t from_inputs(const op_instance_t &instance, const Function &function) {
    array_list_t arrays(instance.inputs.size());
    std::ranges::transform(instance.inputs, arrays.begin(), function);
    return arrays;
}

array_list_t input_values(const op_instance_t &instance) {
    return from_inputs(instance, [](const operand_t &input) { return input.value; });
}

array_list_t input_errors(const op_instance_t &instance) {
    return from_inputs(instance, [](const operand_t &input) { return input.error; });
}

array_list_t input_magnitudes(const op_instance_t &instance) {
    return from_inputs(instance, [](const operand_t &input) { return magnitudes(input.value); });
}

/// Keeps the axis, with size one.
array_t reduced_along(kind_t kind, const array_t &source, int64_t axis) {
    const op_t op{.kind = kind,
                  .attributes = {{attr_t::axes, shape_t{axis}}, {attr_t::keep_dims, true}}};
    return evaluate(op, {&source})[0];
}

/// The one place where an elementwise function may have an extremum, a pole or its domain's end.
double turning_point(kind_t kind) {
    switch (kind) {
    case GELU: return -0.7518;
    case HardSwish: return -1.5;
    case Mish: return -1.1924;
    default: return 0;
    }
}

/// How far the output moves while the inputs from `first` on range over their error intervals. The
/// op must be monotonic on either side of its turning point, so that three probes of each suffice.
array_t variation(const op_instance_t &instance, const array_list_t &errors, array_list_t inputs,
                  size_t first = 0) {
    if (first == inputs.size())
        return magnitudes(apply_op(instance.op, inputs)[0] - instance.outputs[0]);
    if (is_zero(errors[first])) return variation(instance, errors, std::move(inputs), first + 1);

    const array_t low = inputs[first] - errors[first];
    const array_t high = inputs[first] + errors[first];
    const array_t turn = minima(maxima(low, scalar(turning_point(instance.op.kind))), high);
    array_t largest = scalar(0);
    for (const array_t *probe : {&low, &high, &turn}) {
        inputs[first] = *probe;
        largest = maxima(largest, variation(instance, errors, inputs, first + 1));
    }
    return largest;
}

array_t variation(const op_instance_t &instance) {
    const array_list_t errors = input_errors(instance);
    if (std::ranges::all_of(errors, is_zero)) return scalar(0);
    return variation(instance, errors, input_values(instance));
}

/// What one code stands for, under the scales and zero points of a Quantize or a Dequantize.
array_t decoded(const op_instance_t &instance, double code) {
    op_t dequantize = instance.op;
    dequantize.kind = instance.inputs.size() > 1 ? DynamicDequantize : Dequantize;
    array_list_t inputs = input_values(instance);
    inputs[0] = filled_like(inputs[0], code);
    return apply_op(dequantize, inputs)[0];
}

/// Attention rounds probabilities to bf16 before it divides them by their sum. Their error is then
/// that of any other value, relative to it.
array_t attention_rounding(const op_instance_t &instance) {
    const bool is_in_bf16 = instance.feeds_product && instance.op.outputs[0].data_type == dnnl_bf16;
    return (is_in_bf16 ? bf16_roundoff : 0) * magnitudes(instance.outputs[0]);
}

/// An output flips only where the interval of its input straddles a boundary.
output_error_t step_error(const op_instance_t &instance) {
    const operand_t &source = instance.inputs[0];
    const array_t &result = instance.outputs[0];
    array_list_t errors = input_errors(instance);
    if (ops::quantizers.has(instance.op.kind)) {
        // Before it rounds, it takes the scale's reciprocal, multiplies and adds the zero point.
        const array_t terms = magnitudes(source.value) + magnitudes(decoded(instance, 0));
        errors[0] = errors[0] + roundings(instance, 3) * finite_part(terms);
    }
    const array_t change = variation(instance, errors, input_values(instance));
    const bool casts = instance.op.kind == TypeCast;
    const array_t step =
        casts ? ulps(instance.op.outputs[0].data_type, magnitudes(result) + change) : scalar(1);

    // The last step counts as a new error, since it may be far larger than its cause.
    const array_t flip = minima(change, step);
    if (!casts || !instance.feeds_product) return {.carried = change - flip, .own = flip};
    // A product may skip the cast, and read the wider value.
    array_t own = maxima(flip, magnitudes(result - source.value));
    if (instance.are_probabilities) own = maxima(own, attention_rounding(instance));
    return {.carried = maxima(change - flip, source.error), .own = own};
}

/// What an elementwise op adds to exact inputs.
array_t elementwise_rounding(const op_instance_t &instance) {
    const op_t &op = instance.op;
    const array_t size = magnitudes(instance.outputs[0]);
    switch (op.kind) {
    case Add:
    case BiasAdd:
    case Subtract: return op.outputs[0].data_type == dnnl_s32 ? scalar(0) : unit_roundoff * size;
    case Clamp: return scalar(0);
    case LeakyReLU:
    case Multiply:
    case PReLU:
    case Square: return unit_roundoff * size;
    case Dequantize: // A difference and a product.
    case DynamicDequantize:
    case Divide: return roundings(instance, 2) * size;       // A reciprocal and a product.
    case SquaredDifference: return 3 * unit_roundoff * size; // The first rounding counts twice.
    case BatchNormInference: {
        // Four operations make the scale, two the shift, and two apply them.
        array_list_t terms = input_magnitudes(instance);
        array_t &mean = terms[3];
        mean = -1 * mean;
        return roundings(instance, 8) * apply_op(op, terms)[0];
    }
    case HardSigmoid: {
        // Near its lower end, alpha x is rounded and then cancels against beta.
        const double beta = std::abs(op.get<float>(attr_t::beta));
        return function_error * size + scalar(unit_roundoff * beta);
    }
    default: return function_error * size + scalar(op.kind == GELU ? gelu_floor : function_floor);
    }
}

/// Sums, means, norms and products of n values, and AvgPool.
output_error_t accumulation_error(const op_instance_t &instance) {
    const op_t &op = instance.op;
    const operand_t &source = instance.inputs[0];
    const int64_t results = std::max<int64_t>(count_of(instance.outputs[0].shape), 1);
    const int64_t terms = op.kind == AvgPool ? count_of(op.get<shape_t>(attr_t::kernel))
                                             : count_of(source.value.shape) / results;
    const array_t sizes = magnitudes(source.value);
    const array_t total = apply_op(op, {sizes})[0];
    // Nothing here has signs that would make errors cancel, so they add up in either model. The two
    // further roundings are for the reciprocal of the count and the product with it, or for a root.
    return {.carried = apply_op(op, {sizes + source.error})[0] - total,
            .own = roundings(instance, static_cast<double>(terms + 2)) * total};
}

/// The product's error if one operand is exact. The other's errors take the place of its values.
array_t through_product(const op_instance_t &instance, size_t inexact, const array_t &errors,
                        const array_t &other) {
    if (is_zero(errors)) return scalar(0);
    const auto product = [&](const array_t &of_errors, const array_t &of_other) {
        std::vector operands = {&of_errors, &of_other};
        if (inexact == 1) std::swap(operands[0], operands[1]);
        return evaluate(instance.op, operands)[0];
    };
    if (instance.model == error_model_t::worst_case) return product(errors, magnitudes(other));
    // Equal values, and values with a common factor, err in the same direction.
    const array_t in_step = magnitudes(product(errors, other));
    return maxima(in_step, roots(product(squares(errors), squares(other))));
}

/// What each of a product's operands may lose on its way into a dot product in bf16. A relaxed mode
/// lets it be rounded, and the instructions take a denormal for zero.
array_t bf16_error(const op_instance_t &instance) {
    const data_type_t type = instance.op.inputs[0].data_type;
    const bool may_round =
        instance.fpmath == dnnl_fpmath_mode_bf16 || instance.fpmath == dnnl_fpmath_mode_any;
    if (type != dnnl_bf16 && (type != dnnl_f32 || !may_round)) return scalar(0);
    const auto loss_of = [&](const array_t &values) {
        array_t losses = magnitudes(values);
        for (double &x : losses.values)
            x = x < underflow ? x : type == dnnl_f32 ? bf16_roundoff * x : 0;
        return losses;
    };
    const array_t &source = instance.inputs[0].value, &weights = instance.inputs[1].value;
    return through_product(instance, 0, loss_of(source), weights) +
           through_product(instance, 1, loss_of(weights), source);
}

/// What the other kernels of a relaxed fpmath mode may add to a product.
array_t relaxed_error(const op_instance_t &instance) {
    const op_t &op = instance.op;
    const operand_t &source = instance.inputs[0], &weights = instance.inputs[1];
    const shape_t &filter = weights.value.shape;
    if (op.kind == Convolution) {
        const bool taps_last = attribute<std::string>(op, attr_t::weights_format) == "OIX";
        const size_t taps = taps_last ? 2 : 0;
        const bool is_3x3 = filter.size() == 4 && filter[taps] == 3 && filter[taps + 1] == 3;
        if (instance.fpmath == dnnl_fpmath_mode_strict || !is_3x3) return scalar(0);
        double largest = 0;
        for (const array_t results = finite_part(instance.outputs[0]); double x : results.values)
            largest = std::max(largest, std::abs(x));
        return scalar(winograd_error * largest);
    }
    if (instance.fpmath != dnnl_fpmath_mode_any || weights.codes.bits == 0) return scalar(0);

    // A block along K is scaled so that its largest magnitude becomes the largest integer, and each
    // value is rounded by half a step. No block's largest exceeds that of all of K.
    const array_t sizes = magnitudes(source.value);
    const bool k_is_last = !attribute<bool>(op, attr_t::transpose_a) || sizes.shape.size() == 1;
    const array_t largest = reduced_along(ReduceMax, sizes, k_is_last ? -1 : -2);
    return through_product(instance, 0, expand(0.5 / INT8_MAX * largest, sizes.shape),
                           weights.value);
}

/// MatMul and Convolution.
output_error_t product_error(const op_instance_t &instance) {
    const op_t &op = instance.op;
    const operand_t &source = instance.inputs[0], &weights = instance.inputs[1];
    // The errors of the operands may have one cause, so they add up in either model.
    array_t carried = through_product(instance, 0, source.error, weights.value) +
                      through_product(instance, 1, weights.error, source.value);
    if (!is_zero(source.error))
        carried = carried + through_product(instance, 1, weights.error, source.error);
    if (instance.inputs.size() > 2 && !is_zero(instance.inputs[2].error)) {
        const array_list_t bias_alone = {filled_like(source.value, 0),
                                         filled_like(weights.value, 0), instance.inputs[2].error};
        carried = carried + apply_op(op, bias_alone)[0];
    }

    array_list_t terms = input_magnitudes(instance);
    // With quantized weights, the terms are those of sum(x code) - zero point sum(x).
    if (op.kind == MatMul && weights.codes.bits > 0) terms[1] = weights.codes.span;
    // In any order of summation a term meets K roundings at most, one more for the bias, and two
    // for scales that are applied to an operand or to the sum.
    const double count =
        fan_in(op, dims_t(weights.value.shape.begin(), weights.value.shape.end())) + 3;
    const array_t summation = roundings(instance, count) * apply_op(op, terms)[0];
    return {.carried = carried, .own = summation + bf16_error(instance) + relaxed_error(instance)};
}

/// The logarithm of a probability is x - log(sum(exp(x))), and errs by what both of those do.
std::vector<output_error_t> softmax_errors(const op_instance_t &instance) {
    const operand_t &source = instance.inputs[0];
    const bool is_log = instance.op.kind == LogSoftmax;
    const auto axis = attribute<int64_t>(instance.op, attr_t::axis, is_log ? -1 : 1);
    op_t log_softmax = instance.op;
    log_softmax.kind = LogSoftmax;
    log_softmax.attributes[attr_t::axis] = axis;
    const array_list_t exact = apply_op(log_softmax, {source.value});
    const array_t &logs = exact[0], &log_sum = exact[1];
    // The log of the sum is convex, so it moves most when all its terms rise.
    const auto log_sum_change = [&](const array_t &errors) {
        return magnitudes(apply_op(log_softmax, {logs + errors})[1]);
    };
    const auto result_change = [&](const array_t &log_error) {
        if (is_log) return log_error;
        const array_t highest = minima(exponentials(logs + log_error), scalar(1));
        const array_t lowest = exponentials(logs - log_error);
        return maxima(highest - instance.outputs[0], instance.outputs[0] - lowest);
    };

    // A term has the roundings of two subtractions, of the peak and then of a later peak or of the
    // log of the sum, and the error of exp. The sum has its additions, and a reciprocal or a log.
    const auto length =
        static_cast<double>(source.value.shape[axis < 0 ? axis + std::ssize(logs.shape) : axis]);
    const array_t of_term =
        roundings(instance, 2) * finite_part(magnitudes(logs)) + scalar(function_error);
    const array_t of_sum = log_sum_change(of_term) + scalar(roundings(instance, length + 2));
    const array_t carried_to_sum = log_sum_change(source.error);
    const output_error_t result = {.carried = result_change(source.error + carried_to_sum),
                                   .own = result_change(of_term + of_sum) + scalar(function_floor)};
    const output_error_t statistic = {.carried = carried_to_sum,
                                      .own = of_sum + unit_roundoff * magnitudes(log_sum)};
    return {result, statistic};
}

/// A norm is (x - mean) / spread * gamma + beta, where spread = sqrt(variance + epsilon).
/// These are the errors along the last axis, before gamma and beta.
std::vector<output_error_t> plain_norm_errors(const op_instance_t &instance,
                                              const operand_t &source, bool centers, float offset) {
    const auto mean_of_row = [](const array_t &x) { return reduced_along(ReduceMean, x, -1); };
    const array_t mean = (centers ? 1 : 0) * mean_of_row(source.value);
    const array_t variance = mean_of_row(squares(source.value - mean));
    const array_t deviation = roots(variance);
    const array_t epsilon = scalar(offset);
    const array_t spread = roots(variance + epsilon);
    const array_t normalized = magnitudes(source.value - mean) / spread;
    const auto normalized_change = [&](const array_t &of_centered, const array_t &of_deviation) {
        const array_t least_spread = maxima(spread - of_deviation, roots(epsilon));
        return (of_centered + normalized * of_deviation) / least_spread;
    };
    const auto variance_change = [&](const array_t &of_deviation) {
        return of_deviation * (2 * deviation + of_deviation);
    };

    // The deviation is a Euclidean norm, so it moves by no more than that norm of the errors.
    const array_t carried_to_mean = (centers ? 1 : 0) * mean_of_row(source.error);
    const array_t carried_to_deviation = roots(mean_of_row(squares(source.error)));
    // Norms hold far from zero, so their sums go around a center within one deviation of the mean.
    // The terms then average sqrt(2) deviations and their squares two variances, and the deviation
    // errs by (2 + 2 sqrt(2)) / 2 < 2.5 times a sum's roundings: one for each term, and three more
    // to center it, square it and divide.
    const auto length = static_cast<double>(source.value.shape.back());
    const array_t of_sums = 2.5 * roundings(instance, length + 3) * deviation;
    // Epsilon, the root, its reciprocal, centering, scaling and the two affine operations.
    const double of_steps = roundings(instance, 7);

    const output_error_t result = {
        .carried = normalized_change(source.error + carried_to_mean, carried_to_deviation),
        .own = normalized_change((centers ? 1 : 0) * of_sums, of_sums) + of_steps * normalized};
    return {result,
            {.carried = carried_to_mean, .own = of_sums + unit_roundoff * magnitudes(mean)},
            {.carried = variance_change(carried_to_deviation), .own = variance_change(of_sums)}};
}

/// Takes those errors through gamma and beta. `normalized` are the magnitudes that they apply to.
std::vector<output_error_t> with_affine_errors(const op_instance_t &instance,
                                               const array_t &normalized,
                                               std::vector<output_error_t> errors) {
    const operand_t &source = instance.inputs[0];
    output_error_t &result = errors[0];
    const bool is_affine = attribute(instance.op, attr_t::use_affine, true);
    const auto aligned = [&](const array_t &parameter) {
        return aligned_with(source.value, instance.op, parameter);
    };
    if (is_affine && instance.inputs.size() > 1) {
        const operand_t &gamma = instance.inputs[1];
        const array_t gain = aligned(magnitudes(gamma.value) + gamma.error);
        result = {.carried = result.carried * gain + normalized * aligned(gamma.error),
                  .own = result.own * gain};
    }
    if (is_affine && instance.inputs.size() > 2) {
        const operand_t &beta = instance.inputs[2];
        result = {.carried = result.carried + aligned(beta.error),
                  .own = result.own + unit_roundoff * aligned(magnitudes(beta.value))};
    }
    for (size_t statistic = 1; statistic < errors.size(); ++statistic) {
        errors[statistic].carried.shape = instance.outputs[statistic].shape;
        errors[statistic].own.shape = instance.outputs[statistic].shape;
    }
    return errors;
}

std::vector<output_error_t> norm_errors(const op_instance_t &instance) {
    const operand_t &source = instance.inputs[0];
    const bool centers = instance.op.kind == LayerNorm;
    const float epsilon = attribute(instance.op, attr_t::epsilon, 1e-5F);
    const op_t plain{.kind = instance.op.kind, .attributes = {{attr_t::epsilon, epsilon}}};
    return with_affine_errors(instance, magnitudes(apply_op(plain, {source.value})[0]),
                              plain_norm_errors(instance, source, centers, epsilon));
}

/// Those of a LayerNorm of each group, and then of gamma and beta.
std::vector<output_error_t> group_norm_errors(const op_instance_t &instance) {
    const op_t &op = instance.op;
    const operand_t &source = instance.inputs[0];
    const auto as_groups = [&](const array_t &rows) {
        return rows_as_groups(op, rows, source.value.shape);
    };
    const operand_t rows{.value = groups_as_rows(op, source.value),
                         .error = groups_as_rows(op, expand(source.error, source.value.shape)),
                         .codes = source.codes};
    const float epsilon = attribute(op, attr_t::epsilon, 1e-5F);
    std::vector<output_error_t> errors = plain_norm_errors(instance, rows, true, epsilon);
    // The mean is rounded to f32 before it is subtracted.
    const array_t mean = reduced_along(ReduceMean, rows.value, -1);
    const array_t spread =
        roots(reduced_along(ReduceMean, squares(rows.value - mean), -1) + scalar(epsilon));
    errors[0] = {.carried = as_groups(errors[0].carried),
                 .own = as_groups(errors[0].own + unit_roundoff * magnitudes(mean) / spread)};
    return with_affine_errors(instance, as_groups(magnitudes(rows.value - mean) / spread), errors);
}

/// The result is a mean of inputs. Each axis rounds its two weights, their products and their sum.
output_error_t interpolation_error(const op_instance_t &instance) {
    const operand_t &source = instance.inputs[0];
    const array_t sizes = apply_op(instance.op, {magnitudes(source.value)})[0];
    // One less a rounded weight may be far smaller than its own error.
    double largest = 0;
    for (const array_t values = finite_part(source.value); double x : values.values)
        largest = std::max(largest, std::abs(x));
    const auto axes = static_cast<double>(source.value.shape.size() - 2);
    return {.carried = apply_op(instance.op, {expand(source.error, source.value.shape)})[0],
            .own = roundings(instance, 3 * axes) * (sizes + scalar(largest))};
}

/// For ops that round to f32.
std::vector<output_error_t> arithmetic_errors(const op_instance_t &instance) {
    const kind_t kind = instance.op.kind;
    if (kinds_t{ops::products, ConvTranspose}.has(kind)) return {product_error(instance)};
    if (kind == GroupNorm) return group_norm_errors(instance);
    if (kind == Interpolate) return {interpolation_error(instance)};
    // They have many turning points, and no slope above one.
    if (kind == ops::Sin || kind == ops::Cos)
        return {{.carried = instance.inputs[0].error, .own = elementwise_rounding(instance)}};
    if (ops::softmaxes.has(kind)) return softmax_errors(instance);
    if (ops::norms.has(kind)) return norm_errors(instance);
    if (ops::reductions.has(kind) || kind == AvgPool) return {accumulation_error(instance)};
    return {{.carried = variation(instance), .own = elementwise_rounding(instance)}};
}

/// Each error goes where its element goes, and padding has none.
std::vector<output_error_t> moved_errors(const op_instance_t &instance) {
    op_t op = instance.op;
    op.attributes.erase(extra_attr::value);
    array_list_t inputs = input_errors(instance);
    if (op.kind == ops::Gather) inputs[1] = instance.inputs[1].value;
    if (op.kind == ops::SliceUpdate) inputs[2] = instance.inputs[2].value;
    std::vector<output_error_t> errors;
    for (array_t &carried : apply_op(op, inputs))
        errors.push_back({.carried = std::move(carried), .own = scalar(0)});
    return errors;
}

bool is_16_bit_float(data_type_t type) {
    return type == dnnl_bf16 || type == dnnl_f16;
}

} // namespace

std::vector<output_error_t> errors_of(const op_instance_t &instance) {
    const op_t &op = instance.op;
    if (op.kind == GenIndex) return {{.carried = scalar(0), .own = scalar(0)}};
    const auto is_exact_integer = [&](size_t input) {
        return !is_float(op.inputs[input].data_type) && is_zero(instance.inputs[input].error);
    };
    if (ops::binary.has(op.kind) && is_exact_integer(0) && is_exact_integer(1))
        return {{.carried = scalar(0), .own = scalar(0)}};
    if (steppers.has(op.kind)) return {step_error(instance)};

    const bool computes = !movers.has(op.kind) && !choosers.has(op.kind);
    std::vector<output_error_t> errors;
    if (computes)
        errors = arithmetic_errors(instance);
    else if (movers.has(op.kind))
        errors = moved_errors(instance);
    else
        errors = {{.carried = variation(instance), .own = scalar(0)}};

    for (size_t i = 0; i < op.outputs.size(); ++i) {
        const data_type_t type = op.outputs[i].data_type;
        array_t &own = errors[i].own;
        if (computes && type != dnnl_s32) own = own + scalar(underflow);
        // A value may or may not be rounded to its type, but a copy is not rounded a second time.
        const bool converts = std::ranges::any_of(op.inputs, [&](const logical_tensor_t &input) {
            return input.data_type != type && input.data_type != dnnl_boolean;
        });
        if (!is_16_bit_float(type) || !(computes || converts)) continue;
        const array_t largest = magnitudes(instance.outputs[i]) + errors[i].carried + own;
        const array_t rounding = 0.5 * ulps(type, largest);
        own = own + (instance.are_probabilities ? maxima(rounding, attention_rounding(instance))
                                                : rounding);
    }
    return errors;
}

code_range_t code_range_of(const op_instance_t &instance) {
    const op_t &op = instance.op;
    if (!instance.feeds_product) return {};
    if (ops::dequantizers.has(op.kind)) {
        const int64_t bits = bits_of(op.inputs[0].data_type);
        const array_t offset = decoded(instance, 0);
        const array_t range = decoded(instance, std::exp2(bits)) - offset;
        return {.bits = bits, .span = magnitudes(range) + magnitudes(offset)};
    }
    const code_range_t &codes = instance.inputs[0].codes;
    if (codes.bits > 0 && op.kind == TypeCast) return codes;
    if (codes.bits > 0 && ops::views.has(op.kind))
        return {.bits = codes.bits, .span = apply_op(op, {codes.span})[0]};
    return {};
}

} // namespace graft::harness
