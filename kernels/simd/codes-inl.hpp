// Reading panels of codes, for the microkernels that multiply them in f32 and in integers.
#if defined(GRAFT_SIMD_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_CODES_INL
#undef GRAFT_SIMD_CODES_INL
#else
#define GRAFT_SIMD_CODES_INL
#endif

#include "kernels/simd/codes.hpp"
#include "kernels/simd/integer_steps-inl.hpp"
#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Reads some neighbouring vectors of columns, from the start of a panel. Signed codes are made
/// unsigned by flipping their top bits, and their zero point moves along.
template <int Bits>
class code_reader_t {
public:
    HWY_INLINE code_reader_t(const codes_t &codes, int64_t panel)
        : words_(codes.words + panel * codes.word_stride),
          scales_(codes.scales + panel * codes.parameter_stride),
          zero_points_(codes.zero_points + panel * codes.parameter_stride),
          word_stride_(codes.word_stride), parameter_stride_(codes.parameter_stride),
          flip_(codes.is_signed ? top_bits : 0), shift_(codes.is_signed ? 1 << (Bits - 1) : 0) {}

    /// For each column of vector number `vector`, a word of 32 / Bits codes that follow along k.
    HWY_INLINE words_t words(int64_t vector, int64_t word) const {
        const uint32_t *from = words_ + offset_in_panels(vector, word_stride_, word);
        return hn::Xor(hn::LoadU(s32s, reinterpret_cast<const int32_t *>(from)),
                       hn::Set(s32s, flip_));
    }
    HWY_INLINE vector_t scales(int64_t vector, int64_t group) const {
        return load(scales_ + offset_in_panels(vector, parameter_stride_, group));
    }
    HWY_INLINE vector_t zero_points(int64_t vector, int64_t group) const {
        return load(zero_points_ + offset_in_panels(vector, parameter_stride_, group)) +
               splat(shift_);
    }

private:
    static constexpr auto top_bits = static_cast<int32_t>(Bits == 4 ? 0x88888888 : 0x80808080);

    /// A panel is two vectors wide.
    static HWY_INLINE int64_t offset_in_panels(int64_t vector, int64_t panel_stride, int64_t row) {
        return vector / 2 * panel_stride + row * panel_cols + vector % 2 * lanes;
    }

    const uint32_t *words_;
    const float *scales_;
    const float *zero_points_;
    int64_t word_stride_;      ///< From one panel of words to the next.
    int64_t parameter_stride_; ///< Likewise for the scales and the zero points.
    int32_t flip_;             ///< The top bit of each code in a word, if the codes are signed.
    float shift_;              ///< What flipping it adds to a code.
};

/// Clears C unless the product accumulates, for microkernels that add to C as they go.
HWY_INLINE void begin_sums(const product_t &job) {
    if (job.accumulate) return;
    for (int64_t row = 0; row < job.rows; ++row)
        std::fill_n(job.c + row * job.c_stride, round_up(job.cols, panel_cols), 0.0F);
}

/// Calls `visit(group, begin, end)` for stretches of k that lie within one quantization group
/// and are no longer than `longest`.
template <class Visit>
HWY_INLINE void for_each_stretch(const codes_t &codes, int64_t depth, int64_t longest,
                                 const Visit &visit) {
    int64_t k = 0;
    int64_t group = 0;
    int64_t left_in_group = codes.group - codes.phase;
    while (k < depth) {
        const int64_t count = std::min({left_in_group, longest, depth - k});
        visit(group, k, k + count);
        k += count;
        left_in_group -= count;
        if (left_in_group > 0) continue;
        left_in_group = codes.group;
        ++group;
    }
}

/// Calls `put(k, j, values)` with (code - zero point) * scale_of(j, group), for the two vectors of
/// one panel and `Step` values of k at a time.
template <int Bits, int64_t Step, class Scale, class Put>
HWY_INLINE void decode_panel(const codes_t &codes, const code_reader_t<Bits> &reader, int64_t depth,
                             const Scale &scale_of, const Put &put) {
    constexpr uint64_t per_word = 32 / Bits;
    const words_t mask = hn::Set(s32s, (1 << Bits) - 1);
    for_each_stretch(
        codes, depth, depth, [&](int64_t group, int64_t begin, int64_t end) GRAFT_LAMBDA {
            vector_t scales[2];
            vector_t zero_points[2];
            GRAFT_UNROLLED(j, 2) {
                scales[j] = scale_of(j, group);
                zero_points[j] = reader.zero_points(j, group);
            }
            for (auto k = static_cast<uint64_t>(begin); std::cmp_less(k, end); k += Step) {
                GRAFT_UNROLLED(j, 2) {
                    words_t words =
                        hn::ShiftRightSame(reader.words(j, static_cast<int64_t>(k / per_word)),
                                           static_cast<int>(k % per_word) * Bits);
                    vector_t values[Step];
                    GRAFT_UNROLLED(i, Step) {
                        values[i] = (hn::ConvertTo(f32s, hn::And(words, mask)) - zero_points[j]) *
                                    scales[j];
                        words = hn::ShiftRight<Bits>(words);
                    }
                    put(k, j, values);
                }
            }
        });
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
