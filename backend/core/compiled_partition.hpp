// The plans of a partition, bound to the ids, the order of tensors and the memory of one compile.
#pragma once

#include "backend/core/host.hpp"
#include "backend/core/plan.hpp"
#include "constant_cache/handed_constants.hpp"

namespace graft::core {

/// Stands for one model's use of a partition, across all its compiles. Its constants go with it.
struct owner_t {
    handed_constants_t handed;
    constant_cache_t::owner_t cached{constant_cache_t::instance()};
};

/// The data of one execute.
struct arguments_t {
    /// One for each of `ports()`. Execute overwrites those of handed constants with its own.
    std::span<std::byte *> addresses;
    /// `scratch_bytes()` of them, aligned to a cache line. If null, they come from the host's pool.
    std::byte *scratch = nullptr;
    /// Threads of the style `queue` hold this until the last step has run. It has to keep the
    /// compiled partition alive, unless the caller does.
    std::shared_ptr<const void> keep_alive;
    kernel_observer_t *observer = nullptr; ///< Not used on threads of the style `queue`.
};

/// A constant that the caller wants to be rid of.
struct handover_t {
    size_t id;
    const void *data;
};

/// Any number of threads may use it at once.
class compiled_partition_t {
public:
    struct bound_port_t {
        logical_tensor_t tensor; ///< With its shape and layout filled in.
        bool is_input;
        size_t position; ///< In the list that compile was given.
    };

    /// Where a buffer of a plan is: in a port, or else at an offset in the arena.
    struct binding_t {
        int buffer;
        int port;
        int64_t offset = 0;
    };

    /// A segment's plan in its place.
    struct stage_t {
        std::shared_ptr<const plan_t> plan;
        small_vector_t<binding_t, 6> bindings;
    };

    std::span<const bound_port_t> ports() const { return span_of(ports_); }
    /// Null if no port has that id.
    const bound_port_t *find_port(size_t id) const;
    std::span<const stage_t> stages() const { return span_of(stages_); }
    /// All of them may be used together.
    std::span<const dnnl_graph_inplace_pair_t> inplace_pairs() const {
        return span_of(inplace_pairs_);
    }
    int64_t scratch_bytes() const { return arena_bytes_ + work_size_.bytes(); }

    /// On threads of the style `queue`, it returns once all steps are queued.
    void execute(const threads_t &threads, const arguments_t &arguments) const;

    /// Packs and pins these constant inputs, or copies those that a kernel reads as they are. No
    /// compile with the same owner reads the caller's memory again. Returns when all that is done,
    /// and changes nothing if it fails.
    void hand_over(const threads_t &threads, std::span<const handover_t> constants) const {
        owner_->handed.add(take_over(threads, constants));
    }
    /// The first half of that, for a host whose partitions share constants. It gives each of their
    /// owners a copy of the result, under the ids that they know.
    handed_constants_t::batch_t take_over(const threads_t &threads,
                                          std::span<const handover_t> constants) const;
    /// The ids of the inputs that kernels pack, in the smallest groups that can be handed over
    /// without a copy. A host that frees each group in turn never holds all its weights twice.
    std::vector<std::vector<size_t>> handover_groups() const;
    bool is_handed_over(size_t id) const { return owner_->handed.has(id); }

private:
    friend class partition_t;
    class handover_planner_t;
    struct queued_call_t;

    using addresses_t = std::span<std::byte *const>; ///< By port.

    compiled_partition_t(std::shared_ptr<scratch_pool_t> memory, std::shared_ptr<owner_t> owner)
        : memory_(std::move(memory)), owner_(std::move(owner)) {}

    void finish(int64_t arena_bytes);
    void use_handed(std::span<std::byte *> addresses) const;
    void check_handed(const handed_constants_t::reader_t &handed, addresses_t addresses) const;
    void check_addresses(addresses_t addresses) const;
    void find_scratch(std::byte *given, scratch_pool_t::lease_t &lease, scratch_t &scratch) const;
    void bind_ports(const stage_t &stage, addresses_t addresses, frame_t &frame) const;
    void bind(const stage_t &stage, addresses_t addresses, frame_t &frame) const;
    void enqueue(const threads_t &threads, const arguments_t &arguments) const;

    small_vector_t<bound_port_t, 6> ports_;
    small_vector_t<stage_t, 1> stages_;
    small_vector_t<dnnl_graph_inplace_pair_t, 2> inplace_pairs_;
    int64_t arena_bytes_ = 0;  ///< For the tensors between the stages.
    scratch_size_t work_size_; ///< For each stage in turn.
    int team_size_ = 1;        ///< One if a team would gain nothing.
    std::shared_ptr<scratch_pool_t> memory_;
    std::shared_ptr<owner_t> owner_;
    /// How many handovers the plans are known to suit. Accessed atomically, and in no order: the
    /// check that it stands for writes nothing else.
    mutable size_t checked_handovers_ = 0;
};

} // namespace graft::core
