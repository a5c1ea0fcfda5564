// Brings some rows of A into the form that a microkernel reads, just before it runs on them.
#pragma once

#include "graph/tensor.hpp"
#include "kernels/simd/dot_table.hpp"

namespace graft {

/// The A of a product: contiguous rows, or the windows of a convolution.
struct source_rows_t {
    const void *data = nullptr; ///< At k = 0.
    int64_t stride = 0;         ///< In bytes.
    const simd::gathered_t *windows = nullptr;
    const int64_t *steps = nullptr; ///< As in `product_t`, from k = 0 on.
};

/// A band of rows is staged in L1 and meets a whole block of B there, so this costs a few per cent
/// and saves a pass over memory.
class source_stager_t {
public:
    struct needs_t {
        data_type_t type;
        bool has_steps; ///< The caller has staged A.
        bool gathers;   ///< A comes as windows.
        bool pads;      ///< K ends within a word.
        bool pairs;     ///< The dot product has a span of two.
        bool sums_rows;
    };

    static bool is_read_as_it_is(data_type_t type, simd::source_form_t form);

    source_stager_t() = default;
    source_stager_t(simd::source_form_t form, const needs_t &needs, int64_t kc);

    /// Otherwise the microkernel reads A where it is.
    bool stages() const { return row_bytes() > 0; }
    /// The scratch for one row, of an even number of them.
    int64_t row_bytes() const { return gathered_stride_ + converted_stride_ + paired_stride_; }

    /// Points the product at A, from that row and that k on.
    void point_at(const source_rows_t &source, int64_t row, int64_t k,
                  simd::product_t &product) const {
        const int64_t skipped_bytes = k * value_bits_ >> 3;
        product.a = static_cast<const std::byte *>(source.data) + row * source.stride;
        if (source.steps == nullptr)
            product.a += skipped_bytes;
        else
            product.a_steps = source.steps + skipped_bytes / cache_line;
        product.a_stride = source.stride;
    }
    /// The same for a copy in scratch. Codes add the sums of their rows to `row_sums`, if given.
    void stage(const source_rows_t &source, int64_t row, int64_t k, simd::product_t &product,
               std::byte *scratch, int32_t *row_sums) const;

private:
    simd::source_form_t form_ = simd::source_form_t::f32;
    int64_t value_bits_ = 0;
    int64_t gathered_stride_ = 0;  ///< Zero unless rows are gathered.
    int64_t converted_stride_ = 0; ///< Zero unless they are converted.
    int64_t paired_stride_ = 0;    ///< Zero unless they are paired.
    simd::source_stagers_t loops_{};
};

} // namespace graft
