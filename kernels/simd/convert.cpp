#include "kernels/simd/convert.hpp"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/convert.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/transposition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE void store_pair(vector_t first, vector_t second, T *to) {
    if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
        // Both halves are packed by one shuffle.
        const hn::Repartition<T, decltype(f32s)> pairs;
        hn::StoreU(hn::OrderedDemote2To(pairs, first, second), pairs, to);
    } else {
        store(first, to);
        store(second, to + lanes);
    }
}

template <class From, class To>
HWY_INLINE void copy_rows(const From *from, int64_t from_stride, To *to, int64_t to_stride,
                          int64_t rows, int64_t cols) {
    if (from_stride == cols && to_stride == cols) cols *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
        int64_t col = 0;
        for (; col + 2 * lanes <= cols; col += 2 * lanes) {
            const vector_t first = load(from + col);
            store_pair(first, load(from + col + lanes), to + col);
        }
        if (col + lanes <= cols) {
            store(load(from + col), to + col);
            col += lanes;
        }
        // A ragged end overlaps the vector before it, if there is one.
        if (col < cols && col > 0)
            store(load(from + cols - lanes), to + cols - lanes);
        else if (col < cols)
            store_first(load_first(from, cols), to, cols);
    }
}

/// Every other element of each row, as a window with a stride of two reads them.
template <class T>
void load_alternate(const T *from, int64_t from_stride, float *to, int64_t to_stride, int64_t rows,
                    int64_t cols) {
    for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
        // The last vector overlaps the one before it, and reads nothing past the last element.
        for (int64_t col = 0; col + lanes < cols; col += lanes)
            store(hn::ConcatEven(f32s, load(from + 2 * col + lanes), load(from + 2 * col)),
                  to + col);
        const T *end = from + 2 * cols - 1;
        store(hn::ConcatOdd(f32s, load(end - lanes), load(end - 2 * lanes)), to + cols - lanes);
    }
}

/// One value for each row, repeated along it.
template <class T>
void load_spread(const T *from, int64_t from_stride, float *to, int64_t to_stride, int64_t rows,
                 int64_t cols) {
    for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
        const vector_t value = hn::BroadcastLane<0>(load_first(from, 1));
        for (int64_t col = 0; col < cols; col += lanes)
            store_up_to(value, to + col, cols - col);
    }
}

template <class T>
void load_matrix(const transfer_t &job) {
    const auto &[data, row_stride, col_stride, floats, floats_stride, rows, cols, mid_byte] = job;
    const T *from = static_cast<const T *>(data);
    if (col_stride == 1)
        copy_rows(from, row_stride, floats, floats_stride, rows, cols);
    else if (col_stride == 0 && cols > 1)
        load_spread(from, row_stride, floats, floats_stride, rows, cols);
    else if (col_stride == 2 && (row_stride != 1 || rows == 1) && cols > lanes)
        load_alternate(from, row_stride, floats, floats_stride, rows, cols);
    else if (row_stride == 1)
        copy_transposed(from, col_stride, floats, floats_stride, rows, cols);
    else
        copy_scattered(from, row_stride, col_stride, floats, floats_stride, 1, rows, cols);
}

template <class T>
void store_matrix(const transfer_t &job) {
    const auto &[data, row_stride, col_stride, floats, floats_stride, rows, cols, mid_byte] = job;
    T *to = static_cast<T *>(data);
    if (col_stride == 1)
        copy_rows(floats, floats_stride, to, row_stride, rows, cols);
    else if (row_stride == 1)
        copy_transposed(floats, floats_stride, to, col_stride, job.cols, job.rows);
    else
        copy_scattered(floats, floats_stride, 1, to, row_stride, col_stride, rows, cols);
}

template <bool Signed>
void load_nibbles(const transfer_t &job) {
    const auto *bytes = static_cast<const nibbles_t<Signed> *>(job.data);
    for (int64_t row = 0; row < job.rows; ++row) {
        const int64_t first = row * job.row_stride + (job.starts_mid_byte ? 1 : 0);
        float *to = job.floats + row * job.floats_stride;
        int64_t col = 0;
        if (job.col_stride == 1 && first % 2 == 0)
            for (; col + lanes <= job.cols; col += lanes)
                store(load(bytes + (first + col) / 2), to + col);
        for (; col < job.cols; ++col) {
            const int64_t element = first + col * job.col_stride;
            const int64_t shift = (element & 1) * 4;
            const int nibble = (bytes[element >> 1].byte >> shift) & 0xF;
            to[col] = static_cast<float>(Signed ? (nibble ^ 8) - 8 : nibble);
        }
    }
}

