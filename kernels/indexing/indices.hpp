// What the kernels that follow indices share.
#pragma once

#include "kernels/call.hpp"
#include "runtime/loop.hpp"

namespace graft {

/// One element of a tensor of s32 or s64.
inline int64_t index_at(const frame_t &frame, const tensor_t &indices, int64_t offset) {
    const std::byte *data = frame.at(indices);
    return indices.type == dnnl_s64 ? reinterpret_cast<const int64_t *>(data)[offset]
                                    : reinterpret_cast<const int32_t *>(data)[offset];
}

/// Each element is brought in twice: to be read, and to be written.
inline double cycles_to_copy(data_type_t type) {
    return 2 * static_cast<double>(bytes_of(type, 1)) * cycles_per_byte;
}

} // namespace graft
