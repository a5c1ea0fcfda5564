"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from graft._lowering.builder import Builder, Operand, Value, broadcast_shapes, real
from graft._lowering.table import lowers, need
from graft._nodes import FLOATS, aten, example, is_tensor

LARGEST_WHOLE_EXPONENT = 8
"""Up to this the core multiplies. It takes other powers lane by lane, and slower than PyTorch."""


def term(b: Builder, operand: Operand) -> Value:
    """An operand of arithmetic. The core computes in f32, so a float keeps the type that it has."""
    need(b.dtype != torch.bool, "it does arithmetic on booleans")
    if b.dtype not in FLOATS:
        return b.operand(operand, b.dtype)
    is_tensor_node = isinstance(operand, Node) and is_tensor(operand)
    if (is_tensor_node or isinstance(operand, Value)) and b.read(operand).dtype in FLOATS:  # type: ignore[arg-type]
        return b.read(operand)  # type: ignore[arg-type]
    return b.operand(operand, torch.float32)


def arithmetic(b: Builder, kind: str, *operands: Operand, **attributes: Any) -> Value:
    return b.op(kind, [term(b, each) for each in operands], b.dtype, **attributes)


def function_of(kind: str, **attributes: Any) -> Callable[..., Value]:
    def lower(b: Builder, x: Operand) -> Value:
        need(b.dtype in FLOATS, "it does not work on floats")
        return arithmetic(b, kind, x, **attributes)

    return lower


FUNCTIONS = {
    aten.abs.default: function_of("Abs"),
    aten.cos.default: function_of("Cos"),
    aten.erf.default: function_of("Erf"),
    aten.exp.default: function_of("Exp"),
    aten.hardsigmoid.default: function_of("HardSigmoid", alpha=1 / 6, beta=0.5),
    aten.hardswish.default: function_of("HardSwish"),
    aten.log.default: function_of("Log"),
    aten.mish.default: function_of("Mish"),
    aten.reciprocal.default: function_of("Reciprocal"),
    aten.relu.default: function_of("ReLU"),
    aten.relu6.default: function_of("Clamp", min=0.0, max=6.0),
    aten.round.default: function_of("Round"),
    aten.sigmoid.default: function_of("Sigmoid"),
    aten.sin.default: function_of("Sin"),
    aten.sqrt.default: function_of("Sqrt"),
    aten.square.default: function_of("Square"),
    aten.tanh.default: function_of("Tanh"),
}
for overload, function in FUNCTIONS.items():
    lowers(overload)(function)


@lowers(aten.rsqrt.default)
def rsqrt(b: Builder, x: Operand) -> Value:
    return arithmetic(b, "Reciprocal", b.op("Sqrt", [term(b, x)], torch.float32))


@lowers(aten.neg.default)
def negate(b: Builder, x: Node) -> Value:
    return arithmetic(b, "Multiply", x, -1)


@lowers(aten.silu.default)
def silu(b: Builder, x: Node) -> Value:
    value = b.floats(x)
    return b.op("Multiply", [value, b.op("Sigmoid", [value])])


@lowers(aten.gelu.default)
def gelu(b: Builder, x: Node | Value, approximate: str) -> Value:
    return b.op("GELU", [b.floats(x)], mode="gelu_tanh" if approximate == "tanh" else "gelu_erf")


@lowers(aten.leaky_relu.default)
def leaky_relu(b: Builder, x: Node, slope: Any) -> Value:
    return b.op("LeakyReLU", [b.floats(x)], alpha=real(slope))


@lowers(aten.elu.default)
def elu(b: Builder, x: Node, alpha: Any, scale: Any, input_scale: Any) -> Value:
    need(real(scale) == real(input_scale) == 1, "it is scaled")
    return b.op("Elu", [b.floats(x)], alpha=real(alpha))


@lowers(aten.softplus.default)
def softplus(b: Builder, x: Node, beta: Any, threshold: Any) -> Value:
    need(real(threshold) >= 20 and real(beta) != 0, "it turns linear before the curve does")
    return b.op("SoftPlus", [b.floats(x)], beta=real(beta))


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.clip.default, aten.hardtanh.default)
def clamp(b: Builder, x: Node, low: Any, high: Any = None) -> Value:
    bounds = (-math.inf if low is None else low, math.inf if high is None else high)
    are_numbers = all(isinstance(each, int | float) for each in bounds)
    if b.dtype in FLOATS and are_numbers and bounds[0] <= bounds[1]:
        return arithmetic(b, "Clamp", x, min=float(bounds[0]), max=float(bounds[1]))
    raised = term(b, x) if low is None else arithmetic(b, "Maximum", x, low)
    return raised if high is None else arithmetic(b, "Minimum", raised, high)


