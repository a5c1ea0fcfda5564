// The contract of every kernel: decide in compile, only run in execute.
#pragma once

#include <memory>
#include <vector>

#include "base/assert.hpp"
#include "graph/match.hpp"
#include "kernels/call.hpp"
#include "kernels/context.hpp"
#include "kernels/packer.hpp"

namespace graft {

/// Two buffers that may be one.
struct inplace_pair_t {
    int input;
    int output;
    bool operator==(const inplace_pair_t &) const = default;
};
using inplace_pairs_t = small_vector_t<inplace_pair_t, 2>;

/// A buffer that a kernel reads or writes, up to so many bytes from its start.
struct access_t {
    explicit access_t(const tensor_t &tensor)
        : buffer(tensor.buffer), bytes(bytes_of(tensor.type, tensor.offset) + tensor.span_bytes()) {
    }

    int buffer;
    int64_t bytes;
};
using accesses_t = small_vector_t<access_t, 4>;

/// One parallel loop of a kernel, as the plan describes it.
struct step_t {
    /// Whether it runs may depend on the kernel getting its packed constants from the cache.
    enum class when_t : uint8_t { always, if_packed, unless_packed };

    const char *name;
    loop_t loop;
    when_t when = when_t::always;

    bool runs(bool is_packed) const {
        return when == when_t::always || (when == when_t::if_packed) == is_packed;
    }
};
using steps_t = small_vector_t<step_t, 2>;

/// A kernel gets its problem in its constructor, and is immutable once it is compiled.
class kernel_base_t {
public:
    virtual ~kernel_base_t() = default;

    virtual const char *name() const = 0;

    /// Returns the reason if the kernel does not suit these shapes, strides or types.
    refusal_t compile(const context_t &context);

    void execute(const call_t &call) const { execute_impl(call); }

    /// Whether the kernel packs constants and the cache is on.
    bool enabled_constant_cache() const;

    /// The key of the kernel's packed tensor number `index`, for the addresses of this execute.
    constant_key_t encode_constant_cache_key(const frame_t &frame, size_t index) const;

    /// Any one of them may be used. Several may if they have no buffer in common.
    const inplace_pairs_t &get_inplace_pairs() const { return inplace_pairs_; }

    const scratch_size_t &scratch_size() const { return scratch_size_; }
    /// All that it may run, in their order.
    const steps_t &steps() const { return steps_; }
    /// Those that run once the constant cache is warm, or while it is off.
    steps_t usual_steps(bool caches_constants) const;
    /// Whether the same constants are packed in the same way whatever the shapes of the others.
    virtual bool packs_alike_for_all_shapes() const { return true; }
    const std::vector<packed_input_t> &packed_inputs() const { return packed_inputs_; }
    const accesses_t &reads() const { return reads_; }
    const accesses_t &writes() const { return writes_; }

protected:
    virtual refusal_t compile_impl(const context_t &context) = 0;
    virtual inplace_pairs_t prepare_inplace_pairs_impl() const { return {}; }
    virtual void execute_impl(const call_t &call) const = 0;

    // For compile_impl: the kernel says what it touches, what memory it needs, and what it runs.

    void will_read(const tensor_t &tensor);
    void will_write(const tensor_t &tensor);
    void will_access(const accesses_t &reads, const accesses_t &writes);
    /// `readers` is the number of workers that share out the packed tensor when they read it.
    void will_pack(std::unique_ptr<const packer_t> packer, int readers);
    /// Takes on what another kernel packs, in order to run its tasks.
    void will_pack_for(const kernel_base_t &other);
    shared_scratch_t reserve_shared(int64_t bytes, int64_t slots = 1);
    private_scratch_t reserve_private(int64_t bytes, int workers);
    /// For a kernel that runs another one. It comes before any reservation of its own.
    void will_host(const kernel_base_t &other) { scratch_size_.cover(other.scratch_size_); }
    /// Returns the loop's split, for execute_impl to run it with.
    split_t will_run(const char *name, const loop_t &loop,
                     step_t::when_t when = step_t::when_t::always);

    /// For prepare_inplace_pairs_impl: those of an epilogue's pairs whose input has no other use.
    inplace_pairs_t unshared(inplace_pairs_t pairs) const;

    /// For execute_impl: a step that fills `frame.packed`. If it returns false there is no such
    /// step, and the frame's `packed` means nothing.
    bool fetch_packed(const call_t &call) const;

private:
    inplace_pairs_t inplace_pairs_;
    accesses_t reads_;
    accesses_t writes_;
    std::vector<packed_input_t> packed_inputs_;
    scratch_size_t scratch_size_;
    steps_t steps_;
};

using kernel_list_t = std::vector<std::unique_ptr<const kernel_base_t>>;

/// Compiles a kernel, and appends it unless it declines.
template <class Kernel, class... Problem>
refusal_t emit(const context_t &context, kernel_list_t &kernels, Problem &&...problem) {
    auto kernel = std::make_unique<Kernel>(std::forward<Problem>(problem)...);
    const refusal_t refusal = kernel->compile(context);
    if (refusal == nullptr) kernels.push_back(std::move(kernel));
    return refusal;
}

/// Appends the kernels that run a match. After a refusal the caller discards the list.
using lowering_t = refusal_t (*)(context_t &, const match_t &, kernel_list_t &);

} // namespace graft
