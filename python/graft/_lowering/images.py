"""Convolution, pooling and interpolation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from graft._faithful import interpolate
from graft._lowering.builder import Builder, Value
from graft._lowering.movement import pads_by_axis
from graft._lowering.norms import reduce
from graft._lowering.table import Work, lowers, need
from graft._nodes import Dim, aten, dim_of, is_static, shape_of


def per_axis(b: Builder, values: Sequence[Any]) -> list[Dim]:
    """One value stands for all the spatial axes."""
    axes = len(b.shape) - 2
    return [b.size(each) for each in list(values) * (axes // len(values))]


def need_batch(b: Builder, axes: int) -> None:
    need(len(b.shape) == axes + 2, "its input has no batch axis")


def without_zero_padding(b: Builder, x: Node) -> tuple[Node, list[Dim], list[Dim]]:
    """The image inside a padding of zeros, with the pads before and after each spatial axis."""
    rank = len(b.shape)
    if b.sees_through(x, aten.constant_pad_nd.default, aten.pad.default):
        image, pads, *rest = x.args
        is_zeros = not x.kwargs and all(each in (0, None, "constant") for each in rest)
        if is_zeros and len(pads) <= 2 * (rank - 2) and is_static(pads) and min(pads) >= 0:  # type: ignore[arg-type,type-var,operator]
            return image, *pads_by_axis(b, pads, rank - 2)  # type: ignore[arg-type,return-value]
    return x, [0] * (rank - 2), [0] * (rank - 2)


@lowers(aten.convolution.default, work=Work.PRODUCT)
def convolution(
    b: Builder,
    x: Node,
    weights: Node,
    bias: Node | None,
    strides: Sequence[Any],
    padding: Sequence[Any],
    dilations: Sequence[Any],
    is_transposed: bool,
    output_padding: Sequence[Any],
    groups: Any,
) -> Value:
    need_batch(b, len(shape_of(weights)) - 2)
    need(len(b.shape) <= 5, "it has more than three spatial axes")
    pads = per_axis(b, padding)
    attributes: dict[str, Any] = {
        "strides": per_axis(b, strides),
        "dilations": per_axis(b, dilations),
        "groups": groups,
        "data_format": "NCX",
        "pads_begin": pads,
        "pads_end": pads,
    }
    if is_transposed:
        attributes.update(weights_format="IOX", output_padding=per_axis(b, output_padding))
    else:
        x, before, after = without_zero_padding(b, x)
        attributes.update(
            weights_format="OIX",
            pads_begin=[own + more for own, more in zip(pads, before, strict=True)],
            pads_end=[own + more for own, more in zip(pads, after, strict=True)],
        )
    operands = [b.floats(x, b.dtype), b.weight(weights, b.dtype)]
    if bias is not None:
        operands.append(b.floats(bias, b.dtype))
    kind = "ConvTranspose" if is_transposed else "Convolution"
    return b.op(kind, operands, None, b.shape, **attributes)


@lowers(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default, work=Work.PRODUCT)
def plain_convolution(b: Builder, *arguments: Any) -> Value:
    *first, groups = arguments
    return convolution(b, *first, False, [0], groups)  # type: ignore[call-arg]


@lowers(aten.conv1d.padding, aten.conv2d.padding, aten.conv3d.padding, work=Work.PRODUCT)
def convolution_with_named_padding(b: Builder, *arguments: Any) -> Value:
    x, weights, bias, strides, name, dilations, groups = arguments
    need_batch(b, len(shape_of(weights)) - 2)
    windows = zip(shape_of(weights)[2:], per_axis(b, dilations), strict=True)
    totals = [(taps - 1) * dilation if name == "same" else 0 for taps, dilation in windows]
    need(all(total % 2 == 0 for total in totals), "its padding is uneven")
    padding = [total // 2 for total in totals]
    return convolution(b, x, weights, bias, strides, padding, dilations, False, [0], groups)


@lowers(
    aten.conv_transpose1d.default,
    aten.conv_transpose2d.input,
    aten.conv_transpose3d.input,
    work=Work.PRODUCT,
)
def transposed_convolution(b: Builder, *arguments: Any) -> Value:
    x, weights, bias, strides, padding, output_padding, groups, dilations = arguments
    return convolution(
        b, x, weights, bias, strides, padding, dilations, True, output_padding, groups
    )


def pool_window(
    b: Builder, x: Node, kernel: Any, strides: Any, padding: Any, dilations: Any, rounds_up: bool
) -> dict[str, Any]:
    window = {
        "kernel": per_axis(b, kernel),
        "strides": per_axis(b, strides or kernel),
        "dilations": per_axis(b, dilations),
        "pads_begin": per_axis(b, padding),
        "pads_end": per_axis(b, padding),
    }
    if rounds_up:
        # The last window may hang over the end, as far as PyTorch's own size of the result says.
        for axis, (inputs, outputs) in enumerate(zip(shape_of(x)[2:], b.shape[2:], strict=True)):
            taps, stride, dilation, before, after = (each[axis] for each in window.values())
            if outputs == 1 and before == 0 and dilation == 1:
                window["kernel"][axis] = dim_of(sympy.Min(taps, inputs))
                continue
            reach = (outputs - 1) * stride + (taps - 1) * dilation + 1
            window["pads_end"][axis] = dim_of(sympy.Max(reach - before - inputs, after))
    return window


def max_pool_of(axes: int) -> Callable[..., Value]:
    def max_pool(b: Builder, x: Node, *arguments: Any) -> Value:
        need_batch(b, axes)
        window = pool_window(b, x, *arguments)
        # Its maximum is -inf in PyTorch, and the lowest float in the core.
        may_miss = zip(window["dilations"], window["pads_begin"], strict=True)
        need(all(step == 1 or pad == 0 for step, pad in may_miss), "a window may be all padding")
        return b.op("MaxPool", [b.floats(x)], None, b.shape, data_format="NCX", **window)

    return max_pool


def average_pool_of(axes: int) -> Callable[..., Value]:
    def average_pool(b: Builder, x: Node, *arguments: Any) -> Value:
        kernel, strides, padding, rounds_up, counts_padding, *divisor = arguments
        need_batch(b, axes)
        need(not any(divisor), "it has a divisor of its own")
        window = pool_window(b, x, kernel, strides, padding, [1], rounds_up)
        counts = counts_padding and any(pad != 0 for pad in window["pads_begin"])
        is_even = window["pads_begin"] == window["pads_end"]
        need(is_even or not counts, "it counts only a part of its padding")
        attributes = {"exclude_pad": not counts, "data_format": "NCX", **window}
        return b.op("AvgPool", [b.floats(x)], None, b.shape, **attributes)

    return average_pool


def adaptive_pool_of(axes: int) -> Callable[..., Value]:
    def adaptive_pool(b: Builder, x: Node, _size: Any) -> Value:
        inputs, outputs = shape_of(x)[-axes:], b.shape[-axes:]
        if all(dim == 1 for dim in outputs):
            return reduce(b, "ReduceMean", b.floats(x), range(-axes, 0), keeps_axes=True)
        pairs = list(zip(inputs, outputs, strict=True))
        is_even = is_static((*inputs, *outputs)) and all(size % parts == 0 for size, parts in pairs)
        need(is_even, "its windows differ in size")
        kernel = [size // parts for size, parts in pairs]
        return average_pool_of(axes)(b, x, kernel, kernel, [0], False, False)

    return adaptive_pool


lowers(aten.max_pool1d.default)(max_pool_of(1))
lowers(aten.max_pool2d.default, aten.max_pool2d_with_indices.default)(max_pool_of(2))
lowers(aten.max_pool3d.default, aten.max_pool3d_with_indices.default)(max_pool_of(3))
lowers(aten.avg_pool1d.default)(average_pool_of(1))
lowers(aten.avg_pool2d.default)(average_pool_of(2))
lowers(aten.avg_pool3d.default)(average_pool_of(3))
lowers(aten.adaptive_avg_pool1d.default)(adaptive_pool_of(1))
lowers(aten.adaptive_avg_pool2d.default, aten._adaptive_avg_pool2d.default)(adaptive_pool_of(2))
lowers(aten.adaptive_avg_pool3d.default, aten._adaptive_avg_pool3d.default)(adaptive_pool_of(3))


def picks_exactly(mode: str, inputs: Dim, outputs: Dim, scale: float | None) -> bool:
    """PyTorch finds the nearest element in f32, which may break a tie the other way."""
    if not is_static((inputs, outputs)):
        ratio = sympy.sympify(outputs) / inputs
        return bool(ratio.is_Integer and math.log2(ratio).is_integer())
    with unset_fake_temporarily():
        ramp = torch.arange(inputs, dtype=torch.float32, device="cpu").view(1, 1, -1)
        size, scales = ([outputs], None) if scale is None else (None, [scale])
        picked = interpolate(ramp, size, scales, mode, None).flatten().tolist()
    halves = 1 if mode == "nearest-exact" else 0
    return bool(picked == [(2 * at + halves) * inputs // (2 * outputs) for at in range(outputs)])


@lowers(torch.ops.graft.interpolate.default, work=Work.COPY)
def interpolation(
    b: Builder, x: Node, _size: Any, scales: Sequence[float] | None, mode: str, aligns_corners: Any
) -> Value:
    is_nearest = mode.startswith("nearest")
    for axis, (inputs, outputs) in enumerate(zip(shape_of(x)[2:], b.shape[2:], strict=True)):
        scale = scales[axis] if scales else None
        if is_nearest:
            need(picks_exactly(mode, inputs, outputs, scale), "PyTorch may round its positions")
        elif scale is not None and not aligns_corners:
            is_ratio = scale.is_integer() or (
                is_static((inputs, outputs)) and outputs == inputs * scale
            )
            need(is_ratio, "its scale is not the ratio of its sizes")
    origin = "asymmetric" if mode == "nearest" else "half_pixel"
    attributes = {
        "mode": "nearest" if is_nearest else mode,
        "coordinate_transformation_mode": "align_corners" if aligns_corners else origin,
        "sizes": b.shape[2:],
        "data_format": "NCX",
    }
    return b.op("Interpolate", [b.floats(x)], None, b.shape, **attributes)


def nearest_of(mode: str) -> Callable[..., Value]:
    return lambda b, x, size, scales: interpolation(b, x, size, scales, mode, None)


lowers(
    aten.upsample_nearest1d.vec,
    aten.upsample_nearest2d.vec,
    aten.upsample_nearest3d.vec,
    work=Work.COPY,
)(nearest_of("nearest"))


@lowers(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)
def linear_interpolation(
    b: Builder, x: Node, size: Any, aligns_corners: bool, scales: Any
) -> Value:
    return interpolation(b, x, size, scales, "linear", aligns_corners)
