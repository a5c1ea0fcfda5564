// A group, compiled for one set of input shapes.
#pragma once

#include <boost/container_hash/hash.hpp>

#include "backend/core/partition.hpp"
#include "base/bounded_cache.hpp"
#include "graph/signature.hpp"
#include "provider/builder.hpp"

namespace graft::provider {

template <class Value>
using cache_by_signature_t = bounded_cache_t<signature_t, Value, boost::hash<signature_t>>;

/// What all the programs of a group share.
struct program_context_t {
    /// Shapes change the ops only in corners, such as an axis of one.
    static constexpr size_t most_structures = 16;

    core::host_t host;
    graph_settings_t settings;
    std::shared_ptr<core::owner_t> owner = std::make_shared<core::owner_t>();
    /// By the ops and their wiring. Sizes stay open, so a new length is not partitioned again.
    cache_by_signature_t<core::partition_t> partitions{most_structures};
};

class program_t {
public:
    program_t(builder_t &builder, terms_t outputs, program_context_t &context);

    /// Both are null if all outputs follow from the shapes.
    const core::partition_t *partition() const { return partition_.get(); }
    const core::compiled_partition_t *compiled() const { return compiled_ ? &*compiled_ : nullptr; }
    const std::vector<dims_t> &output_dims() const { return output_dims_; }

    void run(std::span<const host_tensor_t> inputs, std::span<std::byte *const> outputs,
             const threads_t &threads) const;

private:
    /// Where a port has its data. Just one of these is set.
    struct source_t {
        int input = absent;
        int output = absent;
        const std::shared_ptr<std::byte> *fixed = nullptr; ///< A constant's, or a literal's.
    };

    void compile(const builder_t &builder, const terms_t &outputs, program_context_t &context);

    std::vector<dims_t> output_dims_;
    std::vector<std::pair<int, host_tensor_t>> known_outputs_;
    std::shared_ptr<const core::partition_t> partition_;
    std::optional<core::compiled_partition_t> compiled_;
    std::vector<source_t> sources_; ///< By port.
    std::deque<std::shared_ptr<std::byte>> literals_;
};

} // namespace graft::provider
