// Weights as the constant cache holds them.
#pragma once

#include "kernels/matmul/gemm.hpp"
#include "kernels/packer.hpp"

namespace graft {

/// Packs [..., K, N] into the panels of a dot product, with the weights no wider than they were.
/// Every number of rows reads this one layout, so all batch sizes share the entry.
class weights_packer_t final : public packer_t {
public:
    weights_packer_t(tensor_t weights, const simd::dot_t &dot, const panel_layout_t &layout,
                     std::shared_ptr<const code_parameters_t> parameters)
        : weights_(std::move(weights)), dot_(dot), layout_(layout),
          parameters_(std::move(parameters)) {}

    small_vector_t<tensor_t, 1> sources() const override;
    void describe(signature_t &signature) const override;
    int64_t packed_bytes() const override;
    int64_t tasks() const override;
    void pack(const frame_t &frame, std::byte *packed, int64_t task) const override;

private:
    void pack_floats(const std::byte *corner, int64_t cols, std::byte *panels) const;

    tensor_t weights_;
    const simd::dot_t &dot_;
    panel_layout_t layout_;
    std::shared_ptr<const code_parameters_t> parameters_;
    int64_t panel_cols_ = panel_cols();
};

} // namespace graft
