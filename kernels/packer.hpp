// How a kernel wants constant inputs rearranged. The cache protocol around it is packed_input_t's.
#pragma once

#include "constant_cache/fingerprint.hpp"
#include "graph/signature.hpp"
#include "kernels/call.hpp"

namespace graft {

class packer_t {
public:
    virtual ~packer_t() = default;

    /// The constants that it reads.
    virtual small_vector_t<tensor_t, 1> sources() const = 0;
    /// Appends whatever else determines the packed bytes.
    virtual void describe(signature_t &signature) const = 0;
    virtual int64_t packed_bytes() const = 0;
    /// They follow each other as their parts of the packed tensor do.
    virtual int64_t tasks() const = 0;
    virtual void pack(const frame_t &frame, std::byte *packed, int64_t task) const = 0;
};

/// One packed tensor of a kernel, on its way through the constant cache.
class packed_input_t {
public:
    /// So many workers will read it, each mostly a run of neighbouring panels.
    packed_input_t(std::unique_ptr<const packer_t> packer, int readers);

    const packer_t &packer() const { return *packer_; }
    const recipe_t &recipe() const { return recipe_; }
    int64_t bytes() const { return bytes_; }

    constant_key_t key(const frame_t &frame) const;

    /// Into new memory.
    std::shared_ptr<const buffer_t> pack(const frame_t &frame, const threads_t &threads) const;
    /// Pinned, or else from the cache and packed now if need be. Null if the cache has no room.
    std::shared_ptr<const buffer_t> fetch(const constant_key_t &key, const frame_t &frame,
                                          const threads_t &threads) const;

private:
    struct source_t {
        origin_t origin;
        sampler_t sampler;
    };

    uint64_t sample(const frame_t &frame) const;
    uint64_t hash_contents(const frame_t &frame, const threads_t &threads) const;

    std::shared_ptr<const packer_t> packer_;
    small_vector_t<source_t, 1> sources_;
    recipe_t recipe_;
    int64_t bytes_;
    int readers_;
};

} // namespace graft
