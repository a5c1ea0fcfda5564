// Writes the core's ops for one set of input shapes, and folds what follows from those alone.
#pragma once

#include <deque>

#include "provider/options.hpp"
#include "provider/term.hpp"

namespace graft::provider {

using attributes_t = std::map<attr_t, attribute_t>;

inline integers_t list_of(const dims_t &dims) {
    return {dims.begin(), dims.end()};
}

inline data_type_t widened(data_type_t type) {
    return type == dnnl_f16 ? dnnl_f32 : type;
}

class builder_t {
public:
    builder_t(constants_t &constants, const options_t &options, const threads_t &threads)
        : constants_(constants), options_(options), threads_(threads) {}

    const options_t &options() const { return options_; }
    const threads_t &threads() const { return threads_; }
    /// All that has been written, in order. Much of it may be dead.
    const std::deque<expression_t> &terms() const { return terms_; }
    /// Messages name the ops after this node.
    void begin_node(const model_node_t &node) { node_ = &node; }

    /// `is_known` if the group is lowered anew for other values of it.
    term_t input(int position, const host_tensor_t &tensor, bool is_known);
    term_t constant(constant_t &constant);
    /// Constants that the node makes from others when it is first lowered.
    terms_t derived(std::string_view role, function_ref_t<std::vector<host_tensor_t>()> make);

    term_t literal(host_tensor_t tensor);
    /// A scalar. For s32 and s64 it has that type, and otherwise f32.
    term_t number(double value, data_type_t type = dnnl_f32);
    /// In s64.
    term_t integers(const integers_t &values, const dims_t &dims);
    /// first, first + step, and so on, in s64.
    term_t sequence(int64_t count, int64_t step = 1, int64_t first = 0);

    /// The result has the type of the first operand, unless one is given. What is computed from f16
    /// stays in f32 until it leaves the group, as in the CPU provider. Fails if the shapes do not
    /// fit.
    term_t op(kind_t kind, terms_t operands, attributes_t attributes = {},
              std::optional<data_type_t> type = std::nullopt);
    /// Likewise, for an op that has more to it than attributes.
    term_t add(op_t op, terms_t operands, data_type_t type);

    // These return their operand if they would change nothing.

    term_t cast(term_t term, data_type_t type);
    term_t reshape(term_t term, const dims_t &dims);
    term_t transpose(term_t term, const dims_t &order);
    term_t expand(term_t term, const dims_t &dims);
    term_t slice(term_t term, int64_t axis, int64_t begin, int64_t end, int64_t step = 1);
    term_t scale(term_t term, float factor);

    term_t filled(double value, data_type_t type, const dims_t &dims);
    term_t gather(term_t term, term_t indices, int64_t axis = 0);
    term_t select(term_t condition, term_t then, term_t otherwise);
    /// An op's result with the same elements, whatever the term is.
    term_t copy(term_t term);

private:
    expression_t &append(data_type_t type, const dims_t &dims);

    constants_t &constants_;
    const options_t &options_;
    const threads_t &threads_;
    const model_node_t *node_ = nullptr;
    std::deque<expression_t> terms_;
};

} // namespace graft::provider
