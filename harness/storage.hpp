// The memory of one tensor.
#pragma once

#include <memory>

#include "base/containers.hpp"
#include "graph/tensor.hpp"
#include "harness/array.hpp"

namespace graft::harness {

class storage_t {
public:
    /// Guarded storage ends right before a page that cannot be touched. All other bytes near it,
    /// those between its elements too, hold a pattern that reads as NaN. Only stock knows the
    /// size of a tensor in an opaque layout.
    storage_t(const logical_tensor_t &description, bool guarded, size_t opaque_bytes = 0);

    const logical_tensor_t &description() const { return description_; }
    std::byte *data() const { return data_; }

    /// The same memory for another tensor of the same layout.
    storage_t renamed(const logical_tensor_t &description) const {
        storage_t alias = *this;
        alias.description_ = description;
        return alias;
    }

    /// Takes the elements in row-major order.
    void write(function_ref_t<double()> next) const;
    /// An 8-bit float reads as its signed number of steps from zero, so both zeros are equal.
    array_t read() const;

    /// Whether every byte that is no element of a guarded tensor still holds the pattern.
    bool surroundings_are_intact() const;

private:
    logical_tensor_t description_;
    shape_t shape_, strides_;
    size_t size_ = 0;
    std::shared_ptr<std::byte> block_;
    std::byte *data_ = nullptr;
};

} // namespace graft::harness
