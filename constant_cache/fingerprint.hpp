// Hashes by which a change to a constant shows.
#pragma once

#include <array>

#include "graph/tensor.hpp"
#include "runtime/threads.hpp"

namespace graft {

/// Hashes the elements alone: the gaps between them may belong to somebody else.
uint64_t hash_tensor(const std::byte *data, const tensor_t &tensor, int workers,
                     const threads_t &threads);

/// Hashes a few elements of a tensor that is not empty. That is cheap enough for every execute, and
/// shows a write to most of the tensor.
class sampler_t {
public:
    explicit sampler_t(const tensor_t &tensor);

    void add_to(size_t &hash, const std::byte *data) const;

private:
    static constexpr size_t samples = 16;

    int64_t element_bytes_;
    std::array<int64_t, samples> sampled_bytes_; ///< From the first element.
};

} // namespace graft
