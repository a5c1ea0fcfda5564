#include "runtime/machine.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include <unistd.h>

namespace graft {
namespace {

/// On Arm only Linux knows it, and numbers the caches L1 data, L1 code, L2.
int64_t listed_cache_bytes(int index) {
    int64_t kibibytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index) + "/size") >>
        kibibytes;
    return kibibytes * 1024;
}

/// A hypervisor may report no size at all, and some CPUs report an L2 that several cores share.
int64_t cache_bytes(int name, int index, int64_t usual, int64_t most) {
    int64_t reported = sysconf(name);
    if (reported <= 0) reported = listed_cache_bytes(index);
    return reported > 0 ? std::min(reported, most) : usual;
}

machine_t one_core_of_this_cpu() {
    const machine_t usual;
    return {.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 0, usual.l1_bytes, 64 * 1024),
            .l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 2, usual.l2_bytes, 2 * 1024 * 1024)};
}

} // namespace

machine_t machine_t::with_cores(int cores) {
    static const machine_t one_core = one_core_of_this_cpu();
    machine_t machine = one_core;
    machine.cores = std::max(cores, 1);
    return machine;
}

} // namespace graft
