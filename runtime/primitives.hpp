// The one bridge to oneDNN's primitives.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include <oneapi/dnnl/dnnl.hpp>

#include "runtime/memory.hpp"

namespace graft {

/// Says which primitive is meant, for any engine. Lists are as the primitive API takes them.
struct primitive_t {
    dnnl::algorithm algorithm = dnnl::algorithm::undef; ///< A convolution's, or none for a reorder.
    dnnl::memory::desc source, weights, bias, result;
    dnnl::memory::dims strides, dilations, pads_begin, pads_end;
    std::optional<std::pair<float, float>> clamp;

    bool operator==(const primitive_t &) const = default;
};

/// What oneDNN would make of a primitive.
struct primitive_offer_t {
    dnnl::memory::desc weights; ///< In the layout that it prefers, if that was left open.
    int64_t scratch_bytes;
    bool is_reference;
};

/// Nothing if oneDNN has no implementation.
std::optional<primitive_offer_t> offer_for(const primitive_t &primitive);

struct primitive_call_t {
    const void *source = nullptr, *weights = nullptr, *bias = nullptr;
    void *result = nullptr;
    /// If the thread count has changed and this is too little, the allocator is asked.
    std::span<std::byte> scratch;
    const engine_ref_t *allocator = nullptr;
};

/// Submits the primitive to the stream, and creates it only if the bounded cache lacks it for this
/// engine and thread count. The result has to be held until the stream has run it.
[[nodiscard]] std::shared_ptr<const void> submit(const primitive_t &primitive, dnnl_stream_t stream,
                                                 const primitive_call_t &call);

/// For work that comes with no stream. It is made on a thread's first call, and then reused.
dnnl::stream &stream_of_this_thread();

struct primitive_statistics_t {
    uint64_t primitives_created;
    uint64_t primitives_cached;
    uint64_t streams_created;
};

primitive_statistics_t primitive_statistics();

} // namespace graft
