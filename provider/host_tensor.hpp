// Tensors whose values the provider itself can read: constants, and what follows from sizes.
#pragma once

#include <memory>
#include <span>

#include "graph/op.hpp"

namespace graft::provider {

/// Dense and row-major. Copies share their elements.
struct host_tensor_t {
    /// The elements are yet to be written.
    static host_tensor_t allocate(data_type_t type, const dims_t &dims);
    /// Of memory that stays the caller's.
    static host_tensor_t borrow(data_type_t type, const dims_t &dims, const void *elements);

    template <class T>
    static host_tensor_t of(data_type_t type, const dims_t &dims, const T *elements) {
        return borrow(type, dims, elements).clone();
    }

    host_tensor_t clone() const;

    int64_t size() const { return product(dims); }
    std::span<std::byte> bytes() const {
        return {data.get(), static_cast<size_t>(bytes_of(type, size()))};
    }
    template <class T>
    std::span<T> elements() const {
        return {reinterpret_cast<T *>(data.get()), static_cast<size_t>(size())};
    }

    /// Of any type.
    std::vector<float> floats() const;
    /// Of s32 or s64.
    integers_t integers() const;

    data_type_t type = dnnl_data_type_undef;
    dims_t dims;
    std::shared_ptr<std::byte> data;
};

} // namespace graft::provider
