// The threads of a session, as the core's host.
#pragma once

#include <atomic>

#include "provider/options.hpp"
#include "provider/ort.hpp"
#include "runtime/threads.hpp"

namespace graft::provider {

/// ONNX Runtime does not say how many threads it has, or which of them runs a task. A team needs
/// neither: whoever comes first leads it, and the leader does the work of those who never come.
class session_threads_t final : public threads_t {
public:
    session_threads_t(Ort::KernelContext context, const options_t &options)
        : context_(context), options_(options) {}

    style_t style() const override { return style_t::team; }
    int concurrency() const override { return options_.threads; }
    std::chrono::microseconds spin_time() const override { return options_.spin_time; }

    void fork(int workers, function_ref_t<work_t> work) const override {
        struct fork_t {
            function_ref_t<work_t> work;
            std::atomic<int> arrivals = 0;
        };
        const auto arrive = [](void *data, size_t /*task*/) {
            auto &state = *static_cast<fork_t *>(data);
            // Only the number is shared. The pool orders all else, before and after the loop.
            state.work(state.arrivals.fetch_add(1, std::memory_order_relaxed));
        };
        fork_t state{work};
        constexpr size_t no_batches = 0;
        context_.ParallelFor(arrive, workers, no_batches, &state);
    }

private:
    Ort::KernelContext context_;
    const options_t &options_;
};

} // namespace graft::provider
