// OpenMP's team as the host's threads.
#pragma once

#include <cstdlib>

#include <boost/algorithm/string/predicate.hpp>
#include <omp.h>

#include "runtime/threads.hpp"

namespace graft {

/// All in the header, so that the core links no OpenMP runtime unless a front end asks for this.
class openmp_threads_t final : public threads_t {
public:
    style_t style() const override { return style_t::team; }

    int concurrency() const override { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

    std::chrono::microseconds spin_time() const override {
        static const bool is_passive = [] {
            const char *policy = std::getenv("OMP_WAIT_POLICY");
            return policy != nullptr && boost::iequals(policy, "passive");
        }();
        // About as long as GNU's runtime spins at its own barriers.
        return std::chrono::milliseconds(is_passive ? 0 : 5);
    }

    void fork(int workers, function_ref_t<work_t> work) const override {
        // Always the whole team: libgomp ends and restarts threads when the size changes.
#pragma omp parallel
        if (const int worker = omp_get_thread_num(); worker < workers) work(worker);
    }
};

} // namespace graft
