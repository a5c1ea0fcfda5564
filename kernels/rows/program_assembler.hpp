// Turns a builder's values into streams, instructions and registers.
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
    refusal_t assemble(const dims_t &dims, const dims_t &order, walk_t walk);

private:
    using place_t = row_program_t::place_t;
    using stream_t = row_program_t::stream_t;
    using instruction_t = row_program_t::instruction_t;

    void lay_out_streams(const dims_t &dims, const dims_t &order, walk_t walk);
    bool can_reduce_in_blocks() const;
    void choose_block();
    place_t place_in(int stream) const;
    bool is_direct(int stream) const;
    void fuse_terms(walk_t walk);
    void emit_term(int term);
    void emit_compute(simd::opcode_t opcode, const simd::operands_t &operands);
    void emit_transfer(int stream, int place, bool is_store);
    void emit_store(int stream);
    int emit_copy(int from, const place_t &to);
    void allocate_registers();
    void find_inplace_pairs();
    void assign_prefetches();

    const program_builder_t &source_;
    row_program_t &program_;
    decltype(program_builder_t::terms_) terms_;    ///< The source's, with pairs of them fused.
    small_vector_t<std::pair<double, int>> costs_; ///< Of the instructions that can prefetch.
    bool reduces_in_blocks_ = false;
};

} // namespace graft
