// Several kernels in one partition.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// Runs compiled kernels in order. The tensors between them live in scratch, where two share memory
/// unless some kernel runs while both are needed.
class sequence_kernel_t final : public kernel_base_t {
public:
    explicit sequence_kernel_t(kernel_list_t steps) : steps_(std::move(steps)) {}

    const char *name() const override { return "sequence"; }
    const kernel_list_t &steps() const { return steps_; }

private:
    /// The steps from the first that touches a buffer to the last.
    struct lifetime_t {
        int buffer = -1;
        int first = -1;
        int last = -1;
        int64_t bytes = 0;
        int64_t offset = 0;
    };

    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    void execute_impl(const call_t &call) const override;

    void place_temporaries();

    kernel_list_t steps_;
    std::vector<lifetime_t> ports_; ///< By buffer.
    std::vector<lifetime_t> temporaries_;
    std::vector<literal_t> literals_;
};

} // namespace graft
