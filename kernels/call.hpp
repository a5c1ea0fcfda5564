// One execute of a compiled partition, as its kernels see it.
#pragma once

#include <array>
#include <memory>

#include "constant_cache/handed_constants.hpp"
#include "graph/tensor.hpp"
#include "kernels/scratch.hpp"
#include "runtime/threads.hpp"

namespace graft {

/// Where a tensor's first element is. Cached plans are many, so a kernel keeps just this of a
/// tensor whose shape it has no more use for.
struct origin_t {
    origin_t() = default;
    explicit origin_t(const tensor_t &tensor)
        : buffer(tensor.buffer), bytes(bytes_of(tensor.type, tensor.offset)) {}

    int buffer = -1;
    int64_t bytes = 0;
};

/// For a host's profiler. It is called on the thread that called execute, around each kernel.
class kernel_observer_t {
public:
    virtual ~kernel_observer_t() = default;
    virtual void begin(const char *kernel) = 0;
    virtual void end() = 0;
};

/// The addresses of one execute. Kernels hold none of their own, so threads can share them.
struct frame_t {
    static constexpr size_t max_packed = 3;

    small_vector_t<std::byte *, 64> buffers;
    scratch_t scratch;
    const scratch_pool_t *memory = nullptr; ///< Its allocator holds the packed constants too.
    constant_cache_t::owner_t *owner = nullptr;
    const handed_constants_t *handed = nullptr; ///< Null unless some have been handed over.
    kernel_observer_t *observer = nullptr;
    /// What the running kernel got from the constant cache: all that it packs, or nothing.
    std::array<std::shared_ptr<const buffer_t>, max_packed> packed;
    /// With those, what the next kernel is likely to get. It is only for prefetching.
    std::span<const std::byte> upcoming;

    std::byte *at(origin_t origin) const { return buffers[origin.buffer] + origin.bytes; }
    std::byte *at(const tensor_t &tensor) const { return at(origin_t(tensor)); }
    bool has_packed() const { return packed[0] != nullptr; }
};

/// Runs the steps of an execute one after another. On threads of the style `queue` it only queues
/// them, so a step captures by value, and nothing but a step may read a tensor.
class call_t {
public:
    call_t(const threads_t &threads, frame_t &frame) : threads_(threads), frame_(frame) {}

    /// For queued steps, where the frame has to outlive the call.
    call_t(const threads_t &threads, std::shared_ptr<frame_t> frame)
        : threads_(threads), frame_(*frame), queued_(std::move(frame)) {}

    const threads_t &threads() const { return threads_; }
    frame_t &frame() const { return frame_; }
    bool asynchronous() const { return queued_ != nullptr; }

    /// A step that runs `body(frame, task, worker)` for each task, if `applies(frame)` by then.
    template <class Condition, class Body>
    void parallel_for_if(Condition applies, const split_t &split, Body body) const {
        if (asynchronous()) {
            threads_.enqueue(split, [frame = queued_, applies, body](int64_t task, int worker) {
                if (applies(*frame)) body(*frame, task, worker);
            });
            return;
        }
        if (!applies(frame_)) return;
        // The way through the host would show in the time of a small op.
        if (split.tasks == 1) return body(frame_, 0, 0);
        threads_.parallel_for(split, [&](int64_t task, int worker) { body(frame_, task, worker); });
    }

    template <class Body>
    void parallel_for(const split_t &split, Body body) const {
        parallel_for_if([](const frame_t &) { return true; }, split, std::move(body));
    }

    /// A step that runs `body(frame, threads)` once. It may wait for loops on those threads.
    template <class Body>
    void once(const Body &body) const {
        if (asynchronous())
            threads_.enqueue({},
                             [frame = queued_, body](int64_t, int) { body(*frame, threads_t()); });
        else
            body(frame_, threads_);
    }

private:
    const threads_t &threads_;
    frame_t &frame_;
    std::shared_ptr<frame_t> queued_;
};

} // namespace graft