lowers(aten.clamp_min.default)(clamp)


@lowers(aten.clamp_max.default)
def clamp_max(b: Builder, x: Node, high: Any) -> Value:
    return clamp(b, x, None, high)


@lowers(aten.pow.Tensor_Scalar)
def power(b: Builder, x: Node, exponent: Any) -> Value:
    need(b.dtype in FLOATS, "it does not work on floats")
    if real(exponent) == 0.5:
        return arithmetic(b, "Sqrt", x)
    if exponent == -0.5:
        return rsqrt(b, x)
    is_cheap = 0 < abs(exponent) <= LARGEST_WHOLE_EXPONENT and float(exponent).is_integer()
    need(is_cheap, "PyTorch is faster at such a power")
    return arithmetic(b, "Pow", x, beta=float(exponent))


def scaled(b: Builder, operand: Operand, alpha: Any) -> Operand:
    return operand if alpha == 1 else arithmetic(b, "Multiply", operand, alpha)


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(b: Builder, x: Operand, y: Operand, alpha: Any) -> Value:
    return arithmetic(b, "Add", x, scaled(b, y, alpha))


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def subtract(b: Builder, x: Operand, y: Operand, alpha: Any) -> Value:
    return arithmetic(b, "Subtract", x, scaled(b, y, alpha))


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def subtract_from(b: Builder, x: Operand, y: Operand, alpha: Any) -> Value:
    return subtract(b, y, x, alpha)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def multiply(b: Builder, x: Operand, y: Operand) -> Value:
    return both(b, x, y) if b.dtype == torch.bool else arithmetic(b, "Multiply", x, y)


@lowers(aten.div.Tensor, aten.div.Scalar)
def divide(b: Builder, x: Operand, y: Operand) -> Value:
    return arithmetic(b, "Divide", x, y)


@lowers(aten.maximum.default, aten.max.other)
def maximum(b: Builder, x: Node, y: Node) -> Value:
    return arithmetic(b, "Maximum", x, y)


@lowers(aten.minimum.default, aten.min.other)
def minimum(b: Builder, x: Node, y: Node) -> Value:
    return arithmetic(b, "Minimum", x, y)


def comparison_of(kind: str) -> Callable[..., Value]:
    def compare(b: Builder, x: Node, y: Any) -> Value:
        other = example(y) if isinstance(y, Node) else y
        need(
            isinstance(other, torch.Tensor | torch.SymInt | int | float), "it takes no real number"
        )
        dtype = torch.result_type(example(x), 0 if isinstance(other, torch.SymInt) else other)
        need(dtype in (*FLOATS, torch.int32, torch.int64, torch.bool), f"it compares in {dtype}")
        dtype = torch.int32 if dtype == torch.bool else dtype
        return b.op(kind, [b.operand(x, dtype), b.operand(y, dtype)], torch.bool)

    return compare


COMPARISONS = {
    aten.eq: "Equal",
    aten.ge: "GreaterEqual",
    aten.gt: "Greater",
    aten.le: "LessEqual",
    aten.lt: "Less",
    aten.ne: "NotEqual",
}
for packet, comparison in COMPARISONS.items():
    lowers(packet.Tensor, packet.Scalar)(comparison_of(comparison))


def logical(b: Builder, kind: str, *operands: Operand) -> Value:
    need(b.dtype == torch.bool, "it works on the bits of integers")
    return b.op(kind, [b.operand(each, torch.bool) for each in operands])


@lowers(aten.logical_and.default, aten.bitwise_and.Tensor, aten.__and__.Tensor)
def both(b: Builder, x: Operand, y: Operand) -> Value:
    return logical(b, "LogicalAnd", x, y)


@lowers(aten.logical_or.default, aten.bitwise_or.Tensor, aten.__or__.Tensor)
def either(b: Builder, x: Node, y: Node) -> Value:
    return logical(b, "LogicalOr", x, y)


@lowers(aten.logical_not.default, aten.bitwise_not.default)
def opposite(b: Builder, x: Node) -> Value:
    return logical(b, "LogicalNot", x)


@lowers(aten.where.self, aten.where.Scalar, aten.where.ScalarSelf, aten.where.ScalarOther)
def where(b: Builder, condition: Node | Value, then: Operand, otherwise: Operand) -> Value:
    chosen, other = b.operand(then, b.dtype), b.operand(otherwise, b.dtype)
    # The core's Select takes its shape from the values.
    if broadcast_shapes(chosen.shape, other.shape) != b.shape:
        other = b.expand(other, b.shape)
    return b.op("Select", [b.operand(condition, torch.bool), chosen, other], b.dtype)


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(b: Builder, x: Node, mask: Node, value: Operand) -> Value:
    return where(b, mask, value, x)
