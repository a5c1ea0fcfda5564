#include "backend/native/native_executable.hpp"

#include <oneapi/dnnl/dnnl_graph.h>

#include "backend/host_scalars.hpp"
#include "base/failure.hpp"

namespace graft {

/// The frame and all that it points to.
struct native_executable_t::call_state_t : frame_t {
    std::shared_ptr<const native_executable_t> keep_alive; ///< On asynchronous streams.
    scratch_pool_t::lease_t lease;
    small_vector_t<scalar_bytes_t, 4> scalars;
};

native_executable_t::native_executable_t(std::shared_ptr<const plan_t> plan, const ports_t &ports,
                                         const compile_request_t &request)
    : plan_(std::move(plan)), ports_(ports), scratch_pool_(scratch_pool_t::of(request.engine)),
      owner_(request.owner) {
    for (port_t &port : ports_) {
        if (!port.is_opaque()) port.given = described(port.given, plan_->tensors[port.value]);
        if (port.given.property == dnnl_graph_tensor_property_host_scalar) ++host_scalars_;
    }

    // Programs use all the pairs that they are offered, so no two may share a port.
    indices_t paired;
    for (const auto &[input, output] : plan_->inplace_pairs) {
        const port_t &from = *std::ranges::find(ports_, input, &port_t::value);
        const port_t &to = *std::ranges::find(ports_, output, &port_t::value);
        if (!from.is_input || from.given.property == dnnl_graph_tensor_property_host_scalar ||
            contains(paired, input) || contains(paired, output) ||
            !plan_->tensors[input].same_layout(plan_->tensors[output]))
            continue;
        paired.insert(paired.end(), {input, output});
        inplace_pairs_.push_back({from.given.id, to.given.id});
    }
}

logical_tensor_t native_executable_t::query(size_t id) const {
    for (const port_t &port : ports_)
        if (port.given.id == id) return port.given;
    return no_such_port();
}

int64_t native_executable_t::scratchpad_bytes() const {
    // The user's buffer may have any alignment.
    const int64_t bytes = plan_->kernel.scratch_bytes();
    return bytes == 0 ? 0 : bytes + cache_line;
}

summary_t native_executable_t::summary() const {
    summary_t result{.kernels = plan_->kernel_names(), .declined = plan_->declined};
    for (const auto &step : plan_->kernel.steps())
        for (const packed_input_t &input : step->packed_inputs())
            result.packed_bytes += input.bytes();
    return result;
}

void native_executable_t::execute(const execute_request_t &request) const {
    const threads_t threads(request.stream);
    if (!threads.asynchronous()) {
        call_state_t state;
        bind(request, state);
        plan_->kernel.execute({request.stream, threads, state});
        return;
    }

    const auto state = std::make_shared<call_state_t>();
    state->keep_alive = shared_from_this();
    bind(request, *state);
    const call_t call(request.stream, threads, state);
    plan_->kernel.execute(call);
    // The pool may keep its closures past `wait`, and by then the memory has to be back.
    call.once([held = state.get()](frame_t &, const threads_t &) {
        held->packed = {};
        held->lease.reset();
        held->keep_alive.reset();
    });
}

void native_executable_t::bind(const execute_request_t &request, call_state_t &state) const {
    state.buffers.resize(plan_->tensors.size(), boost::container::default_init);
    state.scalars.reserve(host_scalars_);
    for (const port_t &port : ports_) {
        const auto list = port.is_input ? request.inputs : request.outputs;
        const char *role = port.is_input ? "input " : "output ";
        require(port.position < list.size() && list[port.position] != nullptr,
                "execute was given no tensor for ", role, port.given.id);
        void *data = nullptr;
        dnnl_graph_tensor_get_data_handle(list[port.position], &data);
        if (data == nullptr && port.given.property == dnnl_graph_tensor_property_host_scalar &&
            recall_scalar(list[port.position], state.scalars.emplace_back()))
            data = state.scalars.back().data();
        require(data != nullptr || plan_->tensors[port.value].empty(), "the tensor for ", role,
                port.given.id, " has no data");
        state.buffers[port.value] = static_cast<std::byte *>(data);
    }

    state.engine = &scratch_pool_->engine();
    state.owner = owner_.get();
    const int64_t bytes = plan_->kernel.scratch_bytes();
    if (bytes == 0) return;
    state.scratch_bytes = bytes;
    state.scratch = usable_scratchpad(request.scratchpad);
    if (state.scratch != nullptr) return;
    state.lease = scratch_pool_->lease(bytes);
    state.scratch = state.lease->data();
}

/// Null if there is none, or it is declared too small.
std::byte *native_executable_t::usable_scratchpad(const_dnnl_graph_tensor_t scratchpad) const {
    if (scratchpad == nullptr) return nullptr;
    void *data = nullptr;
    logical_tensor_t description;
    size_t size = 0;
    dnnl_graph_tensor_get_data_handle(scratchpad, &data);
    dnnl_graph_tensor_get_logical_tensor(scratchpad, &description);
    dnnl_graph_logical_tensor_get_mem_size(&description, &size);
    return data != nullptr && std::cmp_greater_equal(size, scratchpad_bytes())
               ? align_to_cache_line(data)
               : nullptr;
}

} // namespace graft
