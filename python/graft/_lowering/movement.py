"""Views, casts, and the ops that only copy or fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.functions import PythonMod

from graft._lowering.builder import Builder, Value, real
from graft._lowering.table import Work, lowers, need
from graft._nodes import FLOATS, Dim, aten, dim_of, dims_of, example, maker_of, shape_of

RESHAPES = (
    aten._unsafe_view.default,
    aten.flatten.using_ints,
    aten.reshape.default,
    aten.reshape_as.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unflatten.int,
    aten.unsqueeze.default,
    aten.view.default,
    aten.view_as.default,
)
COPIES = (aten.alias.default, aten.clone.default, aten.contiguous.default, aten.detach.default)
CASTS = (
    aten._to_copy.default,
    aten.to.device,
    aten.to.dtype,
    aten.to.dtype_layout,
    aten.type_as.default,
    torch.ops.prims.convert_element_type.default,
)


def before_reshapes(b: Builder, node: Node) -> Node:
    """The earliest node that has the same elements in the same row-major order."""
    while b.sees_through(node, *RESHAPES, *COPIES):
        node = node.all_input_nodes[0]
    return node


def wrapped(index: Dim, length: Dim) -> Dim:
    """A position that may count from the end."""
    return dim_of(PythonMod(index, length))


@lowers(*RESHAPES, work=Work.COPY)
def reshape(b: Builder, x: Node, *_: Any) -> Value:
    return b.reshape(b.read(x), b.shape)


@lowers(*COPIES, *CASTS, work=Work.COPY)
def identity(b: Builder, x: Node, *_: Any) -> Value:
    """Inside a region the layout is the core's affair, and every result is cast to its own type."""
    return b.read(x)


@lowers(aten.as_strided.default, work=Work.COPY)
def restride(b: Builder, x: Node, _size: Any, strides: Any, offset: Any) -> Value:
    """PyTorch's global pooling uses it to change the strides of axes of length one."""
    need(b.shape == shape_of(x) and offset is None, "it reads memory by its strides")
    axes = zip(b.shape, dims_of(strides), dims_of(example(x).stride()), strict=True)
    need(all(dim == 1 or new == old for dim, new, old in axes), "it reads memory by its strides")
    return b.read(x)


@lowers(aten.permute.default, work=Work.COPY)
def permute(b: Builder, x: Node, order: Sequence[int]) -> Value:
    return b.transpose(b.read(x), [axis % len(order) for axis in order])


