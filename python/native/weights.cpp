// Watches weights for writes that PyTorch does not count, and keeps the constant cache in step.
#include "backend/core/host.hpp"
#include "constant_cache/constant_cache.hpp"
#include "constant_cache/fingerprint.hpp"
#include "python/native/calls.hpp"
#include "python/native/handles.hpp"
#include "runtime/loop.hpp"
#include "runtime/openmp_threads.hpp"

namespace graft::python {

struct watch_t {
    struct watched_t {
        tensor_t tensor;
        const std::byte *data;
        std::optional<sampler_t> sampler; ///< None if all of it is hashed.
    };

    std::vector<watched_t> tensors;
};

const char *graft_py_make_watch(const layout_t *tensors, std::byte *const *addresses,
                                const int64_t *is_whole, int64_t count, watch_t **watch) {
    return cause_of_failure([&] {
        watch_t made;
        for (int64_t i = 0; i < count; ++i) {
            const logical_tensor_t given = logical_tensor_of(i, tensors[i]);
            const tensor_t tensor{given.data_type, dims_of(given), strides_of(given)};
            const bool is_sampled = is_whole[i] == 0 && !tensor.empty();
            made.tensors.push_back({tensor, addresses[i],
                                    is_sampled ? std::optional(sampler_t(tensor)) : std::nullopt});
        }
        *watch = new watch_t(std::move(made));
    });
}

void graft_py_free_watch(watch_t *watch) {
    delete watch;
}

const char *graft_py_fingerprints(const watch_t *watch, uint64_t *hashes) {
    return cause_of_failure([&] {
        const openmp_threads_t threads;
        for (const auto &[tensor, data, sampler] : watch->tensors) {
            size_t hash = 0;
            if (sampler) {
                sampler->add_to(hash, data);
            } else if (!tensor.empty()) {
                const double cycles = static_cast<double>(tensor.span_bytes()) * cycles_per_byte;
                hash =
                    hash_tensor(data, tensor, workers_for(cycles, threads.concurrency()), threads);
            }
            *hashes++ = hash;
        }
    });
}

void graft_py_forget(const std::byte *first, size_t bytes) {
    core::invalidate_constants_in({first, bytes});
}

void graft_py_cache_statistics(cache_statistics_t *statistics) {
    const constant_cache_statistics_t counts = constant_cache_t::instance().statistics();
    *statistics = {
        .hits = counts.hits, .fills = counts.fills, .bytes = counts.bytes + handed_bytes()};
}

} // namespace graft::python
