"""Writes the nodes of a region as ops of the core."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from graft._codes import Quantized
from graft._constants import ConstantInput
from graft._lowering.table import TABLE, need
from graft._native import Layout, Op, OpenSize
from graft._nodes import (
    ALL_TYPES,
    FLOATS,
    TYPES,
    Dim,
    Shape,
    arguments_of,
    dim_of,
    example,
    is_plain,
    is_tensor,
    maker_of,
    shape_of,
)
from graft._options import Options
from graft._recipes import Recipe
from graft._sizes import Sizes

MAX_RANK = 11
"""The core's limit is one more, which leaves a lowering room to split an axis."""
UNSHARED_KINDS = {"Slice", "Expand", "DynamicDequantize", "Reorder"}
"""A reader absorbs such an op only if it has the op to itself."""


@dataclass(frozen=True)
class Rounding:
    """To the nearest of the numbers that the codes of a type stand for."""

    scale: float
    zero_point: int
    dtype: torch.dtype


@dataclass(frozen=True)
class Value:
    id: int
    dtype: torch.dtype
    shape: Shape = ()
    stored_shape: Shape = ()
    """That of the tensor `id`. A reshape waits for a reader, since the next one may undo it."""
    rounding: Rounding | None = None
    """It waits too, since a product reads codes only from a dequantize op right before it."""


Operand: TypeAlias = "Node | Value | Dim | float"


