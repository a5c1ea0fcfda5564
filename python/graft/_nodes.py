"""What a node of an ATen graph does, and what is known of its result."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import sympy
import torch
from torch._ops import OpOverload
from torch.fx import Node

from graft._native import Layout

aten = torch.ops.aten

Dim: TypeAlias = "int | sympy.Expr"
Shape: TypeAlias = tuple[Dim, ...]

FLOATS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
TYPES = {**FLOATS, torch.int64: "s64", torch.int32: "s32", torch.bool: "boolean"}
CODES = {torch.int8: "s8", torch.uint8: "u8"}
"""The core has these only as the operands of a dequantize op."""
ALL_TYPES = {**TYPES, **CODES}
TYPES_BY_SIZE = {1: "u8", 2: "f16", 4: "s32", 8: "s64"}
"""Where only the size of an element matters, these stand in for the types that the core lacks."""
OWN_NAMESPACES = ("aten", "prims", "quantized_decomposed")


def example(node: Node) -> Any:
    """A fake tensor, a symbolic number, or a tuple of those."""
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(example(node), torch.Tensor)


def dim_of(size: Any) -> Dim:
    """Of an integer, which may be symbolic, or of the node that computes it."""
    size = example(size) if isinstance(size, Node) else size
    size = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(size) if isinstance(size, sympy.Integer) else size


def dims_of(sizes: Iterable[Any]) -> Shape:
    return tuple(map(dim_of, sizes))


def shape_of(node: Node) -> Shape:
    return dims_of(example(node).shape)


def is_static(shape: Iterable[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def is_plain(tensor: Any) -> bool:
    """Whether it is a tensor whose values are just what lies at its address."""
    return (
        isinstance(tensor, torch.Tensor)
        and tensor.layout == torch.strided
        and tensor.device.type == "cpu"
        and not (tensor.is_neg() or tensor.is_conj() or tensor.is_nested)
        and not hasattr(tensor, "__tensor_flatten__")
    )


def layout_of(tensor: torch.Tensor, is_constant: bool = False) -> Layout:
    kind = ALL_TYPES.get(tensor.dtype) or TYPES_BY_SIZE[tensor.element_size()]
    return Layout(kind, tensor.shape, tensor.stride(), is_constant)


def maker_of(node: Node) -> Node:
    """The op of which the node picks one result, or else the node itself."""
    source = node.args[0] if node.target is operator.getitem else node
    return source if isinstance(source, Node) else node


def aten_op(node: Node) -> OpOverload | None:
    """None for a custom op too, about whose effects less is known."""
    target = maker_of(node).target
    is_own = isinstance(target, OpOverload) and target.namespace in OWN_NAMESPACES
    return target if is_own else None  # type: ignore[return-value]


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).split(".")[0]


def arguments_of(node: Node) -> list[Any]:
    """All those of the op's schema, in its order."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    others = schema[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in others)]


def is_view(node: Node) -> bool:
    """Whether its result may be an alias of its first operand."""
    op = aten_op(node)
    return op is not None and (
        op.is_view or op in (aten._unsafe_view.default, aten.type_as.default)
    )


def written_by(node: Node) -> list[Node]:
    """The operands that the op's schema says it writes."""
    if not (isinstance(node.target, OpOverload) and node.target._schema.is_mutable):
        return []
    written: list[Node] = []
    for formal, actual in zip(node.target._schema.arguments, arguments_of(node), strict=True):
        if formal.alias_info is not None and formal.alias_info.is_write:
            torch.fx.map_arg(actual, written.append)
    return written


def is_pure(node: Node) -> bool:
    """Whether its result follows from its operands alone, and it has no other effect."""
    op = aten_op(node)
    return (
        op is not None
        and not op._schema.is_mutable
        and torch.Tag.nondeterministic_seeded not in op.tags
        and torch.Tag.maybe_aliasing_or_mutating not in op.tags
    )
