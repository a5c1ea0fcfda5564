"""Linear layers and matrix products."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node

from graft._constants import ConstantInput
from graft._lowering.builder import Builder, Value
from graft._lowering.elementwise import scaled
from graft._lowering.movement import RESHAPES, before_reshapes
from graft._lowering.table import Work, lowers
from graft._nodes import Shape, aten, example, shape_of
from graft._recipes import Recipe
from graft._weights import group_size, quantize


def quantized(b: Builder, weights: Recipe, shape: Shape, dtype: torch.dtype) -> Value:
    """Weights of [N, K], as the core reads them from their codes."""
    rows, depth = shape
    group = group_size(depth)
    kind = b.context.options.weights
    parts = Recipe.of(quantize, weights, kind)

    def part(index: int, part_dtype: torch.dtype, cols: int, has_nibbles: bool = False) -> Value:
        recipe = Recipe.of(operator.getitem, parts, index)
        return b.constant(ConstantInput(recipe, True, has_nibbles), part_dtype, (rows, cols))

    codes = part(0, torch.uint8, depth, has_nibbles=kind == "int4")
    scales = part(1, torch.float32, depth // group)
    zero_points = part(2, torch.uint8, depth // group)
    grouping = {"qtype": "per_group", "group_shape": [1, group]}
    values = b.op(
        "DynamicDequantize", [codes, scales, zero_points], torch.float32, shape, **grouping
    )
    return b.cast(values, dtype)


def may_quantize(b: Builder, weights: Node, depth_axis: int) -> bool:
    """Those of a linear layer are a model's own, and have K as their contiguous axis."""
    recipe = b.context.recipes.get(weights)
    fake = example(weights)
    return bool(
        b.context.options.weights
        and recipe is not None
        and recipe.weights
        and fake.ndim == 2
        and fake.stride(depth_axis) == 1
        and group_size(int(fake.shape[depth_axis]))
    )


def product(
    b: Builder, x: Value, weights: Node, bias: Node | None, shape: Shape, is_transposed: bool
) -> Value:
    """`is_transposed` if the weights are [N, K]."""
    x = b.floats(x, b.dtype)
    if may_quantize(b, weights, depth_axis=-1 if is_transposed else 0):
        recipe, weights_shape = b.context.recipes[weights], shape_of(weights)
        if not is_transposed:
            recipe, weights_shape = Recipe.of(torch.t, recipe), weights_shape[::-1]
        operands = [x, quantized(b, recipe, weights_shape, b.dtype)]
        is_transposed = True
    else:
        operands = [x, b.weight(weights, b.dtype)]
    if bias is not None:
        operands.append(b.floats(bias, b.dtype))
    return b.op("MatMul", operands, None, shape, transpose_b=is_transposed)


def shape_for_readers(b: Builder, kept_axes: int) -> Shape:
    """PyTorch flattens the batch axes of a product, and then brings them back.

    A product that keeps them has no reshape between it and its epilogue.
    """
    shapes = {shape_of(user) if user.target in RESHAPES else b.shape for user in b.node.users}
    shape = shapes.pop() if len(shapes) == 1 else b.shape
    is_batched = len(shape) > kept_axes and shape[-kept_axes:] == b.shape[-kept_axes:]
    return shape if is_batched else b.shape


@lowers(aten.linear.default, work=Work.PRODUCT)
def linear(b: Builder, x: Node | Value, weights: Node, bias: Node | None) -> Value:
    value = b.read(x)
    shape = (*value.shape[:-1], *shape_of(weights)[:-1])
    return product(b, value, weights, bias, shape, is_transposed=True)


@lowers(aten.matmul.default, aten.mv.default, work=Work.PRODUCT)
def matmul(b: Builder, x: Node, weights: Node) -> Value:
    return product(b, b.read(x), weights, None, b.shape, is_transposed=False)


@lowers(aten.mm.default, work=Work.PRODUCT)
def mm(b: Builder, x: Node, weights: Node, bias: Node | None = None) -> Value:
    shape = shape_for_readers(b, kept_axes=1)
    rows = b.reshape(b.read(x), (*shape[:-1], shape_of(x)[-1]))
    return b.reshape(product(b, rows, weights, bias, shape, is_transposed=False), b.shape)


@lowers(aten.bmm.default, work=Work.PRODUCT)
def bmm(b: Builder, x: Node, y: Node) -> Value:
    shape = shape_for_readers(b, kept_axes=2)
    left = b.reshape(b.floats(x), (*shape[:-2], *shape_of(x)[1:]))
    # For a source that is not contiguous, a linear layer repeats its weights for each matrix.
    repeated = before_reshapes(b, y)
    if b.sees_through(repeated, aten.expand.default):
        weights = repeated.all_input_nodes[0]
        if shape_of(weights) == shape_of(repeated)[-2:] == shape_of(y)[1:]:
            return b.reshape(product(b, left, weights, None, shape, is_transposed=False), b.shape)
    right = b.reshape(b.weight(y, b.dtype), (*shape[:-2], *shape_of(y)[1:]))
    return b.reshape(b.op("MatMul", [left, right], None, shape), b.shape)


def plus_addend(b: Builder, value: Value, addend: Node, beta: Any, alpha: Any) -> Value:
    """With a beta of zero, not even a NaN in the addend counts."""
    result = b.operand(scaled(b, value, alpha), b.dtype)
    return (
        result if beta == 0 else b.op("Add", [result, b.operand(scaled(b, addend, beta), b.dtype)])
    )


@lowers(aten.addmm.default, work=Work.PRODUCT)
def addmm(b: Builder, addend: Node, x: Node, weights: Node, beta: Any, alpha: Any) -> Value:
    if beta == alpha == 1 and len(shape_of(addend)) == 1:
        return mm(b, x, weights, bias=addend)
    return plus_addend(b, mm(b, x, weights), addend, beta, alpha)


@lowers(aten.baddbmm.default, work=Work.PRODUCT)
def baddbmm(b: Builder, addend: Node, x: Node, y: Node, beta: Any, alpha: Any) -> Value:
    return plus_addend(b, bmm(b, x, y), addend, beta, alpha)
