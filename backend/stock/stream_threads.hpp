// The threads of whichever runtime the process's libdnnl was built for.
#pragma once

#include <oneapi/dnnl/dnnl_common_types.h>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

#include "runtime/threads.hpp"

namespace graft {

/// The number of threads to plan for at compile, where no stream is at hand.
int max_threads();

/// For one execute on the stream.
class stream_threads_t final : public threads_t {
public:
    explicit stream_threads_t(dnnl_stream_t stream);

    dnnl_stream_t stream() const { return stream_; }

    style_t style() const override;
    int concurrency() const override;
    std::chrono::microseconds spin_time() const override;
    void fork(int workers, function_ref_t<work_t> work) const override;
    void enqueue_fork(int workers, const std::function<work_t> &work) const override;

private:
    enum class runtime_t : uint8_t { serial, openmp, tbb, pool };

    dnnl_stream_t stream_;
    runtime_t runtime_ = runtime_t::serial;
    dnnl::threadpool_interop::threadpool_iface *pool_ = nullptr;
};

} // namespace graft
