#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <span>

#include "base/containers.hpp"
#include "base/failure.hpp"
#include "graph/names.hpp"
#include "harness/array_math.hpp"

namespace graft::harness {
namespace {

using inputs_t = std::vector<const array_t *>;
using row_t = std::span<const double>;
using enum kind_t;

int64_t rank_of(const array_t &array) {
    return std::ssize(array.shape);
}

array_t gather(const array_t &source, const shape_t &shape, const shape_t &strides) {
    array_t result{shape};
    result.values.reserve(bounded_count(shape));
    for_each_offset(shape, strides,
                    [&](int64_t offset) { result.values.push_back(source.values[offset]); });
    return result;
}

array_t swap_axes(const array_t &source, int64_t first, int64_t second) {
    shape_t order(source.shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (from_front(first, source) == from_front(second, source)) return source;
    std::swap(order[from_front(first, source)], order[from_front(second, source)]);
    return transpose(source, order);
}

double larger(double x, double y) {
    return std::isnan(x) || x > y ? x : y;
}

double smaller(double x, double y) {
    return std::isnan(x) || x < y ? x : y;
}

double softplus(double x) {
    return x > 40 ? x : std::log1p(std::exp(x));
}

/// x times a gate that is zero far to the left, where the limit of the product is zero too.
double gated(double x, double gate) {
    return gate == 0 ? 0 : x * gate;
}

std::function<double(double)> unary_function(const op_t &op) {
    const double alpha = attribute(op, attr_t::alpha, 0.0F),
                 beta = attribute(op, attr_t::beta, 1.0F);
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    const auto clamp = [](double x, double low, double high) {
        return smaller(larger(x, low), high);
    };
    switch (op.kind) {
    case Abs: return [](double x) { return std::abs(x); };
    case Clamp:
        return [=, &op](double x) {
            return clamp(x, op.get<float>(attr_t::min), op.get<float>(attr_t::max));
        };
    case Elu: return [=](double x) { return x > 0 ? x : alpha * std::expm1(x); };
    case Exp: return [](double x) { return std::exp(x); };
    case GELU:
        if (attribute<std::string>(op, attr_t::mode) != "gelu_tanh")
            return [](double x) { return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2); };
        return [](double x) {
            return gated(
                x,
                (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2);
        };
    case HardSigmoid: return [=](double x) { return clamp(alpha * x + beta, 0, 1); };
    case HardSwish: return [=](double x) { return gated(x, clamp(x + 3, 0, 6) / 6); };
    case LeakyReLU: return [=](double x) { return x < 0 ? alpha * x : x; };
    case Log: return [](double x) { return std::log(x); };
    case Mish: return [](double x) { return gated(x, std::tanh(softplus(x))); };
    case Pow: return [=](double x) { return std::pow(x, beta); };
    case Reciprocal: return [](double x) { return 1 / x; };
    case ReLU: return [](double x) { return larger(x, 0); };
    case Reorder: return [](double x) { return x; };
    case Round: return [](double x) { return std::nearbyint(x); };
    case Sigmoid: return sigmoid;
    case SoftPlus: return [=](double x) { return softplus(beta * x) / beta; };
    case Sqrt: return [](double x) { return std::sqrt(x); };
    case Square: return [](double x) { return x * x; };
    case Tanh: return [](double x) { return std::tanh(x); };
    case TypeCast: return [&op](double x) { return cast_to(op.outputs[0].data_type, x); };
    default: break;
    }
    const std::string_view name = name_of(op.kind);
    if (name == "Sin") return [](double x) { return std::sin(x); };
    if (name == "Cos") return [](double x) { return std::cos(x); };
    if (name == "Erf") return [](double x) { return std::erf(x); };
    if (name == "LogicalNot") return std::logical_not<double>();
    return nullptr;
}

std::function<double(double, double)> binary_function(kind_t kind) {
    switch (kind) {
    case Add:
    case BiasAdd: return std::plus<double>();
    case Subtract: return std::minus<double>();
    case Multiply: return std::multiplies<double>();
    case Divide: return std::divides<double>();
    case Maximum: return larger;
    case Minimum: return smaller;
    case SquaredDifference: return [](double x, double y) { return (x - y) * (x - y); };
    case GreaterEqual: return [](double x, double y) { return x >= y ? 1.0 : 0.0; };
    case PReLU: return [](double x, double slope) { return x < 0 ? x * slope : x; };
    default: break;
    }
    const std::string_view name = name_of(kind);
    if (name == "Equal") return std::equal_to<double>();
    if (name == "NotEqual") return std::not_equal_to<double>();
    if (name == "Less") return std::less<double>();
    if (name == "LessEqual") return std::less_equal<double>();
    if (name == "Greater") return std::greater<double>();
    if (name == "LogicalAnd") return std::logical_and<double>();
    if (name == "LogicalOr") return std::logical_or<double>();
    return nullptr;
}

double fold(row_t row, double start, const std::function<double(double, double)> &step) {
    return std::accumulate(row.begin(), row.end(), start, step);
}

double mean_of(row_t row, const std::function<double(double)> &term) {
    return fold(row, 0, [&](double sum, double x) { return sum + term(x); }) /
           static_cast<double>(row.size());
}

std::function<double(row_t)> reduction_function(kind_t kind) {
    switch (kind) {
    case ReduceSum: return [](row_t row) { return fold(row, 0, std::plus<double>()); };
    case ReduceProd: return [](row_t row) { return fold(row, 1, std::multiplies<double>()); };
    case ReduceMax: return [](row_t row) { return fold(row, row[0], larger); };
    case ReduceMin: return [](row_t row) { return fold(row, row[0], smaller); };
    case ReduceMean: return [](row_t row) { return mean_of(row, std::identity()); };
    case ReduceL1:
        return [](row_t row) {
            return fold(row, 0, [](double sum, double x) { return sum + std::abs(x); });
        };
    case ReduceL2:
        return [](row_t row) {
            return std::sqrt(fold(row, 0, [](double sum, double x) { return sum + x * x; }));
        };
    default: return nullptr;
    }
}

/// Keeps the axis, with size one.
array_t reduce(const array_t &source, int64_t axis, const std::function<double(row_t)> &function) {
    const array_t rows = swap_axes(source, axis, -1);
    const int64_t length = rows.shape.back();
    array_t result{rows.shape};
    result.shape.back() = 1;
    for (int64_t row = 0; row < count_of(result.shape); ++row)
        result.values.push_back(function(row_t(rows.values).subspan(row * length, length)));
    return swap_axes(result, axis, -1);
}

array_t reduction(const op_t &op, const array_t &source) {
    shape_t axes;
    for (const int64_t axis : attribute<shape_t>(op, attr_t::axes))
        add_once(axes, from_front(axis, source));
    array_t result = source;
    std::ranges::sort(axes, std::greater());
    for (const int64_t axis : axes) {
        result = reduce(result, axis, reduction_function(op.kind));
        if (!attribute<bool>(op, attr_t::keep_dims))
            result.shape.erase(result.shape.begin() + axis);
    }
    return result;
}

std::vector<array_t> softmax(const op_t &op, const array_t &source) {
    const auto axis = attribute<int64_t>(op, attr_t::axis, op.kind == SoftMax ? 1 : -1);
    const bool inf_as_zero = attribute<std::string>(op, attr_t::mode) == "inf_as_zero";
    const array_t peak = reduce(source, axis, [&](row_t row) {
        const double largest = fold(row, -HUGE_VAL, larger);
        return inf_as_zero && largest == -HUGE_VAL ? 0 : largest;
    });
    const array_t shifted = combine(source, peak, std::minus<double>());
    const array_t log_sum = reduce(shifted, axis, [](row_t row) {
        const double sum = fold(row, 0, [](double total, double x) { return total + std::exp(x); });
        return sum == 0 ? 0 : std::log(sum);
    });
    return {
        combine(shifted, log_sum,
                [&](double x, double y) { return op.kind == SoftMax ? std::exp(x - y) : x - y; }),
        combine(peak, log_sum, std::plus<double>())};
}

/// It has a value for each row, in the shape that it is declared with, if that holds as many.
array_t as_statistic(const op_t &op, size_t output, array_t per_row) {
    per_row.shape.pop_back();
    if (output >= op.outputs.size() || op.outputs[output].ndims < 0) return per_row;
    const logical_tensor_t &declared = op.outputs[output];
    const shape_t shape(declared.dims, declared.dims + declared.ndims);
    if (!contains(shape, DNNL_GRAPH_UNKNOWN_DIM) && count_of(shape) == count_of(per_row.shape))
        per_row.shape = shape;
    else if (declared.ndims > rank_of(per_row))
        per_row.shape.push_back(1);
    return per_row;
}

std::vector<array_t> norm(const op_t &op, const inputs_t &inputs) {
    if (from_front(attribute<int64_t>(op, attr_t::begin_norm_axis, -1), *inputs[0]) !=
        rank_of(*inputs[0]) - 1)
        fail(dnnl_unimplemented, "the reference has norms of the last axis only");
    array_t mean = reduce(*inputs[0], -1, [&](row_t row) {
        return op.kind == LayerNorm ? mean_of(row, std::identity()) : 0;
    });
    array_t result = combine(*inputs[0], mean, std::minus<double>());
    array_t variance =
        reduce(result, -1, [](row_t row) { return mean_of(row, [](double x) { return x * x; }); });
    const double epsilon = attribute(op, attr_t::epsilon, 1e-5F);
    result =
        combine(result, variance, [=](double x, double v) { return x / std::sqrt(v + epsilon); });
    const size_t parameters = attribute(op, attr_t::use_affine, true) ? inputs.size() - 1 : 0;
    if (parameters > 0) result = result * aligned_with(result, op, *inputs[1]);
    if (parameters > 1) result = result + aligned_with(result, op, *inputs[2]);
    return {result, as_statistic(op, 1, mean), as_statistic(op, 2, variance)};
}

std::vector<array_t> group_norm(const op_t &op, const inputs_t &inputs) {
    const array_t &source = *inputs[0];
    const op_t layer_norm{.kind = LayerNorm,
                          .attributes = {{attr_t::epsilon, attribute(op, attr_t::epsilon, 1e-5F)}}};
    const array_t rows = groups_as_rows(op, source);
    std::vector<array_t> results = norm(layer_norm, {&rows});
    array_t &result = results[0];
    result = rows_as_groups(op, result, source.shape);
    const size_t parameters = attribute(op, attr_t::use_affine, true) ? inputs.size() - 1 : 0;
    if (parameters > 0) result = result * aligned_with(result, op, *inputs[1]);
    if (parameters > 1) result = result + aligned_with(result, op, *inputs[2]);
    return results;
}

array_t batch_norm(const op_t &op, const inputs_t &inputs) {
    const array_t &source = *inputs[0];
    const array_t gamma = aligned_with(source, op, *inputs[1]);
    const array_t beta = aligned_with(source, op, *inputs[2]);
    const array_t mean = aligned_with(source, op, *inputs[3]);
    const array_t variance = aligned_with(source, op, *inputs[4]);
    const array_t epsilon = scalar(op.get<float>(attr_t::epsilon));
    return (source - mean) / roots(variance + epsilon) * gamma + beta;
}

double dot(const double *left, const double *right, int64_t count) {
    return std::transform_reduce(left, left + count, right, 0.0);
}

/// A bias may have a higher rank than the result, if its further axes have length one.
void add_bias(array_t &result, array_t bias) {
    while (!bias.shape.empty() && bias.shape[0] == 1)
        bias.shape.erase(bias.shape.begin());
    if (common_shape(result.shape, bias.shape) != result.shape)
        lacks_meaning("a bias that is larger than the product");
    result = result + bias;
}

array_t matmul(const op_t &op, const inputs_t &inputs) {
    // Both as [..., rows, K], so that each result is the dot product of two rows.
    const auto as_rows = [](const array_t &operand, bool flip) {
        if (rank_of(operand) == 1) return array_t{{1, operand.shape[0]}, operand.values};
        return flip ? swap_axes(operand, -1, -2) : operand;
    };
    array_t a = as_rows(*inputs[0], attribute<bool>(op, attr_t::transpose_a));
    array_t b = as_rows(*inputs[1], !attribute<bool>(op, attr_t::transpose_b));
    const int64_t m = a.shape.end()[-2], n = b.shape.end()[-2], k = a.shape.back();
    array_t result{
        common_shape({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2})};
    const int64_t batches = count_of(result.shape);
    for (array_t *operand : {&a, &b}) {
        shape_t shape = result.shape;
        shape.insert(shape.end(), operand->shape.end() - 2, operand->shape.end());
        if (count_of(shape) != count_of(operand->shape)) *operand = expand(*operand, shape);
    }

    result.values.resize(bounded_count({batches, m, n}));
    // A band of rows at a time, so that large weights are not fetched again for each row.
    const int64_t band = 16;
#pragma omp parallel for collapse(3) if (batches * m * n * k > 100'000)
    for (int64_t batch = 0; batch < batches; ++batch)
        for (int64_t first = 0; first < m; first += band)
            for (int64_t col = 0; col < n; ++col)
                for (int64_t row = first; row < std::min(first + band, m); ++row)
                    result.values[(batch * m + row) * n + col] =
                        dot(a.values.data() + (batch * m + row) * k,
                            b.values.data() + (batch * n + col) * k, k);
    if (rank_of(*inputs[0]) > 1) result.shape.push_back(m);
    if (rank_of(*inputs[1]) > 1) result.shape.push_back(n);
    if (inputs.size() > 2) add_bias(result, *inputs[2]);
    return result;
}

array_t select(const inputs_t &inputs) {
    const shape_t of_values = common_shape(inputs[1]->shape, inputs[2]->shape);
    array_t result = expand(*inputs[1], common_shape(of_values, inputs[0]->shape));
    const array_t condition = expand(*inputs[0], result.shape),
                  otherwise = expand(*inputs[2], result.shape);
    for (size_t i = 0; i < result.values.size(); ++i)
        if (condition.values[i] == 0) result.values[i] = otherwise.values[i];
    return result;
}

array_t coordinates(const op_t &op, const array_t &like) {
    shape_t steps(like.shape.size(), 0);
    steps[from_front(op.get<int64_t>(attr_t::axis), like)] = 1;
    array_t result{like.shape};
    for_each_offset(like.shape, steps,
                    [&](int64_t index) { result.values.push_back(static_cast<double>(index)); });
    return result;
}

array_t reshape(const op_t &op, const array_t &source) {
    shape_t shape = op.get<shape_t>(attr_t::shape);
    for (size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] == 0 && op.get<bool>(attr_t::special_zero))
            shape[axis] = source.shape[axis];
    if (contains(shape, -1))
        *std::ranges::find(shape, -1) = count_of(source.shape) / -count_of(shape);
    return {shape, source.values};
}

array_t concatenate(const op_t &op, const inputs_t &inputs) {
    const auto axis = op.get<int64_t>(attr_t::axis);
    array_t result = swap_axes(*inputs[0], axis, 0);
    for (const array_t *input : std::span(inputs).subspan(1)) {
        const array_t part = swap_axes(*input, axis, 0);
        result.shape[0] += part.shape[0];
        result.values.insert(result.values.end(), part.values.begin(), part.values.end());
    }
    return swap_axes(result, axis, 0);
}

/// One scale or zero point for each element of the data.
array_t per_element(const op_t &op, const array_t &data, const std::vector<double> &parameters) {
    const auto granularity = attribute<std::string>(op, attr_t::qtype, "per_tensor");
    shape_t group = granularity == "per_group" ? op.get<shape_t>(attr_t::group_shape) : data.shape;
    if (granularity == "per_channel")
        group[from_front(attribute<int64_t>(op, attr_t::axis, 1), data)] = 1;
    // Each axis becomes two: which group, and where in it.
    shape_t grid, split;
    for (size_t axis = 0; axis < group.size(); ++axis) {
        const int64_t groups = parameters.size() == 1 ? 1 : data.shape[axis] / group[axis];
        grid.insert(grid.end(), {groups, 1});
        split.insert(split.end(), {groups, data.shape[axis] / groups});
    }
    if (count_of(grid) != std::ssize(parameters)) lacks_meaning("that many scales or zero points");
    return {data.shape, expand({grid, parameters}, split).values};
}

array_t quantization(const op_t &op, const inputs_t &inputs) {
    const auto listed = [&]<class T>(attr_t name, size_t input, T /*element*/) {
        const auto list = attribute<std::vector<T>>(op, name);
        const auto values = inputs.size() > input ? inputs[input]->values
                                                  : std::vector<double>(list.begin(), list.end());
        return per_element(op, *inputs[0], values.empty() ? std::vector{0.0} : values);
    };
    const array_t scales = listed(attr_t::scales, 1, float{}),
                  zeros = listed(attr_t::zps, 2, int64_t{});
    const double lowest = op.outputs[0].data_type == dnnl_s8 ? -128 : 0;
    const bool decodes = op.kind == Dequantize || op.kind == DynamicDequantize;
    array_t result = *inputs[0];
    for (size_t i = 0; double &x : result.values) {
        x = decodes ? (x - zeros.values[i]) * scales.values[i]
                    : std::clamp(std::nearbyint(x / scales.values[i] + zeros.values[i]), lowest,
                                 lowest + 255);
        ++i;
    }
    return result;
}

} // namespace

int64_t from_front(int64_t axis, const array_t &array) {
    if (axis < -rank_of(array) || axis >= rank_of(array))
        lacks_meaning("an axis that is not there");
    return axis < 0 ? axis + rank_of(array) : axis;
}

double cast_to(data_type_t type, double value) {
    if (type == dnnl_boolean) return value != 0 ? 1 : 0;
    if (type != dnnl_s32 && type != dnnl_s64) return rounded_to(type, value);
    const double limit = type == dnnl_s32 ? 0x1p31 : 0x1p63;
    return std::isnan(value) ? 0 : std::clamp(std::trunc(value), -limit, limit - 1);
}

shape_t common_shape(shape_t first, shape_t second) {
    if (first.size() < second.size()) std::swap(first, second);
    std::transform(second.rbegin(), second.rend(), first.rbegin(), first.rbegin(),
                   [](int64_t a, int64_t b) {
                       if (a != b && a != 1 && b != 1)
                           lacks_meaning("shapes that do not broadcast");
                       return a == 1 ? b : a;
                   });
    return first;
}

shape_t expanded_strides(const array_t &source, const shape_t &shape) {
    shape_t strides = row_major_strides(source.shape);
    for (size_t axis = 0; axis < strides.size(); ++axis)
        if (source.shape[axis] == 1) strides[axis] = 0;
    strides.insert(strides.begin(), shape.size() - std::min(shape.size(), strides.size()), 0);
    return strides;
}

array_t expand(const array_t &source, const shape_t &shape) {
    return source.shape == shape ? source : gather(source, shape, expanded_strides(source, shape));
}

array_t transpose(const array_t &source, const shape_t &order) {
    shape_t shape, strides;
    for (const int64_t axis : order) {
        shape.push_back(source.shape[from_front(axis, source)]);
        strides.push_back(row_major_strides(source.shape)[from_front(axis, source)]);
    }
    return gather(source, shape, strides);
}

std::vector<array_t> evaluate(const op_t &op, const inputs_t &inputs) {
    const array_t &source = *inputs[0];
    if (const auto function = unary_function(op)) {
        array_t result = source;
        std::ranges::transform(result.values, result.values.begin(), function);
        return {std::move(result)};
    }
    if (const auto function = binary_function(op.kind)) {
        if (op.kind == BiasAdd || op.kind == PReLU)
            return {combine(source, aligned_with(source, op, *inputs[1]), function)};
        return {combine(source, *inputs[1], function)};
    }
    if (reduction_function(op.kind)) return {reduction(op, source)};

    switch (op.kind) {
    case MatMul: return {matmul(op, inputs)};
    case Convolution:
    case MaxPool:
    case AvgPool: return {evaluate_window(op, inputs)};
    case ConvTranspose: return {evaluate_transposed_convolution(op, inputs)};
    case Interpolate: return {evaluate_interpolation(op, source)};
    case GroupNorm: return group_norm(op, inputs);
    case BatchNormInference: return {batch_norm(op, inputs)};
    case SoftMax:
    case LogSoftmax: return softmax(op, source);
    case LayerNorm:
    case RMSNorm: return norm(op, inputs);
    case Quantize:
    case Dequantize:
    case DynamicQuantize:
    case DynamicDequantize: return {quantization(op, inputs)};
    case Select: return {select(inputs)};
    case GenIndex: return {coordinates(op, source)};
    case StaticReshape: return {reshape(op, source)};
    case Concat: return {concatenate(op, inputs)};
    case StaticTranspose: {
        shape_t order = op.get<shape_t>(attr_t::order);
        while (op.get<shape_t>(attr_t::order).empty() && order.size() < source.shape.size())
            order.push_back(-1 - std::ssize(order));
        return {transpose(source, order)};
    }
    default: return evaluate_movement(op, inputs);
    }
}

} // namespace graft::harness
