#include "kernels/simd/codes.hpp"

#include <cstring>

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/codes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

using words_t = hn::Vec<decltype(s32s)>;

/// Signed codes are made unsigned by flipping their top bits, and their zero point moves along.
template <int Bits>
class code_reader_t {
public:
    HWY_INLINE explicit code_reader_t(const codes_t &codes) : codes_(codes) {}

    /// `vector` counts along the columns.
    HWY_INLINE words_t words(int64_t vector, int64_t word) const {
        const uint32_t *from = codes_.words + place(vector, codes_.word_stride, word);
        return hn::Xor(hn::LoadU(s32s, reinterpret_cast<const int32_t *>(from)),
                       hn::Set(s32s, flip_));
    }
    HWY_INLINE vector_t scales(int64_t vector, int64_t group) const {
        return codes_.scales ? load(codes_.scales + place(vector, codes_.parameter_stride, group))
                             : splat(1);
    }
    HWY_INLINE vector_t zero_points(int64_t vector, int64_t group) const {
        const vector_t moved = splat(codes_.is_signed ? 1 << (Bits - 1) : 0);
        return codes_.zero_points ? moved + load(codes_.zero_points +
                                                 place(vector, codes_.parameter_stride, group))
                                  : moved;
    }

private:
    static HWY_INLINE int64_t place(uint64_t vector, int64_t panel_stride, int64_t row) {
        return static_cast<int64_t>(vector / 2) * panel_stride + row * panel_cols +
               static_cast<int64_t>(vector % 2) * lanes;
    }

    codes_t codes_;
    int32_t flip_ = static_cast<int32_t>(!codes_.is_signed ? 0
                                         : Bits == 4       ? 0x88888888
                                                           : 0x80808080);
};

/// Calls `visit(group, begin, end)` for stretches of k that lie within one group.
template <class Visit>
HWY_INLINE void for_each_stretch(const codes_t &codes, int64_t depth, int64_t longest,
                                 const Visit &visit) {
    for (int64_t k = 0, group = 0, left = codes.group - codes.phase; k < depth;) {
        const int64_t count = std::min({left, longest, depth - k});
        visit(group, k, k + count);
        k += count;
        left -= count;
        if (left > 0) continue;
        left = codes.group;
        ++group;
    }
}

