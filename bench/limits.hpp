// What this machine can do at best, on all cores.
#pragma once

namespace graft::bench {

struct limits_t {
    double flops; ///< Per second, in f32 multiply-adds on registers.
    double bytes; ///< Per second, read from main memory.
    const char *simd_target;
};

limits_t measure_limits();

} // namespace graft::bench
