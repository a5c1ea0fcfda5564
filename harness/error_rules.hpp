// What each op does to errors. See error_bounds.hpp for the analysis as a whole.
#pragma once

#include "harness/reference.hpp"

namespace graft::harness {

/// How separate errors add up.
enum class error_model_t : uint8_t { worst_case, independent };

/// What a product needs to know of a value that is dequantized, and since then only moved or cast.
struct code_range_t {
    int64_t bits = 0; ///< Zero for any other value.
    array_t span;     ///< For each element, its scale times the range of the codes and zero point.
};

struct operand_t {
    const array_t &value;
    const array_t &error;
    const code_range_t &codes;
};

/// One op with its exact inputs and outputs.
struct op_instance_t {
    const op_t &op;
    std::vector<operand_t> inputs;
    const std::vector<array_t> &outputs;
    error_model_t model;
    dnnl_fpmath_mode_t fpmath;
    bool feeds_product; ///< Directly, or through views and casts.
    bool
        are_probabilities; ///< The op is a SoftMax, or has one before it with only views and casts.
};

/// Both parts broadcast to the output's shape.
struct output_error_t {
    array_t carried; ///< What the errors of the inputs may change.
    array_t own;     ///< What the op's own arithmetic may add.
};

/// One entry for each output at least. It includes the rounding to a 16-bit type.
std::vector<output_error_t> errors_of(const op_instance_t &instance);

code_range_t code_range_of(const op_instance_t &instance);

} // namespace graft::harness