/// Calls `put(k, j, values)` with (code - zero point) * scale * factors[j], for the two vectors of
/// one panel and `Step` values of k at a time.
template <int Bits, int64_t Step, class Put>
HWY_INLINE void decode_panel(const codes_t &codes, int64_t panel, int64_t depth,
                             const vector_t (&factors)[2], const Put &put) {
    constexpr uint64_t per_word = 32 / Bits;
    const code_reader_t<Bits> reader(codes);
    const words_t mask = hn::Set(s32s, (1 << Bits) - 1);
    for_each_stretch(
        codes, depth, depth, [&](int64_t group, int64_t begin, int64_t end) GRAFT_LAMBDA {
            vector_t scales[2], zero_points[2];
            GRAFT_UNROLLED(j, 2) {
                scales[j] = reader.scales(2 * panel + j, group) * factors[j];
                zero_points[j] = reader.zero_points(2 * panel + j, group);
            }
            for (auto k = static_cast<uint64_t>(begin); std::cmp_less(k, end); k += Step) {
                GRAFT_UNROLLED(j, 2) {
                    words_t words = hn::ShiftRightSame(
                        reader.words(2 * panel + j, static_cast<int64_t>(k / per_word)),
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

template <int Bits>
void decode(const codes_t &codes, int64_t depth, int64_t cols, float *panels,
            int64_t panel_stride) {
    for (int64_t panel = 0; panel * panel_cols < cols; ++panel, panels += panel_stride)
        decode_panel<Bits, 1>(codes, panel, depth, {splat(1), splat(1)},
                              [=](uint64_t k, int64_t j, const vector_t *values) GRAFT_LAMBDA {
                                  store(values[0], panels + k * panel_cols + j * lanes);
                              });
}

/// A sum of `pair_block` products of integers up to this size just fits in 32 bits.
constexpr float largest_integer = 2047;
constexpr float least_magnitude = 1e-30F;

template <int Bits>
void decode_pairs(const codes_t &codes, int64_t depth, int64_t cols, float *panels,
                  int64_t panel_stride, bool exact) {
    const code_reader_t<Bits> reader(codes);
    codes_t unscaled = codes;
    unscaled.scales = nullptr;
    for (int64_t panel = 0; panel * panel_cols < cols; ++panel, panels += panel_stride) {
        vector_t factors[2];
        GRAFT_UNROLLED(j, 2) {
            vector_t bound = splat(least_magnitude);
            for_each_stretch(
                codes, depth, depth, [&](int64_t group, int64_t, int64_t) GRAFT_LAMBDA {
                    const vector_t zero = reader.zero_points(2 * panel + j, group);
                    const vector_t reach =
                        hn::Max(hn::Abs(zero), hn::Abs(splat((1 << Bits) - 1) - zero));
                    bound = maximum(bound, reach * hn::Abs(reader.scales(2 * panel + j, group)));
                });
            const vector_t step =
                exact ? reader.scales(2 * panel + j, 0) : bound / splat(largest_integer);
            factors[j] = exact ? splat(1) : splat(1) / step;
            store(step, panels + ceil_div(depth, 2) * panel_cols + j * lanes);
        }
        decode_panel<Bits, 2>(
            exact ? unscaled : codes, panel, depth, factors,
            [=](uint64_t k, int64_t j, const vector_t *values) GRAFT_LAMBDA {
                const words_t low = hn::And(hn::NearestInt(values[0]), hn::Set(s32s, 0xFFFF));
                const words_t pairs = hn::Or(low, hn::ShiftLeft<16>(hn::NearestInt(values[1])));
                store(hn::BitCast(f32s, pairs), panels + k / 2 * panel_cols + j * lanes);
            });
    }
}

void to_pairs(const float *row, int64_t depth, float step, float *pairs) {
    for (int64_t k = 0; k < depth; k += pair_block, row += pair_block, pairs += pair_block) {
        const int64_t count = std::min(pair_block, depth - k);
        float own_step = step;
        if (step == 0) {
            const vector_t largest = fold_row(row, count, least_magnitude,
                                              [](vector_t a, vector_t b)
                                                  GRAFT_LAMBDA { return maximum(a, hn::Abs(b)); });
            own_step = hn::AllFalse(f32s, hn::IsNaN(largest))
                           ? hn::ReduceMax(f32s, largest) / largest_integer
                           : not_a_number;
        }
        auto *integers = reinterpret_cast<int16_t *>(pairs);
        const vector_t factor = splat(1 / own_step);
        for (int64_t i = 0; i < count; i += lanes)
            store((i + lanes <= count ? load(row + i) : load_first(row + i, count - i)) * factor,
                  integers + i);
        std::memcpy(pairs + ceil_div(count, 2), &own_step, sizeof(float));
    }
}

// A stretch of a product is scale * (sum(a * code) - zero point * sum(a)). The two sums may be far
// larger than their difference, so stretches are kept short.
constexpr int64_t longest_stretch = 128;

/// A as the tiles want it.
struct prepared_t {
    const float *rows; ///< Each element divided by the place value that its code will be left at.
    const float *sums; ///< Of each stretch of each row.
    int64_t stride;
};

template <int Bits>
HWY_INLINE prepared_t prepare(const codes_t &codes, const product_t &job, float *scratch) {
    const int64_t stride = round_up(job.depth, 16);
    const vector_t places = Bits == 4
                                ? hn::Dup128VecFromValues(f32s, 1.0F, 0x1p-4F, 0x1p-8F, 0x1p-12F)
                                : hn::Dup128VecFromValues(f32s, 1.0F, 0x1p-8F, 1.0F, 0x1p-8F);
    for (int64_t row = 0; row < job.rows; ++row) {
        const float *a = job.a + row * job.a_stride;
        float *scaled = scratch + row * stride, *sums = scratch + (job.rows + row) * stride;
        std::fill(scaled + job.depth, scaled + stride, 0.0F);
        map_row(
            scaled, job.depth, {}, [=](vector_t x) GRAFT_LAMBDA { return x * places; },
            reader_t(a));
        for_each_stretch(
            codes, job.depth, longest_stretch,
            [&](int64_t, int64_t begin, int64_t end) GRAFT_LAMBDA {
                const auto add = [](vector_t x, vector_t y) GRAFT_LAMBDA { return x + y; };
                *sums++ = hn::ReduceSum(f32s, fold_row(a + begin, end - begin, 0, add));
            });
    }
    return {scratch, scratch + job.rows * stride, stride};
}

/// A code is masked where it lies in its half of the word, and never shifted down. That leaves
/// three instructions for a vector of weights: and, convert, multiply-add.
template <int Bits, int64_t Rows, int64_t Vectors>
HWY_INLINE void code_tile(const codes_t &codes, const product_t &job, const prepared_t &a,
                          int64_t vector, prefetcher_t &prefetcher) {
    constexpr int64_t per_word = 32 / Bits, per_half = per_word / 2;
    const code_reader_t<Bits> reader(codes);
    int64_t stretch = 0;
    for_each_stretch(
        codes, job.depth, longest_stretch,
        [&](int64_t group, int64_t begin, int64_t end) GRAFT_LAMBDA {
            vector_t sums[Rows][Vectors];
            GRAFT_UNROLLED(i, Rows)
                GRAFT_UNROLLED(j, Vectors)
                    sums[i][j] = hn::Zero(f32s);
            for (int64_t k = begin, word = begin / per_word; k < end; k += per_word, ++word) {
                prefetcher.advance();
                words_t words[Vectors];
                GRAFT_UNROLLED(j, Vectors)
                    words[j] = reader.words(vector + j, word);
                GRAFT_UNROLLED(code, per_word) {
                    const words_t mask = hn::Set(s32s, ((1 << Bits) - 1) << code % per_half * Bits);
                    GRAFT_UNROLLED(j, Vectors) {
                        if (code == per_half) words[j] = hn::ShiftRight<16>(words[j]);
                        const vector_t weights = hn::ConvertTo(f32s, hn::And(words[j], mask));
                        GRAFT_UNROLLED(i, Rows)
                            accumulate(sums[i][j], splat(a.rows[i * a.stride + k + code]), weights);
                    }
                }
            }
            GRAFT_UNROLLED(j, Vectors) {
                const vector_t scales = reader.scales(vector + j, group),
                               zero_points = reader.zero_points(vector + j, group);
                GRAFT_UNROLLED(i, Rows) {
                    float *c = job.c + i * job.c_stride + (vector + j) * lanes;
                    const vector_t centered = hn::NegMulAdd(
                        zero_points, splat(a.sums[i * a.stride + stretch]), sums[i][j]);
                    store(hn::MulAdd(centered, scales,
                                     stretch > 0 || job.accumulate ? load(c) : hn::Zero(f32s)),
                          c);
                }
            }
            ++stretch;
        });
}

template <int Bits, int64_t Rows>
HWY_NOINLINE void code_strip(const codes_t &codes, const product_t &job, const prepared_t &a) {
    constexpr int64_t wide = Rows == 1 ? 2 : 1;
    const int64_t panels = ceil_div(job.cols, panel_cols);
    prefetcher_t prefetcher(job.ahead, ceil_div(panels, wide) * ceil_div(job.depth, 32 / Bits));
    int64_t panel = 0;
    for (; panel + wide <= panels; panel += wide)
        code_tile<Bits, Rows, 2 * wide>(codes, job, a, 2 * panel, prefetcher);
    if (wide > 1 && panel < panels) code_tile<Bits, Rows, 2>(codes, job, a, 2 * panel, prefetcher);
}

template <int Bits>
void multiply(const codes_t &codes, const product_t &job, float *scratch) {
    static constexpr decltype(&code_strip<Bits, 1>) by_height[code_microkernels_t::max_rows] = {
        &code_strip<Bits, 1>, &code_strip<Bits, 2>, &code_strip<Bits, 3>, &code_strip<Bits, 4>};
    by_height[job.rows - 1](codes, job, prepare<Bits>(codes, job, scratch));
}

code_microkernels_t select_code_microkernels(int64_t bits) {
    if (bits == 4) return {&decode<4>, &multiply<4>, &decode_pairs<4>, &to_pairs};
    return {&decode<8>, &multiply<8>, &decode_pairs<8>, &to_pairs};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_code_microkernels);

code_microkernels_t code_microkernels_for(int64_t bits) {
    return HWY_DYNAMIC_DISPATCH(select_code_microkernels)(bits);
}

} // namespace graft::simd
#endif
