#include "kernels/kernel_base.hpp"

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

void kernel_base_t::will_pack(const context_t &context, std::unique_ptr<const packer_t> packer) {
    packed_inputs_.emplace_back(std::move(packer), context.threads);
}

worker_scratch_t kernel_base_t::reserve_scratch(int64_t bytes, int workers) {
    const worker_scratch_t scratch{scratch_bytes_, round_up(bytes, cache_line), workers};
    scratch_bytes_ += scratch.stride * workers;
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
    if (!enabled_constant_cache()) return false;
    call.once([this, can_report = !call.asynchronous()](frame_t &frame, const threads_t &threads) {
        try {
            for (size_t i = 0; i < packed_inputs_.size(); ++i) {
                const constant_key_t key = encode_constant_cache_key(frame, i);
                frame.packed[i] = packed_inputs_[i].fetch(key, frame, threads);
                if (frame.packed[i]) continue;
                frame.packed = {};
                break;
            }
        } catch (...) {
            // A queued step has nobody to tell, and the kernel can do without.
            frame.packed = {};
            if (can_report) throw;
        }
    });
    return true;
}

} // namespace graft
