#include "kernels/rows/program.hpp"

#include <bit>

namespace graft {
namespace {

void fill_indices(const simd::block_t &block, int64_t rows, int64_t cols, int64_t first,
                  int64_t row_step, int64_t col_step) {
    const auto count = static_cast<int>(cols);
    for (int64_t row = 0; row < rows; ++row) {
        float *lanes = block.row(row);
        const auto start = static_cast<uint32_t>(first + row * row_step);
        const auto step = static_cast<uint32_t>(col_step);
#pragma omp simd
        for (int col = 0; col < count; ++col)
            lanes[col] = std::bit_cast<float>(start + col * step);
    }
}

} // namespace

int64_t row_program_t::register_floats() const {
    // The extra lines keep registers from lying a multiple of 4 KiB apart, where loads would wait
    // for unrelated stores.
    constexpr int64_t line = cache_line / sizeof(float);
    const int64_t floats =
        whole_rows_ && !has_wide_registers_ ? block_floats_ / block_cols_ : block_floats_;
    return round_up(floats, line) + (floats > 16 * line ? 9 * line : 0);
}

int64_t row_program_t::scratch_bytes() const {
    return registers_ * register_floats() * int64_t{sizeof(float)} +
           std::ssize(places_) * int64_t{sizeof(simd::block_t)} +
           std::ssize(reducers_) * int64_t{sizeof(double)};
}

bool row_program_t::memory_ignores_columns() const {
    return std::ranges::none_of(streams_, [](const stream_t &stream) {
        return stream.kind == stream_t::kind_t::memory && stream.col_stride != 0;
    });
}

void row_program_t::run(const frame_t &frame, std::byte *scratch, range_t rows, range_t cols,
                        std::span<const tile_t> tiles) const {
    GRAFT_ASSERT(rows.end() <= rows_ && cols.end() <= cols_);
    GRAFT_ASSERT(!whole_rows_ || cols.size == cols_);
    const int64_t width = std::min(cols.size, block_cols_), height = block_floats_ / width;
    for (int64_t row = 0; row < rows.size;) {
        position_t at{0, rows.begin + row, 0};
        if (at.row >= inner_rows_) at = {at.row / inner_rows_, at.row % inner_rows_, 0};
        const int64_t count = std::min({height, rows.size - row, inner_rows_ - at.row});
        for (int64_t col = 0; col < cols.size; col += width) {
            at.col = cols.begin + col;
            run_block(frame, scratch, at, {row, count}, {col, std::min(width, cols.size - col)},
                      tiles);
        }
        row += count;
    }
}

int64_t row_program_t::offset_in(const stream_t &stream, const position_t &at) const {
    const int64_t outer =
        at.outer == 0 ? 0 : offset_of(at.outer, outer_dims_, stream.outer_strides);
    return stream.offset + outer + at.row * stream.row_stride + at.col * stream.col_stride;
}

/// `at` is the block's corner in the streams; `rows` and `cols` are its ranges in the tiles.
void row_program_t::run_block(const frame_t &frame, std::byte *scratch, const position_t &at,
                              range_t rows, range_t cols, std::span<const tile_t> tiles) const {
    const auto address_in = [&](const stream_t &stream) {
        return frame.buffers[stream.source] + (offset_in(stream, at) * stream.element_bits >> 3);
    };

    const int64_t register_size = register_floats();
    auto *registers = reinterpret_cast<float *>(scratch);
    auto *blocks = reinterpret_cast<simd::block_t *>(registers + registers_ * register_size);
    auto *totals = reinterpret_cast<double *>(blocks + places_.size());
    for (simd::block_t *block = blocks; const place_t &place : places_) {
        if (place.stream < 0) {
            const int64_t stride = place.invariant ? 0 : place.narrow ? 1 : cols.size;
            *block++ = {registers + place.reg * register_size, stride, place.narrow};
        } else if (const stream_t &stream = streams_[place.stream];
                   stream.kind == stream_t::kind_t::tile) {
            const tile_t &tile = tiles[stream.source];
            *block++ = {tile.data + rows.begin * tile.stride + cols.begin, tile.stride,
                        place.narrow};
        } else {
            auto *data = reinterpret_cast<float *>(address_in(stream));
            if (place.ahead)
                data += cols_ > block_cols_ && tiles.empty() ? cols.size
                                                             : rows.size * stream.row_stride;
            *block++ = {data, stream.row_stride, place.narrow};
        }
    }

    for (const instruction_t &instruction : instructions_) {
        const int64_t height = instruction.one_row ? 1 : rows.size;
        const int64_t width = instruction.one_col ? 1 : cols.size;
        if (instruction.kind == instruction_t::kind_t::compute) {
            instruction.compute(instruction.operands, blocks, height, width);
            continue;
        }
        const simd::block_t &block = blocks[instruction.operands.result];
        if (instruction.kind == instruction_t::kind_t::reduce) {
            // What follows runs on the result so far, and the row's last block puts that right.
            const simd::reducer_t &reducer = reducers_[instruction.reducer];
            double &total = totals[instruction.reducer];
            if (at.col == 0) total = reducer.identity;
            total = reducer.absorb(total, blocks[instruction.operands.inputs[0]].data, width);
            *block.data = reducer.finish(total, cols_);
            continue;
        }
        const stream_t &stream = streams_[instruction.stream];
        if (instruction.kind == instruction_t::kind_t::index)
            fill_indices(block, height, width, offset_in(stream, at), stream.row_stride,
                         stream.col_stride);
        else
            instruction.transfer({address_in(stream), stream.row_stride, stream.col_stride,
                                  block.data, block.stride, height, width,
                                  stream.element_bits == 4 && offset_in(stream, at) % 2 != 0});
    }
}

} // namespace graft
