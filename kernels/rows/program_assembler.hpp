// Turns a builder's terms into arrays, instructions and registers.
#pragma once

#include "kernels/rows/program_builder.hpp"

namespace graft {

class program_assembler_t {
public:
    enum class walk_t : uint8_t {
        any_way,    ///< Columns may merge with the axes before them.
        tiles,      ///< The last axis stays the columns.
        whole_rows, ///< Likewise, and a block has all of them.
    };

    program_assembler_t(const program_builder_t &source, row_program_t &program)
        : source_(source), program_(program), terms_(source.terms_) {}

    /// Walks the axes of `dims` in `order`.
    /// Whether an axis of that size becomes the rows of a block, if those between it and the
    /// columns have so many elements.
    static bool interleaves(int64_t size, int64_t between, int64_t cols) {
        constexpr int64_t tiny_block = 192;
        constexpr int64_t long_axis = 64;
        return between * cols < tiny_block && size > std::max(long_axis, 2 * between);
    }

    refusal_t assemble(const dims_t &dims, const dims_t &order, walk_t walk);

private:
    using location_t = row_program_t::location_t;
    using array_t = row_program_t::array_t;
    using instruction_t = row_program_t::instruction_t;

    /// An instruction that computes in every block, and so can issue prefetches along the way.
    struct prefetch_host_t {
        int instruction;
        double cycles;
        int prefetches = 0;
    };

    // Choosing how to walk the tensors.
    void lay_out_arrays(const dims_t &dims, const dims_t &order, walk_t walk);
    bool can_reduce_in_blocks() const;
    bool transposes() const;
    void choose_block();
    location_t location_in(int array) const;
    bool is_direct(int array) const;

    // Emitting instructions.
    void emit_term(int term);
    void emit_compute(const simd::operation_t &operation, const simd::operands_t &operands);
    void emit_transfer(int array, int location, bool is_store);
    void emit_store(int array);
    int emit_copy(int from, location_t to);

    // Passes over the instructions, in program_passes.cpp.
    bool is_one_stream() const;
    void allocate_registers();
    void find_inplace_pairs();
    prefetch_host_t *best_prefetch_host();
    void assign_prefetches();

    const program_builder_t &source_;
    row_program_t &program_;
    program_builder_t::terms_t terms_; ///< The source's, with pairs of them fused.
    small_vector_t<prefetch_host_t> prefetch_hosts_;
    /// Every value but a scalar is spelled out without gaps, so that a block is one long row.
    bool joins_rows_ = false;
    bool reduces_in_blocks_ = false;
};

} // namespace graft
