#include "runtime/machine.hpp"

#include <algorithm>

#include <unistd.h>

namespace graft {
namespace {

/// A hypervisor may report no size at all, and some CPUs report an L2 that several cores share.
int64_t cache_bytes(int name, int64_t usual, int64_t most) {
    const int64_t reported = sysconf(name);
    return reported > 0 ? std::min(reported, most) : usual;
}

machine_t one_core_of_this_cpu() {
    const machine_t usual;
    return {.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, usual.l1_bytes, 64 * 1024),
            .l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, usual.l2_bytes, 2 * 1024 * 1024)};
}

} // namespace

machine_t machine_t::with_cores(int cores) {
    static const machine_t one_core = one_core_of_this_cpu();
    machine_t machine = one_core;
    machine.cores = std::max(cores, 1);
    return machine;
}

} // namespace graft
