#include "backend/native_compilable.hpp"

#include <utility>

#include <oneapi/dnnl/dnnl_graph.h>

#include "backend/host_scalars.hpp"
#include "backend/stock/engine_memory.hpp"
#include "backend/stock/stock_fallback.hpp"
#include "backend/stock/stream_threads.hpp"

namespace graft {
namespace {

class native_executable_t final : public executable_t,
                                  public std::enable_shared_from_this<native_executable_t> {
public:
    explicit native_executable_t(function_ref_t<core::compiled_partition_t()> compile)
        : compiled_(compile()) {
        for (const auto &port : compiled_.ports())
            if (port.tensor.property == dnnl_graph_tensor_property_host_scalar) ++host_scalars_;
    }

    /// Inlined whole, like the core's, for the sake of small ops.
    [[gnu::flatten]] void execute(const execute_request_t &request) const override {
        const stream_threads_t threads(request.stream);
        if (threads.style() != threads_t::style_t::queue) {
            scalars_t scalars;
            return execute_on(threads, request, scalars, nullptr);
        }
        // The program may destroy its handles before the queued steps have run.
        const auto held = std::make_shared<std::pair<scalars_t, decltype(shared_from_this())>>();
        held->second = shared_from_this();
        execute_on(threads, request, held->first, held);
    }

    logical_tensor_t query(size_t id) const override {
        const auto *port = compiled_.find_port(id);
        return port == nullptr ? no_such_port() : port->tensor;
    }

    std::span<const dnnl_graph_inplace_pair_t> inplace_pairs() const override {
        return compiled_.inplace_pairs();
    }

    int64_t scratchpad_bytes() const override {
        // The user's buffer may have any alignment.
        const int64_t bytes = compiled_.scratch_bytes();
        return bytes == 0 ? 0 : bytes + cache_line;
    }

    std::vector<summary_t> summaries() const override {
        const bool caches_constants = constant_cache_t::instance().enabled();
        std::vector<summary_t> all;
        for (const auto &stage : compiled_.stages()) {
            summary_t summary{.kernels = stage.plan->kernel_names(),
                              .declined = stage.plan->declined};
            for (const auto &kernel : stage.plan->sequence.kernels()) {
                for (const packed_input_t &input : kernel->packed_inputs())
                    summary.packed_bytes += input.bytes();
                for (const step_t &step : kernel->usual_steps(caches_constants))
                    summary.steps.push_back(step);
            }
            all.push_back(std::move(summary));
        }
        return all;
    }

    bool takes_handovers() const override { return true; }

    void hand_over(dnnl_stream_t stream,
                   std::span<const core::handover_t> constants) const override {
        compiled_.hand_over(stream_threads_t(stream), constants);
    }

private:
    /// The values of the host scalars, which have no address of their own.
    using scalars_t = small_vector_t<scalar_bytes_t, 4>;

    void execute_on(const threads_t &threads, const execute_request_t &request, scalars_t &scalars,
                    std::shared_ptr<const void> keep_alive) const {
        // They are pointed to, and so must not move.
        if (host_scalars_ > 0) scalars.reserve(host_scalars_);
        // The ports of a whole model fit, so that an execute allocates nothing.
        small_vector_t<std::byte *, 1024> addresses;
        for (const auto &port : compiled_.ports())
            addresses.push_back(static_cast<std::byte *>(address_of(port, request, scalars)));
        compiled_.execute(threads, {.addresses = {addresses.data(), addresses.size()},
                                    .scratch = usable_scratchpad(request.scratchpad),
                                    .keep_alive = std::move(keep_alive)});
    }

    void *address_of(const core::compiled_partition_t::bound_port_t &port,
                     const execute_request_t &request, scalars_t &scalars) const {
        const auto &handles = port.is_input ? request.inputs : request.outputs;
        const auto handle = port.position < handles.size() ? handles[port.position] : nullptr;
        if (handle == nullptr) {
            require(compiled_.is_handed_over(port.tensor.id), "execute was given no tensor for ",
                    port.is_input ? "input " : "output ", port.tensor.id);
            return nullptr;
        }
        void *data = nullptr;
        dnnl_graph_tensor_get_data_handle(handle, &data);
        const bool is_scalar = port.tensor.property == dnnl_graph_tensor_property_host_scalar;
        if (data == nullptr && is_scalar && recall_scalar(handle, scalars.emplace_back()))
            return scalars.back().data();
        return data;
    }

    /// Null if there is none, or it is declared too small.
    std::byte *usable_scratchpad(const_dnnl_graph_tensor_t scratchpad) const {
        if (scratchpad == nullptr) return nullptr;
        void *data = nullptr;
        logical_tensor_t description;
        size_t size = 0;
        dnnl_graph_tensor_get_data_handle(scratchpad, &data);
        dnnl_graph_tensor_get_logical_tensor(scratchpad, &description);
        dnnl_graph_logical_tensor_get_mem_size(&description, &size);
        const bool is_usable = data != nullptr && std::cmp_greater_equal(size, scratchpad_bytes());
        return is_usable ? align_to_cache_line(data) : nullptr;
    }

    core::compiled_partition_t compiled_;
    size_t host_scalars_ = 0;
};

class native_compilable_t final : public compilable_t {
public:
    native_compilable_t(core::partition_t partition, bool has_stock)
        : partition_(std::move(partition)), has_stock_(has_stock) {}

    std::shared_ptr<const executable_t> compile(const compile_request_t &request) const override {
        const core::host_t host{.cores = request.cores > 0 ? request.cores : max_threads(),
                                .memory = scratch_pool_of(request.engine)};
        const auto ask_stock = [&](const core::segment_t &segment, const core::ports_t &ports,
                                   const core::plan_options_t &options,
                                   const declined_t &declined) {
            if (has_stock_)
                return plan_with_stock(segment, ports, options, declined, request.engine);
            if (dynamic_cast<const core::op_declined_t *>(&declined) == nullptr) throw declined;
            fail(dnnl_unimplemented,
                 "GRAFT_BACKENDS leaves stock out, and Graft declines: ", declined.what());
        };
        return std::make_shared<native_executable_t>(
            [&] { return partition_.compile(request, host, request.owner, ask_stock); });
    }

private:
    core::partition_t partition_;
    bool has_stock_;
};

} // namespace

std::shared_ptr<const compilable_t> make_native_compilable(core::partition_t partition,
                                                           bool has_stock) {
    return std::make_shared<native_compilable_t>(std::move(partition), has_stock);
}

} // namespace graft
