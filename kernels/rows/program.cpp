#include "kernels/rows/program.hpp"

#include <bit>

namespace graft {
namespace {

/// Writes first + row * row_step + col * col_step into each lane, as the bits of an s32.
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

int64_t row_program_t::scratch_bytes() const {
    const int64_t register_bytes = registers_ * register_floats_ * int64_t{sizeof(float)};
    const int64_t block_bytes = std::ssize(locations_) * int64_t{sizeof(simd::block_t)};
    const int64_t total_bytes = std::ssize(reducers_) * int64_t{sizeof(double)};
    return register_bytes + block_bytes + total_bytes;
}

row_program_t::workspace_t row_program_t::workspace_in(std::byte *scratch) const {
    auto *registers = reinterpret_cast<float *>(scratch);
    auto *blocks = reinterpret_cast<simd::block_t *>(registers + registers_ * register_floats_);
    auto *totals = reinterpret_cast<double *>(blocks + locations_.size());
    return {registers, blocks, totals};
}

bool row_program_t::memory_ignores_columns() const {
    return std::ranges::none_of(arrays_, [](const array_t &array) {
        return array.kind == array_t::kind_t::memory && array.col_stride != 0;
    });
}

void row_program_t::run(const frame_t &frame, std::byte *scratch, range_t rows, range_t cols,
                        std::span<const tile_t> tiles) const {
    GRAFT_ASSERT(rows.end() <= rows_ && cols.end() <= cols_);
    GRAFT_ASSERT(!whole_rows_ || cols.size == cols_);
    GRAFT_ASSERT(rows.begin % interleaved_ == 0 && rows.size % interleaved_ == 0);
    if (interleaved_ > 1) rows = {rows.begin / interleaved_, rows.size / interleaved_};
    const workspace_t workspace = workspace_in(scratch);
    const int64_t max_width = std::min(cols.size, block_cols_);
    const int64_t max_height = rows.size == 1 ? 1 : block_floats_ / max_width;
    for (int64_t row = 0; row < rows.size;) {
        position_t at = position_of(rows.begin + row, 0);
        const int64_t height = std::min({max_height, rows.size - row, inner_rows_ - at.row});
        at.outer *= interleaved_;
        for (const int64_t end = at.outer + interleaved_; at.outer < end; ++at.outer) {
            clear_totals(workspace);
            for (int64_t col = 0; col < cols.size; col += max_width) {
                const int64_t width = std::min(max_width, cols.size - col);
                at.col = cols.begin + col;
                locate_values(frame, workspace, at, {row, height}, {col, width}, tiles);
                run_block(frame, workspace, at, height, width);
            }
        }
        row += height;
    }
}

void row_program_t::prefetch_vectors(const frame_t &frame, range_t cols) const {
    for (const array_t &array : arrays_) {
        if (array.kind != array_t::kind_t::memory || array.row_stride != 0 || array.col_stride != 1)
            continue;
        const std::byte *first =
            address_in(frame, array, {.outer = 0, .row = 0, .col = cols.begin});
        for (int64_t byte = 0; byte < cols.size * array.element_bits / 8; byte += cache_line)
            __builtin_prefetch(first + byte);
    }
}

void row_program_t::reduce_part(const frame_t &frame, std::byte *scratch, int64_t row,
                                range_t blocks, double *totals) const {
    GRAFT_ASSERT(blocks.end() <= shareable_blocks());
    const workspace_t workspace = workspace_in(scratch);
    clear_totals(workspace);
    for (int64_t block = blocks.begin; block < blocks.end(); ++block) {
        const position_t at = position_of(row, block * block_cols_);
        locate_values(frame, workspace, at, {0, 1}, {0, block_cols_}, {});
        run_block(frame, workspace, at, 1, block_cols_);
    }
    std::copy_n(workspace.totals, reducers_.size(), totals);
}

void row_program_t::finish_row(const frame_t &frame, std::byte *scratch, int64_t row,
                               std::span<const double> totals) const {
    const workspace_t workspace = workspace_in(scratch);
    clear_totals(workspace);
    for (size_t i = 0; i < totals.size(); ++i) {
        const size_t reducer = i % reducers_.size();
        reducers_[reducer].combine(&workspace.totals[reducer], &totals[i], 1);
    }
    const position_t at = position_of(row, shareable_blocks() * block_cols_);
    locate_values(frame, workspace, at, {0, 1}, {0, cols_ - at.col}, {});
    run_block(frame, workspace, at, 1, cols_ - at.col);
}

row_program_t::position_t row_program_t::position_of(int64_t row, int64_t col) const {
    // Most programs have no outer axes, and a division would show in the time of a small one.
    if (row < inner_rows_) return {0, row, col};
    return {row / inner_rows_, row % inner_rows_, col};
}

int64_t row_program_t::offset_in(const array_t &array, const position_t &at) const {
    const int64_t outer = at.outer == 0 ? 0 : offset_of(at.outer, outer_dims_, array.outer_strides);
    return array.offset + outer + at.row * array.row_stride + at.col * array.col_stride;
}

std::byte *row_program_t::address_in(const frame_t &frame, const array_t &array,
                                     const position_t &at) const {
    return frame.buffers[array.source] + (offset_in(array, at) * array.element_bits >> 3);
}

void row_program_t::clear_totals(const workspace_t &workspace) const {
    for (size_t reducer = 0; reducer < reducers_.size(); ++reducer)
        workspace.totals[reducer] = reducers_[reducer].identity;
}

/// Points the workspace's blocks at one block of the program. `at` is its corner in the arrays, and
/// `rows` and `cols` are its ranges in the tiles.
[[gnu::always_inline]] inline void
row_program_t::locate_values(const frame_t &frame, const workspace_t &workspace,
                             const position_t &at, range_t rows, range_t cols,
                             std::span<const tile_t> tiles) const {
    const auto block_of = [&](const location_t &location) -> simd::block_t {
        if (location.array < 0) {
            const int64_t row_floats = location.narrow ? 1 : cols.size;
            return {workspace.registers + location.reg * register_floats_,
                    location.invariant ? 0 : row_floats, location.narrow};
        }
        const array_t &array = arrays_[location.array];
        if (array.kind == array_t::kind_t::tile) {
            const tile_t &tile = tiles[array.source];
            return {tile.data + rows.begin * tile.stride + cols.begin, tile.stride,
                    location.narrow};
        }
        auto *data = reinterpret_cast<float *>(address_in(frame, array, at));
        if (location.is_prefetch) {
            const bool moves_along_row = cols_ > block_cols_ && tiles.empty();
            data += moves_along_row ? cols.size : rows.size * array.row_stride;
        }
        return {data, array.row_stride, location.narrow};
    };
    std::ranges::transform(locations_, workspace.blocks, block_of);
}

void row_program_t::run_block(const frame_t &frame, const workspace_t &workspace,
                              const position_t &at, int64_t rows, int64_t cols) const {
    // What follows a reduction waits for the row's last block.
    const bool ends_row = at.col + cols == cols_;
    for (const instruction_t &instruction : instructions_) {
        if (instruction.follows_reduction && !ends_row) continue;
        const int64_t height = instruction.one_row ? 1 : rows;
        const int64_t width = instruction.one_col ? 1 : cols;
        const simd::block_t &result = workspace.blocks[instruction.operands.result];
        switch (instruction.kind) {
        case instruction_t::kind_t::compute:
            instruction.compute(instruction.operands, workspace.blocks, height, width);
            break;
        case instruction_t::kind_t::reduce: {
            const simd::reducer_t &reducer = reducers_[instruction.reducer];
            const float *source = workspace.blocks[instruction.operands.inputs[0]].data;
            double &total = workspace.totals[instruction.reducer];
            total = reducer.absorb(total, source, width);
            if (ends_row) reducer.finish(&total, result.data, 1, cols_);
            break;
        }
        case instruction_t::kind_t::index: {
            const array_t &array = arrays_[instruction.array];
            fill_indices(result, height, width, offset_in(array, at), array.row_stride,
                         array.col_stride);
            break;
        }
        case instruction_t::kind_t::transfer: {
            const array_t &array = arrays_[instruction.array];
            instruction.transfer(
                {.data = address_in(frame, array, at),
                 .row_stride = array.row_stride,
                 .col_stride = array.col_stride,
                 .floats = result.data,
                 .floats_stride = result.stride,
                 .rows = height,
                 .cols = width,
                 .starts_mid_byte = array.element_bits == 4 && offset_in(array, at) % 2 != 0});
            break;
        }
        }
    }
}

} // namespace graft
