"""Writes a region as a graph in oneDNN's dump format."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from graft._nodes import example, is_empty
from graft._options import Options
from graft._weights import group_size

UNKNOWN = -(2**63)
FLOATS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
TYPES = {**FLOATS, torch.bool: "boolean"}


class UnsupportedError(Exception):
    """Why an op stays in PyTorch."""


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


@dataclass(frozen=True)
class Value:
    id: int
    dtype: str


@dataclass(frozen=True)
class Input:
    """A tensor that PyTorch passes to the region, and the graph's tensors that come from it."""

    node: Node
    ids: tuple[int, ...]
    is_constant: bool = False
    is_quantized: bool = False
    view: Callable[[torch.Tensor], torch.Tensor] | None = None


Operand: TypeAlias = Node | Value | float


def encode(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {"type": "s64[]", "value": value}
    kind = {bool: "bool", int: "s64", float: "f32", str: "string"}[type(value)]
    # JSON has no infinity, but it has numbers that are too large for f32.
    return {
        "type": kind,
        "value": math.copysign(1e39, value) if value in (math.inf, -math.inf) else value,
    }


@dataclass
class Builder:
    options: Options
    is_constant: Callable[[Node], bool]
    tensors: list[dict[str, Any]] = field(default_factory=list)
    ops: list[dict[str, Any]] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    literals: dict[int, torch.Tensor] = field(default_factory=dict)
    results: dict[Node, Value] = field(default_factory=dict)
    node: Node | None = None
    """The one that is being lowered."""
    _read: dict[tuple[Node, bool], Value] = field(default_factory=dict)

    @property
    def like(self) -> Any:
        """A fake tensor like the result of the present node."""
        assert self.node is not None
        return example(self.node)

    @property
    def dtype(self) -> str:
        return FLOATS[self.like.dtype]

    def tensor(
        self, dtype: str, shape: Sequence[Any] = (UNKNOWN,), is_constant: bool = False
    ) -> Value:
        dims = [dim if isinstance(dim, int) else UNKNOWN for dim in shape]
        self.tensors.append(
            {
                "id": len(self.tensors),
                "dtype": dtype,
                "shape": dims,
                "stride": [UNKNOWN],
                "layout_type": "strided",
                "property_type": "constant" if is_constant else "variable",
            }
        )
        return Value(len(self.tensors) - 1, dtype)

    def read(self, operand: Operand, as_weight: bool = False) -> Value:
        """Only weights are declared constant, so that only they are watched for changes."""
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, Node):
            need(isinstance(operand, int | float), "an operand is no tensor and no real number")
            value = self.tensor("f32", [])
            self.literals[value.id] = torch.tensor(operand, dtype=torch.float32, device="cpu")
            return value
        if operand in self.results:
            return self.results[operand]
        if isinstance(example(operand), torch.SymFloat | float):
            return self.read(number(operand))
        is_constant = as_weight and self.is_constant(operand)
        if (operand, is_constant) not in self._read:
            self._read[operand, is_constant] = self.add_input(operand, is_constant)
        return self._read[operand, is_constant]

    def add_input(
        self,
        node: Node,
        is_constant: bool = False,
        view: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> Value:
        fake = example(node)
        need(isinstance(fake, torch.Tensor), "an operand is a symbolic size")
        need(fake.dtype in TYPES, f"an operand has type {fake.dtype}")
        need(not is_empty(node), "an operand is empty")
        value = self.tensor(TYPES[fake.dtype], (UNKNOWN,) if view else fake.shape, is_constant)
        self.inputs.append(Input(node, (value.id,), is_constant, view=view))
        return value

    def floats(self, operand: Operand, dtype: str | None = None, as_weight: bool = False) -> Value:
        """In the type given, or else in whichever float type it has."""
        value = self.read(operand, as_weight)
        need(value.dtype in FLOATS.values(), "an operand is no float")
        if dtype is None or value.dtype == dtype:
            return value
        # TypeCast has f32 on one side.
        return self.op("TypeCast", [value if dtype == "f32" else self.floats(value, "f32")], dtype)

    def weights(self, node: Node) -> Value:
        """Of a linear layer, as [N, K], and quantized if the options ask for that."""
        fake = example(node)
        is_plain = node.op == "placeholder" and self.is_constant(node) and fake.ndim == 2
        group = group_size(int(fake.shape[1])) if is_plain and self.options.weights else 0
        if not group:
            return self.floats(node, self.dtype, as_weight=True)
        rows, depth = map(int, fake.shape)
        parts = [
            self.tensor("u4" if self.options.weights == "int4" else "u8", (rows, depth), True),
            self.tensor("f32", (rows, depth // group), True),
            self.tensor("u8", (rows, depth // group), True),
        ]
        self.inputs.append(Input(node, tuple(part.id for part in parts), True, True))
        values = self.op(
            "DynamicDequantize", parts, "f32", qtype="per_group", group_shape=[1, group]
        )
        return self.floats(values, self.dtype)

    def op(
        self, kind: str, inputs: Sequence[Value], dtype: str | None = None, **attrs: Any
    ) -> Value:
        result = self.tensor(dtype or inputs[0].dtype)
        self.ops.append(
            {
                "id": len(self.ops),
                "name": self.node.name if self.node else "",
                "kind": kind,
                "attrs": {name: encode(value) for name, value in attrs.items()},
                "inputs": [self.tensors[value.id] for value in inputs],
                "outputs": [] if kind == "End" else [self.tensors[result.id]],
            }
        )
        return result

    def is_computed(self, value: Value) -> bool:
        return value.id not in self.literals and all(
            value.id not in each.ids for each in self.inputs
        )

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """A zero keeps the dim in that place, and -1 is what is left."""
        return self.op("StaticReshape", [value], shape=list(shape), special_zero=True)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return self.op("StaticTranspose", [value], order=list(order))

    def keep_only(self, outputs: Sequence[int]) -> None:
        """Drops what these do not depend on, such as a tensor that only lent its type."""
        needed, kept = set(outputs), []
        for op in reversed(self.ops):
            if all(tensor["id"] in needed for tensor in op["outputs"]):
                needed.update(tensor["id"] for tensor in op["inputs"])
                kept.append(op)
        self.ops = kept[::-1]
        self.inputs = [each for each in self.inputs if each.ids[0] in needed]
        self.literals = {id: value for id, value in self.literals.items() if id in needed}

    def to_json(self) -> str:
        header = {
            "engine_kind": "cpu",
            "fpmath_mode": self.options.fpmath,
            "fpmath_mode_apply_to_int": "true",
        }
        return json.dumps(header | {"graph": self.ops})


def number(argument: Any) -> float:
    """An attribute's value. If it is symbolic, Dynamo traces again should it change."""
    value = example(argument) if isinstance(argument, Node) else argument
    is_known = isinstance(value, torch.SymFloat | torch.SymInt) and value.node.has_hint()
    need(is_known or isinstance(value, int | float), "an attribute is not known at compile time")
    return float(value)
