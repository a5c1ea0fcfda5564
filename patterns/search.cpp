#include "patterns/search.hpp"

#include <algorithm>

#include "graph/op_classes.hpp"

namespace graft {
namespace {

/// How far back a chain looks.
constexpr size_t max_chain_ops = 24;

/// How far a fit had come when it missed: it was still binding ops, it had them all but was not
/// closed, or it was offered to the caller.
enum class miss_stage_t : uint8_t { binding, closing, offering };

/// Backtracks by continuation: each `fit` binds what it can, calls `rest` to match the remainder of
/// the pattern, and undoes its bindings if that fails.
class searcher_t {
public:
    using rest_t = function_ref_t<bool()>;

    searcher_t(const graph_t &graph, const std::vector<bool> &available)
        : graph_(graph), available_(available) {}

    std::optional<miss_t> run(const formula_t &formula, int root,
                              function_ref_t<refusal_t(const match_t &)> accept) {
        const bool found = fit(formula, graph_.nodes[root].outputs[0], root, [&] {
            match_t match = bound_;
            std::ranges::sort(match.nodes);
            if (!is_closed(match, root)) return false;
            const refusal_t refusal = accept(match);
            return refusal == nullptr || miss(root, refusal, miss_stage_t::offering);
        });
        return found ? std::nullopt : std::optional(nearest_);
    }

private:
    /// Keeps the miss if it is the nearest so far, and returns false. A later stage outranks an
    /// earlier one, and within a stage the miss with more ops bound does.
    bool miss(int node, refusal_t reason, miss_stage_t stage = miss_stage_t::binding,
              kinds_t expected = {}) {
        const size_t earlier_stages = static_cast<size_t>(stage) * graph_.nodes.size();
        // Zero is left to mean that there has been no miss.
        const size_t progress = earlier_stages + bound_.nodes.size() + 1;
        if (progress > nearest_.progress) nearest_ = {node, reason, expected, progress};
        return false;
    }

    /// Whether the match computes none of its own operands, and only the root's result leaves it.
    bool is_closed(const match_t &match, int root) {
        for (const int value : outer_values_) {
            const int producer = graph_.values[value].producer;
            if (match.has(producer))
                return miss(producer, "its result is also an outer operand of the pattern",
                            miss_stage_t::closing);
        }
        for (const int node : match.nodes)
            if (node != root && graph_.escapes(graph_.nodes[node].outputs[0], span_of(match.nodes)))
                return miss(node, "its result is also needed outside the pattern",
                            miss_stage_t::closing);
        return true;
    }

    /// `reader` is the op that takes the value.
    bool fit(const formula_t &formula, int value, int reader, rest_t rest) {
        const bool is_captured = !formula.name().empty();
        if (is_captured) {
            // A name that is bound already has to stand for the same value again.
            const int known = bound_.value(formula.name());
            if (known >= 0)
                return known == value ? rest()
                                      : miss(reader, "an operand that the pattern shares differs");
        }
        const size_t nodes_before = bound_.nodes.size();
        const size_t captures_before = bound_.captures.size();
        const size_t outer_before = outer_values_.size();
        if (is_captured) bound_.captures.emplace_back(formula.name(), value);
        if (fit_form(formula, value, reader, rest)) return true;
        bound_.nodes.resize(nodes_before);
        bound_.captures.resize(captures_before);
        outer_values_.resize(outer_before);
        return false;
    }

    bool fit_form(const formula_t &formula, int value, int reader, rest_t rest) {
        switch (formula.form()) {
        case formula_t::form_t::any: outer_values_.push_back(value); return rest();
        case formula_t::form_t::op: return fit_op(formula, value, reader, rest);
        case formula_t::form_t::chain: return fit_chain(formula, value, reader, rest);
        case formula_t::form_t::one_of: break;
        }
        return std::ranges::any_of(formula.parts(), [&](const formula_t &alternative) {
            return fit(alternative, value, reader, rest);
        });
    }

