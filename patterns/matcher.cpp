#include "patterns/matcher.hpp"

#include <algorithm>

#include "graph/op_classes.hpp"
#include "patterns/search.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

/// The most ops that a match takes in beyond those of its formula.
constexpr size_t max_grown_ops = 48;
/// Of a value that a great many ops read, only so many count as neighbours.
constexpr size_t max_neighbours = 64;

void insert_sorted(indices_t &nodes, int node) {
    const auto position = std::ranges::lower_bound(nodes, node);
    if (position == nodes.end() || *position != node) nodes.insert(position, node);
}

std::string to_text(const miss_t &miss) {
    std::string reason = miss.reason;
    const char *separator = " ";
    for (const op_definition_t &definition : op_definitions())
        if (miss.expected.has(definition.kind)) {
            reason += text(separator, definition.name);
            separator = "|";
        }
    return reason;
}

/// The op that makes the node's first input for it alone, if it is of that kind. Else `no_node`.
int sole_maker(const graph_t &graph, int node, kind_t kind) {
    if (graph.nodes[node].inputs.empty()) return no_node;
    const value_t &input = graph.values[graph.nodes[node].inputs[0]];
    const bool fits = !input.is_input() && graph.nodes[input.producer].kind() == kind;
    return fits && input.has_one_reader() ? input.producer : no_node;
}

/// Merges each op that only moves elements with a neighbour whose strides can absorb it.
void attach_views(const graph_t &graph, groups_t &groups, const std::vector<bool> &supported) {
    const auto join = [&](int node, int other) {
        const int pair[] = {node, other};
        if (other == no_node || !supported[other] || groups.obstacle(pair) != nullptr) return false;
        groups.merge(pair);
        return true;
    };
    // A group of nothing but views has no kernel yet that could absorb them.
    const auto is_adrift = [&](int node) {
        return supported[node] &&
               std::ranges::all_of(groups.members(groups.group_of(node)), [&](int member) {
                   return kinds_t{ops::views, ops::partial_views}.has(graph.nodes[member].kind());
               });
    };

    // The heads of attention come together again by a transpose and a reshape. No reader's strides
    // can describe that, but attention can write so.
    for (int node = 0; node < graph.node_count(); ++node) {
        const int transpose = sole_maker(graph, node, ops::StaticTranspose);
        if (graph.nodes[node].kind() != ops::StaticReshape || transpose == no_node) continue;
        // Grouped heads are first made one axis.
        const int regrouping = sole_maker(graph, transpose, ops::StaticReshape);
        const int product =
            sole_maker(graph, regrouping == no_node ? transpose : regrouping, ops::MatMul);
        if (product == no_node) continue;
        for (const int view : {regrouping, transpose, node})
            if (view != no_node && is_adrift(view)) join(view, product);
    }
    // Otherwise a reader takes any strides for nothing, so it comes first.
    for (int node = graph.node_count() - 1; node >= 0; --node) {
        if (supported[node] && ops::partial_views.has(graph.nodes[node].kind())) {
            for (const int output : graph.nodes[node].outputs)
                for (const int reader : graph.values[output].consumers)
                    join(node, reader);
        }
        if (!is_adrift(node)) continue;
        const value_t &result = graph.values[graph.nodes[node].outputs[0]];
        if (!result.is_output && result.consumers.size() == 1) join(node, result.consumers[0]);
    }
    // Assemblies, and the views that found no reader, go with the ops that write their inputs.
    for (int node = 0; node < graph.node_count(); ++node) {
        const bool assembles = supported[node] && ops::assemblies.has(graph.nodes[node].kind());
        if (!assembles && !is_adrift(node)) continue;
        for (const int input : graph.nodes[node].inputs)
            if (graph.values[input].consumers.size() == 1) join(node, graph.values[input].producer);
    }
}

} // namespace

matcher_t::matcher_t(const graph_t &graph, groups_t &groups, std::vector<bool> available,
                     scope_t scope)
    : graph_(graph), groups_(groups), scope_(scope), available_(std::move(available)),
      refusals_(graph.nodes.size(), "no pattern ends in this op"), verbose_(verbose()) {}

void matcher_t::cover(const pattern_list_t &list, judge_t judge, take_t take) {
    // For each pattern of the list, the ops that it may end in.
    small_vector_t<indices_t> roots(list.all().size());
    for (int node = 0; node < graph_.node_count(); ++node)
        if (available_[node])
            for (const int position : list.rooted_at(graph_.nodes[node].kind()))
                roots[position].push_back(node);

    for (size_t position = 0; position < roots.size(); ++position) {
        const pattern_t &pattern = list.all()[position];
        if (pattern.lower == nullptr && scope_ == scope_t::partition) continue;
        const bool needs_siblings = pattern.growth.way == growth_t::way_t::siblings;
        if (needs_siblings && scope_ == scope_t::graph) continue;
        for (const int root : roots[position]) {
            if (!available_[root] || (needs_siblings && siblings_of(root).empty())) continue;
            match_t match;
            const auto accept = [&](const match_t &core) {
                match = core;
                return grow_and_check(pattern, match, judge);
            };
            const std::optional<miss_t> miss =
                search(graph_, available_, pattern.formula, root, accept);
            if (miss) {
                refusals_[root] = miss->reason;
                if (verbose_) report(pattern, root, miss->node, to_text(*miss));
                continue;
            }
            groups_.merge(span_of(match.nodes));
            for (const int node : match.nodes)
                available_[node] = false;
            take(pattern, match);
        }
    }
}

