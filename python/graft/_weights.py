"""Chooses the format of each matrix of weights, and has the core quantize it.

There are no sample inputs to go by. A matrix's format follows from its shape and from the ops next
to it, and its codes from that matrix alone, so that all graphs of a model arrive at the same ones.
The figures below are the KL divergence from f32 that a choice causes, in nats per token. Each
hundredth of it is about one per cent of perplexity.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from graft import _native
from graft._nodes import FLOATS, aten, example, is_tensor, is_view, layout_of, shape_of

BLOCK = 32
"""`fpmath="any"` rounds so many inputs together, and a group has to hold whole blocks."""
VOCABULARY = 30_000
"""BERT's is a little larger, and the hidden layers of a Llama of 70B are a little smaller."""
LARGE = 2048
"""Matrices this deep are mostly those of models with a billion weights or more, whose speed is that
of reading them. Their short groups are twice as long."""


class Role(enum.Enum):
    """What a matrix does, as far as that decides how much its errors matter."""

    TABLE = enum.auto()
    """An embedding table or a head, whose errors go straight into the logits. In 4 bits it costs
    SmolLM2 0.056, and GPT-2 more than 1."""
    CRITICAL = enum.auto()
    """Values that several heads share, and the gated MLP before a small model's head. With 2%
    of SmolLM2's weights each, they cost it 0.038 and 0.031 in 4 bits."""
    SENSITIVE = enum.auto()
    """Keys that several heads share, and the path from the up to the down of a gated MLP."""
    WIDENING = enum.auto()
    """It has more outputs than inputs, so it reads a model's main stream, which has outliers."""
    PLAIN = enum.auto()


NIBBLE_GROUPS = {Role.SENSITIVE: 32, Role.WIDENING: 64, Role.PLAIN: 128}
"""The longest for each role. They leave SmolLM2 and GPT-2 with 0.09 each, at under 5.5 bits."""
BYTE_GROUPS = {"int8": range(128, 0, -BLOCK), "int4": range(384, 0, -BLOCK)}
"""The first that divides the depth is taken. Groups of 256 give BERT a third more error than those
of 64. But the longest cost SmolLM2 only 0.001, which is nothing beside the errors of 4 bits."""


@dataclass(frozen=True)
class Format:
    bits: int
    group: int
    """So many inputs share a scale in bf16, and a zero point in u8."""
    is_balanced: bool = False
    """Whether its columns have `Parts.input_factors`."""

    @staticmethod
    def of(kind: str, role: Role, depth: int) -> Format:
        is_table = role is Role.TABLE
        if depth % BLOCK != 0:
            # No group would hold whole blocks, and 4 bits are too few for a whole row.
            return Format(8, depth, is_table)
        groups: Iterable[int]
        if kind == "int8" or role in (Role.TABLE, Role.CRITICAL):
            bits, groups = 8, BYTE_GROUPS[kind]
        else:
            longest = NIBBLE_GROUPS[role] * (1 if depth < LARGE else 2)
            bits, groups = 4, (size for size in (128, 64, 32) if size <= longest)
        return Format(bits, next(size for size in groups if depth % size == 0), is_table)


class Parts(NamedTuple):
    """Weights of [N, K] are (codes - zero points) * scales * input factors."""

    codes: torch.Tensor
    """Two codes of 4 bits share a byte."""
    scales: torch.Tensor
    zero_points: torch.Tensor
    input_factors: torch.Tensor | None
    """[K]. Powers of two, so that a product can apply them to its input and lose nothing."""


