// Several kernels in one partition.
#pragma once

#include "graft/detail/arena.hpp"
#include "kernels/kernel_base.hpp"

namespace graft {

/// Runs compiled kernels in order. The tensors between them live in scratch, where two share memory
/// unless some kernel runs while both are needed.
class sequence_kernel_t final : public kernel_base_t {
public:
    explicit sequence_kernel_t(kernel_list_t kernels) : kernels_(std::move(kernels)) {}

    const char *name() const override { return "sequence"; }
    const kernel_list_t &kernels() const { return kernels_; }

private:
    struct lifetime_t : detail::lifetime {
        int buffer = -1;
    };

    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    void execute_impl(const call_t &call) const override;

    kernel_list_t kernels_;
    std::vector<lifetime_t> ports_; ///< By buffer.
    std::vector<lifetime_t> temporaries_;
    std::vector<literal_t> literals_;
    shared_scratch_t arena_;
};

} // namespace graft
