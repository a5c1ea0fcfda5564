"""Weights that a model holds as integers, and the form in which the core is given them."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from graft._constants import ConstantInput
from graft._native import CoreError
from graft._nodes import CODES, FLOATS
from graft._recipes import Recipe

NIBBLE_RANGES = ((0, 15), (-8, 7))
"""The core is given unsigned nibbles, so signed codes and their zero points are raised by 8."""


@dataclass(frozen=True)
class Part:
    """A constant, with what is known of it before it is made."""

    recipe: Recipe
    dtype: torch.dtype
    shape: tuple[int, ...]

    def reshaped(self, shape: tuple[int, ...]) -> Part:
        return Part(Recipe.of(torch.reshape, self.recipe, shape), self.dtype, shape)

    def transposed(self) -> Part:
        return Part(Recipe.of(torch.t, self.recipe), self.dtype, self.shape[::-1])

    def as_zero_points(self, dtype: torch.dtype, offset: int = 0) -> Part:
        return Part(Recipe.of(as_zero_points, self.recipe, dtype, offset), dtype, self.shape)

    @staticmethod
    def filled(number: float, dtype: torch.dtype, shape: tuple[int, ...]) -> Part:
        return Part(Recipe.of(torch.full, shape, number, dtype=dtype), dtype, shape)


@dataclass(frozen=True)
class Quantized:
    """(codes - zero_points) * scales. All have one rank, and a parameter serves a block."""

    codes: Part
    bounds: tuple[float, float]
    """The lowest and the highest code that there can be."""
    scales: Part | None = None
    zero_points: Part | None = None

    @property
    def grid(self) -> tuple[int, ...]:
        """How many blocks there are along each axis."""
        parameter = self.scales or self.zero_points
        return parameter.shape if parameter else (1,) * len(self.codes.shape)

    def inputs(self) -> list[tuple[ConstantInput, Part]]:
        """Those of the core's DynamicDequantize."""
        codes, zero_points, offset = self.codes, self.zero_points, 0
        low, high = self.bounds
        lowest = [first for first, last in NIBBLE_RANGES if first <= low and high <= last]
        has_nibbles = bool(lowest) and len(codes.shape) == 2 and codes.shape[1] % 2 == 0
        if has_nibbles:
            offset = -lowest[0]
            codes = Part(Recipe.of(as_nibbles, codes.recipe, offset), torch.uint8, codes.shape)
        if offset:
            zero_points = zero_points or Part.filled(0, torch.int8, self.grid)
            zero_points = zero_points.as_zero_points(
                zero_points.dtype if zero_points.dtype in CODES else torch.float32, offset
            )

        scales = self.scales or Part.filled(1, torch.float32, self.grid)
        inputs = [(ConstantInput(codes.recipe, is_packed=True, has_nibbles=has_nibbles), codes)]
        for part, types in ((scales, FLOATS), (zero_points, CODES)):
            if part is not None:
                dtype = part.dtype if part.dtype in types else torch.float32
                stored = Part(Recipe.of(spread, part.recipe, dtype, self.grid), dtype, self.grid)
                inputs.append((ConstantInput(stored.recipe, is_packed=True), stored))
        return inputs


def check_range(values: torch.Tensor, low: int, high: int, role: str) -> None:
    least, greatest = (each.item() for each in values.aminmax())
    if least < low or greatest > high:
        raise CoreError(f"a quantized weight has {role} outside of [{low}, {high}]")


def as_nibbles(codes: torch.Tensor, offset: int) -> torch.Tensor:
    """Two neighbours in a row share a byte, with the first in its low half."""
    check_range(codes, -offset, 15 - offset, "codes")
    raised = (codes + offset).to(torch.uint8)
    return (raised[:, 0::2] | raised[:, 1::2] << 4).contiguous()


def as_zero_points(values: torch.Tensor, dtype: torch.dtype, offset: int) -> torch.Tensor:
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        check_range(values, limits.min, limits.max - offset, "zero points")
    return values.to(dtype) + offset


def spread(values: torch.Tensor, dtype: torch.dtype, grid: tuple[int, ...]) -> torch.Tensor:
    return values.to(dtype).expand(grid).contiguous()
