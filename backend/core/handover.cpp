// How a compiled partition takes constants over, and checks that it can run on those taken over.
#include <atomic>
#include <map>
#include <ranges>
#include <set>

#include <boost/pending/disjoint_sets.hpp>

#include "backend/core/compiled_partition.hpp"
#include "base/failure.hpp"

namespace graft::core {
namespace {

using stage_t = compiled_partition_t::stage_t;

/// The port that a buffer of the stage's plan is, or -1.
int port_of(const stage_t &stage, int buffer) {
    const auto found =
        std::ranges::find(stage.bindings, buffer, &compiled_partition_t::binding_t::buffer);
    return found == stage.bindings.end() ? -1 : found->port;
}

/// The buffers that the kernel's packers read, once for each time.
indices_t packed_buffers(const kernel_base_t &kernel) {
    indices_t buffers;
    for (const packed_input_t &input : kernel.packed_inputs())
        for (const tensor_t &source : input.packer().sources())
            buffers.push_back(source.buffer);
    return buffers;
}

/// Calls `visit` for each port that the kernel reads as it is. With `is_packed`, it has all its
/// packed tensors and needs their sources no more.
void for_each_plain_read(const stage_t &stage, const kernel_base_t &kernel, bool is_packed,
                         function_ref_t<void(int port)> visit) {
    indices_t through_packers = is_packed ? packed_buffers(kernel) : indices_t{};
    for (const access_t &read : kernel.reads()) {
        if (contains(through_packers, read.buffer))
            remove_from(through_packers, read.buffer);
        else if (const int port = port_of(stage, read.buffer); port >= 0)
            visit(port);
    }
}

int64_t span_bytes_of(const logical_tensor_t &tensor) {
    return tensor_t{tensor.data_type, dims_of(tensor), strides_of(tensor)}.span_bytes();
}

} // namespace

/// One call of `take_over`. It collects all that an owner is to keep.
class compiled_partition_t::handover_planner_t {
public:
    handover_planner_t(const compiled_partition_t &compiled, std::span<const handover_t> constants)
        : compiled_(compiled), given_(compiled.ports_.size(), nullptr),
          kept_(compiled.ports_.size(), nullptr), is_read_plain_(compiled.ports_.size(), false) {
        for (const auto &[id, data] : constants) {
            const bound_port_t *port = compiled.find_port(id);
            require(port != nullptr && port->is_input, "the partition has no input ", id);
            const logical_tensor_t &tensor = port->tensor;
            require(tensor.property == dnnl_graph_tensor_property_constant, "input ", id,
                    " was not compiled as a constant");
            require(tensor.layout_type == dnnl_graph_layout_type_strided, "input ", id,
                    " has an opaque layout");
            require(!compiled.is_handed_over(id), "input ", id, " has been handed over already");
            if (span_bytes_of(tensor) == 0) continue;
            require(data != nullptr, "the tensor for input ", id, " has no data");
            given_[port - compiled.ports().data()] =
                static_cast<std::byte *>(const_cast<void *>(data));
        }
    }

    handed_constants_t::batch_t run(const threads_t &threads) {
        for_each_kernel([&](const stage_t &stage, const kernel_base_t &kernel) {
            const bool stays_packed = can_pin(stage, kernel) && kernel.packs_alike_for_all_shapes();
            for_each_plain_read(stage, kernel, stays_packed,
                                [&](int port) { is_read_plain_[port] = true; });
        });
        for (size_t port = 0; port < given_.size(); ++port)
            if (given_[port] != nullptr) keep(port);
        for_each_kernel([&](const stage_t &stage, const kernel_base_t &kernel) {
            if (can_pin(stage, kernel)) pin(stage, kernel, threads);
        });

        // The caller is about to free this memory, so nothing that was packed from it is of use.
        for (size_t port = 0; port < given_.size(); ++port)
            if (given_[port] != nullptr) invalidate_constants_in(memory_of(port));
        return std::move(batch_);
    }

private:
    void for_each_kernel(function_ref_t<void(const stage_t &, const kernel_base_t &)> visit) const {
        for (const stage_t &stage : compiled_.stages_)
            for (const auto &kernel : stage.plan->sequence.kernels())
                visit(stage, *kernel);
    }

    std::span<const std::byte> memory_of(size_t port) const {
        return {given_[port], static_cast<size_t>(span_bytes_of(compiled_.ports_[port].tensor))};
    }

    /// A kernel uses all its packed tensors or none, so all their sources have to be in this call.
    bool can_pin(const stage_t &stage, const kernel_base_t &kernel) const {
        return std::ranges::all_of(packed_buffers(kernel), [&](int buffer) {
            const int port = port_of(stage, buffer);
            return port >= 0 && given_[port] != nullptr;
        });
    }

