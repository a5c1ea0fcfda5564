"""Norms, softmaxes and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from graft._constants import ConstantInput
from graft._lowering.builder import Builder, Value, real
from graft._lowering.table import lowers, need
from graft._nodes import FLOATS, aten, shape_of
from graft._recipes import Recipe


def as_vector(b: Builder, parameter: Node) -> Value:
    return b.reshape(b.floats(parameter), [math.prod(shape_of(parameter))])


def with_affine(
    b: Builder, kind: str, x: Value, gain: Node | None, bias: Node | None, **attributes: Any
) -> Value:
    """A norm of the core takes a bias only together with a gain."""
    parameters = [] if gain is None else [as_vector(b, gain)]
    if bias is not None:
        shift = as_vector(b, bias)
        parameters = [*(parameters or [b.expand(b.number(1.0, torch.float32), shift.shape)]), shift]
    return b.op(kind, [x, *parameters], None, x.shape, **attributes)


def along_last_axes(b: Builder, x: Node | Value, count: int) -> Value:
    value = b.floats(x)
    return b.reshape(value, (*value.shape[:-count], math.prod(value.shape[-count:])))


@lowers(aten.layer_norm.default, aten.native_layer_norm.default)
def layer_norm(
    b: Builder,
    x: Node | Value,
    axes: Sequence[Any],
    gain: Node | None,
    bias: Node | None,
    epsilon: Any,
    *_: Any,
) -> Value:
    rows = along_last_axes(b, x, len(axes))
    attributes = {"epsilon": real(epsilon), "keep_stats": False, "use_affine": bool(gain or bias)}
    return b.reshape(with_affine(b, "LayerNorm", rows, gain, bias, **attributes), b.shape)


@lowers(aten.rms_norm.default, aten._fused_rms_norm.default)
def rms_norm(b: Builder, x: Node, axes: Sequence[Any], gain: Node | None, epsilon: Any) -> Value:
    rows = along_last_axes(b, x, len(axes))
    offset = torch.finfo(torch.float32).eps if epsilon is None else real(epsilon)
    return b.reshape(with_affine(b, "RMSNorm", rows, gain, None, epsilon=offset), b.shape)


@lowers(aten.group_norm.default)
def group_norm(
    b: Builder, x: Node, groups: Any, gain: Node | None, bias: Node | None, epsilon: Any, *_: Any
) -> Value:
    attributes = {
        "groups": groups,
        "epsilon": real(epsilon),
        "keep_stats": False,
        "use_affine": bool(gain or bias),
        "data_format": "NCX",
    }
    return with_affine(b, "GroupNorm", b.floats(x), gain, bias, **attributes)


@lowers(aten.native_group_norm.default)
def native_group_norm(
    b: Builder, x: Node, gain: Node | None, bias: Node | None, *rest: Any
) -> Value:
    _images, _channels, _pixels, groups, epsilon = rest
    return group_norm(b, x, groups, gain, bias, epsilon)


@lowers(aten._native_batch_norm_legit.no_stats)
def instance_norm(b: Builder, x: Node, gain: Node | None, bias: Node | None, *rest: Any) -> Value:
    """PyTorch makes it a batch norm of one image that has the channels of all."""
    is_training, _momentum, epsilon = rest
    need(is_training and b.shape[0] == 1, "it takes statistics over a batch")
    return group_norm(b, x, b.shape[1], gain, bias, epsilon)


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    b: Builder,
    x: Node,
    gain: Node | None,
    bias: Node | None,
    mean: Node,
    variance: Node,
    _momentum: Any,
    epsilon: Any,
) -> Value:
    def parameter(node: Node | None, otherwise: float = 0) -> Value:
        if node is not None:
            return b.weight(node, torch.float32)
        need(isinstance(b.shape[1], int), "its number of channels is open")
        recipe = Recipe.of(torch.full, [b.shape[1]], otherwise, dtype=torch.float32)
        return b.constant(ConstantInput(recipe, is_packed=True), torch.float32, b.shape[1:2])

    operands = [
        b.floats(x),
        parameter(gain, 1),
        parameter(bias),
        parameter(mean),
        parameter(variance),
    ]
    return b.op(
        "BatchNormInference", operands, None, b.shape, epsilon=real(epsilon), data_format="NCX"
    )


@lowers(aten.batch_norm.default)
def any_batch_norm(b: Builder, x: Node, *arguments: Any) -> Value:
    gain, bias, mean, variance, is_training, momentum, epsilon, _cudnn = arguments
    need(not is_training, "it takes statistics over a batch")
    return batch_norm(b, x, gain, bias, mean, variance, momentum, epsilon)


def from_end(axis: int, rank: int) -> int:
    need(rank > 0, "it has rank 0")
    return axis % rank - rank


def softmax_of(kind: str, **attributes: Any) -> Callable[..., Value]:
    def softmax(b: Builder, x: Node, axis: int, _dtype: Any) -> Value:
        return b.op(kind, [b.floats(x, b.dtype)], axis=from_end(axis, len(b.shape)), **attributes)

    return softmax


lowers(aten._softmax.default, aten.softmax.int)(softmax_of("SoftMax"))
lowers(aten._safe_softmax.default)(softmax_of("SoftMax", mode="inf_as_zero"))
lowers(aten._log_softmax.default, aten.log_softmax.int)(softmax_of("LogSoftmax"))


def reduce(b: Builder, kind: str, x: Value, axes: Sequence[int] | None, keeps_axes: bool) -> Value:
    """No axes stand for all."""
    rank = len(x.shape)
    need(rank > 0 and b.dtype in FLOATS, "it does not reduce an axis of floats")
    reduced = sorted(from_end(axis, rank) for axis in axes or range(rank))
    shape = tuple(
        1 if axis - rank in reduced else dim
        for axis, dim in enumerate(x.shape)
        if keeps_axes or axis - rank not in reduced
    )
    return b.op(kind, [x], None, shape, axes=reduced, keep_dims=keeps_axes)


def reduction_along(kind: str) -> Callable[..., Value]:
    def lower(b: Builder, x: Node, axes: Any, keeps_axes: bool, *_: Any) -> Value:
        return reduce(b, kind, b.operand(x, b.dtype), axes, keeps_axes)

    return lower


def reduction_of_all(kind: str) -> Callable[..., Value]:
    return lambda b, x, *_: reduce(b, kind, b.operand(x, b.dtype), None, keeps_axes=False)


REDUCTIONS = {
    "ReduceMax": (aten.amax.default, aten.max.default),
    "ReduceMean": (aten.mean.dim, aten.mean.default),
    "ReduceMin": (aten.amin.default, aten.min.default),
    "ReduceSum": (aten.sum.dim_IntList, aten.sum.default),
}
for reduction, (along_axes, of_all) in REDUCTIONS.items():
    lowers(along_axes)(reduction_along(reduction))
    lowers(of_all)(reduction_of_all(reduction))


@lowers(aten.linalg_vector_norm.default)
def vector_norm(b: Builder, x: Node, order: Any, axes: Any, keeps_axes: bool, _dtype: Any) -> Value:
    need(real(order) in (1, 2), "it is neither the 1-norm nor the 2-norm")
    return reduce(b, f"ReduceL{int(order)}", b.floats(x, b.dtype), axes, keeps_axes)


@lowers(aten.var.correction)
def variance(b: Builder, x: Node, axes: Any, correction: Any, keeps_axes: bool) -> Value:
    values = b.floats(x, torch.float32)
    mean = reduce(b, "ReduceMean", values, axes, keeps_axes=True)
    squares = reduce(b, "ReduceSum", b.op("SquaredDifference", [values, mean]), axes, keeps_axes)
    count = math.prod(values.shape[axis] for axis in axes or range(len(values.shape)))
    need(correction in (None, 0, 1) and count != 1, "its correction is unusual")
    return b.op("Divide", [squares, b.number(count - (0 if correction == 0 else 1), torch.float32)])
