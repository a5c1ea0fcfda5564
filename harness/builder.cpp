#include "harness/builder.hpp"

#include "base/failure.hpp"
#include "graph/op_classes.hpp"

namespace graft::harness {

size_t builder_t::add_tensor(data_type_t type) {
    logical_tensor_t tensor{.id = tensors_.size(),
                            .ndims = -1,
                            .data_type = type,
                            .layout_type = dnnl_graph_layout_type_strided};
    std::ranges::fill(tensor.dims, DNNL_GRAPH_UNKNOWN_DIM);
    std::ranges::fill(tensor.layout.strides, DNNL_GRAPH_UNKNOWN_DIM);
    tensors_.push_back(tensor);
    return tensor.id;
}

void builder_t::declare(size_t id, const shape_t &shape, const shape_t &strides) {
    logical_tensor_t &tensor = tensors_.at(id);
    tensor.ndims = static_cast<int>(shape.size());
    std::ranges::copy(shape, tensor.dims);
    if (contains(shape, DNNL_GRAPH_UNKNOWN_DIM)) return;
    std::ranges::copy(strides.empty() ? row_major_strides(shape) : strides, tensor.layout.strides);
}

size_t builder_t::input(const shape_t &shape, const shape_t &strides, data_type_t type) {
    const size_t id = add_tensor(type);
    declare(id, shape, strides);
    return id;
}

size_t builder_t::constant(const shape_t &shape, const shape_t &strides, data_type_t type) {
    const size_t id = input(shape, strides, type);
    tensors_[id].property = dnnl_graph_tensor_property_constant;
    return id;
}

size_t builder_t::host_scalar(data_type_t type) {
    const size_t id = typed(type, {});
    tensors_[id].property = dnnl_graph_tensor_property_host_scalar;
    return id;
}

size_t builder_t::op(kind_t kind, const std::vector<size_t> &inputs, const attributes_t &attributes,
                     data_type_t type) {
    op_t added{
        .id = ops_.size(), .kind = kind, .name = text("op", ops_.size()), .attributes = attributes};
    for (const size_t id : inputs)
        added.inputs.push_back({.id = id});
    if (type == dnnl_data_type_undef) type = tensors_[inputs.at(kind == Select ? 1 : 0)].data_type;
    if (kind == GenIndex) type = dnnl_s32;
    if (ops::comparisons.has(kind)) type = dnnl_boolean;
    if (kind != End) added.outputs.push_back({.id = add_tensor(type)});
    ops_.push_back(added);
    return tensors_.back().id;
}

size_t builder_t::statistic() {
    ops_.back().outputs.push_back({.id = add_tensor(dnnl_f32)});
    return tensors_.back().id;
}

std::vector<size_t> builder_t::split(size_t x, size_t parts, const attributes_t &attributes) {
    std::vector<size_t> outputs = {op(ops::Split, {x}, attributes)};
    while (outputs.size() < parts) {
        outputs.push_back(add_tensor(tensors_[x].data_type));
        ops_.back().outputs.push_back({.id = outputs.back()});
    }
    return outputs;
}

size_t builder_t::slice(size_t x, int64_t axis, int64_t start, int64_t end, int64_t stride) {
    return op(ops::Slice, {x},
              {{attr_t::axes, shape_t{axis}},
               {extra_attr::starts, shape_t{start}},
               {extra_attr::ends, shape_t{end}},
               {attr_t::strides, shape_t{stride}}});
}

size_t builder_t::linear(size_t x, int64_t depth, int64_t cols) {
    return op(MatMul, {x, constant({cols, depth}, {}, tensors_[x].data_type)},
              {{attr_t::transpose_b, true}});
}

size_t builder_t::gated_mlp(size_t x, int64_t width, int64_t hidden) {
    const size_t gate = linear(x, width, hidden);
    const size_t swish = op(Multiply, {gate, op(Sigmoid, {gate})});
    return linear(op(Multiply, {swish, linear(x, width, hidden)}), hidden, width);
}

size_t builder_t::softmax(size_t x, const char *mode, data_type_t type) {
    return op(SoftMax, {x}, {{attr_t::axis, int64_t{-1}}, {attr_t::mode, std::string(mode)}}, type);
}

size_t builder_t::reduce(kind_t kind, size_t x, bool keep_dims) {
    return op(kind, {x}, {{attr_t::axes, shape_t{-1}}, {attr_t::keep_dims, keep_dims}});
}

size_t builder_t::reshape(size_t x, const shape_t &shape) {
    return op(StaticReshape, {x}, {{attr_t::shape, shape}, {attr_t::special_zero, false}});
}

size_t builder_t::transpose(size_t x, const shape_t &order) {
    return op(StaticTranspose, {x}, {{attr_t::order, order}});
}

size_t builder_t::grouped(data_type_t type, const shape_t &shape, const shape_t &group,
                          data_type_t zeros, data_type_t floats) {
    shape_t grid(shape.size());
    std::ranges::transform(shape, group, grid.begin(), std::divides());
    std::vector inputs = {constant(shape, {}, type), constant(grid, {}, floats)};
    if (zeros != no_type) inputs.push_back(constant(grid, {}, zeros));
    return op(DynamicDequantize, inputs,
              {{attr_t::qtype, std::string("per_group")}, {attr_t::group_shape, group}}, floats);
}

size_t builder_t::per_tensor(kind_t kind, size_t x, data_type_t type, float scale,
                             int64_t zero_point) {
    return op(kind, {x}, {{attr_t::scales, std::vector{scale}}, {attr_t::zps, shape_t{zero_point}}},
              type);
}

size_t builder_t::left_to_stock(size_t x) {
    return op(ReLUBackward, {x, x});
}

size_t builder_t::windowed(kind_t kind, const std::vector<size_t> &inputs, int64_t spatial_axes,
                           attributes_t attributes) {
    attributes.insert({{attr_t::strides, shape_t(spatial_axes, 1)},
                       {attr_t::pads_begin, shape_t(spatial_axes, 0)},
                       {attr_t::pads_end, shape_t(spatial_axes, 0)}});
    if (kind == Convolution) attributes.emplace(attr_t::dilations, shape_t(spatial_axes, 1));
    return op(kind, inputs, attributes);
}

size_t builder_t::convolution(size_t x, int64_t inputs, int64_t outputs, int64_t size,
                              int64_t stride, int64_t groups) {
    const data_type_t type = tensors_[x].data_type;
    return windowed(Convolution,
                    {x, constant({outputs, inputs / groups, size, size}, {}, type),
                     constant({outputs}, {}, type)},
                    2,
                    {{attr_t::strides, shape_t{stride, stride}},
                     {attr_t::pads_begin, shape_t{size / 2, size / 2}},
                     {attr_t::pads_end, shape_t{size / 2, size / 2}},
                     {attr_t::groups, groups},
                     {attr_t::weights_format, std::string("OIX")}});
}

graph_file_t builder_t::file() const {
    graph_file_t file{settings, ops_};
    for (op_t &each : file.ops)
        for (auto *list : {&each.inputs, &each.outputs})
            for (logical_tensor_t &tensor : *list)
                tensor = tensors_[tensor.id];
    return file;
}

} // namespace graft::harness
