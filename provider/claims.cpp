#include "provider/claims.hpp"

#include <climits>

#include <boost/pending/disjoint_sets.hpp>

#include "provider/lowering/table.hpp"

namespace graft::provider {
namespace {

/// Nodes get levels, which rise wherever a path has to leave Graft. No path between two nodes of
/// one level does, so what is connected within a level is a group.
class claimer_t {
public:
    explicit claimer_t(const model_t &model)
        : model_(model), count_(static_cast<int>(model.nodes.size())), facts_(count_) {}

    claims_t run(const options_t &options) && {
        for (int node = 0; node < count_; ++node)
            examine(node);
        for (int node = count_ - 1; node >= 0; --node)
            sink(node);
        for (auto &[root, island] : islands()) {
            if (options.takes_small_islands || pays(island)) {
                claims_.groups.push_back(std::move(island));
                continue;
            }
            for (const int node : island)
                claims_.left[node] = "its island is too small to pay";
        }
        return std::move(claims_);
    }

private:
    struct facts_t {
        const lowering_t *lowering = nullptr; ///< Null if the node is left.
        bool follows_from_sizes = false;      ///< Or from constants.
        int level = 0;
    };

    bool is_taken(int node) const { return facts_[node].lowering != nullptr; }

    bool follows_from_sizes(int value) const {
        if (value == absent || model_.values[value].constant) return true;
        const int producer = model_.values[value].producer;
        return producer != absent && facts_[producer].follows_from_sizes;
    }

    void examine(int index) {
        const model_node_t &node = model_.nodes[index];
        const node_view_t view(model_, node);
        const bool reads_sizes =
            std::ranges::all_of(node.inputs, [&](int value) { return follows_from_sizes(value); });
        facts_t &facts = facts_[index];
        if (std::string reason = why_left(view, reads_sizes); reason.empty()) {
            facts.lowering = find_lowering(node.op);
            facts.follows_from_sizes = reads_sizes || facts.lowering->work == work_t::measure;
        } else {
            claims_.left[index] = std::move(reason);
        }

        const auto follow = [&](int value, bool needs_elements) {
            const int producer = value == absent ? absent : model_.values[value].producer;
            if (producer == absent) return;
            // A size that comes from data has to be computed before its readers can be lowered.
            const bool waits = needs_elements && !follows_from_sizes(value);
            const bool rises = is_taken(producer) && (!is_taken(index) || waits);
            facts.level = std::max(facts.level, facts_[producer].level + (rises ? 1 : 0));
        };
        for (size_t input = 0; input < node.inputs.size(); ++input)
            follow(node.inputs[input],
                   is_taken(index) && facts.lowering->needs_value_of(view, input));
        for (const int value : node.captures)
            follow(value, false);
    }

    /// Sizes, and codes that are dequantized, are of most use in the group that reads them.
    void sink(int index) {
        const model_node_t &node = model_.nodes[index];
        facts_t &facts = facts_[index];
        // A measured tensor would have to be stored for a later group to see it.
        if (!is_taken(index) || facts.lowering->work == work_t::measure) return;
        if (!facts.follows_from_sizes && node.op != "DequantizeLinear") return;
        int latest = INT_MAX;
        for (const int output : node.outputs) {
            if (output == absent) continue;
            for (const int consumer : model_.values[output].consumers) {
                const bool may_join = is_taken(consumer) && !waits_for(consumer, output);
                latest = std::min(latest, facts_[consumer].level - (may_join ? 0 : 1));
            }
        }
        if (latest != INT_MAX) facts.level = latest;
    }

    bool waits_for(int consumer, int value) const {
        const model_node_t &node = model_.nodes[consumer];
        for (size_t input = 0; input < node.inputs.size(); ++input)
            if (node.inputs[input] == value && !follows_from_sizes(value) &&
                facts_[consumer].lowering->needs_value_of({model_, node}, input))
                return true;
        return false;
    }

    /// By one of their nodes.
    std::map<int, std::vector<int>> islands() const {
        boost::disjoint_sets_with_storage<> sets(count_);
        for (const model_value_t &value : model_.values) {
            // Those that share a weight hold it once if they are in one group.
            if (value.constant && value.constant->size() <= constant_t::most_kept_elements)
                continue;
            std::map<int, int> first_by_level;
            const auto join = [&](int node) {
                if (node != absent && is_taken(node))
                    sets.union_set(node,
                                   first_by_level.emplace(facts_[node].level, node).first->second);
            };
            join(value.producer);
            std::ranges::for_each(value.consumers, join);
        }
        std::map<int, std::vector<int>> by_root;
        for (int node = 0; node < count_; ++node)
            if (is_taken(node)) by_root[sets.find_set(node)].push_back(node);
        return by_root;
    }

    /// Without a product, all that Graft gains is the passes over memory that it fuses.
    bool pays(const std::vector<int> &island) const {
        constexpr int least_passes = 4;
        const auto count = [&](work_t work) {
            return std::ranges::count_if(island, [&](int node) {
                return facts_[node].lowering->work == work && !facts_[node].follows_from_sizes &&
                       is_float(node_view_t(model_, model_.nodes[node]).output(0).type);
            });
        };
        const auto is_product = [&](int node) {
            return facts_[node].lowering->work == work_t::product;
        };
        return std::ranges::any_of(island, is_product) || count(work_t::pass) >= least_passes;
    }

    const model_t &model_;
    int count_;
    std::vector<facts_t> facts_; ///< By node.
    claims_t claims_;
};

} // namespace

claims_t claim(const model_t &model, const options_t &options) {
    return claimer_t(model).run(options);
}

} // namespace graft::provider
