"""Scaled dot-product attention, spelled as the core's pattern has it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from graft._lowering.builder import Builder, Value, broadcast_shapes, real
from graft._lowering.movement import before_reshapes
from graft._lowering.table import Work, lowers, need
from graft._nodes import aten, shape_of
from graft._recipes import evaluate


def probabilities(
    b: Builder, query: Value, key: Value, masks: Sequence[Value], is_causal: bool, scale: float
) -> Value:
    """A boolean mask is true for the keys that count, and any other is added to the scores."""
    shape = (*broadcast_shapes(query.shape[:-2], key.shape[:-2]), query.shape[-2], key.shape[-2])
    scores = b.op("MatMul", [query, key], torch.float32, shape, transpose_b=True)
    scores = b.op("Multiply", [scores, b.number(scale, torch.float32)])
    if is_causal:
        positions = [b.op("GenIndex", [scores], torch.int32, axis=axis) for axis in (-2, -1)]
        masks = [b.op("GreaterEqual", positions, torch.bool), *masks]
    for mask in masks:
        if mask.dtype == torch.bool:
            scores = b.op(
                "Select", [mask, scores, b.number(-math.inf, torch.float32)], torch.float32
            )
        else:
            scores = b.op("Add", [scores, b.floats(mask)])
    return b.op("SoftMax", [scores], query.dtype, axis=-1, mode="inf_as_zero")


def weigh(b: Builder, weights: Value, values: Value) -> Value:
    batches = broadcast_shapes(weights.shape[:-2], values.shape[:-2])
    return b.op("MatMul", [weights, values], None, (*batches, weights.shape[-2], values.shape[-1]))


def fixed_value(b: Builder, node: Node) -> torch.Tensor | None:
    """Of a node that depends on nothing at all."""
    recipe = b.context.recipes.get(node)
    if recipe is None or recipe.weights:
        return None
    with unset_fake_temporarily():
        return evaluate(recipe, {})  # type: ignore[no-any-return]


def is_all(b: Builder, node: Any, number: float) -> bool:
    value = fixed_value(b, node) if isinstance(node, Node) else None
    with unset_fake_temporarily():
        return value is not None and bool(value.eq(number).all())


def masks_of(b: Builder, mask: Node | None) -> list[Value]:
    """None if it masks nothing. Keys that a boolean mask hides are not even read."""
    if mask is None:
        return []
    if b.sees_through(mask, aten.where.self):
        condition, then, otherwise = mask.args
        # This is what PyTorch makes of a boolean mask.
        if is_all(b, then, 0) and is_all(b, otherwise, -math.inf):
            mask = condition  # type: ignore[assignment]
    assert isinstance(mask, Node)
    value = b.read(mask)
    return [] if is_all(b, mask, 1 if value.dtype == torch.bool else 0) else [value]


def without_repeats(b: Builder, heads: Node) -> Value:
    """Many models copy keys and values for each head that shares them, by expanding a new axis."""
    expanded = before_reshapes(b, heads)
    if b.sees_through(expanded, aten.expand.default) and len(shape_of(expanded)) == 5:
        source = expanded.all_input_nodes[0]
        batch, count, copies, *matrix = shape_of(expanded)
        is_repeated = shape_of(heads) == (batch, count * copies, *matrix)
        if is_repeated and shape_of(source) == (batch, count, 1, *matrix):
            return b.reshape(b.floats(source), (batch, count, *matrix))
    return b.floats(heads)


def in_groups(b: Builder, value: Value, groups: int) -> Value:
    """With the axis of its heads as two: the group, and the head within it."""
    if len(value.shape) < 3:
        return value
    *batch, heads, rows, cols = value.shape
    need(isinstance(heads, int), "its number of heads is open")
    outer = min(groups, heads)
    return b.reshape(value, (*batch, outer, heads // outer, rows, cols))


@lowers(aten.scaled_dot_product_attention.default, work=Work.PRODUCT)
def attention(
    b: Builder,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: Any,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Value:
    need(real(dropout) == 0, "it has dropout")
    q, k, v = b.floats(query), without_repeats(b, key), without_repeats(b, value)
    if k.shape[:-2] != v.shape[:-2] or len(q.shape) != 4:
        k, v = b.floats(key), b.floats(value)
    masks = masks_of(b, mask)
    need(scale is not None or isinstance(q.shape[-1], int), "its scale depends on an open size")
    factor = q.shape[-1] ** -0.5 if scale is None else real(scale)

    may_share = enable_gqa or k.shape != shape_of(key)
    if (
        may_share
        and min(len(q.shape), len(k.shape)) > 2
        and not q.shape[-3] == k.shape[-3] == v.shape[-3]
    ):
        groups = k.shape[-3]
        need(isinstance(groups, int) and v.shape[-3] == groups, "its heads are grouped unevenly")
        q, k, v, *masks = (in_groups(b, each, groups) for each in (q, k, v, *masks))
    return b.reshape(weigh(b, probabilities(b, q, k, masks, is_causal, factor), v), b.shape)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default, work=Work.PRODUCT)
def flash_attention(
    b: Builder,
    query: Node,
    key: Node,
    value: Node,
    dropout: Any,
    is_causal: bool,
    mask: Node | None,
    scale: Any,
) -> Value:
    return attention(b, query, key, value, mask, dropout, is_causal, scale, enable_gqa=True)
