"""Ranges, embeddings and indexing by tensors. The core checks every index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from graft._lowering.builder import Builder, Value
from graft._lowering.elementwise import where
from graft._lowering.norms import reduce
from graft._lowering.products import quantized
from graft._lowering.table import Work, lowers, need
from graft._nodes import FLOATS, Dim, aten, is_static, maker_of, shape_of
from graft._weights import Role

BAG_REDUCTIONS = {0: "ReduceSum", 1: "ReduceMean"}
LONGEST_BAG = 16
"""The rows are gathered before they are added up, which PyTorch does in one pass."""


def positions(b: Builder, length: Dim) -> Value:
    """0, 1, ... in s64."""
    like = b.expand(b.number(0.0, torch.float32), (length,))
    return b.cast(b.op("GenIndex", [like], torch.int32, axis=0), torch.int64)


@lowers(aten.arange.start_step, work=Work.COPY)
def arange(b: Builder, start: Any, _end: Any, step: Any, *_: Any) -> Value:
    value = positions(b, b.shape[0])
    if b.size(step) != 1:
        value = b.op("Multiply", [value, b.number(step, torch.int64)])
    if b.size(start) != 0:
        value = b.op("Add", [value, b.number(start, torch.int64)])
    return value


@lowers(aten.arange.start, work=Work.COPY)
def arange_between(b: Builder, start: Any, end: Any, *_: Any) -> Value:
    return arange(b, start, end, 1)


@lowers(aten.arange.default, work=Work.COPY)
def arange_from_zero(b: Builder, end: Any, *_: Any) -> Value:
    return arange(b, 0, end, 1)


def triangle(b: Builder, x: Node, diagonal: Any, comparison: str) -> Value:
    rows, cols = b.shape[-2:]
    shifted = b.op("Add", [positions(b, rows), b.number(diagonal, torch.int64)])
    is_kept = b.op(comparison, [positions(b, cols), b.reshape(shifted, (rows, 1))], torch.bool)
    return where(b, is_kept, x, 0)


@lowers(aten.tril.default, work=Work.COPY)
def lower_triangle(b: Builder, x: Node, diagonal: Any) -> Value:
    return triangle(b, x, diagonal, "LessEqual")


@lowers(aten.triu.default, work=Work.COPY)
def upper_triangle(b: Builder, x: Node, diagonal: Any) -> Value:
    return triangle(b, x, diagonal, "GreaterEqual")


def take(b: Builder, source: Value, axis: int, indices: Value, mode: str) -> Value:
    """In mode "signed" a negative index counts from the end, and in "unsigned" it is an error."""
    need(indices.dtype in (torch.int32, torch.int64), "its index is a mask")
    need(source.shape, "its source has rank 0")
    axis %= len(source.shape)
    shape = (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
    return b.op("Gather", [source, indices], None, shape, axis=axis, mode=mode)


def take_jointly(
    b: Builder, source: Value, axis: int, indices: Sequence[Value], mode: str
) -> Value:
    """The indices are for consecutive axes from `axis` on, and broadcast together."""
    if len(indices) == 1:
        return take(b, source, axis, indices[0], mode)
    end = axis + len(indices)
    flat = None
    for length, index in zip(source.shape[axis:end], indices, strict=True):
        # Looking an index up among the positions checks it, and makes it count from the start.
        position = take(b, positions(b, length), 0, index, mode)
        if flat is not None:
            position = b.op(
                "Add", [b.op("Multiply", [flat, b.number(length, torch.int64)]), position]
            )
        flat = position
    assert flat is not None
    joined = (*source.shape[:axis], math.prod(source.shape[axis:end]), *source.shape[end:])
    return take(b, b.reshape(source, joined), axis, flat, mode)


@lowers(aten.embedding.default, work=Work.COPY)
def embedding(b: Builder, table: Node, indices: Node, *_: Any) -> Value:
    """A table that is quantized has the very codes that a head with these weights has."""
    coded = quantized(b, table, has_depth_first=False, roles=[Role.TABLE])
    if coded:
        return coded.with_factors(b, take(b, coded.values, 0, b.read(indices), "unsigned"))
    is_packed = b.context.options.release_weights and b.dtype in FLOATS
    values = b.weight(table, b.dtype) if is_packed else b.read(table)
    return take(b, values, 0, b.read(indices), "unsigned")


@lowers(
    aten._embedding_bag.default,
    aten._embedding_bag_forward_only.default,
    aten.embedding_bag.padding_idx,
)
def embedding_bag(b: Builder, table: Node, indices: Node, offsets: Node, *options: Any) -> Value:
    """For bags of one size, as those are that come as the rows of a matrix."""
    _scales_gradient, mode, _is_sparse, factors, has_last_offset, padding_index = options
    need(offsets.target is aten.arange.start_step, "its bags may differ in size")
    start, _end, size = map(b.size, offsets.args[:3])
    bags = b.shape[0]
    is_even = start == 0 and shape_of(indices) == (bags * size,) and not has_last_offset
    need(is_even, "its bags may differ in size")
    need(is_static([size]) and size <= LONGEST_BAG, "its bags are long")
    # To the public op, -1 is the last row.
    no_padding = None if maker_of(b.node).target is aten.embedding_bag.padding_idx else -1
    is_plain = mode in BAG_REDUCTIONS and factors is None and padding_index == no_padding
    need(is_plain, "it is no plain sum or mean")
    rows = take(b, b.floats(table), 0, b.reshape(b.read(indices), (bags, size)), "unsigned")
    return reduce(b, BAG_REDUCTIONS[mode], rows, [1], keeps_axes=False)


@lowers(aten.index_select.default, work=Work.COPY)
def index_select(b: Builder, x: Node, axis: int, indices: Node) -> Value:
    listed = b.reshape(b.read(indices), shape_of(indices) or (1,))
    return take(b, b.read(x), axis, listed, "unsigned")


@lowers(aten.gather.default, work=Work.COPY)
def gather(b: Builder, x: Node, axis: int, indices: Node, _sparse_grad: bool) -> Value:
    rank = len(b.shape)
    need(rank > 0 and len(shape_of(x)) == rank, "a side has rank 0")
    by_axis = [
        b.reshape(positions(b, length), (length, *[1] * (rank - 1 - each)))
        for each, length in enumerate(b.shape)
    ]
    by_axis[axis] = b.read(indices)
    return take_jointly(b, b.read(x), 0, by_axis, "unsigned")


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor, work=Work.COPY)
def index(b: Builder, x: Node, indices: Sequence[Node | None]) -> Value:
    source = b.read(x)
    axes = [axis for axis, each in enumerate(indices) if each is not None]
    values = [b.read(each) for each in indices if each is not None]
    if axes == list(range(axes[0], axes[-1] + 1)):
        return take_jointly(b, source, axes[0], values, "signed")
    # As in NumPy, indices that are apart put their axes first.
    others = [axis for axis in range(len(source.shape)) if axis not in axes]
    return take_jointly(b, b.transpose(source, axes + others), 0, values, "signed")
