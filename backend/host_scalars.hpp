// The values of host scalars. No public call reads one back, so Graft notes it at creation.
#pragma once

#include <array>
#include <cstddef>

#include <oneapi/dnnl/dnnl_graph_types.h>

namespace graft {

struct alignas(8) scalar_bytes_t : std::array<std::byte, 8> {};

void remember_scalar(const_dnnl_graph_tensor_t tensor, dnnl_data_type_t type, const void *value);
void forget_scalar(const_dnnl_graph_tensor_t tensor);
/// False if the tensor is no host scalar.
bool recall_scalar(const_dnnl_graph_tensor_t tensor, scalar_bytes_t &value);

} // namespace graft
