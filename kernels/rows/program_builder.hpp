// Records the values of a row program, then lays them out.
#pragma once

#include <initializer_list>

#include "kernels/rows/program.hpp"

namespace graft {

class program_builder_t {
public:
    /// Numbers the values of one program.
    using term_t = int;
    static constexpr term_t no_term = -1;

    /// How a term gets its value.
    struct definition_t {
        int external = -1;                            ///< What it is read from,
        const simd::operation_t *operation = nullptr; ///< or else what computes it.
        simd::operands_t operands;
        bool is_implied = false; ///< Another term's instruction takes care of it.

        bool is(std::string_view name) const { return operation && operation->name == name; }
        bool reads_whole_rows() const { return operation && operation->reads_whole_rows; }
    };
    using terms_t = small_vector_t<definition_t, 12>;

    explicit program_builder_t(const machine_t &machine) : machine_(machine) {}

    // Tensors broadcast against each other from the right, as in NumPy.

    term_t load(const tensor_t &tensor);
    term_t tile(int number, const dims_t &dims);
    /// The s32 coordinate along `axis`.
    term_t index(const dims_t &dims, int64_t axis);
    /// The operations are listed in kernels/simd/elementwise_ops.cpp and row_ops.cpp.
    term_t apply(std::string_view operation, std::initializer_list<term_t> inputs, float a = 0,
                 float b = 0);
    /// A further result of a softmax or a norm.
    term_t statistic(term_t result, int which);
    void store(term_t term, const tensor_t &tensor);
    /// Rounds rows of the value's shape into blocks. This comes before any other store.
    void store_rounded(term_t term, const dims_t &dims, const rounded_source_t &rounded);
    /// Overwrites tile 0.
    void store_in_tile(term_t term, const dims_t &dims);

    /// The shape that all tensors broadcast to, if there is one.
    std::optional<dims_t> domain() const;

    /// For a program on its own, which may walk the axes in the order that suits memory best.
    refusal_t build(row_program_t &program) const;

    /// For a program on tiles. Its columns are the last axis in `order`, and its rows count through
    /// the others.
    refusal_t build(row_program_t &program, const dims_t &dims, const dims_t &order) const;

private:
    friend class program_assembler_t;
    using array_kind_t = row_program_t::array_t::kind_t;

    struct external_t {
        array_kind_t kind;
        tensor_t tensor; ///< Its buffer is the tile's number, if it is one.
        term_t stored = no_term;
        /// If it is rounded, the tensor is what it stands for, and its strides count values.
        simd::source_form_t form = simd::source_form_t::f32;

        bool is_rounded() const { return form != simd::source_form_t::f32; }
    };

    bool are_one_axis(const dims_t &dims, int64_t outer, int64_t inner) const;
    term_t define(definition_t definition);
    term_t read(array_kind_t kind, const tensor_t &tensor);
    bool needs_whole_rows(const dims_t &dims) const;

    machine_t machine_;
    small_vector_t<external_t, 6> externals_;
    terms_t terms_;
};

/// A program on tiles that just stores them in the tensor. `order` is as for `build`.
refusal_t build_tile_store(row_program_t &program, const tensor_t &tensor, const dims_t &order,
                           const machine_t &machine);

} // namespace graft
