// What oneDNN can use of a CPU.
#pragma once

#include <oneapi/dnnl/dnnl_types.h>

namespace graft {

struct cpu_t {
    bool has_amx = false;
    bool has_amx_fp16 = false;
    /// False under the SYCL runtime, whose data handles may be buffers, and whose streams are
    /// queues that Graft's kernels would overtake.
    bool has_plain_memory = true;

    /// From oneDNN's name for an instruction set, and one of its `DNNL_RUNTIME_*` numbers.
    static cpu_t of(dnnl_cpu_isa_t isa, unsigned runtime = DNNL_RUNTIME_OMP) noexcept;
};

/// As far as ONEDNN_MAX_CPU_ISA lets oneDNN go.
cpu_t this_cpu();

/// Keeps Graft's kernels within that limit too. Only the first call does anything.
void adopt_isa_limit();

} // namespace graft
