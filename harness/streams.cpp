#include "harness/streams.hpp"

#include <dlfcn.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl_threadpool.h>

#include "graft/tbb_threadpool.hpp"

// The OpenMP build, which programs are linked with, lacks these.
#define LOOK_UP(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

namespace graft::harness {
namespace {

tbb_threadpool tbb_pool;
dnnl::threadpool_interop::threadpool_iface *default_pool = &tbb_pool;

int exchange_threads(int threads) {
    int before = omp_get_max_threads();
    if (has_threadpool_runtime()) {
        LOOK_UP(dnnl_threadpool_interop_get_max_concurrency)(&before);
        LOOK_UP(dnnl_threadpool_interop_set_max_concurrency)(threads);
    } else {
        omp_set_num_threads(threads);
    }
    return before;
}

} // namespace

bool has_threadpool_runtime() {
    return dnnl_version()->cpu_runtime == DNNL_RUNTIME_THREADPOOL;
}

dnnl::stream stream_on(const dnnl::engine &engine,
                       dnnl::threadpool_interop::threadpool_iface &pool) {
    dnnl_stream_t stream = nullptr;
    dnnl::error::wrap_c_api(
        LOOK_UP(dnnl_threadpool_interop_stream_create)(&stream, engine.get(), &pool),
        "could not create a stream");
    return dnnl::stream(stream);
}

dnnl::stream default_stream(const dnnl::engine &engine) {
    return has_threadpool_runtime() && default_pool != nullptr ? stream_on(engine, *default_pool)
                                                               : dnnl::stream(engine);
}

void set_default_pool(dnnl::threadpool_interop::threadpool_iface *pool) {
    default_pool = pool;
}

scoped_threads_t::scoped_threads_t(int threads) : before_(exchange_threads(threads)) {}

scoped_threads_t::~scoped_threads_t() {
    exchange_threads(before_);
}

} // namespace graft::harness