std::vector<std::pair<int, refusal_t>> matcher_t::leftovers() const {
    std::vector<std::pair<int, refusal_t>> left;
    for (int node = 0; node < graph_.node_count(); ++node)
        if (available_[node]) left.emplace_back(node, refusals_[node]);
    return left;
}

/// Why the match cannot be taken: its groups cannot be merged, or the judge declines it.
refusal_t matcher_t::check(const pattern_t &pattern, const match_t &match, judge_t judge) const {
    const refusal_t obstacle = groups_.obstacle(span_of(match.nodes));
    return obstacle ? obstacle : judge(pattern, match);
}

/// Extends the ops that fit the formula in the pattern's own way, and checks the outcome.
refusal_t matcher_t::grow_and_check(const pattern_t &pattern, match_t &match, judge_t judge) const {
    switch (pattern.growth.way) {
    case growth_t::way_t::epilogue: return grow_epilogue(pattern, match, judge);
    case growth_t::way_t::region: return grow_region(pattern, match, judge);
    case growth_t::way_t::siblings: return grow_siblings(pattern, match, judge);
    default: return check(pattern, match, judge);
    }
}

/// Takes all that it can, then gives ops back until one result is left and the kernel agrees.
refusal_t matcher_t::grow_epilogue(const pattern_t &pattern, match_t &match, judge_t judge) const {
    const int root = match.nodes.back();
    const auto no_objection = [](const match_t &) { return refusal_t{}; };
    indices_t grown = grow(pattern, match, no_objection);
    while (!grown.empty()) {
        const auto results = std::ranges::count_if(match.nodes, [&](int node) {
            return graph_.escapes(graph_.nodes[node].outputs[0], span_of(match.nodes));
        });
        const refusal_t refusal = results > 1
                                      ? "a value before it is also needed outside the pattern"
                                      : check(pattern, match, judge);
        if (refusal == nullptr) return nullptr;
        if (verbose_) report(pattern, root, grown.back(), refusal);
        remove_from(match.nodes, grown.back());
        grown.pop_back();
    }
    return check(pattern, match, judge);
}

/// The later ops of the node's kind that are still available, and have the same first input.
indices_t matcher_t::siblings_of(int node) const {
    const int source = graph_.nodes[node].inputs[0];
    indices_t siblings;
    for (const int reader : graph_.values[source].consumers)
        if (reader > node && available_[reader] && graph_.nodes[reader].inputs[0] == source &&
            graph_.nodes[reader].kind() == graph_.nodes[node].kind())
            add_once(siblings, reader);
    return siblings;
}

/// Adds each sibling's own match, with its epilogue, for as long as the kernel agrees.
refusal_t matcher_t::grow_siblings(const pattern_t &pattern, match_t &match, judge_t judge) const {
    const auto accept_all = [](const pattern_t &, const match_t &) { return refusal_t{}; };
    const indices_t siblings = siblings_of(match.nodes.back());
    if (const refusal_t refusal = grow_epilogue(pattern, match, accept_all)) return refusal;

    const auto add_sibling = [&](const match_t &core) -> refusal_t {
        match_t own = core;
        if (const refusal_t refusal = grow_epilogue(pattern, own, accept_all)) return refusal;
        match_t larger = match;
        for (const int node : own.nodes)
            insert_sorted(larger.nodes, node);
        if (const refusal_t refusal = check(pattern, larger, judge)) return refusal;
        match = std::move(larger);
        return nullptr;
    };

    size_t joined = 1; // The match's own root counts too.
    refusal_t last_refusal = "no other op reads its source alike";
    for (const int sibling : siblings) {
        if (joined == max_siblings) break;
        search(graph_, available_, pattern.formula, sibling, [&](const match_t &core) {
            last_refusal = add_sibling(core);
            if (last_refusal == nullptr) ++joined;
            return last_refusal;
        });
    }
    return joined > 1 ? nullptr : last_refusal;
}

/// The kernel is asked once for the whole region, and op by op only if it declines that.
refusal_t matcher_t::grow_region(const pattern_t &pattern, match_t &match, judge_t judge) const {
    const match_t core = match;
    grow(pattern, match,
         [&](const match_t &larger) { return groups_.obstacle(span_of(larger.nodes)); });
    const refusal_t refusal = check(pattern, match, judge);
    if (refusal == nullptr || match.nodes == core.nodes) return refusal;
    match = core;
    grow(pattern, match, [&](const match_t &larger) { return check(pattern, larger, judge); });
    return check(pattern, match, judge);
}

