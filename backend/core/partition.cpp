#include "backend/core/partition.hpp"

#include <unordered_map>

#include "graft/detail/arena.hpp"
#include "runtime/log.hpp"

namespace graft::core {

partition_t::partition_t(std::vector<graph_t> segments, function_ref_t<bool(size_t id)> is_output) {
    std::unordered_map<size_t, int> edge_by_id;
    segments_.reserve(segments.size());
    for (graph_t &graph : segments) {
        const int index = static_cast<int>(segments_.size());
        small_vector_t<link_t> links;
        for (int number = 0; number < graph.value_count(); ++number) {
            const value_t &value = graph.values[number];
            if (!value.is_input() && !value.is_output) continue;
            const size_t id = value.declared.id;
            if (!value.is_input() || !edge_by_id.contains(id)) {
                const role_t made_role = is_output(id) ? role_t::output : role_t::temporary;
                edge_by_id[id] = static_cast<int>(edges_.size());
                edges_.push_back({.declared = value.declared,
                                  .role = value.is_input() ? role_t::input : made_role,
                                  .first_segment = index});
            }
            edges_[edge_by_id[id]].last_segment = index;
            links.push_back({number, value.is_input(), edge_by_id[id]});
        }
        segments_.push_back({segment_t(std::move(graph)), std::move(links)});
    }
}

std::vector<logical_tensor_t> partition_t::declared_ports(role_t role) const {
    std::vector<logical_tensor_t> ports;
    for (const edge_t &edge : edges_)
        if (edge.role == role) ports.push_back(edge.declared);
    return ports;
}

std::vector<const graph_t *> partition_t::segment_graphs() const {
    std::vector<const graph_t *> graphs;
    graphs.reserve(segments_.size());
    for (const linked_segment_t &linked : segments_)
        graphs.push_back(&linked.segment.graph());
    return graphs;
}

/// One compile: it takes the shapes through the segments, and gives each edge its memory.
class partition_t::compiler_t {
public:
    compiler_t(const partition_t &partition, compiled_partition_t &result)
        : edges_(partition.edges_), result_(result) {
        result_.stages_.reserve(partition.segments_.size());
    }

    void bind_ports(const port_lists_t &lists) {
        const auto temporaries = std::ranges::count(edges_, role_t::temporary, &edge_t::role);
        // Both are pointed into, and so must not grow later.
        result_.ports_.reserve(edges_.size() - temporaries);
        temporaries_.reserve(temporaries);
        states_.reserve(edges_.size());

        const position_index_t inputs(lists, true);
        const position_index_t outputs(lists, false);
        for (const edge_t &edge : edges_) {
            if (edge.role == role_t::temporary) {
                states_.push_back({&temporaries_.emplace_back(left_open(edge.declared))});
                continue;
            }
            const bool is_input = edge.role == role_t::input;
            const size_t position = (is_input ? inputs : outputs).position_of(edge.declared.id);
            const logical_tensor_t &given = *(is_input ? lists.inputs : lists.outputs)[position];
            check_complete(given, is_input);
            const int port = static_cast<int>(result_.ports_.size());
            result_.ports_.push_back({given, is_input, position});
            states_.push_back({&result_.ports_.back().tensor, port});
        }
    }

    ports_t ports_of(const linked_segment_t &segment) const {
        ports_t ports;
        for (const link_t &link : segment.links)
            ports.push_back({link.value, link.is_input, states_[link.edge].tensor});
        return ports;
    }

    void add_stage(const linked_segment_t &segment, std::shared_ptr<const plan_t> plan) {
        for (const link_t &link : segment.links)
            describe_edge(link, plan->tensors[link.value]);
        for (const inplace_pair_t &pair : plan->inplace_pairs)
            use_pair(segment, *plan, pair);

        result_.stages_.push_back({.plan = std::move(plan)});
        for (const link_t &link : segment.links)
            result_.stages_.back().bindings.push_back({link.value, states_[link.edge].port});
    }