@lowers(aten.t.default, aten.transpose.int, work=Work.COPY)
def transpose(b: Builder, x: Node, first: int = 0, second: int = -1) -> Value:
    order = list(range(len(b.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return b.transpose(b.read(x), order)


@lowers(aten.expand.default, aten.expand_as.default, work=Work.COPY)
def expand(b: Builder, x: Node, *_: Any) -> Value:
    return b.expand(b.read(x), b.shape)


@lowers(aten.repeat.default, work=Work.COPY)
def repeat(b: Builder, x: Node, counts: Sequence[Any]) -> Value:
    shape = (1,) * (len(counts) - len(shape_of(x))) + shape_of(x)
    # Each axis gets another before it, along which it is repeated.
    pairs = [
        pair
        for count, dim in zip(counts, shape, strict=True)
        for pair in ((1, b.size(count)), (dim, dim))
    ]
    needed = [pair for pair in pairs if pair != (1, 1)]
    need(len(needed) <= 12, "it repeats along too many axes")
    spaced = b.reshape(b.read(x), [before for before, _ in needed])
    return b.reshape(b.expand(spaced, tuple(after for _, after in needed)), b.shape)


@lowers(aten.slice.Tensor, work=Work.COPY)
def slice_along(b: Builder, x: Node, axis: int, start: Any, end: Any, step: Any) -> Value:
    if b.shape == shape_of(x):
        return b.read(x)
    bounds = {
        "starts": [0 if start is None else start],
        "ends": [torch.iinfo(torch.int64).max if end is None else end],
        "strides": [step],
    }
    return b.op("Slice", [b.read(x)], None, b.shape, axes=[axis], **bounds)


@lowers(aten.select.int, work=Work.COPY)
def select(b: Builder, x: Node, axis: int, index: Any) -> Value:
    position = wrapped(b.size(index), shape_of(x)[axis])
    return b.reshape(b.slice(b.read(x), axis, position, 1), b.shape)


@lowers(aten.unbind.int, work=Work.COPY, has_all_results=True)
def unbind(b: Builder, x: Node, axis: int) -> Value:
    return select(b, x, axis, b.result_index)


@lowers(
    aten.chunk.default,
    aten.split.Tensor,
    aten.split_with_sizes.default,
    work=Work.COPY,
    has_all_results=True,
)
def split(b: Builder, x: Node, _sizes: Any, axis: int) -> Value:
    earlier = example(maker_of(b.node))[: b.result_index]
    start = sum(dim_of(part.shape[axis]) for part in earlier)
    return b.slice(b.read(x), axis, start, b.shape[axis])


@lowers(aten.cat.default, aten.concat.default, work=Work.COPY)
def concatenate(b: Builder, parts: Sequence[Node], axis: int) -> Value:
    # A cache of keys and values begins as an empty tensor.
    values = [b.operand(part, b.dtype) for part in parts if 0 not in shape_of(part)]
    return values[0] if len(values) == 1 else b.op("Concat", values, None, b.shape, axis=axis)


@lowers(aten.stack.default, work=Work.COPY)
def stack(b: Builder, parts: Sequence[Node], axis: int) -> Value:
    shape = list(b.shape)
    shape[axis] = 1
    values = [b.reshape(b.operand(part, b.dtype), shape) for part in parts]
    return b.op("Concat", values, None, b.shape, axis=axis)


@lowers(aten.roll.default, work=Work.COPY)
def roll(b: Builder, x: Node, shifts: Sequence[Any], axes: Sequence[int]) -> Value:
    need(axes and b.shape, "it rolls the flattened tensor")
    value = b.read(x)
    for shift, axis in zip(shifts, axes, strict=True):
        length = b.shape[axis]
        tail = wrapped(b.size(shift), length)
        if tail != 0:
            parts = [
                b.slice(value, axis, length - tail, tail),
                b.slice(value, axis, 0, length - tail),
            ]
            value = b.op("Concat", parts, None, b.shape, axis=axis)
    return value


def pads_by_axis(b: Builder, pads: Sequence[Any], rank: int) -> tuple[list[Dim], list[Dim]]:
    """Those before and those after. PyTorch lists them in pairs, from the last axis on."""
    sizes = [b.size(each) for each in pads] + [0] * (2 * rank - len(pads))
    return sizes[-2::-2], sizes[::-2]


@lowers(aten.constant_pad_nd.default, work=Work.COPY)
def pad_with(b: Builder, x: Node, pads: Sequence[Any], fill: Any) -> Value:
    before, after = pads_by_axis(b, pads, len(b.shape))
    sizes = [*before, *after]
    if all(size == 0 for size in sizes):
        return b.read(x)
    need(
        all(size >= 0 if isinstance(size, int) else size.is_nonnegative for size in sizes),
        "it may crop",
    )
    # The core's fill is an f32, which holds whole numbers up to this.
    need(b.dtype in FLOATS or abs(real(fill)) <= 2**24, "its fill is too large")
    return b.op(
        "Pad", [b.read(x)], None, b.shape, pads_begin=before, pads_end=after, value=real(fill)
    )


@lowers(aten.pad.default, work=Work.COPY)
def pad(b: Builder, x: Node, pads: Sequence[Any], mode: str, fill: Any) -> Value:
    need(mode == "constant", f"it pads in mode {mode}")
    return pad_with(b, x, pads, fill or 0)


@lowers(aten.copy.default, work=Work.COPY)
def overwrite(b: Builder, _target: Node, source: Node, _non_blocking: bool) -> Value:
    return b.expand(b.operand(source, b.dtype), b.shape)


@lowers(aten.slice_scatter.default, work=Work.COPY)
def replace_slice(
    b: Builder, x: Node, part: Node, axis: int, start: Any, _end: Any, step: int
) -> Value:
    """What an assignment to a slice becomes."""
    length, inner = b.shape[axis], shape_of(part)[axis]
    if inner == length:
        return b.read(part)
    start = start or 0
    need(step == 1 and isinstance(start, int) and isinstance(length, int), "its bounds are open")
    begin = range(length)[start:].start
    parts = [
        b.slice(b.read(x), axis, 0, begin),
        b.operand(part, b.dtype),
        b.slice(b.read(x), axis, begin + inner, length - begin - inner),
    ]
    return b.op("Concat", [each for each in parts if 0 not in each.shape], None, b.shape, axis=axis)


def filled_with(fill_of: Callable[..., Any]) -> Callable[..., Value]:
    return lambda b, *arguments: b.expand(b.operand(fill_of(*arguments), b.dtype), b.shape)


FILLS: dict[tuple[Any, ...], Callable[..., Any]] = {
    (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default): lambda *_: 0,
    (aten.ones.default, aten.ones_like.default, aten.new_ones.default): lambda *_: 1,
    (aten.scalar_tensor.default,): lambda fill, *_: fill,
    (aten.full.default, aten.full_like.default): lambda _like, fill, *_: fill,
    (aten.new_full.default,): lambda _like, _size, fill, *_: fill,
}
for overloads, fill_in in FILLS.items():
    lowers(*overloads, work=Work.COPY)(filled_with(fill_in))
