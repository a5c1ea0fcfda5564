// The ops of a graph as the values of a row program.
#pragma once

#include "kernels/rows/program_builder.hpp"

namespace graft {

class region_t {
public:
    using term_t = program_builder_t::term_t;

    region_t(const context_t &context, program_builder_t &builder)
        : context_(context), builder_(builder) {}

    /// Says that the program has the value already. `lacks_columns` if the value's shape is the
    /// program's without the last axis, as after a reduction that drops it.
    void define(int value, term_t term, bool lacks_columns = false);

    /// Adds one op. Its inputs come from ops added before, or else from memory.
    refusal_t add(int node);

    /// Stores each defined value that something other than `members` needs.
    void store_results(std::span<const int> members, const indices_t &except = {});
    /// The same, but a value that later products read in rounded blocks is stored in those, besides
    /// or instead. The program's columns have to be the last axis.
    void store_results_for_products(std::span<const int> members);

    term_t term_of(int value) const { return find(value)->term; }

private:
    struct known_t {
        int value;
        term_t term;
        bool lacks_columns;
    };

    const known_t *find(int value) const;
    refusal_t add_quantization(int node, bool lacks_columns);

    const context_t &context_;
    program_builder_t &builder_;
    small_vector_t<known_t, 16> known_;
};

/// Adds the ops that follow a value, which the program has as `term`, and stores what leaves them.
refusal_t add_followers(const context_t &context, program_builder_t &builder, int value,
                        program_builder_t::term_t term, std::span<const int> followers);

} // namespace graft