    void keep(size_t port) {
        const logical_tensor_t &tensor = compiled_.ports_[port].tensor;
        const std::span<const std::byte> memory = memory_of(port);
        handed_constant_t constant =
            is_read_plain_[port]
                ? handed_constant_t::copy_of(memory, compiled_.memory_->allocator())
                : handed_constant_t::placeholder(memory.size());
        constant.description = tensor;
        kept_[port] = constant.address;
        batch_.constants.emplace(tensor.id, std::move(constant));
    }

    /// Packs from the caller's addresses, under a key with the kept ones.
    void pin(const stage_t &stage, const kernel_base_t &kernel, const threads_t &threads) {
        frame_t from_given;
        frame_t from_kept;
        compiled_.bind_ports(stage, given_, from_given);
        compiled_.bind_ports(stage, kept_, from_kept);
        for (const packed_input_t &input : kernel.packed_inputs())
            batch_.pin(input.key(from_kept), [&] { return input.pack(from_given, threads); });
    }

    const compiled_partition_t &compiled_;
    /// By port, and null for those that are not part of this call.
    std::vector<std::byte *> given_;
    std::vector<std::byte *> kept_; ///< What takes their place.
    std::vector<bool> is_read_plain_;
    handed_constants_t::batch_t batch_;
};

std::vector<std::vector<size_t>> compiled_partition_t::handover_groups() const {
    boost::disjoint_sets_with_storage<> sets(ports_.size());
    std::set<size_t> packed_ports;
    for (const stage_t &stage : stages_) {
        for (const auto &kernel : stage.plan->sequence.kernels()) {
            const indices_t buffers = packed_buffers(*kernel);
            const auto is_port = [&](int buffer) { return port_of(stage, buffer) >= 0; };
            if (!std::ranges::all_of(buffers, is_port)) continue;
            for (const int buffer : buffers) {
                sets.union_set<size_t>(port_of(stage, buffers[0]), port_of(stage, buffer));
                packed_ports.insert(port_of(stage, buffer));
            }
        }
    }
    std::map<size_t, std::vector<size_t>> by_set;
    for (const size_t port : packed_ports)
        by_set[sets.find_set(port)].push_back(ports_[port].tensor.id);
    const auto groups = std::views::values(by_set);
    return {groups.begin(), groups.end()};
}

handed_constants_t::batch_t
compiled_partition_t::take_over(const threads_t &threads,
                                std::span<const handover_t> constants) const {
    // Queued work could not be waited for here, so the calling thread does it alone.
    const threads_t alone;
    const bool queues = threads.style() == threads_t::style_t::queue;
    return handover_planner_t(*this, constants).run(queues ? alone : threads);
}

[[gnu::noinline]] void compiled_partition_t::use_handed(std::span<std::byte *> addresses) const {
    const handed_constants_t::reader_t handed(owner_->handed);
    for (size_t port = 0; port < ports_.size(); ++port)
        if (const handed_constant_t *constant = handed.find(ports_[port].tensor.id))
            addresses[port] = constant->address;
    check_handed(handed, addresses);
}

/// Another compile may have done the handover, for other shapes. This runs once after each.
void compiled_partition_t::check_handed(const handed_constants_t::reader_t &handed,
                                        addresses_t addresses) const {
    const std::atomic_ref checked(checked_handovers_);
    if (checked.load(std::memory_order_relaxed) == handed.handovers()) return;

    for (const bound_port_t &port : ports_) {
        const handed_constant_t *constant = handed.find(port.tensor.id);
        require(constant == nullptr || same_description(constant->description, port.tensor),
                "input ", port.tensor.id,
                " was handed over with another type, shape, layout or property");
    }
    for (const stage_t &stage : stages_) {
        frame_t frame;
        bind_ports(stage, addresses, frame);
        for (const auto &kernel : stage.plan->sequence.kernels()) {
            const bool is_pinned =
                std::ranges::all_of(kernel->packed_inputs(), [&](const packed_input_t &input) {
                    return handed.find_pinned(input.key(frame)) != nullptr;
                });
            for_each_plain_read(stage, *kernel, is_pinned, [&](int port) {
                const size_t id = ports_[port].tensor.id;
                const handed_constant_t *constant = handed.find(id);
                if (constant != nullptr && !constant->is_readable)
                    fail(dnnl_unimplemented, "input ", id, " was handed over and is kept only in ",
                         "packed form, which the kernel ", kernel->name(),
                         " of this compile cannot use");
            });
        }
    }
    checked.store(handed.handovers(), std::memory_order_relaxed);
}

} // namespace graft::core
