// Op kinds that shape inference, patterns and kernels treat alike.
#pragma once

#include "graph/op.hpp"

namespace graft::ops {

using enum kind_t;

inline constexpr kinds_t unary = {
    Abs, Clamp,      Elu,  Exp,   GELU,    HardSigmoid, HardSwish, LeakyReLU, Log, Mish,
    Pow, Reciprocal, ReLU, Round, Sigmoid, SoftPlus,    Sqrt,      Square,    Tanh};
inline constexpr kinds_t commutative = {Add, Multiply, Maximum, Minimum, SquaredDifference};
inline constexpr kinds_t binary = {commutative, Subtract, Divide, GreaterEqual};
/// Their other inputs run along the channel axis of the first.
inline constexpr kinds_t per_channel = {BiasAdd, PReLU, BatchNormInference};
inline constexpr kinds_t quantizers = {Quantize, DynamicQuantize};
inline constexpr kinds_t dequantizers = {Dequantize, DynamicDequantize};
/// Each element of the result depends on one element of each input at most.
inline constexpr kinds_t elementwise = {unary,    binary,   per_channel, Select,
                                        GenIndex, TypeCast, quantizers,  dequantizers};

inline constexpr kinds_t reductions = {ReduceL1,  ReduceL2,   ReduceMax, ReduceMean,
                                       ReduceMin, ReduceProd, ReduceSum};
inline constexpr kinds_t softmaxes = {SoftMax, LogSoftmax};
inline constexpr kinds_t norms = {LayerNorm, RMSNorm};
/// They read a whole row before they write.
inline constexpr kinds_t along_rows = {reductions, softmaxes, norms};

inline constexpr kinds_t products = {MatMul, Convolution};

inline constexpr kinds_t pools = {MaxPool, AvgPool};
/// They slide a window over the spatial axes.
inline constexpr kinds_t windows = {Convolution, pools};

/// They rearrange the elements of one tensor and compute nothing.
inline constexpr kinds_t views = {StaticReshape, StaticTranspose, Reorder};

} // namespace graft::ops
