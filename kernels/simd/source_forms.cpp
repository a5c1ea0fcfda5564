#include "kernels/simd/source_forms.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/source_forms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

using bytes_t = hn::Vec<decltype(u8s)>;
constexpr int64_t vector_bytes = hn::MaxLanes(u8s);

/// Copies at least so many bytes, in pieces of that size. The last overlaps the one before it.
template <int64_t Piece>
HWY_INLINE void copy_in_pieces(const std::byte *from, std::byte *to, int64_t bytes) {
    const hn::CappedTag<uint8_t, Piece> piece;
    const auto copy_at = [&](int64_t at) GRAFT_LAMBDA {
        hn::StoreU(hn::LoadU(piece, reinterpret_cast<const uint8_t *>(from + at)), piece,
                   reinterpret_cast<uint8_t *>(to + at));
    };
    for (int64_t at = 0; at + Piece < bytes; at += Piece)
        copy_at(at);
    copy_at(bytes - Piece);
}

void gather(const gathered_t &windows, int64_t element_bytes, const staged_rows_t &staged) {
    const auto [data, stride, rows, depth] = staged;
    const void *const *runs = windows.runs + windows.first_k / windows.run_depth * windows.stride;
    int64_t skipped = windows.first_k % windows.run_depth;
    for (int64_t k = 0; k < depth; runs += windows.stride) {
        const int64_t count = std::min(windows.run_depth - skipped, depth - k);
        const int64_t bytes = count * element_bytes;
        const auto copy_run = [&]<int64_t Piece>() GRAFT_LAMBDA {
            std::byte *to = data + k * element_bytes;
            for (int64_t row = 0; row < rows; ++row, to += stride)
                copy_in_pieces<Piece>(
                    static_cast<const std::byte *>(runs[row]) + skipped * element_bytes, to, bytes);
        };
        if (bytes >= vector_bytes)
            copy_run.template operator()<vector_bytes>();
        else if (bytes >= vector_bytes / 2)
            copy_run.template operator()<vector_bytes / 2>();
        else if (bytes >= vector_bytes / 4)
            copy_run.template operator()<vector_bytes / 4>();
        else if (bytes >= vector_bytes / 8)
            copy_run.template operator()<vector_bytes / 8>();
        else
            copy_run.template operator()<1>();
        k += count;
        skipped = 0;
    }
    for (int64_t row = 0; row < rows; ++row)
        std::memset(data + row * stride + depth * element_bytes, 0, sizeof(uint32_t));
}

HWY_INLINE void store_as(vector_t values, float *to) {
    store(values, to);
}

HWY_INLINE void store_as(vector_t values, hwy::bfloat16_t *to) {
    store_flushed(values, to);
}

template <class From, class To>
void convert_floats(const std::byte *source, int64_t source_stride, const staged_rows_t &staged,
                    int32_t * /*row_sums*/) {
    const auto [data, stride, rows, depth] = staged;
    for (int64_t row = 0; row < rows; ++row) {
        const auto *from = reinterpret_cast<const From *>(source + row * source_stride);
        auto *to = reinterpret_cast<To *>(data + row * stride);
        int64_t k = 0;
        if constexpr (std::is_same_v<From, To>)
            for (; k + 2 * lanes <= depth; k += 2 * lanes)
                hn::StoreU(hn::LoadU(u8s, reinterpret_cast<const uint8_t *>(from + k)), u8s,
                           reinterpret_cast<uint8_t *>(to + k));
        for (; k + lanes <= depth; k += lanes)
            store_as(load(from + k), to + k);
        if (k < depth) store_as(load_first(from + k, depth - k), to + k);
    }
}

