#include "constant_cache/fingerprint.hpp"

#include <atomic>
#include <cmath>
#include <numbers>

#include <boost/container_hash/hash.hpp>
#include <boost/endian/conversion.hpp>

namespace graft {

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
    // The end of the loop orders the additions before the read.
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

sampler_t::sampler_t(const tensor_t &tensor) : element_bytes_(bytes_of(tensor.type, 1)) {
    // Steps of the golden ratio fall evenly, and into no pattern of rows or columns.
    const auto last = static_cast<double>(tensor.size() - 1);
    double position = 0;
    for (int64_t &byte : sampled_bytes_) {
        const int64_t element = std::llround(position * last);
        byte = offset_of(element, tensor.dims, tensor.strides) * bits_of(tensor.type) / 8;
        position += std::numbers::phi - 1;
        if (position > 1) position -= 1;
    }
}

void sampler_t::add_to(size_t &hash, const std::byte *data) const {
    // Of a wider element, only four bytes are taken.
    const auto element = [&](size_t i) -> uint64_t {
        const auto *first = reinterpret_cast<const unsigned char *>(data + sampled_bytes_[i]);
        if (element_bytes_ >= 4) return boost::endian::load_little_u32(first);
        if (element_bytes_ == 2) return boost::endian::load_little_u16(first);
        return *first;
    };
    // The hash reads whole words, which would wait if they had just been written in halves.
    std::array<uint64_t, samples / 2> pairs;
    for (size_t i = 0; i < pairs.size(); ++i)
        pairs[i] = element(2 * i) | element(2 * i + 1) << 32;
    const auto bytes = std::as_bytes(std::span(pairs));
    boost::hash_range(hash, bytes.data(), bytes.data() + bytes.size());
}

} // namespace graft
