// The core's quantizer of weights, on PyTorch's OpenMP threads.
#include "kernels/quantization/weight_quantizer.hpp"
#include "python/native/calls.hpp"
#include "runtime/openmp_threads.hpp"

namespace graft::python {

const char *graft_py_quantize(const quantization_description_t *quantization) {
    return cause_of_failure([&] {
        const layout_t &layout = *quantization->layout;
        require(layout.rank == 2, "weights to quantize have 2 axes, not ", layout.rank);
        const matrix_t matrix{.type = parsed<data_type_t>(layout.type),
                              .depth = layout.dims[1],
                              .cols = layout.dims[0],
                              .depth_stride = layout.strides[1],
                              .col_stride = layout.strides[0]};
        const auto along_depth = [&](const float *vector) {
            return std::span(vector, vector == nullptr ? 0 : matrix.depth);
        };
        quantize_weights({.matrix = matrix,
                          .weights = quantization->weights,
                          .bits = quantization->bits,
                          .group = quantization->group,
                          .factors = along_depth(quantization->factors),
                          .input_sizes = along_depth(quantization->input_sizes),
                          .codes = quantization->codes,
                          .scales = quantization->scales,
                          .zero_points = quantization->zero_points},
                         openmp_threads_t());
    });
}

} // namespace graft::python
