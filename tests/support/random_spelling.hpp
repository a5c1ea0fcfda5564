// Small graphs, spelled as loosely as real callers spell them: optional attributes left out,
// parameters of other ranks, both formats, odd axes, and strided and broadcast tensors. Not all of
// them are valid.
#pragma once

#include "graph/graph_file.hpp"

namespace graft::test {

enum class family_t : uint8_t { products, pools, per_channel, rows, quantization, views, binary };

/// An op of the family: alone, or after or before a product. For use inside a property only.
graph_file_t draw_spelling(family_t family);

} // namespace graft::test
