#include "provider/host_tensor.hpp"

#include <algorithm>

#include "kernels/simd/convert.hpp"
#include "runtime/memory.hpp"

namespace graft::provider {

host_tensor_t host_tensor_t::allocate(data_type_t type, const dims_t &dims) {
    static const auto system = std::make_shared<const allocator_t>();
    const int64_t bytes = std::max<int64_t>(bytes_of(type, product(dims)), 1);
    const auto buffer = std::make_shared<buffer_t>(system, bytes);
    return {type, dims, {buffer, buffer->data()}};
}

host_tensor_t host_tensor_t::borrow(data_type_t type, const dims_t &dims, const void *elements) {
    auto *first = static_cast<std::byte *>(const_cast<void *>(elements));
    return {type, dims, {std::shared_ptr<void>(), first}};
}

host_tensor_t host_tensor_t::clone() const {
    host_tensor_t copy = allocate(type, dims);
    std::ranges::copy(bytes(), copy.data.get());
    return copy;
}

std::vector<float> host_tensor_t::floats() const {
    std::vector<float> values(size());
    if (type == dnnl_s32 || type == dnnl_s64) {
        std::ranges::transform(integers(), values.begin(),
                               [](int64_t value) { return static_cast<float>(value); });
    } else if (!values.empty()) {
        simd::converter_for(type).load({.data = data.get(),
                                        .col_stride = 1,
                                        .floats = values.data(),
                                        .rows = 1,
                                        .cols = size()});
    }
    return values;
}

integers_t host_tensor_t::integers() const {
    if (type == dnnl_s32) return {elements<int32_t>().begin(), elements<int32_t>().end()};
    return {elements<int64_t>().begin(), elements<int64_t>().end()};
}

} // namespace graft::provider
