// What the kernels that follow indices share.
#pragma once

#include <optional>

#include "base/failure.hpp"
#include "kernels/call.hpp"
#include "kernels/indexing/strided_walk.hpp"

namespace graft {

/// One element of a tensor of s32 or s64.
inline int64_t index_at(const std::byte *data, bool is_s64, int64_t offset) {
    return is_s64 ? reinterpret_cast<const int64_t *>(data)[offset]
                  : reinterpret_cast<const int32_t *>(data)[offset];
}
inline int64_t index_at(const frame_t &frame, const tensor_t &indices, int64_t offset) {
    return index_at(frame.at(indices), indices.type == dnnl_s64, offset);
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

    /// The list in one execute, as a value that a loop can keep in registers.
    struct reader_t {
        const std::byte *data;
        bool is_s64;
        int64_t least;
        int64_t length;

        /// From the start of the axis. None if the index is out of range.
        std::optional<int64_t> position_at(int64_t offset) const {
            const int64_t index = index_at(data, is_s64, offset);
            if (index < least || index >= length) return std::nullopt;
            return index < 0 ? index + length : index;
        }
    };
    reader_t in(const frame_t &frame) const {
        return {frame.at(indices_), indices_.type == dnnl_s64, least_, length_};
    }

    /// Fails if any index is out of range.
    void check(const frame_t &frame) const {
        walk_.for_each_run(0, INT64_MAX, [&](const auto &runs, int64_t count) {
            for (int64_t i = 0; i < count; ++i)
                require(in(frame).position_at(runs[0].at(i)).has_value(), "Gather has the index ",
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
