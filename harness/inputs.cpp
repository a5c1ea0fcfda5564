#include "harness/inputs.hpp"

#include <cmath>
#include <limits>
#include <random>

namespace graft::harness {
namespace {

struct interval_t {
    double low, high;
    bool whole = false;
};

/// Of one of the op's inputs, along the op's axis. Zero if that is not declared.
int64_t length_along_axis(const op_t &op, size_t input) {
    const dims_t dims = dims_of(op.inputs[input]);
    const int64_t given = op.has(attr_t::axis) ? op.get<int64_t>(attr_t::axis) : 0;
    const int64_t axis = given < 0 ? given + std::ssize(dims) : given;
    return axis >= 0 && axis < std::ssize(dims) ? std::max<int64_t>(dims[axis], 0) : 0;
}

interval_t indices_up_to(int64_t last) {
    return {0, static_cast<double>(std::max<int64_t>(last, 0)), true};
}

interval_t interval_for(const op_t &op, size_t index, const logical_tensor_t &tensor) {
    if (op.kind == op_kind(graft_op_gather) && index == 1)
        return indices_up_to(length_along_axis(op, 0) - 1);
    if (op.kind == op_kind(graft_op_slice_update) && index == 2)
        return indices_up_to(length_along_axis(op, 0) - length_along_axis(op, 1));
    switch (tensor.data_type) {
    case dnnl_boolean: return {0, 1, true};
    case dnnl_u4: return {0, 15, true};
    case dnnl_s4: return {-8, 7, true};
    case dnnl_u8: return {0, 255, true};
    case dnnl_s8: return {-128, 127, true};
    case dnnl_s32:
    case dnnl_s64: return {0, 16, true};
    case dnnl_f8_e4m3:
    case dnnl_f8_e5m2: return {0, 64, true}; // The bit patterns of 0 to 2.
    default: break;
    }
    const dims_t dims = dims_of(tensor);
    if (index == 1 &&
        (op.kind == kind_t::DynamicDequantize || op.kind == kind_t::DynamicQuantize)) {
        const double step = bits_of(op.inputs[0].data_type) == 4 ? 4e-3 : 4e-4;
        return {step / 2, step};
    }
    if (op.kind == kind_t::BatchNormInference && index == 4) return {0.5, 1.5};
    if (product(dims) == 1) {
        const double factor = op.kind == kind_t::Divide && index == 1 ? 8 : 0.125;
        const double value =
            op.kind == kind_t::Select ? -std::numeric_limits<double>::infinity() : factor;
        return {value, value};
    }
    if (index == 1 && tensor.property == dnnl_graph_tensor_property_constant && product(dims) > 0 &&
        (op.kind == kind_t::MatMul || op.kind == kind_t::Convolution)) {
        const double bound = std::sqrt(3 / fan_in(op, dims));
        return {-bound, bound};
    }
    return {-1, 1};
}

} // namespace

double fan_in(const op_t &op, const dims_t &weights) {
    if (op.kind == kind_t::MatMul) {
        const bool is_last = weights.size() == 1 ||
                             (op.has(attr_t::transpose_b) && op.get<bool>(attr_t::transpose_b));
        return static_cast<double>(weights[weights.size() - (is_last ? 1 : 2)]);
    }
    const bool is_transposed = op.kind == kind_t::ConvTranspose;
    const std::string usual = is_transposed ? "XOI" : "XIO";
    const auto format =
        op.has(attr_t::weights_format) ? op.get<std::string>(attr_t::weights_format) : usual;
    // The X stands for all the spatial axes.
    const size_t letter = format.find('O');
    const size_t outputs = format[0] == 'X' ? weights.size() - 3 + letter : letter;
    return static_cast<double>(product(weights)) / static_cast<double>(weights.at(outputs));
}

void fill_input(const op_t &op, size_t index, const storage_t &storage, uint64_t seed) {
    const auto [low, high, whole] = interval_for(op, index, storage.description());
    std::mt19937_64 random(seed * 1'000'003 + storage.description().id);
    storage.write([&] {
        const double unit = static_cast<double>(random() >> 40) * 0x1p-24;
        if (low == high) return low;
        return whole ? low + std::floor(unit * (high - low + 1)) : low + unit * (high - low);
    });
}

} // namespace graft::harness
