// The constants of a group: copies of its initializers, and what is made from them once.
#pragma once

#include <deque>
#include <unordered_map>

#include "backend/core/compiled_partition.hpp"
#include "provider/host_tensor.hpp"

namespace graft::provider {

struct constant_t {
    /// Biases, scales and zero points have no more elements than this, and weigh next to nothing.
    static constexpr int64_t most_kept_elements = 16'384;

    size_t id;            ///< Of its tensor, in every graph that the core gets from the group.
    host_tensor_t tensor; ///< It loses its data once that is needed no more.
    bool is_kept;         ///< It never does, so lowerings may read it.
    bool may_be_packed = true;
    bool is_superseded = false; ///< All that reads it reads what was made from it instead.
};

class constants_t {
public:
    constant_t &add(host_tensor_t tensor);
    /// Calls `make` the first time that the name is asked for. A name has several constants if they
    /// are made together.
    std::span<constant_t *const> derive(const std::string &name,
                                        function_ref_t<std::vector<host_tensor_t>()> make);

    /// Has the core pack the weights, and frees each as soon as it has. No execute may be running.
    void hand_over(const core::compiled_partition_t &compiled, const threads_t &threads);

private:
    std::deque<constant_t> all_; ///< By id.
    std::unordered_map<std::string, std::vector<constant_t *>> derived_;
};

} // namespace graft::provider