@dataclass(frozen=True)
class Context:
    """What is known of the whole graph."""

    options: Options
    sizes: Sizes
    recipes: dict[Node, Recipe]
    views: Collection[Node] = ()
    """They belong to no region, and each region that reads one makes it anew."""
    quantized: Mapping[Node, Quantized] = field(default_factory=dict)
    """The constants that the model itself computes from codes."""


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Of shapes that PyTorch has found to broadcast."""
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((dim for dim in dims if dim != 1), 1) for dims in zip(*aligned, strict=True))


@dataclass
class Builder:
    context: Context
    members: Collection[Node]
    tensors: list[Layout] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    variables: dict[int, Node] = field(default_factory=dict)
    """The inputs that come with each call, by their tensor."""
    constants: dict[int, ConstantInput] = field(default_factory=dict)
    numbers: dict[int, tuple[Dim, torch.dtype]] = field(default_factory=dict)
    """The inputs that hold a symbolic size."""
    sizes: dict[Dim, OpenSize] = field(default_factory=dict)
    _made: dict[object, Value] = field(default_factory=dict)
    _first_alike: dict[int, int] = field(default_factory=dict)
    """An unshared op is repeated, but what is computed from its results need not be."""
    _lowering: list[Node] = field(default_factory=list)
    """The node that is being lowered comes last, after those that are waiting for it."""

    @property
    def node(self) -> Node:
        return self._lowering[-1]

    @property
    def dtype(self) -> torch.dtype:
        """Of the result."""
        return example(self.node).dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> Shape:
        return shape_of(self.node)

    @property
    def result_index(self) -> int:
        return self.node.args[1] if self.node.target is operator.getitem else 0  # type: ignore[return-value]

    def lower(self, node: Node) -> Value:
        """Adds the ops for a node with one result, or raises UnsupportedError."""
        maker = maker_of(node)
        lowering = TABLE.get(maker.target)
        need(lowering, "Graft has no such op")
        assert lowering is not None
        self._check(node, "its result")
        self._lowering.append(node)
        need(lowering.has_all_results or self.result_index == 0, "a further result of it is needed")
        value = self.cast(lowering.function(self, *arguments_of(maker)), self.dtype)
        self._lowering.pop()
        is_stored_so = value.shape == value.stored_shape
        shape = shape_of(node)
        return replace(
            value, shape=shape, stored_shape=shape if is_stored_so else value.stored_shape
        )

    def _check(self, node: Node, role: str) -> None:
        fake = example(node)
        need(is_plain(fake), f"{role} is no plain tensor on the CPU")
        need(fake.dtype in TYPES, f"{role} has type {fake.dtype}")
        need(fake.ndim <= MAX_RANK, f"{role} has more than {MAX_RANK} axes")
        need(0 not in shape_of(node), f"{role} is empty")
        is_known = self.context.sizes.are_known(*shape_of(node), *map(dim_of, fake.stride()))
        need(is_known or role != "its result", "the shape of its result depends on data")

    # Operands

    def sees_through(self, node: Any, *overloads: Any) -> bool:
        """Whether it is one of these ops, and the region can read that op's operands."""
        return (
            isinstance(node, Node)
            and node.target in overloads
            and (node in self.members or node in self.context.views or node in self.context.recipes)
        )

    def read(self, node: Node | Value) -> Value:
        if isinstance(node, Value):
            return node
        if node in self.context.views and node not in self.context.recipes:
            return self.lower(node)
        if node not in self._made:
            self._made[node] = self.lower(node) if node in self.members else self._input(node)
        return self._made[node]

    def _input(self, node: Node) -> Value:
        self._check(node, "an operand")
        dtype, shape = example(node).dtype, shape_of(node)
        if node in self.context.recipes:
            return self.constant(ConstantInput(self.context.recipes[node]), dtype, shape)
        value = self._tensor(dtype, shape, is_declared=True)
        self.variables[value.id] = node
        return value

    def constant(self, source: ConstantInput, dtype: torch.dtype, shape: Shape) -> Value:
        if source not in self._made:
            kind = "u4" if source.has_nibbles else ALL_TYPES[dtype]
            self.tensors.append(Layout(kind, shape, is_constant=source.is_packed))
            self._made[source] = Value(len(self.tensors) - 1, dtype, shape, shape)
            self.constants[self._made[source].id] = source
        return self._made[source]

    def weight(self, node: Node, dtype: torch.dtype) -> Value:
        """An operand that the core packs once, if it is constant."""
        if node not in self.context.recipes:
            return self.floats(node, dtype)
        self._check(node, "an operand")
        if node in self.context.quantized:
            return self.dequantized(self.context.quantized[node], dtype)
        recipe = self.context.recipes[node]
        if example(node).dtype != dtype:
            recipe = Recipe.of(torch.Tensor.to, recipe, dtype)
        return self.constant(ConstantInput(recipe, is_packed=True), dtype, shape_of(node))

    def dequantized(self, weights: Quantized, dtype: torch.dtype) -> Value:
        inputs = [self.constant(each, part.dtype, part.shape) for each, part in weights.inputs()]
        shape = weights.codes.shape
        group = [dim // blocks for dim, blocks in zip(shape, weights.grid, strict=True)]
        grouping = {"qtype": "per_group", "group_shape": group}
        values = self.op("DynamicDequantize", inputs, torch.float32, shape, **grouping)
        return self.cast(values, dtype)

    def number(self, number: Any, dtype: torch.dtype) -> Value:
        """A tensor of rank 0."""
        size = dim_of(number)
        key = ("number", repr(size), dtype)
        if key in self._made:
            return self._made[key]
        if isinstance(size, int | float):
            fits = dtype not in (torch.int32, torch.int64) or abs(size) <= torch.iinfo(dtype).max
            need(fits or size == torch.iinfo(dtype).min, "a number does not fit its type")
            recipe = Recipe.of(torch.tensor, size, dtype=dtype)
            self._made[key] = self.constant(ConstantInput(recipe), dtype, ())
        else:
            self._made[key] = self._tensor(dtype, (), is_declared=True)
            self.numbers[self._made[key].id] = (self.size(number), dtype)
        return self._made[key]

    def size(self, argument: Any) -> Dim:
        """An integer argument, which may be symbolic."""
        size = dim_of(argument)
        is_integer = isinstance(size, int) or getattr(size, "is_integer", None) is True
        need(is_integer and self.context.sizes.are_known(size), "a number is known only as it runs")
        return size

    def operand(self, operand: Operand, dtype: torch.dtype) -> Value:
        """A tensor or a number in exactly that type."""
        if isinstance(operand, Value) or (isinstance(operand, Node) and is_tensor(operand)):
            return self.cast(self.read(operand), dtype)
        return self.number(operand, dtype)

    def floats(self, operand: Node | Value, dtype: torch.dtype | None = None) -> Value:
        """In the type given, or else in whichever float type it has."""
        value = self.read(operand)
        need(value.dtype in FLOATS and dtype in (None, *FLOATS), "it does not work on floats")
        return self.cast(value, dtype or value.dtype)

    # Ops

    def op(
        self,
        kind: str,
        inputs: Sequence[Value],
        dtype: torch.dtype | None = None,
        result_shape: Shape | None = None,
        **attributes: Any,
    ) -> Value:
        """By default the result has the first input's type, and the inputs' broadcast shape."""
        ids = tuple(self.stored(each).id for each in inputs)
        dtype = dtype or inputs[0].dtype
        key = (kind, tuple(self._first_alike.get(id, id) for id in ids), dtype, repr(attributes))
        if key not in self._made or kind in UNSHARED_KINDS:
            if result_shape is None:
                result_shape = broadcast_shapes(*(each.shape for each in inputs))
            result = self._tensor(dtype, result_shape)
            self._first_alike[result.id] = self._made.setdefault(key, result).id
            name = self.node.name if self._lowering else "result"
            encoded = {name: self._encode(value) for name, value in attributes.items()}
            self.ops.append(Op(kind, name, ids, result.id, encoded))
            return result
        return self._made[key]

    def stored(self, value: Value) -> Value:
        """With the reshape and the rounding that it was waiting for."""
        if (rounding := value.rounding) is not None:
            parameters = [self.number(rounding.scale, torch.float32)]
            if rounding.zero_point != 0:
                parameters.append(self.number(rounding.zero_point, rounding.dtype))
            floats = replace(value, rounding=None)
            codes = self.op("DynamicQuantize", [floats, *parameters], rounding.dtype)
            return self.op("DynamicDequantize", [codes, *parameters], value.dtype)
        if value.shape == value.stored_shape:
            return value
        source = replace(value, shape=value.stored_shape)
        return self.op(
            "StaticReshape", [source], None, value.shape, shape=value.shape, special_zero=False
        )

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        if value.dtype == dtype:
            return value
        # A float that is off by a rounding may be truncated to another integer.
        truncates = value.dtype in FLOATS and dtype in (torch.int32, torch.int64)
        need(not truncates, "it truncates floats")
        return self.op("TypeCast", [value], dtype)

    def reshape(self, value: Value, shape: Sequence[Dim]) -> Value:
        return replace(value, shape=tuple(shape))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return value
        shape = tuple(value.shape[axis] for axis in order)
        return self.op("StaticTranspose", [value], None, shape, order=order)

    def expand(self, value: Value, shape: Shape) -> Value:
        return (
            value if value.shape == shape else self.op("Expand", [value], None, shape, shape=shape)
        )

    def slice(self, value: Value, axis: int, start: Dim, length: Dim) -> Value:
        if start == 0 and length == value.shape[axis]:
            return value
        shape = list(value.shape)
        shape[axis] = length
        bounds = {"starts": [start], "ends": [dim_of(start + length)], "axes": [axis]}
        return self.op("Slice", [value], None, tuple(shape), **bounds)

    def _tensor(self, dtype: torch.dtype, shape: Shape, is_declared: bool = False) -> Value:
        """The core infers the shapes of all but the inputs, and checks those of the outputs."""
        dims = tuple(dim if isinstance(dim, int) and is_declared else -1 for dim in shape)
        self.tensors.append(Layout(ALL_TYPES[dtype], dims))
        return Value(len(self.tensors) - 1, dtype, shape, shape)

    def _encode(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._encode(each) for each in value]
        if isinstance(value, str | float):
            return value
        size = self.size(value)
        return (
            size
            if isinstance(size, int)
            else self.sizes.setdefault(size, OpenSize(len(self.sizes)))
        )

    def keep_only(self, outputs: Sequence[int]) -> None:
        """Drops what these do not depend on, such as an op that another has looked through."""
        needed = set(outputs)
        kept = []
        for op in reversed(self.ops):
            if op.output in needed:
                needed.update(op.inputs)
                kept.append(op)
        self.ops = kept[::-1]
        for inputs in (self.variables, self.constants, self.numbers):
            for unused in inputs.keys() - needed:
                del inputs[unused]


def real(argument: Any) -> float:
    """An argument that becomes an attribute."""
    need(isinstance(argument, int | float), "a parameter is known only as it runs")
    return float(argument)
