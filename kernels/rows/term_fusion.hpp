// Pairs of terms that one instruction computes.
#pragma once

#include "kernels/rows/program_builder.hpp"

namespace graft {

/// A product that only a sum or a mean needs is not worth a pass of its own, and nor is the sum
/// before a ReLU or the Sigmoid of a Swish. `stored` lists the terms that leave the program.
/// `on_tiles` if it is an epilogue.
void fuse_terms(program_builder_t::terms_t &terms, const indices_t &stored, bool on_tiles);

} // namespace graft
