// What an op means where a program spells it more loosely than the API's specification does. See
// "Lenient spellings" in docs/integration.md.
#include <algorithm>

#include "harness/reference_parts.hpp"

namespace graft::harness {
namespace {

using enum kind_t;
using op_list_t = std::vector<op_t>;

const op_t *maker_of(const op_list_t &ops, const logical_tensor_t &tensor) {
    const auto found = std::ranges::find_if(ops, [&](const op_t &op) {
        return std::ranges::count(op.outputs, tensor.id, &logical_tensor_t::id) > 0;
    });
    return found == ops.end() ? nullptr : &*found;
}

/// Null unless the tensor is read exactly once.
const op_t *only_user_of(const op_list_t &ops, const logical_tensor_t &tensor) {
    std::vector<const op_t *> users;
    for (const op_t &op : ops)
        for (const logical_tensor_t &input : op.inputs)
            if (input.id == tensor.id) users.push_back(&op);
    return users.size() == 1 ? users[0] : nullptr;
}

bool has_length(const array_t &data, int64_t axis, int64_t length) {
    const int64_t rank = std::ssize(data.shape);
    return axis >= -rank && axis < rank && data.shape[(axis + rank) % rank] == length;
}

int64_t axis_of_channels(const op_t &op) {
    return attribute<std::string>(op, attr_t::data_format) == "NCX" ? 1 : -1;
}

/// A BiasAdd that could have been the third input of the product before it acts as that input.
void follow_product(op_t &bias_add, const op_list_t &ops, const array_t &data, int64_t biases) {
    const op_t *product = maker_of(ops, bias_add.inputs[0]);
    if (product == nullptr || (product->kind != MatMul && product->kind != Convolution)) return;
    if (product->inputs.size() > 2 || only_user_of(ops, bias_add.inputs[0]) == nullptr) return;
    if (bias_add.has(attr_t::data_format) && has_length(data, axis_of_channels(bias_add), biases))
        return;
    const int64_t axis = axis_of_channels(*product);
    if (has_length(data, axis, biases))
        bias_add.attributes[attr_t::data_format] = std::string(axis == 1 ? "NCX" : "NXC");
}

bool is_static_dequantize(const op_list_t &ops, const logical_tensor_t &tensor) {
    const op_t *maker = maker_of(ops, tensor);
    if (maker != nullptr && maker->kind == TypeCast) maker = maker_of(ops, maker->inputs[0]);
    return maker != nullptr && maker->kind == Dequantize;
}

/// Weights that are dequantized per channel have a scale for each output of their product.
void follow_outputs(op_t &dequantize, const op_list_t &ops, const array_t &codes, int64_t scales) {
    const op_t *last = &dequantize;
    const op_t *product = only_user_of(ops, last->outputs[0]);
    if (product != nullptr && product->kind == TypeCast) {
        last = product;
        product = only_user_of(ops, last->outputs[0]);
    }
    if (product == nullptr || (product->kind != MatMul && product->kind != Convolution)) return;
    if (product->inputs[1].id != last->outputs[0].id) return;

    // Only in a convolution of two sets of codes does a default that fits give way.
    const bool multiplies_codes = product->kind == Convolution &&
                                  is_static_dequantize(ops, product->inputs[0]) &&
                                  is_static_dequantize(ops, product->inputs[1]);
    const bool insists = dequantize.has(attr_t::axis) || !multiplies_codes;
    if (insists && has_length(codes, attribute<int64_t>(dequantize, attr_t::axis, 1), scales))
        return;
    int64_t axis = -1;
    if (attribute<std::string>(*product, attr_t::weights_format) == "OIX") axis = 0;
    if (attribute<bool>(*product, attr_t::transpose_b)) axis = -2;
    if (has_length(codes, axis, scales)) dequantize.attributes[attr_t::axis] = axis;
}

} // namespace

op_t as_meant(op_t op, const std::vector<op_t> &all_ops,
              const std::vector<const array_t *> &inputs) {
    if (op.kind == BiasAdd) follow_product(op, all_ops, *inputs[0], std::ssize(inputs[1]->values));
    const bool dequantizes = op.kind == Dequantize || op.kind == DynamicDequantize;
    if (dequantizes && attribute<std::string>(op, attr_t::qtype) == "per_channel") {
        const int64_t scales = op.kind == Dequantize
                                   ? std::ssize(op.get<std::vector<float>>(attr_t::scales))
                                   : std::ssize(inputs[1]->values);
        follow_outputs(op, all_ops, *inputs[0], scales);
    }
    return op;
}

array_t aligned_with(const array_t &data, const op_t &op, array_t parameter) {
    const int64_t count = std::ssize(parameter.values);
    const bool by_channel = attribute(op, attr_t::per_channel_broadcast, true);
    const int64_t axis = by_channel && data.shape.size() > 1 ? axis_of_channels(op) : -1;
    // Slopes of any rank but one broadcast as they are.
    const bool may_be_list = op.kind != PReLU || parameter.shape.size() == 1;
    if (may_be_list && has_length(data, axis, count)) {
        parameter.shape = {count};
        if (axis == 1) parameter.shape.resize(data.shape.size() - 1, 1);
    } else if (count == 1) {
        parameter.shape.clear();
    } else if (parameter.shape.size() == 1) {
        lacks_meaning("a list of parameters that is not as long as the channels");
    }
    if (common_shape(data.shape, parameter.shape) != data.shape)
        lacks_meaning("parameters that are larger than their data");
    return parameter;
}

} // namespace graft::harness
