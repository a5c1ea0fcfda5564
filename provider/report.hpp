// What the provider takes and leaves, for the option `report` and for GRAFT_VERBOSE.
#pragma once

#include <fstream>
#include <mutex>

#include "backend/core/partition.hpp"
#include "provider/claims.hpp"

namespace graft::provider {

/// A file with a JSON object on each line. Any thread may add to it.
class report_t {
public:
    /// With an empty path there is no file.
    explicit report_t(const std::string &path);

    void add_claims(const model_t &model, const claims_t &claims);
    void add_program(const core::partition_t &partition,
                     const core::compiled_partition_t &compiled);

private:
    void write(const std::string &line);

    std::mutex mutex_;
    std::ofstream file_;
};

} // namespace graft::provider
