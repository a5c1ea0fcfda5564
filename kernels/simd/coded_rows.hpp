// A few rows of f32 times codes that have parameters for each k, as the values of attention have
// for each token. The codes are read where they lie, and the parameters are folded into A.
#pragma once

#include "kernels/simd/convert.hpp"
#include "kernels/simd/product.hpp"

namespace graft::simd {

/// The codes take the place of the product's B. Their rows are contiguous, begin on a byte, and are
/// whole panels, as are their groups. The parameters of neighbouring rows are neighbours.
using coded_rows_t = void (*)(const transfer_t &codes, const grouped_t &, const product_t &);

coded_rows_t coded_rows_for(dnnl_data_type_t type);

} // namespace graft::simd
