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

/// The calls on its way would show in the time of a small op, so all but the rare ones are inlined.
[[gnu::flatten]] void compiled_partition_t::execute(const threads_t &threads,
                                                    const arguments_t &arguments) const {
    GRAFT_ASSERT(arguments.addresses.size() == ports_.size());
    if (owner_->handed.any()) use_handed(arguments.addresses);
    check_addresses(arguments.addresses);
    const threads_t::style_t style = threads.style();
    if (style == threads_t::style_t::queue) return enqueue(threads, arguments);

    // Scratch for a few rows of a few vectors is not worth the four atomic operations of a lease.
    alignas(cache_line) std::byte small_scratch[1024];
    const bool is_small = scratch_bytes() <= std::ssize(small_scratch);
    scratch_pool_t::lease_t lease;
    frame_t frame;
    frame.observer = arguments.observer;
    find_scratch(is_small ? small_scratch : arguments.scratch, lease, frame.scratch);

    const auto run_stages = [&](const threads_t &workers) {
        for (const stage_t &stage : stages_) {
            bind(stage, arguments.addresses, frame);
            stage.plan->sequence.execute({workers, frame});
        }
    };
    if (style == threads_t::style_t::team && team_size_ > 1)
        run_as_team(threads, team_size_, run_stages);
    else
        run_stages(threads);
}

[[gnu::noinline]] void compiled_partition_t::enqueue(const threads_t &threads,
                                                     const arguments_t &arguments) const {
    const auto queued = std::make_shared<queued_call_t>();
    queued->keep_alive = arguments.keep_alive;
    scratch_t scratch;
    find_scratch(arguments.scratch, queued->lease, scratch);

    queued->frames.resize(stages_.size());
    for (size_t index = 0; index < stages_.size(); ++index) {
        const std::shared_ptr<frame_t> frame(queued, &queued->frames[index]);
        frame->scratch = scratch;
        bind(stages_[index], arguments.addresses, *frame);
        stages_[index].plan->sequence.execute({threads, frame});
    }
    // A pool may keep its closures past the caller's wait, and by then the memory has to be back.
    threads.enqueue({}, [queued](int64_t, int) {
        queued->frames.clear();
        queued->lease.reset();
        queued->keep_alive.reset();
    });
}

void compiled_partition_t::check_addresses(addresses_t addresses) const {
    for (size_t index = 0; index < ports_.size(); ++index) {
        if (addresses[index] != nullptr) continue;
        const bound_port_t &port = ports_[index];
        require(contains(dims_of(port.tensor), 0), "the tensor for ",
                port.is_input ? "input " : "output ", port.tensor.id, " has no data");
    }
}

/// The arena follows what `scratch` describes.
void compiled_partition_t::find_scratch(std::byte *given, scratch_pool_t::lease_t &lease,
                                        scratch_t &scratch) const {
    scratch.data = given;
    scratch.size = work_size_;
    if (given != nullptr || scratch_bytes() == 0) return;

    // The partitions of a model lease one buffer in turn. Few kernels need more than this for a
    // worker, so its private part is in the same place for nearly all of them.
    constexpr int64_t usual_private_bytes = 512 * 1024;
    if (work_size_.workers > 1)
        scratch.size.private_bytes = std::max(work_size_.private_bytes, usual_private_bytes);
    lease = memory_->lease(scratch.size.bytes() + arena_bytes_);
    scratch.data = lease->data();
}

/// That is enough for packing, whose sources are always ports.
void compiled_partition_t::bind_ports(const stage_t &stage, addresses_t addresses,
                                      frame_t &frame) const {
    frame.buffers.resize(stage.plan->tensors.size(), boost::container::default_init);
    for (const binding_t &binding : stage.bindings)
        if (binding.port >= 0) frame.buffers[binding.buffer] = addresses[binding.port];
    frame.memory = memory_.get();
}

/// The frame has its scratch already.
void compiled_partition_t::bind(const stage_t &stage, addresses_t addresses, frame_t &frame) const {
    bind_ports(stage, addresses, frame);
    std::byte *arena = frame.scratch.data + frame.scratch.size.bytes();
    for (const binding_t &binding : stage.bindings)
        if (binding.port < 0) frame.buffers[binding.buffer] = arena + binding.offset;
    frame.owner = &owner_->cached;
    frame.handed = owner_->handed.any() ? &owner_->handed : nullptr;
}

} // namespace graft::core
