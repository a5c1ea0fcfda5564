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
           (type == dnnl_u8 && form == source_form_t::u8) ||
           (type == dnnl_s8 && form == source_form_t::s8);
}

source_stager_t::source_stager_t(source_form_t form, const needs_t &needs, int64_t kc)
    : form_(form), value_bits_(simd::source_bits(form)) {
    const int64_t stride_in_form = staged_stride(kc * simd::source_bits(form));
    if (needs.pairs) paired_stride_ = stride_in_form;
    if (!needs.has_steps && !simd::is_in_blocks(form)) {
        value_bits_ = bits_of(needs.type);
        // Gathering and pairing fill up the last word too.
        const bool is_short = needs.pads && !needs.gathers && !needs.pairs;
        if (needs.gathers) gathered_stride_ = staged_stride(kc * value_bits_);
        if (!is_read_as_it_is(needs.type, form) || needs.sums_rows || is_short)
            converted_stride_ = stride_in_form;
    }
    if (stages()) loops_ = simd::source_stagers_for(needs.type, form);
}

void source_stager_t::stage(const source_rows_t &source, int64_t row, int64_t k,
                            simd::product_t &product, std::byte *scratch, int32_t *row_sums) const {
    // Each stage has its own room, and leaves the product pointing there.
    const auto take_room = [&](int64_t stride) {
        product.a = scratch;
        product.a_stride = stride;
        return simd::staged_rows_t{.data = std::exchange(scratch, scratch + product.rows * stride),
                                   .stride = stride,
                                   .rows = product.rows,
                                   .depth = product.depth};
    };
    if (gathered_stride_ > 0) {
        simd::gathered_t windows = *source.windows;
        windows.runs += row;
        windows.first_k = k;
        loops_.gather(windows, value_bits_ / 8, take_room(gathered_stride_));
    } else {
        point_at(source, row, k, product);
    }
    if (converted_stride_ > 0) {
        const std::byte *from = product.a;
        const int64_t stride = product.a_stride;
        loops_.convert(from, stride, take_room(converted_stride_), row_sums);
    }
    if (paired_stride_ > 0) {
        const std::byte *from = product.a;
        const int64_t stride = product.a_stride;
        const int64_t depth =
            round_up(product.depth, simd::is_in_blocks(form_) ? simd::source_block_depth : 1);
        loops_.pair(from, stride, depth * simd::source_bits(form_) / 8, take_room(paired_stride_));
    }
}

} // namespace graft
