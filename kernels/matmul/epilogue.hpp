// The biases of some MatMuls and the elementwise ops after them, as a program on tiles.
#pragma once

#include "kernels/rows/program.hpp"

namespace graft {

struct product_epilogue_t {
    indices_t nodes;    ///< All that the kernel runs.
    indices_t products; ///< Each has a tile of its own.
    indices_t followers;
    bool is_transposed = false; ///< The rows of a tile are columns of the result.
};

refusal_t compile_epilogue(const context_t &context, const product_epilogue_t &epilogue,
                           row_program_t &program);

} // namespace graft
