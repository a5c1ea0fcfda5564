#include "kernels/kernel_base.hpp"

#include "kernels/weight_history.hpp"

namespace graft {

refusal_t kernel_base_t::compile(const context_t &context) {
    if (const refusal_t refusal = compile_impl(context)) return refusal;
    inplace_pairs_ = prepare_inplace_pairs_impl();
    return nullptr;
}

bool kernel_base_t::enabled_constant_cache() const {
    return !packed_inputs_.empty() && constant_cache_t::instance().enabled();
}

constant_key_t kernel_base_t::encode_constant_cache_key(const frame_t &frame, size_t index) const {
    return packed_inputs_[index].key(frame);
}

void kernel_base_t::will_read(const tensor_t &tensor) {
    reads_.emplace_back(tensor);
}

void kernel_base_t::will_write(const tensor_t &tensor) {
    writes_.emplace_back(tensor);
}

void kernel_base_t::will_access(const accesses_t &reads, const accesses_t &writes) {
    reads_.insert(reads_.end(), reads.begin(), reads.end());
    writes_.insert(writes_.end(), writes.begin(), writes.end());
}

void kernel_base_t::will_pack(std::unique_ptr<const packer_t> packer, int readers) {
    packed_inputs_.emplace_back(std::move(packer), readers);
}

void kernel_base_t::will_pack_for(const kernel_base_t &other) {
    packed_inputs_.insert(packed_inputs_.end(), other.packed_inputs_.begin(),
                          other.packed_inputs_.end());
}

split_t kernel_base_t::will_run(const char *name, const loop_t &loop, step_t::when_t when) {
    steps_.push_back({name, loop, when});
    return loop.split;
}

steps_t kernel_base_t::usual_steps(bool caches_constants) const {
    const bool is_packed = caches_constants && !packed_inputs_.empty();
    steps_t usual;
    for (const step_t &step : steps_)
        if (step.runs(is_packed)) usual.push_back(step);
    return usual;
}

shared_scratch_t kernel_base_t::reserve_shared(int64_t bytes, int64_t slots) {
    const shared_scratch_t scratch{scratch_size_.shared_bytes, round_up(bytes, cache_line), slots};
    scratch_size_.shared_bytes += scratch.slot_bytes * slots;
    return scratch;
}

private_scratch_t kernel_base_t::reserve_private(int64_t bytes, int workers) {
    const private_scratch_t scratch{scratch_size_.private_bytes, round_up(bytes, cache_line),
                                    workers};
    scratch_size_.private_bytes += scratch.bytes;
    scratch_size_.workers = std::max(scratch_size_.workers, workers);
    return scratch;
}

inplace_pairs_t kernel_base_t::unshared(inplace_pairs_t pairs) const {
    const auto is_shared = [&](const inplace_pair_t &pair) {
        return std::ranges::count(reads_, pair.input, &access_t::buffer) != 1;
    };
    pairs.erase(std::ranges::remove_if(pairs, is_shared).begin(), pairs.end());
    return pairs;
}

bool kernel_base_t::fetch_packed(const call_t &call) const {
    const bool may_be_pinned = !packed_inputs_.empty() && call.frame().handed != nullptr;
    if (!enabled_constant_cache() && !may_be_pinned) return false;
    call.once([this, can_report = !call.asynchronous()](frame_t &frame, const threads_t &threads) {
        try {
            for (size_t i = 0; i < packed_inputs_.size(); ++i) {
                const constant_key_t key = encode_constant_cache_key(frame, i);
                frame.packed[i] = packed_inputs_[i].fetch(key, frame, threads);
                if (frame.packed[i]) continue;
                frame.packed = {};
                return;
            }
            // A smaller tensor is in L2 already, or else takes little time to arrive.
            constexpr int64_t least_noted_bytes = 64 * 1024;
            const buffer_t &first = *frame.packed[0];
            frame.upcoming = {};
            if (first.size() >= least_noted_bytes)
                frame.upcoming =
                    note_and_predict({first.data(), static_cast<size_t>(first.size())});
        } catch (...) {
            // A queued step has nobody to tell, and the kernel can do without.
            frame.packed = {};
            if (can_report) throw;
        }
    });
    return true;
}

} // namespace graft
