// What a backend implements, and the registry that orders backends.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "backend/core/partition.hpp"

namespace graft {

class partitioner_t;

struct compile_request_t : core::port_lists_t {
    dnnl_engine_t engine = nullptr;
    std::shared_ptr<core::owner_t> owner = std::make_shared<core::owner_t>();
    int cores = 0; ///< To plan for, in place of the threads that there are.
};

/// Tensors are in the order of the lists given to compile.
struct execute_request_t {
    dnnl_stream_t stream;
    std::span<const_dnnl_graph_tensor_t> inputs;
    std::span<const_dnnl_graph_tensor_t> outputs;
    const_dnnl_graph_tensor_t scratchpad; ///< May be null.
};

/// What the compile of a segment came to, for people to read.
struct summary_t {
    std::string kernels;
    int64_t packed_bytes = 0;
    std::string declined;      ///< Why the backend handed the partition on, if it did.
    std::vector<step_t> steps; ///< The loops of a warm execute.
};

/// A compiled partition. Any number of threads may use it at once.
class executable_t {
public:
    virtual ~executable_t() = default;

    virtual void execute(const execute_request_t &request) const = 0;
    /// The port with its shape and layout filled in. Another id gives `no_such_port()`.
    virtual logical_tensor_t query(size_t id) const = 0;
    virtual std::span<const dnnl_graph_inplace_pair_t> inplace_pairs() const = 0;
    virtual int64_t scratchpad_bytes() const = 0;
    /// One for each segment. Only Graft's own backend has any.
    virtual std::vector<summary_t> summaries() const { return {}; }

    /// Whether it runs on the constants that were handed over, in place of the caller's.
    virtual bool takes_handovers() const { return false; }
    /// Only if it does.
    virtual void hand_over(dnnl_stream_t /*stream*/,
                           std::span<const core::handover_t> /*constants*/) const {}
};

inline logical_tensor_t no_such_port() {
    return {.id = SIZE_MAX,
            .ndims = DNNL_GRAPH_UNKNOWN_NDIMS,
            .layout_type = dnnl_graph_layout_type_any};
}

/// The ops that a backend has claimed, ready to be compiled for any shapes.
class compilable_t {
public:
    virtual ~compilable_t() = default;

    virtual std::shared_ptr<const executable_t> compile(const compile_request_t &request) const = 0;
};

class backend_t {
public:
    virtual ~backend_t() = default;

    /// Lives as long as the process.
    virtual std::string_view name() const = 0;
    /// Takes what it can run of the groups that earlier backends left.
    virtual void claim(partitioner_t &partitioner) const = 0;
};

/// Makes the backend's name valid in GRAFT_BACKENDS.
void register_backend(std::shared_ptr<const backend_t> backend);

/// The backends that GRAFT_BACKENDS names, in its order. Fails if it names an unknown one.
std::vector<std::shared_ptr<const backend_t>> selected_backends();

} // namespace graft