    bool fit_op(const formula_t &formula, int value, int reader, rest_t rest) {
        const int index = graph_.values[value].producer;
        if (index == no_node || !formula.kinds().has(graph_.nodes[index].kind()) ||
            graph_.nodes[index].outputs[0] != value)
            return miss(reader, "an operand does not come from", miss_stage_t::binding,
                        formula.kinds());
        if (!available_[index]) return miss(index, "it is unsupported, or part of another match");
        if (bound_.has(index)) return miss(index, "it would play two parts in the pattern");
        const node_t &node = graph_.nodes[index];
        if (node.inputs.size() < formula.parts().size())
            return miss(index, "it has too few inputs");
        if (formula.condition()) {
            if (const refusal_t refusal = formula.condition()(*node.op))
                return miss(index, refusal);
        }

        bound_.nodes.push_back(index);
        indices_t operands = node.inputs;
        if (fit_operands(formula.parts(), span_of(operands), index, rest)) return true;
        if (!ops::commutative.has(node.kind()) || formula.parts().empty()) return false;
        std::swap(operands[0], operands[1]);
        return fit_operands(formula.parts(), span_of(operands), index, rest);
    }

    /// Values beyond the last formula, such as an optional bias, are outer operands.
    bool fit_operands(std::span<const formula_t> formulas, std::span<const int> values, int reader,
                      rest_t rest) {
        if (formulas.empty()) return bind_and_continue({}, values, rest);
        return fit(formulas[0], values[0], reader, [&] {
            return fit_operands(formulas.subspan(1), values.subspan(1), reader, rest);
        });
    }

    /// Tries as the chain's source each value that it can reach, the nearest first.
    bool fit_chain(const formula_t &formula, int value, int reader, rest_t rest) {
        indices_t cone; // The ops of the chain's kinds that lead up to the value.
        indices_t sources = {value};
        indices_t readers = {reader}; // For each source, the op through which it was reached.
        for (size_t next = 0; next < sources.size() && cone.size() < max_chain_ops; ++next) {
            const int node = graph_.values[sources[next]].producer;
            if (node == no_node || !available_[node] ||
                !formula.kinds().has(graph_.nodes[node].kind()))
                continue;
            cone.push_back(node);
            for (const int input : graph_.nodes[node].inputs)
                if (add_once(sources, input)) readers.push_back(node);
        }
        std::ranges::sort(cone);
        for (size_t i = 0; i < sources.size(); ++i) {
            const auto link_to_source = [&] { return link(cone, sources[i], rest); };
            if (fit(formula.parts()[0], sources[i], readers[i], link_to_source)) return true;
        }
        return false;
    }

    /// Binds the ops of the cone that depend on the source.
    bool link(const indices_t &cone, int source, rest_t rest) {
        indices_t links;
        indices_t outer; // The operands of the links that do not depend on the source.
        const auto is_linked = [&](int value) {
            return value == source || contains(links, graph_.values[value].producer);
        };
        for (const int node : cone) {
            const indices_t &inputs = graph_.nodes[node].inputs;
            if (std::ranges::none_of(inputs, is_linked)) continue;
            if (bound_.has(node)) return miss(node, "it would play two parts in the pattern");
            std::ranges::remove_copy_if(inputs, std::back_inserter(outer), is_linked);
            links.push_back(node);
        }
        return bind_and_continue(span_of(links), span_of(outer), rest);
    }

    /// Adds ops and outer operands to the match, and takes them back if the rest does not fit.
    bool bind_and_continue(std::span<const int> nodes, std::span<const int> outer, rest_t rest) {
        bound_.nodes.insert(bound_.nodes.end(), nodes.begin(), nodes.end());
        outer_values_.insert(outer_values_.end(), outer.begin(), outer.end());
        if (rest()) return true;
        bound_.nodes.resize(bound_.nodes.size() - nodes.size());
        outer_values_.resize(outer_values_.size() - outer.size());
        return false;
    }

    const graph_t &graph_;
    const std::vector<bool> &available_;
    match_t bound_;          ///< The ops and captures of the fit so far.
    indices_t outer_values_; ///< The operands that it has to get from outside.
    miss_t nearest_;
};

} // namespace

std::optional<miss_t> search(const graph_t &graph, const std::vector<bool> &available,
                             const formula_t &formula, int root,
                             function_ref_t<refusal_t(const match_t &)> accept) {
    return searcher_t(graph, available).run(formula, root, accept);
}

} // namespace graft
