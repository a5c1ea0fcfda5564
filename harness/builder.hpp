// Writes a graph as a formula. Only the inputs need shapes.
#pragma once

#include "graph/graph_file.hpp"
#include "harness/array.hpp"

namespace graft::harness {

using enum kind_t;
using attributes_t = std::map<attr_t, attribute_t>;

constexpr data_type_t no_type = dnnl_data_type_undef;

class builder_t {
public:
    /// Dense unless it has strides.
    size_t input(const shape_t &shape, const shape_t &strides = {}, data_type_t type = dnnl_f32);
    size_t typed(data_type_t type, const shape_t &shape) { return input(shape, {}, type); }
    size_t constant(const shape_t &shape, const shape_t &strides = {}, data_type_t type = dnnl_f32);
    size_t host_scalar(data_type_t type = dnnl_f32);

    /// Returns the first output. Its type follows from the op unless it is given.
    size_t op(kind_t kind, const std::vector<size_t> &inputs, const attributes_t &attributes = {},
              data_type_t type = dnnl_data_type_undef);
    /// Gives the last op a further output, of type f32.
    size_t statistic();

    std::vector<size_t> split(size_t x, size_t parts, const attributes_t &attributes);
    size_t slice(size_t x, int64_t axis, int64_t start, int64_t end, int64_t stride = 1);
    size_t linear(size_t x, int64_t depth, int64_t cols);
    size_t gated_mlp(size_t x, int64_t width, int64_t hidden);
    size_t softmax(size_t x, const char *mode = "none", data_type_t type = dnnl_data_type_undef);
    size_t reduce(kind_t kind, size_t x, bool keep_dims = true);
    size_t reshape(size_t x, const shape_t &shape);
    size_t transpose(size_t x, const shape_t &order);
    /// Constant codes, dequantized in groups of the given shape.
    size_t grouped(data_type_t type, const shape_t &shape, const shape_t &group, data_type_t zeros,
                   data_type_t floats = dnnl_f32);
    /// A static Quantize or Dequantize.
    size_t per_tensor(kind_t kind, size_t x, data_type_t type, float scale, int64_t zero_point = 0);
    /// An op that keeps the shape, and that only stock runs.
    size_t left_to_stock(size_t x);
    /// With strides and dilations of one and no padding, unless the attributes say otherwise.
    size_t windowed(kind_t kind, const std::vector<size_t> &inputs, int64_t spatial_axes,
                    attributes_t attributes = {});
    /// Of [N, H, W, C], with a constant filter and bias, and padded to keep its size.
    size_t convolution(size_t x, int64_t inputs, int64_t outputs, int64_t size, int64_t stride = 1,
                       int64_t groups = 1);

    void declare(size_t id, const shape_t &shape, const shape_t &strides = {});
    logical_tensor_t &operator[](size_t id) { return tensors_.at(id); }

    graph_file_t file() const;

    graph_settings_t settings;

private:
    size_t add_tensor(data_type_t type);

    std::vector<logical_tensor_t> tensors_;
    std::vector<op_t> ops_;
};

} // namespace graft::harness
