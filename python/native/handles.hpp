// What the handles of the interface point to, for those that several files need.
#pragma once

#include "backend/core/partition.hpp"
#include "python/native/interface.hpp"

namespace graft::python {

struct program_t {
    std::shared_ptr<const core::partition_t> partition;
    std::vector<size_t> port_ids;
    size_t input_count;
    std::shared_ptr<scratch_pool_t> memory;
    std::shared_ptr<core::owner_t> owner;
    std::string fusions;
};

struct executable_t {
    core::compiled_partition_t compiled;
    std::vector<size_t> positions; ///< For each of its ports, among the caller's addresses.
};

struct owner_t {
    std::shared_ptr<core::owner_t> core;
};

/// Of all that has been handed over and is still alive.
uint64_t handed_bytes();

} // namespace graft::python