/// Takes contiguous rows that begin on a byte, in groups of whole vectors or of single columns.
template <class T>
void dequantize_vectors(const transfer_t job, const grouped_t &groups) {
    const auto [scales, zero_points, row_step, col_step, group_rows, group_cols, row_phase,
                col_phase] = groups;
    const int64_t cols = job.cols;
    int64_t first = 0; // The index of this row's first scale and zero point.
    int64_t rows_left = group_rows - row_phase;
    for (int64_t row = 0; row < job.rows; ++row) {
        const T *from = static_cast<const T *>(job.data) + row * job.row_stride / elements_in<T>;
        float *to = job.floats + row * job.floats_stride;
        const auto put = [&](uint64_t col, int64_t vector, vector_t zero,
                             vector_t scale) GRAFT_LAMBDA {
            const vector_t codes =
                load(from + col / elements_in<T> + vector * (lanes / elements_in<T>));
            store((codes - zero) * scale, to + col + vector * lanes);
        };
        if (group_cols == 1) {
            for (int64_t col = 0; col < cols; col += lanes)
                put(col, 0, load(zero_points + first + col), load(scales + first + col));
        } else {
            int64_t col = 0;
            int64_t group = first;
            int64_t group_end = group_cols - col_phase;
            for (; col < cols; group_end += group_cols, group += col_step) {
                const vector_t zero = splat(zero_points[group]);
                const vector_t scale = splat(scales[group]);
                const int64_t stop = std::min(group_end, cols);
                for (; col + 4 * lanes <= stop; col += 4 * lanes)
                    GRAFT_UNROLLED(i, 4)
                        put(col, i, zero, scale);
                for (; col < stop; col += lanes)
                    put(col, 0, zero, scale);
            }
        }
        --rows_left;
        if (rows_left > 0) continue;
        rows_left = group_rows;
        first += row_step;
    }
}

/// Does whole vectors of columns at once where the layout allows, and the rest one by one.
template <class T, void (*Load)(const transfer_t &)>
void dequantize(const transfer_t &job, const grouped_t &groups) {
    const bool is_whole = groups.cols == 1
                              ? groups.col_step == 1
                              : groups.cols % lanes == 0 && groups.col_phase % lanes == 0;
    int64_t done = 0;
    if (is_whole && job.col_stride == 1 && !job.starts_mid_byte &&
        job.row_stride % elements_in<T> == 0) {
        transfer_t body = job;
        body.cols = job.cols / lanes * lanes;
        done = body.cols;
        dequantize_vectors<T>(body, groups);
    }
    if (done == job.cols) return;
    transfer_t rest = job;
    rest.data = static_cast<T *>(job.data) + done / elements_in<T>;
    rest.floats += done;
    rest.cols -= done;
    Load(rest);
    for (int64_t row = 0; row < job.rows; ++row) {
        const int64_t first = (groups.row_phase + row) / groups.rows * groups.row_step;
        float *values = job.floats + row * job.floats_stride;
        for (int64_t col = done; col < job.cols; ++col) {
            const int64_t at = first + (groups.col_phase + col) / groups.cols * groups.col_step;
            values[col] = (values[col] - groups.zero_points[at]) * groups.scales[at];
        }
    }
}

template <class T>
constexpr converter_t coded_converter = {&load_matrix<T>, &store_matrix<T>,
                                         &dequantize<T, &load_matrix<T>>};
template <bool Signed>
constexpr converter_t nibble_converter = {&load_nibbles<Signed>, nullptr,
                                          &dequantize<nibbles_t<Signed>, &load_nibbles<Signed>>};
template <class T>
constexpr converter_t converter = {&load_matrix<T>, &store_matrix<T>};

converter_t select_converter(dnnl_data_type_t type) {
    switch (type) {
    case dnnl_bf16: return converter<hwy::bfloat16_t>;
    case dnnl_f16: return converter<hwy::float16_t>;
    case dnnl_s4: return nibble_converter<true>;
    case dnnl_u4: return nibble_converter<false>;
    case dnnl_s8: return coded_converter<int8_t>;
    case dnnl_u8:
    case dnnl_boolean: return coded_converter<uint8_t>;
    default: return coded_converter<float>;
    }
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_converter);

converter_t converter_for(dnnl_data_type_t type) {
    return HWY_DYNAMIC_DISPATCH(select_converter)(type);
}

} // namespace graft::simd
#endif
