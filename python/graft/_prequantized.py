"""Recognises what torchao and PT2E make of a quantized layer, in the ATen ops that they leave.

`find_quantized` finds the weights that are computed from codes. `respell` gives activations the
one form that the lowerings know: floats, which a fake quantization marks where they are codes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, GraphModule, Node

from graft._codes import NIBBLE_RANGES, Part, Quantized
from graft._lowering.movement import CASTS, COPIES, RESHAPES
from graft._nodes import CODES, FLOATS, arguments_of, aten, example, is_pure, is_tensor, shape_of
from graft._recipes import Recipe

Bounds: TypeAlias = tuple[float, float]

UNBOUNDED = (-math.inf, math.inf)
LARGEST_IN_ANY_FLOAT = 256
"""Up to here even bf16 has every whole number."""
LARGEST_IN_F32 = 1 << 24
DECLARED_BOUNDS = "graft_code_bounds"
"""A key of `Node.meta`."""
SUB_BYTE_BOUNDS: dict[object, Bounds] = {
    getattr(torch, f"{name}{bits}"): bounds
    for name, bounds in zip(("uint", "int"), NIBBLE_RANGES, strict=True)
    for bits in range(1, 5)
}
MOVES = (*RESHAPES, *COPIES, aten.t.default)
SUMS = (aten.add.Tensor, aten.sub.Tensor, aten.rsub.Scalar)

# By name, since these ops exist only once their module is imported.
QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"
DEQUANTIZE_BY_CHANNEL = "quantized_decomposed.dequantize_per_channel.default"


def declare_codes(node: Node, owner: torch.Tensor, attribute: str) -> None:
    """For the node of an inner tensor of a subclass, which may know how few bits its codes have.

    torchao keeps 4-bit codes one to a byte, and the ops that it is traced into do not say so.
    """
    bounds = SUB_BYTE_BOUNDS.get(getattr(owner, "target_dtype", None))
    if bounds and attribute == "qdata":
        node.meta[DECLARED_BOUNDS] = bounds


def declare_codes_in(module: GraphModule, model: torch.nn.Module) -> None:
    """For a trace of `make_fx`, which holds the inner tensors of the model's weights."""
    owners = {id(each.qdata): each for each in model.parameters() if hasattr(each, "qdata")}
    for node in module.graph.find_nodes(op="get_attr", sort=False):
        owner = owners.get(id(operator.attrgetter(node.target)(module)))
        if owner is not None:
            declare_codes(node, owner, "qdata")


def dtype_of(node: Any) -> torch.dtype | None:
    return example(node).dtype if isinstance(node, Node) and is_tensor(node) else None


def is_float(node: Any) -> bool:
    return dtype_of(node) in FLOATS


def lies_within(bounds: Bounds | None, low: float, high: float) -> bool:
    return bounds is not None and low <= bounds[0] and bounds[1] <= high


class WholeNumbers:
    """The bounds of each tensor that is sure to hold whole numbers, whatever its type."""

    def __init__(self, graph: Graph) -> None:
        self._bounds: dict[Node, Bounds] = {}
        self.unwrapped: set[Node] = set()
        """The integer tensors whose values follow from their operands' without an overflow."""
        for node in filter(is_tensor, graph.nodes):
            bounds, dtype = self._derive(node), example(node).dtype
            if dtype in (*CODES, torch.int32):
                limits = torch.iinfo(dtype)
                fits = bounds is not None and lies_within(bounds, limits.min, limits.max)
                self._bounds[node] = bounds if bounds and fits else (limits.min, limits.max)
                self.unwrapped.update([node] if fits else [])
            elif bounds and dtype in FLOATS:
                is_exact = lies_within(bounds, -LARGEST_IN_ANY_FLOAT, LARGEST_IN_ANY_FLOAT)
                self._bounds[node] = bounds if is_exact else UNBOUNDED

    def bounds_of(self, operand: Any) -> Bounds | None:
        if isinstance(operand, int | float):
            return (operand, operand) if float(operand).is_integer() else None
        return self._bounds.get(operand)

    def _derive(self, node: Node) -> Bounds | None:
        if node.target is aten.round.default:
            return UNBOUNDED
        if node.target in (*MOVES, *CASTS):
            return self.bounds_of(node.args[0])
        if node.target is aten.full_like.default:
            return self.bounds_of(node.args[1])
        if node.target not in (aten.clamp.default, *SUMS):
            return node.meta.get(DECLARED_BOUNDS)
        x, y, z = map(self.bounds_of, arguments_of(node))
        if not (x and y and z):
            return None
        if node.target is aten.clamp.default:
            return min(y[0], z[0]), z[1]
        is_plain_sum = node.target is aten.add.Tensor and z == (1, 1)
        return (x[0] + y[0], x[1] + y[1]) if is_plain_sum else UNBOUNDED


# Weights


