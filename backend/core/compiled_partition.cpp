#include "backend/core/compiled_partition.hpp"

#include "base/failure.hpp"
#include "runtime/team.hpp"

namespace graft::core {

/// What the steps of a queued execute point to.
struct compiled_partition_t::queued_call_t {
    std::shared_ptr<const void> keep_alive;
    scratch_pool_t::lease_t lease;
    std::vector<frame_t> frames; ///< One for each stage, since all are bound before any runs.
};

void compiled_partition_t::finish(int64_t arena_bytes) {
    arena_bytes_ = arena_bytes;
    int shared_steps = 0;
    int most_workers = 1;
    bool has_foreign_kernels = false;
    for (const stage_t &stage : stages_) {
        work_size_.cover(stage.plan->sequence.scratch_size());
        shared_steps += stage.plan->shared_steps;
        most_workers = std::max(most_workers, stage.plan->most_workers);
        has_foreign_kernels |= !stage.plan->declined.empty();
    }
    // A foreign kernel forks the host's threads by itself, and would find them taken.
    if (shared_steps > 1 && !has_foreign_kernels) team_size_ = most_workers;
}

const compiled_partition_t::bound_port_t *compiled_partition_t::find_port(size_t id) const {
    for (const bound_port_t &port : ports_)
        if (port.tensor.id == id) return &port;
    return nullptr;
}

void compiled_partition_t::execute(const threads_t &threads, const arguments_t &arguments) const {
    addresses_t addresses;
    find_addresses(arguments, addresses);
    const threads_t::style_t style = threads.style();
    if (style == threads_t::style_t::queue) return enqueue(threads, arguments, addresses);

    scratch_pool_t::lease_t lease;
    const scratch_t scratch = find_scratch(arguments, lease);

    const auto run_stages = [&](const threads_t &workers) {
        frame_t frame;
        for (const stage_t &stage : stages_) {
            bind(stage, addresses, scratch, frame);
            stage.plan->sequence.execute({workers, frame});
        }
    };
    if (style == threads_t::style_t::team && team_size_ > 1)
        run_as_team(threads, team_size_, run_stages);
    else
        run_stages(threads);
}

void compiled_partition_t::enqueue(const threads_t &threads, const arguments_t &arguments,
                                   const addresses_t &addresses) const {
    const auto queued = std::make_shared<queued_call_t>();
    queued->keep_alive = arguments.keep_alive;
    const scratch_t scratch = find_scratch(arguments, queued->lease);

    queued->frames.resize(stages_.size());
    for (size_t index = 0; index < stages_.size(); ++index) {
        const std::shared_ptr<frame_t> frame(queued, &queued->frames[index]);
        bind(stages_[index], addresses, scratch, *frame);
        stages_[index].plan->sequence.execute({threads, frame});
    }
    // A pool may keep its closures past the caller's wait, and by then the memory has to be back.
    threads.enqueue({}, [queued](int64_t, int) {
        queued->frames.clear();
        queued->lease.reset();
        queued->keep_alive.reset();
    });
}

void compiled_partition_t::find_addresses(const arguments_t &arguments,
                                          addresses_t &addresses) const {
    std::optional<handed_constants_t::reader_t> handed;
    if (owner_->handed.any()) handed.emplace(owner_->handed);

    for (const bound_port_t &port : ports_) {
        const size_t id = port.tensor.id;
        if (const handed_constant_t *constant = handed ? handed->find(id) : nullptr) {
            addresses.push_back(constant->address);
            continue;
        }
        const std::span<void *const> list = port.is_input ? arguments.inputs : arguments.outputs;
        const char *role = port.is_input ? "input " : "output ";
        require(port.position < list.size(), "execute was given no tensor for ", role, id);
        void *data = list[port.position];
        require(data != nullptr || contains(dims_of(port.tensor), 0), "the tensor for ", role, id,
                " has no data");
        addresses.push_back(static_cast<std::byte *>(data));
    }
    if (handed) check_handed(*handed, addresses);
}

/// The arena follows what the result describes.
scratch_t compiled_partition_t::find_scratch(const arguments_t &arguments,
                                             scratch_pool_t::lease_t &lease) const {
    if (arguments.scratch != nullptr || scratch_bytes() == 0)
        return {arguments.scratch, work_size_};
    // The partitions of a model lease one buffer in turn. Few kernels need more than this for a
    // worker, so its private part is in the same place for nearly all of them.
    constexpr int64_t usual_private_bytes = 512 * 1024;
    scratch_size_t size = work_size_;
    if (size.workers > 1) size.private_bytes = std::max(size.private_bytes, usual_private_bytes);
    lease = memory_->lease(size.bytes() + arena_bytes_);
    return {lease->data(), size};
}

/// That is enough for packing, whose sources are always ports.
void compiled_partition_t::bind_ports(const stage_t &stage, const addresses_t &addresses,
                                      frame_t &frame) const {
    frame.buffers.resize(stage.plan->tensors.size(), boost::container::default_init);
    for (const binding_t &binding : stage.bindings)
        if (binding.port >= 0) frame.buffers[binding.buffer] = addresses[binding.port];
    frame.memory = memory_.get();
}

void compiled_partition_t::bind(const stage_t &stage, const addresses_t &addresses,
                                const scratch_t &scratch, frame_t &frame) const {
    bind_ports(stage, addresses, frame);
    std::byte *arena = scratch.data + scratch.size.bytes();
    for (const binding_t &binding : stage.bindings)
        if (binding.port < 0) frame.buffers[binding.buffer] = arena + binding.offset;
    frame.scratch = scratch;
    frame.owner = &owner_->cached;
    frame.handed = owner_->handed.any() ? &owner_->handed : nullptr;
}

} // namespace graft::core
