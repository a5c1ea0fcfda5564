// The loops that make panels of 32-bit words, and that sum their columns.
#pragma once

#include <cstddef>
#include <cstdint>

namespace graft::simd {

/// For values of 4, 8 or 16 bits. Those of 16 are bf16.
struct word_panels_t {
    /// Makes so many rows of words in whole panels, from values that are contiguous along their
    /// rows.
    void (*gather)(const std::byte *corner, int64_t row_bytes, int64_t words, int64_t panels,
                   uint32_t *to, int64_t panel_stride);
    /// Narrows rows of f32, each as wide as a panel, into their places from `first_k` on. Those
    /// have to be zero. `flip` is XORed into each value.
    void (*merge)(const float *rows, int64_t row_stride, int64_t count, int64_t first_k,
                  uint32_t flip, uint32_t *panel);
    /// XORs a mask into so many rows of a panel.
    void (*flip)(uint32_t *panel, int64_t words, uint32_t mask);
    /// Null unless the span is two. The last step of packing interleaves each two rows, with zeros
    /// for the partner of an odd one.
    void (*pair)(uint32_t *panel, int64_t words);
    /// Adds the bytes of each column to its sum, once the panel is packed.
    void (*add_columns)(const uint32_t *panel, int64_t words, bool is_signed, int32_t *sums);
};

word_panels_t word_panels_for(int64_t bits, int64_t span);

} // namespace graft::simd