def merged_grid(weights: Quantized, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The grid after a reshape that joins axes, if each block is then still a box."""
    axes = [pair for pair in zip(weights.grid, weights.codes.shape, strict=True) if pair[1] > 1]
    grid = []
    for length in shape:
        joined = blocks = 1
        while joined < length:
            count, dim = axes.pop(0)
            if count > 1 and blocks != joined:
                return None
            joined, blocks = joined * dim, blocks * count
        if joined != length:
            return None
        grid.append(blocks)
    return tuple(grid)


class WeightFinder:
    def __init__(self, recipes: Mapping[Node, Recipe], whole: WholeNumbers) -> None:
        self._recipes = recipes
        self._whole = whole
        self.found: dict[Node, Quantized] = {}
        for node in recipes:
            if is_float(node) and 0 not in shape_of(node) and (weights := self._describe(node)):
                self.found[node] = weights

    def _part(self, operand: Any) -> Part:
        if not isinstance(operand, Node):
            return Part.filled(operand, torch.int64 if type(operand) is int else torch.float32, ())
        # A float holds a byte exactly, and the core would rather have the byte.
        if operand.target in CASTS and is_float(operand) and dtype_of(operand.args[0]) in CODES:
            return self._part(operand.args[0])
        return Part(self._recipes[operand], example(operand).dtype, shape_of(operand))

    def _describe(self, node: Node) -> Quantized | None:
        source: Any = node.args[0] if node.args else None
        weights = self.found.get(source) if isinstance(source, Node) else None
        if dtype_of(source) in CODES:
            weights = Quantized(self._part(source), self._whole.bounds_of(source) or UNBOUNDED)
        if weights is None:
            return None
        shape = shape_of(node)
        if str(node.target) in (DEQUANTIZE, DEQUANTIZE_BY_CHANNEL):
            return self._dequantized(node, weights)
        if node.target in (*CASTS, *COPIES):
            return weights
        parameters = {"scales": weights.scales, "zero_points": weights.zero_points}
        given = {name: part for name, part in parameters.items() if part}
        if node.target is aten.t.default:
            turned = {name: part.transposed() for name, part in given.items()}
            return Quantized(weights.codes.transposed(), weights.bounds, **turned)
        if node.target in RESHAPES and (grid := merged_grid(weights, shape)):
            joined = {
                name: part.reshaped(grid if math.prod(part.shape) > 1 else (1,) * len(grid))
                for name, part in given.items()
            }
            return Quantized(weights.codes.reshaped(shape), weights.bounds, **joined)
        if node.target in (aten.sub.Tensor, aten.mul.Tensor) and shape == shape_of(source):
            return self._with_parameter(node, weights)
        return None

    def _dequantized(self, node: Node, weights: Quantized) -> Quantized:
        _, scales, zero_points, axis, *_ = arguments_of(node)
        grid = list(weights.grid)
        if str(node.target) == DEQUANTIZE_BY_CHANNEL:
            grid[axis] = math.prod(shape_of(scales))
        scales, zero_points = (
            None if each is None else self._part(each).reshaped(tuple(grid))
            for each in (scales, zero_points)
        )
        # They come in s64, and the core has exact sums only if their type bounds them.
        narrowed = zero_points and zero_points.as_zero_points(weights.codes.dtype)
        return replace(weights, scales=scales, zero_points=narrowed)

    def _with_parameter(self, node: Node, weights: Quantized) -> Quantized | None:
        """The zero points come first, and are one number or as many as the scales."""
        if weights.scales or node.kwargs:
            return None
        part = self._part(node.args[1])
        part = part.reshaped((1,) * (len(weights.grid) - len(part.shape)) + part.shape)
        if node.target is aten.sub.Tensor:
            return None if weights.zero_points else replace(weights, zero_points=part)
        agrees = part.shape == weights.grid or math.prod(weights.grid) == 1
        return replace(weights, scales=part) if agrees else None


def has_codes(graph: Graph) -> bool:
    return any(dtype_of(node) in CODES for node in graph.nodes)


def find_quantized(graph: Graph, recipes: Mapping[Node, Recipe]) -> dict[Node, Quantized]:
    """Matrices, and filters with a scale for each output, which the core's products can read."""
    found = WeightFinder(recipes, WholeNumbers(graph)).found if has_codes(graph) else {}
    return {
        node: weights
        for node, weights in found.items()
        if len(weights.grid) == 2 or (len(weights.grid) > 2 and math.prod(weights.grid[1:]) == 1)
    }


# Activations


class Respeller:
    """The core makes codes only on the way into a product, and has no other op for 8-bit tensors.

    So each integer tensor that comes from rounding floats gets a twin in f32, which the ops that
    make floats of it read instead. Any other reader keeps the integers, and they stay in PyTorch.
    """

    def __init__(self, graph: Graph, recipes: Mapping[Node, Recipe]) -> None:
        self._graph = graph
        self._recipes = recipes
        self._whole = WholeNumbers(graph)
        self._weights = find_quantized(graph, recipes)
        self._twins: dict[Any, Node] = {}

    def visit(self, node: Node) -> None:
        if node.target is aten.sym_size.int and node.args[0] in self._twins:
            node.update_arg(0, self._twins[node.args[0]])
        if node in self._recipes or not is_tensor(node):
            return
        with self._graph.inserting_before(node):
            if not is_float(node):
                if twin := self._twin_of(node):
                    self._twins[node] = twin
            elif other := self._fake_quantization(node) or self._scaled_product(node):
                node.replace_all_uses_with(other)
            elif node.target in (aten._to_copy.default, aten.mul.Tensor, *SUMS):
                for operand in self._twins.keys() & node.all_input_nodes:
                    twin = self._cast(self._twins[operand], example(node).dtype)
                    node.replace_input_with(operand, twin)
            elif node.target is aten.alias.default and self._is_packed_product(node.args[0]):
                # It would hide from the product the shape in which its result is read.
                node.replace_all_uses_with(node.all_input_nodes[0])

    def _add(self, like: Node, dtype: torch.dtype, op: Any, /, *args: Any, **kwargs: Any) -> Node:
        """A node whose result has the shape and the strides of another's."""
        node, fake = self._graph.call_function(op, args, kwargs), example(like)
        node.meta["val"] = fake.new_empty_strided(fake.shape, fake.stride(), dtype=dtype)
        return node

    def _cast(self, node: Node, dtype: torch.dtype) -> Node:
        if dtype_of(node) == dtype:
            return node
        return self._add(node, dtype, aten._to_copy.default, node, dtype=dtype)

    def _rounded(self, like: Node, x: Node, *parameters: float) -> Node:
        op = aten.fake_quantize_per_tensor_affine.default
        return self._add(like, torch.float32, op, self._cast(x, torch.float32), *parameters)

    @staticmethod
    def _is_packed_product(node: Any) -> bool:
        return node.target is aten._weight_int4pack_mm_for_cpu.default and len(node.users) == 1

    def _fake_quantization(self, node: Node) -> Node | None:
        """PT2E's pair of ops around an activation."""
        codes: Any = node.args[0] if str(node.target) == DEQUANTIZE else None
        if dtype_of(codes) not in CODES or str(codes.target) != QUANTIZE:
            return None
        x, scale, zero_point, low, high, _ = arguments_of(codes)
        if arguments_of(node)[1:3] != [scale, zero_point] or not low <= zero_point <= high:
            return None
        return self._cast(self._rounded(node, x, scale, zero_point, low, high), example(node).dtype)

    def _scaled_product(self, node: Node) -> Node | None:
        """Scales that follow a product with bare codes go onto those, to leave it no epilogue."""
        if node.target is not aten.mul.Tensor:
            return None
        product, scales = arguments_of(node)
        if getattr(product, "target", None) is not aten.mm.default or len(product.users) > 1:
            return None
        x, codes = product.args
        dtype = example(node).dtype
        fits = (
            codes in self._weights
            and self._weights[codes].scales is None
            and scales in self._recipes
            and shape_of(scales) in (shape_of(codes)[1:], (1,))
            and dtype_of(codes) == dtype
        )
        if not fits:
            return None
        weights = self._add(codes, dtype, aten.mul.Tensor, codes, scales)
        return self._add(node, dtype, aten.mm.default, x, weights)

    def _twin_of(self, node: Node) -> Node | None:
        if not is_pure(node) or not node.args or not isinstance(source := node.args[0], Node):
            return None
        f32, others, twin = torch.float32, node.args[1:], self._twins.get(source)
        fits_f32 = lies_within(self._whole.bounds_of(node), -LARGEST_IN_F32, LARGEST_IN_F32)
        is_exact = fits_f32 and node in self._whole.unwrapped
        if node.target is aten._to_copy.default and is_exact:
            floats = source if is_float(source) and dtype_of(node) in CODES else twin
            kwargs = {**node.kwargs, "dtype": f32}
            return floats and self._add(node, f32, node.target, floats, **kwargs)
        if twin is None:
            return None
        has_one_tensor = sum(map(is_tensor, node.all_input_nodes)) == 1
        is_exact_sum = node.target is aten.add.Tensor and is_exact and source not in others
        if has_one_tensor and (node.target in MOVES or is_exact_sum):
            return self._add(node, f32, node.target, twin, *others, **node.kwargs)

        constant: Any = others[0] if others else None
        if not isinstance(constant, Node) or constant not in self._recipes:
            return None
        if node.target is aten._int_mm.default:
            limits = torch.iinfo(example(source).dtype)
            codes = self._rounded(source, twin, 1.0, 0, limits.min, limits.max)
            return self._add(node, f32, aten.mm.default, codes, self._cast(constant, f32))
        # With VNNI, torchao raises the codes by 128 and then takes that out of the sums.
        if node.target is aten.sub.Tensor and source.target is aten._int_mm.default:
            return self._add(node, f32, node.target, twin, self._cast(constant, f32), **node.kwargs)
        return None


def respell(graph: Graph, recipes: Mapping[Node, Recipe]) -> bool:
    """Changes the graph in place, and returns whether it may have. Its results stay the same."""
    if not has_codes(graph):
        return False
    respeller = Respeller(graph, recipes)
    for node in list(graph.nodes):
        respeller.visit(node)
    for node in reversed(graph.nodes):
        if is_tensor(node) and is_pure(node) and not node.users:
            graph.erase_node(node)
    return True
