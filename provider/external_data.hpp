// Initializers that lie in files beside the model.
#pragma once

#include <filesystem>
#include <optional>

#include "provider/host_tensor.hpp"

namespace graft::provider {

struct file_place_t {
    std::filesystem::path file;
    int64_t offset = 0;
};

/// The same elements as ONNX Runtime's `tensor`, in a mapping that goes when the result does. Its
/// own mapping stays resident, once read, until the whole model is compiled. None if the file
/// cannot be mapped.
std::optional<host_tensor_t> map_again(const host_tensor_t &tensor, const file_place_t &place);

} // namespace graft::provider
