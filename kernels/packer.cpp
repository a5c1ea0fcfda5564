#include "kernels/packer.hpp"

#include <atomic>
#include <cmath>
#include <numbers>

#include <boost/container_hash/hash.hpp>
#include <boost/endian/conversion.hpp>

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

/// Hashes the elements alone: the gaps between them may belong to somebody else.
uint64_t hash_tensor(const std::byte *data, const tensor_t &tensor, int workers,
                     const threads_t &threads) {
    // `runs` says where each stretch of `run` contiguous elements starts.
    tensor_t runs = tensor.transposed(tensor.memory_order());
    merge_axes(runs.dims, std::array{&runs.strides});
    int64_t run = 1;
    if (runs.rank() > 0 && runs.stride(-1) == 1) {
        run = runs.dim(-1);
        runs = runs.sliced(-1);
    }

    // Of a fixed size, so that the hash does not depend on the number of workers.
    constexpr int64_t piece = 1 << 18;
    const int64_t bits = bits_of(tensor.type);
    const int64_t total = tensor.size();
    std::atomic<uint64_t> sum = 0;
    threads.parallel_for({workers, ceil_div(total, piece)}, [&](int64_t task, int) {
        size_t hash = task;
        const range_t elements = range_t::block(task, piece, total);
        for (int64_t next = elements.begin; next < elements.end();) {
            const int64_t within_run = next % run;
            const int64_t count = std::min(run - within_run, elements.end() - next);
            const int64_t first = offset_of(next / run, runs.dims, runs.strides) + within_run;
            const std::byte *begin = data + first * bits / 8;
            const std::byte *end = data + ceil_div((first + count) * bits, 8);
            boost::hash_range(hash, begin, end);
            next += count;
        }
        // A sum is the same in whatever order the tasks end.
        sum.fetch_add(hash, std::memory_order_relaxed);
    });
    return sum;
}

} // namespace

packed_input_t::packed_input_t(std::unique_ptr<const packer_t> packer, int readers)
    : packer_(std::move(packer)), recipe_(recipe_of(*packer_)), bytes_(packer_->packed_bytes()),
      readers_(readers) {
    for (const tensor_t &tensor : packer_->sources()) {
        source_t source{origin_t(tensor), bytes_of(tensor.type, 1), {}};
        // Steps of the golden ratio fall evenly, and into no pattern of rows or columns.
        const auto last = static_cast<double>(tensor.size() - 1);
        double position = 0;
        for (int64_t &byte : source.sampled_bytes) {
            const int64_t element = std::llround(position * last);
            byte = offset_of(element, tensor.dims, tensor.strides) * bits_of(tensor.type) / 8;
            position += std::numbers::phi - 1;
            if (position > 1) position -= 1;
        }
        sources_.push_back(source);
    }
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
    for (const source_t &source : sources_) {
        const auto *data = reinterpret_cast<const unsigned char *>(frame.at(source.origin));
        // Of a wider element, only four bytes are taken.
        const auto element = [&](size_t i) -> uint64_t {
            const unsigned char *first = data + source.sampled_bytes[i];
            if (source.element_bytes >= 4) return boost::endian::load_little_u32(first);
            if (source.element_bytes == 2) return boost::endian::load_little_u16(first);
            return *first;
        };
        // The hash reads whole words, which would wait if they had just been written in halves.
        std::array<uint64_t, samples / 2> pairs;
        for (size_t i = 0; i < pairs.size(); ++i)
            pairs[i] = element(2 * i) | element(2 * i + 1) << 32;
        const auto bytes = std::as_bytes(std::span(pairs));
        boost::hash_range(hash, bytes.data(), bytes.data() + bytes.size());
    }
    return hash;
}

uint64_t packed_input_t::hash_contents(const frame_t &frame, const threads_t &threads) const {
    size_t hash = 0;
    for (const tensor_t &source : packer_->sources())
        boost::hash_combine(hash, hash_tensor(frame.at(source), source, readers_, threads));
    return hash;
}

} // namespace graft