def input_sizes_of(table: torch.Tensor) -> torch.Tensor:
    """Estimates how large each input of a head is, beside a usual one.

    Training leaves a column nearly constant if its input is huge. In GPT-2, three columns vary a
    hundredth as much as the others, and their inputs are hundreds of times as large.
    """
    sampled_rows, largest = 1024, 128
    spread = table[:: max(len(table) // sampled_rows, 1)].float().std(0, correction=0)
    return (spread.nanmedian() / spread).nan_to_num(nan=1).clamp(1, largest)


def quantize(weights: torch.Tensor, form: Format) -> Parts:
    """Of [N, K], with any strides."""
    weights = weights.detach().resolve_neg()
    rows, depth = weights.shape
    grid = (rows, depth // form.group)
    codes = weights.new_empty((rows, depth * form.bits // 8), dtype=torch.uint8)
    scales = weights.new_empty(grid, dtype=torch.bfloat16)
    zero_points = weights.new_empty(grid, dtype=torch.uint8)
    tensors = {"weights": weights, "codes": codes, "scales": scales, "zero_points": zero_points}
    input_factors = None
    if form.is_balanced:
        # A huge input coarsens the rounding of its block, which costs GPT-2 0.04, and a huge weight
        # that of its group. The sum is least if about the cube root moves to the weights.
        sizes = input_sizes_of(weights)
        factors = (sizes.log2() / 3).round().exp2()
        tensors |= {"factors": factors, "input_sizes": sizes / factors}
        input_factors = factors.reciprocal()
    addresses = {name: each.data_ptr() for name, each in tensors.items()}
    _native.quantize(layout_of(weights), form.bits, form.group, addresses)
    return Parts(codes, scales, zero_points, input_factors)


def dequantized(weights: torch.Tensor, kind: str, role: Role = Role.PLAIN) -> torch.Tensor:
    """The weights of [N, K] that a quantized layer computes with."""
    if weights.shape[1] < BLOCK:
        return weights
    form = Format.of(kind, role, weights.shape[1])
    codes, scales, zero_points, input_factors = quantize(weights, form)
    if form.bits == 4:
        codes = torch.stack([codes & 15, codes >> 4], -1)
    steps = codes.reshape(*scales.shape, -1).float() - zero_points[..., None]
    values = (steps * scales[..., None]).reshape(weights.shape)
    return (values if input_factors is None else values * input_factors).to(weights.dtype)


# Graphs from before and after PyTorch's dispatch spell the same layer with other ops and views.

SOURCE_POSITIONS: dict[Any, int] = {
    aten.addmm.default: 1,
    aten.bmm.default: 0,
    aten.linear.default: 0,
    aten.matmul.default: 0,
    aten.mm.default: 0,
}
"""Among the arguments of each product. The weights are the next."""
CLONES = (aten._to_copy.default, aten.clone.default)
SAME_MATRIX = (
    *CLONES,
    aten.alias.default,
    aten.contiguous.default,
    aten.detach.default,
    aten.numpy_T.default,
    aten.permute.default,
    aten.t.default,
    aten.to.dtype,
    aten.transpose.int,
)
"""Ops that at most transpose a matrix or cast it."""


def swaps_axes(node: Node) -> bool:
    axes: Any = node.args[1:]
    if node.target is aten.permute.default:
        return bool(axes[0][0] % 2 == 1)
    if node.target is aten.transpose.int:
        return bool(axes[0] % 2 != axes[1] % 2)
    return node.target in (aten.t.default, aten.numpy_T.default)


class Matrix(NamedTuple):
    """Weights as the model holds them, before the graph transposes or casts them."""

    node: Node
    has_depth_first: bool
    """Whether they are [K, N]."""

    @staticmethod
    def behind(node: Node, has_depth_first: bool) -> Matrix:
        while node.target in SAME_MATRIX and example(node.all_input_nodes[0]).dtype in FLOATS:
            has_depth_first ^= swaps_axes(node)
            node = node.all_input_nodes[0]
        return Matrix(node, has_depth_first)

    @property
    def shape(self) -> tuple[int, int]:
        """[N, K]"""
        first, second = map(int, shape_of(self.node))
        return (second, first) if self.has_depth_first else (first, second)


def passes_on(node: Node) -> bool:
    return node.target in CLONES or is_view(node)


def origin_of(node: Node) -> Node:
    """The op that computes its values, before any views, copies and casts."""
    while passes_on(node):
        node = node.all_input_nodes[0]
    return node


def readers_of(node: Node) -> Iterator[Node]:
    """The ops that compute with its values, after any views, copies and casts."""
    for user in node.users:
        if not passes_on(user):
            yield user
        elif user.all_input_nodes[0] is node:
            yield from readers_of(user)


def operand_of(product: Node, index: int) -> Node:
    """The origin of its source for 0, and of its weights for 1."""
    operand: Any = product.args[SOURCE_POSITIONS[product.target] + index]
    return origin_of(operand)


@dataclass(frozen=True)
class Layers:
    """Tells the products with constant weights apart by the ops next to them."""

    constants: Collection[Node]

    def role_of(self, matrix: Matrix, reader: Node) -> Role:
        rows, depth = matrix.shape
        if self._is_table(matrix.node, rows):
            return Role.TABLE
        if not self._is_layer(reader):
            return Role.PLAIN
        siblings = self._layers_on(operand_of(reader, 0))
        if len(siblings) == 3 and self._width(reader) < self._width(siblings[0]):
            # Models compute queries, keys and values in that order.
            return Role.CRITICAL if reader is siblings[-1] else Role.SENSITIVE

        downs = [down for each in siblings for down in self._downs_after(each)]
        if self._is_gating(operand_of(reader, 0)):
            downs = [reader]
        if min(rows, depth) < LARGE and any(map(self._precedes_head, downs)):
            return Role.CRITICAL
        if reader in downs or self._downs_after(reader):
            return Role.SENSITIVE
        return Role.WIDENING if rows > depth else Role.PLAIN

    def _is_layer(self, node: Node) -> bool:
        return node.target in SOURCE_POSITIONS and operand_of(node, 1) in self.constants

    def _is_table(self, weights: Node, rows: int) -> bool:
        readers = list(readers_of(weights))
        is_embedding = any(each.target is aten.embedding.default for each in readers)
        return rows >= VOCABULARY or (is_embedding and any(map(self._is_layer, readers)))

    def _layers_on(self, source: Node) -> list[Node]:
        """In the order of the graph."""
        layers = filter(self._is_layer, set(readers_of(source)))
        return sorted(each for each in layers if operand_of(each, 0) is source)

    def _is_gating(self, node: Node) -> bool:
        """Whether it multiplies the result of a layer by another variable."""
        if node.target is not aten.mul.Tensor:
            return False
        factors = [origin_of(each) for each in node.all_input_nodes if is_tensor(each)]
        variables = [each for each in factors if each not in self.constants]
        return len(variables) == 2 and any(map(self._is_layer, variables))

    def _downs_after(self, up: Node) -> list[Node]:
        gatings = filter(self._is_gating, readers_of(up))
        return [down for each in gatings for down in self._layers_on(each)]

    def _precedes_head(self, layer: Node) -> bool:
        node = layer.next
        while node.op != "output" and not self._is_layer(node):
            node = node.next
        return node.op != "output" and self._is_table(operand_of(node, 1), self._width(node))

    @staticmethod
    def _width(layer: Node) -> int:
        """Zero if it is open, or if the result is a scalar."""
        shape = shape_of(layer)
        return shape[-1] if shape and isinstance(shape[-1], int) else 0