/// Brings values of so many bytes into the order of a split form.
template <int64_t ValueBytes>
HWY_INLINE auto split_order(auto bytes) {
    if constexpr (ValueBytes == 1)
        return hn::Dup128VecFromValues(bytes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    else
        return hn::Dup128VecFromValues(bytes, 0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
}

HWY_INLINE auto wide_split_order(auto bytes) {
    return hn::Dup128VecFromValues(bytes, 0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
}

template <source_form_t Form>
HWY_INLINE void store_codes(bytes_t codes, uint8_t *row, int64_t k) {
    if constexpr (Form == source_form_t::u8) {
        hn::StoreU(codes, u8s, row + k);
    } else if constexpr (Form == source_form_t::s8) {
        hn::StoreU(hn::Xor(codes, hn::Set(u8s, 0x80)), u8s, row + k);
    } else {
        const auto store_split = [&](auto wide, uint8_t *to) GRAFT_LAMBDA {
            hn::StoreU(hn::TableLookupBytes(hn::BitCast(u8s, wide), split_order<2>(u8s)), u8s, to);
        };
        store_split(hn::PromoteLowerTo(u16s, codes), row + 2 * k);
        store_split(hn::PromoteUpperTo(u16s, codes), row + 2 * k + vector_bytes);
    }
}

template <bool IsSigned, source_form_t Form>
void convert_codes(const std::byte *source, int64_t source_stride, const staged_rows_t &staged,
                   int32_t *row_sums) {
    const hn::Repartition<uint64_t, decltype(u8s)> u64s;
    const bytes_t flip = hn::Set(u8s, IsSigned ? 0x80 : 0);
    const auto [data, stride, rows, depth] = staged;
    for (int64_t row = 0; row < rows; ++row) {
        const auto *from = reinterpret_cast<const uint8_t *>(source + row * source_stride);
        auto *to = reinterpret_cast<uint8_t *>(data + row * stride);
        auto sums = hn::Zero(u64s);
        const auto put = [&](bytes_t given, int64_t k) GRAFT_LAMBDA {
            const bytes_t codes = hn::Xor(given, flip);
            sums += hn::SumsOf8(codes);
            store_codes<Form>(codes, to, k);
        };
        int64_t k = 0;
        for (; k + vector_bytes <= depth; k += vector_bytes) {
            // The next band of rows, which then arrives while this one is multiplied.
            __builtin_prefetch(from + rows * source_stride + k, 0, 2);
            put(hn::LoadU(u8s, from + k), k);
        }
        // Flipped once more, what fills the last vector up is zero.
        if (k < depth) put(hn::LoadNOr(flip, u8s, from + k, depth - k), k);
        if (row_sums == nullptr) continue;
        const int64_t excess = Form == source_form_t::s8 ? 128 * depth : 0;
        row_sums[row] += static_cast<int32_t>(hn::ReduceSum(u64s, sums) - excess);
    }
}

void pair(const std::byte *source, int64_t source_stride, int64_t bytes,
          const staged_rows_t &staged) {
    const hn::Repartition<uint64_t, decltype(u8s)> u64s;
    for (int64_t row = 0; row < staged.rows; row += 2) {
        const auto *upper = reinterpret_cast<const uint8_t *>(source + row * source_stride);
        // The last row may be its own partner, whose sums are dropped.
        const uint8_t *lower = row + 1 < staged.rows ? upper + source_stride : upper;
        auto *to = reinterpret_cast<uint64_t *>(staged.data + row * staged.stride);
        const auto put = [&](bytes_t first, bytes_t second) GRAFT_LAMBDA {
            hn::StoreInterleaved2(hn::BitCast(u64s, first), hn::BitCast(u64s, second), u64s, to);
            to += 2 * hn::MaxLanes(u64s);
        };
        int64_t at = 0;
        for (; at + vector_bytes <= bytes; at += vector_bytes)
            put(hn::LoadU(u8s, upper + at), hn::LoadU(u8s, lower + at));
        if (at < bytes)
            put(hn::LoadN(u8s, upper + at, bytes - at), hn::LoadN(u8s, lower + at, bytes - at));
    }
}

template <source_form_t Form>
HWY_INLINE void round_block(const float *values, uint8_t *block) {
    // A block is too short for wider vectors to gain anything.
    const hn::CappedTag<float, 8> floats;
    const hn::Repartition<int16_t, decltype(floats)> shorts;
    const hn::Repartition<int8_t, decltype(floats)> bytes;
    constexpr int64_t width = hn::MaxLanes(floats);
    constexpr int64_t vectors = source_block_depth / width;
    constexpr int64_t value_bytes = Form == source_form_t::split_s16_blocks ? 2 : 1;
    constexpr float largest_integer = value_bytes == 2 ? INT16_MAX : INT8_MAX;
    // Keeps the step of a block of zeros above zero, so that it has a reciprocal.
    constexpr float least_magnitude = 1e-30F;

    // Compared as integers, a NaN is the largest magnitude. It becomes the step, and so is kept.
    const hn::RebindToSigned<decltype(floats)> integers;
    auto largest = hn::BitCast(integers, hn::Set(floats, least_magnitude));
    GRAFT_UNROLLED(i, vectors)
        largest =
            hn::Max(largest, hn::BitCast(integers, hn::Abs(load(values + i * width, floats))));
    const auto magnitude = hn::BitCast(floats, hn::MaxOfLanes(integers, largest));
    const auto factor = hn::Set(floats, largest_integer) / magnitude;

    auto sum = hn::Zero(integers);
    const auto two_vectors = [&](int64_t first) GRAFT_LAMBDA {
        const auto low = hn::NearestInt(load(values + first * width, floats) * factor);
        const auto high = hn::NearestInt(load(values + (first + 1) * width, floats) * factor);
        sum += low + high;
        return hn::OrderedDemote2To(shorts, low, high);
    };
    GRAFT_UNROLLED(i, vectors * value_bytes / 4) {
        hn::Vec<decltype(bytes)> rounded;
        if constexpr (value_bytes == 2)
            rounded = hn::BitCast(bytes, two_vectors(2 * i));
        else
            rounded = hn::OrderedDemote2To(bytes, two_vectors(4 * i), two_vectors(4 * i + 2));
        if constexpr (Form == source_form_t::wide_split_s8_blocks)
            rounded = hn::TableLookupBytes(rounded, wide_split_order(bytes));
        else if constexpr (Form != source_form_t::s8_blocks)
            rounded = hn::TableLookupBytes(rounded, split_order<value_bytes>(bytes));
        hn::StoreU(rounded, bytes, reinterpret_cast<int8_t *>(block) + i * hn::MaxLanes(bytes));
    }
    const float step = hn::GetLane(magnitude) * (1 / largest_integer);
    const float trailer[] = {step, step * static_cast<float>(hn::ReduceSum(integers, sum))};
    std::memcpy(block + source_block_depth * value_bytes, trailer, sizeof(trailer));
}

template <source_form_t Form>
void round_rows(const transfer_t &job) {
    constexpr int64_t block_bytes = source_block_depth * source_bits(Form) / 8;
    for (int64_t row = 0; row < job.rows; ++row) {
        const float *values = job.floats + row * job.floats_stride;
        auto *block =
            static_cast<uint8_t *>(job.data) + row * job.row_stride * source_bits(Form) / 8;
        int64_t left = job.cols;
        for (; left >= source_block_depth; left -= source_block_depth) {
            round_block<Form>(values, block);
            values += source_block_depth;
            block += block_bytes;
        }
        if (left == 0) continue;
        float last_values[source_block_depth] = {};
        std::copy_n(values, left, last_values);
        round_block<Form>(last_values, block);
    }
}

void round_to_bf16(const transfer_t &job) {
    constexpr int64_t value_bytes = sizeof(hwy::bfloat16_t);
    convert_floats<float, hwy::bfloat16_t>(reinterpret_cast<const std::byte *>(job.floats),
                                           job.floats_stride * int64_t{sizeof(float)},
                                           {.data = static_cast<std::byte *>(job.data),
                                            .stride = job.row_stride * value_bytes,
                                            .rows = job.rows,
                                            .depth = job.cols},
                                           nullptr);
}

using converter_of_rows_t = decltype(source_stagers_t::convert);

template <source_form_t Form>
converter_of_rows_t code_converter(dnnl_data_type_t type) {
    return type == dnnl_s8 ? &convert_codes<true, Form> : &convert_codes<false, Form>;
}

converter_of_rows_t converter_of_rows(dnnl_data_type_t type, source_form_t form) {
    if (is_in_blocks(form)) return nullptr;
    if (form == source_form_t::u8) return code_converter<source_form_t::u8>(type);
    if (form == source_form_t::s8) return code_converter<source_form_t::s8>(type);
    if (form == source_form_t::split_s16) return code_converter<source_form_t::split_s16>(type);
    if (form == source_form_t::f32) return &convert_floats<hwy::bfloat16_t, float>;
    if (type == dnnl_f32) return &convert_floats<float, hwy::bfloat16_t>;
    return &convert_floats<hwy::bfloat16_t, hwy::bfloat16_t>;
}

source_stagers_t select_source_stagers(dnnl_data_type_t type, source_form_t form) {
    return {.gather = &gather, .convert = converter_of_rows(type, form), .pair = &pair};
}

rounder_t select_rounder(source_form_t form) {
    if (form == source_form_t::bf16) return &round_to_bf16;
    if (form == source_form_t::s8_blocks) return &round_rows<source_form_t::s8_blocks>;
    if (form == source_form_t::split_s8_blocks) return &round_rows<source_form_t::split_s8_blocks>;
    if (form == source_form_t::wide_split_s8_blocks)
        return &round_rows<source_form_t::wide_split_s8_blocks>;
    return &round_rows<source_form_t::split_s16_blocks>;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_source_stagers);
HWY_EXPORT(select_rounder);

source_stagers_t source_stagers_for(dnnl_data_type_t type, source_form_t form) {
    return HWY_DYNAMIC_DISPATCH(select_source_stagers)(type, form);
}

rounder_t rounder_for(source_form_t form) {
    return HWY_DYNAMIC_DISPATCH(select_rounder)(form);
}

} // namespace graft::simd
#endif
