#include "kernels/packer.hpp"

#include <boost/container_hash/hash.hpp>

namespace graft {
namespace {

recipe_t recipe_of(const packer_t &packer) {
    signature_t signature;
    // Enough for a matrix.
    signature.reserve(14);
    packer.describe(signature);
    for (const tensor_t &source : packer.sources())
        append(signature, source);
    return recipe_t(std::move(signature));
}

} // namespace

packed_input_t::packed_input_t(std::unique_ptr<const packer_t> packer, int readers)
    : packer_(std::move(packer)), recipe_(recipe_of(*packer_)), bytes_(packer_->packed_bytes()),
      readers_(readers) {
    for (const tensor_t &tensor : packer_->sources())
        sources_.push_back({origin_t(tensor), sampler_t(tensor)});
}

constant_key_t packed_input_t::key(const frame_t &frame) const {
    constant_key_t::addresses_t addresses;
    for (const source_t &source : sources_)
        addresses.push_back(frame.at(source.origin));
    return {recipe_, addresses};
}

std::shared_ptr<const buffer_t> packed_input_t::fetch(const constant_key_t &key,
                                                      const frame_t &frame,
                                                      const threads_t &threads) const {
    if (frame.handed != nullptr) {
        auto pinned = handed_constants_t::reader_t(*frame.handed).find_pinned(key);
        if (pinned || !constant_cache_t::instance().enabled()) return pinned;
    }
    const auto hash = [&] { return hash_contents(frame, threads); };
    const auto fill = [&] { return pack(frame, threads); };
    return constant_cache_t::instance().get(key, *frame.owner, {bytes_, sample(frame), hash, fill});
}

std::shared_ptr<const buffer_t> packed_input_t::pack(const frame_t &frame,
                                                     const threads_t &threads) const {
    auto packed = std::make_shared<const buffer_t>(frame.memory->allocator(), bytes_);
    // Each reader writes its own share first, so that those pages land on its NUMA node.
    const split_t split{.workers = readers_, .tasks = packer_->tasks(), .is_pinned = true};
    threads.parallel_for(split,
                         [&](int64_t task, int) { packer_->pack(frame, packed->data(), task); });
    return packed;
}

uint64_t packed_input_t::sample(const frame_t &frame) const {
    size_t hash = 0;
    for (const source_t &source : sources_)
        source.sampler.add_to(hash, frame.at(source.origin));
    return hash;
}

uint64_t packed_input_t::hash_contents(const frame_t &frame, const threads_t &threads) const {
    size_t hash = 0;
    for (const tensor_t &source : packer_->sources())
        boost::hash_combine(hash, hash_tensor(frame.at(source), source, readers_, threads));
    return hash;
}

} // namespace graft
