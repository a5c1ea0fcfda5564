// What the kernels that follow indices share.
#pragma once

#include <optional>

#include "base/failure.hpp"
#include "kernels/call.hpp"
#include "kernels/indexing/strided_walk.hpp"

namespace graft {

/// One element of a tensor of s32 or s64.
inline int64_t index_at(const frame_t &frame, const tensor_t &indices, int64_t offset) {
    const std::byte *data = frame.at(indices);
    return indices.type == dnnl_s64 ? reinterpret_cast<const int64_t *>(data)[offset]
                                    : reinterpret_cast<const int32_t *>(data)[offset];
}

/// The indices of a Gather, into an axis of some length.
class index_list_t {
public:
    /// If it `is_signed`, a negative index counts from the end, and is no error.
    index_list_t(const tensor_t &indices, int64_t length, bool is_signed)
        : indices_(indices), walk_(indices.dims, {indices.strides}), length_(length),
          least_(is_signed ? -length : 0) {
        walk_.share_out(0, 1);
    }

    const tensor_t &tensor() const { return indices_; }

    /// From the start of the axis. None if the index is out of range.
    std::optional<int64_t> position_at(const frame_t &frame, int64_t offset) const {
        const int64_t index = index_at(frame, indices_, offset);
        if (index < least_ || index >= length_) return std::nullopt;
        return index < 0 ? index + length_ : index;
    }

    /// Fails if any index is out of range.
    void check(const frame_t &frame) const {
        walk_.for_each_run(0, INT64_MAX, [&](const auto &runs, int64_t count) {
            for (int64_t i = 0; i < count; ++i)
                require(position_at(frame, runs[0].at(i)).has_value(), "Gather has the index ",
                        index_at(frame, indices_, runs[0].at(i)), " for an axis of length ",
                        length_);
        });
    }

private:
    tensor_t indices_;
    strided_walk_t walk_; ///< As one task.
    int64_t length_;
    int64_t least_;
};

/// Each element is brought in twice: to be read, and to be written.
inline double cycles_to_copy(data_type_t type) {
    return 2 * static_cast<double>(bytes_of(type, 1)) * cycles_per_byte;
}

} // namespace graft
