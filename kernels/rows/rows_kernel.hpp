// A row program as a kernel of its own.
#pragma once

#include "kernels/rows/program_builder.hpp"

namespace graft {

/// One pass over memory, shared out among threads if it is large enough.
class rows_kernel_t final : public kernel_base_t {
public:
    /// The builder is needed until the kernel is compiled.
    rows_kernel_t(const char *name, const program_builder_t &builder)
        : name_(name), builder_(&builder) {}

    const char *name() const override { return name_; }

private:
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override { return program_.inplace_pairs(); }
    void execute_impl(const call_t &call) const override;

    void share_out_blocks(double cycles, int workers);
    void share_out_reductions(double cycles, int workers);
    void reduce_in_parts(const call_t &call) const;

    const char *name_;
    const program_builder_t *builder_;
    row_program_t program_;

    split_t split_;
    int64_t task_rows_ = 0;
    int64_t task_cols_ = 0;
    int64_t tasks_per_row_ = 1;
    private_scratch_t scratch_;

    // Only where the reductions of a row are shared out.
    int64_t task_blocks_ = 0;
    split_t finishing_;
    shared_scratch_t totals_;
};

/// Any connected region of elementwise ops, and of reductions, softmaxes and norms along rows.
refusal_t lower_rows(context_t &context, const match_t &match, kernel_list_t &kernels);

/// Copies a tensor into one that it broadcasts to, converting the type. Appends nothing if they are
/// one.
refusal_t emit_copy(const context_t &context, kernel_list_t &kernels, const tensor_t &from,
                    const tensor_t &to);

/// Narrow elements as 32-bit words, if they make whole ones along this axis. Copying those needs no
/// conversion.
std::optional<tensor_t> as_words(tensor_t tensor, int64_t axis);

} // namespace graft
