#include "kernels/matmul/source_stager.hpp"

namespace graft {
namespace {

using simd::source_form_t;

/// With the room that `staged_rows_t` asks for. An odd number of lines spreads the rows over L1.
int64_t staged_stride(int64_t bits) {
    const int64_t lines = ceil_div(bits, 8 * cache_line) + 2;
    return (lines | 1) * cache_line;
}

} // namespace

bool source_stager_t::is_read_as_it_is(data_type_t type, source_form_t form) {
    return simd::is_in_blocks(form) || (type == dnnl_f32 && form == source_form_t::f32) ||
           (type == dnnl_bf16 && form == source_form_t::bf16) ||
           (type == dnnl_u8 && form == source_form_t::u8);
}

source_stager_t::source_stager_t(source_form_t form, const needs_t &needs, int64_t kc)
    : value_bits_(simd::source_bits(form)) {
    if (needs.has_steps || simd::is_in_blocks(form)) return;
    value_bits_ = bits_of(needs.type);
    // Gathering fills up the last word too.
    const bool converts =
        !is_read_as_it_is(needs.type, form) || needs.sums_rows || (needs.pads && !needs.gathers);
    if (needs.gathers) gathered_stride_ = staged_stride(kc * value_bits_);
    if (converts) converted_stride_ = staged_stride(kc * simd::source_bits(form));
    if (stages()) loops_ = simd::source_stagers_for(needs.type, form);
}

void source_stager_t::stage(const source_rows_t &source, int64_t row, int64_t k,
                            simd::product_t &product, std::byte *scratch, int32_t *row_sums) const {
    const auto rows_at = [&](std::byte *data, int64_t stride) {
        return simd::staged_rows_t{
            .data = data, .stride = stride, .rows = product.rows, .depth = product.depth};
    };
    if (gathered_stride_ > 0) {
        simd::gathered_t windows = *source.windows;
        windows.runs += row;
        windows.first_k = k;
        loops_.gather(windows, value_bits_ / 8, rows_at(scratch, gathered_stride_));
        product.a = scratch;
        product.a_stride = gathered_stride_;
    } else {
        point_at(source, row, k, product);
    }
    if (converted_stride_ == 0) return;

    std::byte *converted = scratch + product.rows * gathered_stride_;
    loops_.convert(product.a, product.a_stride, rows_at(converted, converted_stride_), row_sums);
    product.a = converted;
    product.a_stride = converted_stride_;
}

} // namespace graft
