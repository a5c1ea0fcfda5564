// Weights as the constant cache holds them.
#pragma once

#include "kernels/matmul/panels.hpp"
#include "kernels/packer.hpp"

namespace graft {

/// Packs [..., K, N] into [..., N / NR, K, NR], in the weights' own type. Every number of
/// rows reads this one layout, so all batch sizes share the entry.
class weights_packer_t final : public packer_t {
public:
    explicit weights_packer_t(tensor_t weights) : weights_(std::move(weights)) {}

    /// Where each matrix of the packed form starts, as a tensor over the batch axes.
    static tensor_t packed_batches(const tensor_t &weights);

    small_vector_t<tensor_t, 1> sources() const override { return {weights_}; }
    void describe(signature_t &signature) const override;
    int64_t packed_bytes() const override;
    int64_t tasks() const override;
    void pack(const frame_t &frame, std::byte *packed, int64_t task) const override;

private:
    tensor_t weights_;
    int64_t nr_ = panel_cols();
};

} // namespace graft
