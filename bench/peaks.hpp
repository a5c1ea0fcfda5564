// Multiply-adds on registers alone, with the best instructions that this CPU has.
#pragma once

namespace graft::simd {

/// Each keeps one core busy for some tens of milliseconds, and returns the number of operations.
double spin_f32_products();
/// Without VNNI, exact 8-bit products take the 16-bit multiply, since the 8-bit one saturates.
double spin_int8_products();
double spin_int4_products();

} // namespace graft::simd