/// Adds neighbours, the earliest first, and returns them in that order.
indices_t matcher_t::grow(const pattern_t &pattern, match_t &match,
                          function_ref_t<refusal_t(const match_t &)> objection) const {
    indices_t frontier; // The neighbours that are still to be tried, sorted.
    indices_t grown;
    const auto add_readers = [&](int value) {
        const indices_t &readers = graph_.values[value].consumers;
        const size_t considered = std::min(readers.size(), max_neighbours);
        for (const int reader : span_of(readers).first(considered))
            insert_sorted(frontier, reader);
    };
    const auto add_neighbours = [&](int node) {
        std::ranges::for_each(graph_.nodes[node].outputs, add_readers);
        // Only a region also grows towards its inputs.
        if (pattern.growth.way != growth_t::way_t::region) return;
        for (const int input : graph_.nodes[node].inputs) {
            if (!graph_.values[input].is_input())
                insert_sorted(frontier, graph_.values[input].producer);
            if (scope_ == scope_t::partition) add_readers(input);
        }
    };

    const int root = match.nodes.back();
    add_neighbours(root);
    while (!frontier.empty() && grown.size() < max_grown_ops) {
        const int node = frontier.front();
        frontier.erase(frontier.begin());
        if (!may_join(node, match, pattern.growth.kinds)) continue;
        const bool is_epilogue = pattern.growth.way != growth_t::way_t::region;
        if (is_epilogue && serves_another_product(node)) continue;
        // An operand that comes as codes is read as codes. Its dequantizer is given back last.
        for (const int input : is_epilogue ? graph_.nodes[node].inputs : indices_t{}) {
            const int maker = graph_.values[input].producer;
            if (is_private_dequantizer(maker) && may_join(maker, match, pattern.growth.kinds)) {
                insert_sorted(match.nodes, maker);
                grown.push_back(maker);
            }
        }
        insert_sorted(match.nodes, node);
        if (const refusal_t refusal = objection(match)) {
            if (verbose_) report(pattern, root, node, refusal);
            remove_from(match.nodes, node);
        } else {
            grown.push_back(node);
            add_neighbours(node);
        }
    }
    return grown;
}

/// Whether the op dequantizes for just one other.
bool matcher_t::is_private_dequantizer(int node) const {
    return node != no_node && ops::dequantizers.has(graph_.nodes[node].kind()) &&
           graph_.values[graph_.nodes[node].outputs[0]].has_one_reader();
}

/// Whether the op dequantizes the source or the residual of a product that is still to be matched.
/// That product will read the codes, so no earlier epilogue should turn them into floats.
bool matcher_t::serves_another_product(int node) const {
    if (!is_private_dequantizer(node)) return false;
    const auto is_open_product = [&](int other) {
        return other != no_node && available_[other] &&
               ops::products.has(graph_.nodes[other].kind());
    };
    const int reader = graph_.values[graph_.nodes[node].outputs[0]].consumers[0];
    return is_open_product(reader) ||
           std::ranges::any_of(graph_.nodes[reader].inputs, [&](int input) {
               return is_open_product(graph_.values[input].producer);
           });
}

/// Nothing is gained by taking an op from a group in which it follows another kernel just as well.
bool matcher_t::may_join(int node, const match_t &match, kinds_t kinds) const {
    const auto fits = [&](int other) {
        return available_[other] && kinds.has(graph_.nodes[other].kind());
    };
    if (!fits(node) || match.has(node)) return false;

    const int group = groups_.group_of(node);
    const bool shares_group_with_match = std::ranges::any_of(
        match.nodes, [&](int member) { return groups_.group_of(member) == group; });
    return shares_group_with_match || std::ranges::all_of(groups_.members(group), fits);
}

void matcher_t::report(const pattern_t &pattern, int root, int node,
                       const std::string &reason) const {
    print_line(text("pattern ", pattern.name, " at ", *graph_.nodes[root].op, " refuses ",
                    *graph_.nodes[node].op, ": ", reason));
}

std::vector<const char *> find_fusions(const graph_t &graph, groups_t &groups,
                                       const std::vector<bool> &supported) {
    std::vector<const char *> pattern_at(graph.nodes.size(), nullptr);
    const auto accept_all = [](const pattern_t &, const match_t &) { return refusal_t{}; };
    const auto note = [&](const pattern_t &pattern, const match_t &match) {
        pattern_at[match.nodes[0]] = pattern.name;
    };
    matcher_t(graph, groups, supported, matcher_t::scope_t::graph)
        .cover(patterns(), accept_all, note);
    attach_views(graph, groups, supported);
    return pattern_at;
}

} // namespace graft
