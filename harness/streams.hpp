// Streams and thread counts on whichever build of oneDNN is loaded.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

namespace graft::harness {

bool has_threadpool_runtime();

/// For the threadpool build only.
dnnl::stream stream_on(const dnnl::engine &engine,
                       dnnl::threadpool_interop::threadpool_iface &pool);

/// On the threadpool build it has Graft's TBB pool, unless a test has chosen another, or none.
dnnl::stream default_stream(const dnnl::engine &engine);
void set_default_pool(dnnl::threadpool_interop::threadpool_iface *pool);

/// Sets the threads that a compile on this thread plans for, for as long as it lives.
class scoped_threads_t {
public:
    explicit scoped_threads_t(int threads);
    ~scoped_threads_t();
    scoped_threads_t(const scoped_threads_t &) = delete;
    scoped_threads_t &operator=(const scoped_threads_t &) = delete;

private:
    int before_;
};

} // namespace graft::harness