    /// Gives the temporaries their offsets, and returns the bytes that they take.
    int64_t lay_out_arena(const std::vector<linked_segment_t> &segments) {
        if (temporaries_.empty()) return 0;
        std::vector<detail::lifetime *> rooms;
        for (state_t &state : states_)
            if (state.port < 0 && state.home == &state) rooms.push_back(&state.room);
        const int64_t bytes = detail::lay_out(std::move(rooms));

        for (size_t stage = 0; stage < segments.size(); ++stage) {
            const auto &links = segments[stage].links;
            for (size_t i = 0; i < links.size(); ++i)
                if (const state_t &state = states_[links[i].edge]; state.port < 0)
                    result_.stages_[stage].bindings[i].offset = state.home->room.offset;
        }
        return bytes;
    }

private:
    /// An edge in this compile.
    struct state_t {
        logical_tensor_t *tensor;
        int port = -1;          ///< Of the compiled partition, or none for a temporary.
        bool is_paired = false; ///< Callers use all the pairs offered, so a port is in one at most.
        state_t *home = nullptr; ///< The first temporary in its memory.
        detail::lifetime room;   ///< Of that memory, if it is the first there.
    };

    /// A temporary's shape and strides are up to the segment that makes it. It is never constant,
    /// since other tensors have its address too.
    static logical_tensor_t left_open(const logical_tensor_t &declared) {
        return {.id = declared.id,
                .ndims = DNNL_GRAPH_UNKNOWN_NDIMS,
                .data_type = declared.data_type,
                .layout_type = dnnl_graph_layout_type_any};
    }

    int stage() const { return static_cast<int>(result_.stages_.size()); }

    void describe_edge(const link_t &link, const tensor_t &planned) {
        const edge_t &edge = edges_[link.edge];
        state_t &state = states_[link.edge];
        if (edge.first_segment != stage()) return;
        if (!is_opaque(*state.tensor)) describe(*state.tensor, planned);
        if (state.port >= 0) return;
        state.home = &state;
        state.room = {.first = edge.first_segment,
                      .last = edge.last_segment,
                      .bytes = round_up(planned.span_bytes(), cache_line)};
    }

    /// Two ports become a pair for the caller. Of two temporaries, the later takes the memory of
    /// the earlier.
    void use_pair(const linked_segment_t &segment, const plan_t &plan, inplace_pair_t pair) {
        const link_t &from = *std::ranges::find(segment.links, pair.input, &link_t::value);
        const link_t &to = *std::ranges::find(segment.links, pair.output, &link_t::value);
        const edge_t &edge = edges_[from.edge];
        if (!from.is_input || edge.last_segment != stage() ||
            !plan.tensors[pair.input].same_layout(plan.tensors[pair.output]))
            return;

        state_t &input = states_[from.edge];
        state_t &output = states_[to.edge];
        if (edge.role == role_t::temporary && output.port < 0) {
            const bool is_free = input.home->room.last == stage() && output.home == &output;
            if (!is_free || input.is_paired) return;
            input.is_paired = true;
            input.home->room.last = output.room.last;
            output.home = input.home;
        } else if (edge.role == role_t::input && output.port >= 0) {
            const bool is_scalar = input.tensor->property == dnnl_graph_tensor_property_host_scalar;
            if (is_scalar || input.is_paired || output.is_paired) return;
            input.is_paired = true;
            output.is_paired = true;
            result_.inplace_pairs_.push_back({input.tensor->id, output.tensor->id});
        }
    }

    const std::vector<edge_t> &edges_;
    compiled_partition_t &result_;
    small_vector_t<state_t> states_; ///< By edge.
    std::vector<logical_tensor_t> temporaries_;
};

compiled_partition_t partition_t::compile(const port_lists_t &lists, const host_t &host,
                                          std::shared_ptr<owner_t> owner,
                                          std::optional<fallback_t> fallback) const {
    require(host.memory != nullptr && owner != nullptr, "compile needs memory and an owner");
    const plan_options_t options{.machine = machine_t::with_cores(host.cores),
                                 .caches_constants =
                                     constant_cache_t::instance().enabled() || owner->handed.any(),
                                 .is_verbose = verbose(),
                                 .sizes = lists.sizes};
    const auto plan_of = [&](const segment_t &segment, const ports_t &ports) {
        try {
            return segment.plan(ports, options);
        } catch (const declined_t &declined) {
            if (!fallback) throw;
            return (*fallback)(segment, ports, options, declined);
        }
    };

    compiled_partition_t result(host.memory, std::move(owner));
    compiler_t compiler(*this, result);
    compiler.bind_ports(lists);
    for (const linked_segment_t &linked : segments_)
        compiler.add_stage(linked, plan_of(linked.segment, compiler.ports_of(linked)));
    result.finish(compiler.lay_out_arena(segments_));
    return result;
}

} // namespace graft::core
