"""The ops of models that come quantized. `Builder.weight` reads the codes of their weights."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from graft._codes import NIBBLE_RANGES, Part, Quantized
from graft._lowering.builder import Builder, Rounding, Value, real
from graft._lowering.products import shape_for_readers
from graft._lowering.table import Work, lowers, need
from graft._nodes import CODES, aten, example, shape_of
from graft._recipes import Recipe

INTERLEAVED_ROWS = 64
"""PyTorch interleaves the 4-bit codes of this many rows, or of a divisor, depending on the CPU."""
MIDDLE_CODE = 8
"""The weights of its 4-bit product are (codes - 8) * scales + offsets."""
NEGLIGIBLE = 2.0**-30
"""Times any code, this share of an offset is lost in that offset's rounding to f32."""


@lowers(aten.fake_quantize_per_tensor_affine.default)
def fake_quantize(b: Builder, x: Node, scale: Any, zero_point: Any, low: Any, high: Any) -> Value:
    scale, zero_point, low, high = real(scale), *map(b.size, (zero_point, low, high))
    ranges = {dtype: range(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1) for dtype in CODES}
    fitting = [dtype for dtype, codes in ranges.items() if low in codes and high in codes]
    need(fitting and low <= zero_point <= high, "its codes are no bytes")
    need(scale >= torch.finfo(torch.float32).tiny, "its scale is not positive")
    value, rounding = b.floats(x), Rounding(scale, zero_point, fitting[0])
    if high - low + 1 < len(ranges[rounding.dtype]):
        least, greatest = ((code - zero_point) * scale for code in (low, high))
        value = b.op("Clamp", [value], min=least, max=greatest)
    return replace(
        value if value.rounding in (None, rounding) else b.stored(value), rounding=rounding
    )


def nibbles_of(packed: torch.Tensor) -> torch.Tensor:
    return torch.stack([packed & 15, packed >> 4], -1).flatten()


@functools.lru_cache(maxsize=8)
def packed_order(rows: int, depth: int) -> torch.Tensor:
    """Which nibble holds each code. PyTorch tells, by packing the digits of their positions."""
    positions = torch.arange(rows * depth, dtype=torch.int32).view(rows, depth)
    origins = torch.zeros(rows * depth, dtype=torch.int32)
    for shift in range(0, (rows * depth).bit_length(), 4):
        digits = aten._convert_weight_to_int4pack_for_cpu(positions >> shift & 15, 1)
        origins |= nibbles_of(digits).int() << shift
    return origins.argsort()


def unpacked_codes(packed: torch.Tensor) -> torch.Tensor:
    """[N, K], one to a byte."""
    depth = 2 * packed.shape[1]
    blocks = packed.tensor_split(list(range(INTERLEAVED_ROWS, len(packed), INTERLEAVED_ROWS)))
    codes = [nibbles_of(block)[packed_order(len(block), depth)] for block in blocks]
    return torch.cat(codes).view(-1, depth)


def scales_of(parameters: torch.Tensor) -> torch.Tensor:
    """None is zero where there is an offset, which a zero point could then not express."""
    scales, offsets = parameters.float().unbind(-1)
    return torch.where(scales == 0, offsets * NEGLIGIBLE, scales)


def zero_points_of(parameters: torch.Tensor) -> torch.Tensor:
    offsets = parameters[..., 1].float()
    return MIDDLE_CODE - torch.where(offsets == 0, 0, offsets / scales_of(parameters))


@lowers(aten._weight_int4pack_mm_for_cpu.default, work=Work.PRODUCT)
def packed_product(b: Builder, x: Node, packed: Node, _group: Any, parameters: Node) -> Value:
    recipes = b.context.recipes
    need(packed in recipes and parameters in recipes, "its weights are not constant")
    need(example(packed).is_contiguous(), "its weights are not contiguous")
    (_, depth), (groups, cols, _) = shape_of(x), shape_of(parameters)
    codes = Part(Recipe.of(unpacked_codes, recipes[packed]), torch.uint8, (cols, depth))
    scales, zero_points = (
        Part(Recipe.of(function, recipes[parameters]), torch.float32, (groups, cols)).transposed()
        for function in (scales_of, zero_points_of)
    )
    weights = b.dequantized(Quantized(codes, NIBBLE_RANGES[0], scales, zero_points), b.dtype)
    shape = shape_for_readers(b, kept_axes=1)
    rows = b.reshape(b.floats(x), (*shape[:-1], depth))
    return b.reshape(b.op("MatMul", [rows, weights], None, shape, transpose_b=True), b.shape)
