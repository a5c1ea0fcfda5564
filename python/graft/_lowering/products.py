"""Linear layers and matrix products."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from graft._constants import ConstantInput
from graft._lowering.builder import Builder, Value
from graft._lowering.elementwise import scaled
from graft._lowering.movement import RESHAPES, before_reshapes
from graft._lowering.table import Work, lowers
from graft._nodes import FLOATS, Shape, aten, example, shape_of
from graft._recipes import Recipe
from graft._weights import BLOCK, Format, Layers, Matrix, Parts, Role, quantize


class Coded(NamedTuple):
    """Weights of [N, K] that the core reads from their codes."""

    values: Value
    """In f32."""
    input_factors: Value | None
    """[K]. The weights are the values times these."""

    def with_factors(self, b: Builder, rows: Value) -> Value:
        """Of a product's source, or of rows that were taken from the values."""
        factors = self.input_factors
        return rows if factors is None else b.op("Multiply", [rows, b.cast(factors, rows.dtype)])


def quantized(
    b: Builder, weights: Node, has_depth_first: bool, roles: Collection[Role] = Role
) -> Coded | None:
    """None unless they are a float matrix of the model's own, and have one of these roles."""
    kind, recipes, fake = b.context.options.weights, b.context.recipes, example(weights)
    if not (kind and weights in recipes and recipes[weights].weights):
        return None
    if fake.ndim != 2 or fake.dtype not in FLOATS or weights in b.context.quantized:
        return None
    matrix = Matrix.behind(weights, has_depth_first)
    rows, depth = matrix.shape
    role = Layers(recipes).role_of(matrix, b.node)
    if rows == 0 or depth < BLOCK or role not in roles:
        return None

    form = Format.of(kind, role, depth)
    stored = recipes[matrix.node]
    parts = Recipe.of(
        quantize, Recipe.of(torch.t, stored) if matrix.has_depth_first else stored, form
    )
    codes, scales, zero_points, input_factors = (
        Recipe.of(operator.getitem, parts, index) for index in range(len(Parts._fields))
    )
    shape, grid = (rows, depth), (rows, depth // form.group)
    inputs = [
        b.constant(ConstantInput(codes, True, has_nibbles=form.bits == 4), torch.uint8, shape),
        b.constant(ConstantInput(scales, True), torch.bfloat16, grid),
        b.constant(ConstantInput(zero_points, True), torch.uint8, grid),
    ]
    grouping = {"qtype": "per_group", "group_shape": [1, form.group]}
    values = b.op("DynamicDequantize", inputs, torch.float32, shape, **grouping)
    if not form.is_balanced:
        return Coded(values, None)
    return Coded(values, b.constant(ConstantInput(input_factors), torch.float32, (depth,)))


def product(
    b: Builder, x: Value, weights: Node, bias: Node | None, shape: Shape, is_transposed: bool
) -> Value:
    """`is_transposed` if the weights are [N, K]."""
    x = b.floats(x, b.dtype)
    if coded := quantized(b, weights, has_depth_first=not is_transposed):
        operands = [coded.with_factors(b, x), b.cast(coded.values, b.dtype)]
        is_transposed = True
    elif weights.target is aten.t.default and weights in b.context.recipes:
        # The weights as the model holds them, which is how a tied embedding reads them.
        operands = [x, b.weight(weights.all_input_nodes[0], b.dtype)]
        is_transposed = not is_transposed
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
