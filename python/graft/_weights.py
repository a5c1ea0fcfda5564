"""Quantizes the weights of linear layers."""

from __future__ import annotations

import torch


def group_size(depth: int) -> int:
    """How many inputs share a scale, or zero if weights of this depth stay as they are."""
    return next((size for size in (64, 32) if depth % size == 0), 0)


def quantize(weights: torch.Tensor, kind: str) -> tuple[torch.Tensor, ...]:
    """Codes, scales and zero points of [N, K]. Two 4-bit codes share a byte."""
    largest = 15 if kind == "int4" else 255
    rows, depth = weights.shape
    groups = weights.detach().float().reshape(rows, -1, group_size(depth))
    low, high = (
        groups.amin(-1, keepdim=True).clamp(max=0),
        groups.amax(-1, keepdim=True).clamp(min=0),
    )
    scales = ((high - low) / largest).clamp(min=torch.finfo(torch.float32).tiny)
    zero_points = (-low / scales).round()
    codes = (
        (groups / scales)
        .add_(zero_points)
        .round_()
        .clamp_(0, largest)
        .to(torch.uint8)
        .reshape(rows, depth)
    )
    if kind == "int4":
        codes = codes[:, 0::2] | codes[:, 1::2] << 4
    parts = (codes, scales.squeeze(-1), zero_points.squeeze(-1).to(torch.uint8))
    return tuple(part.contiguous() for part in parts)


def dequantized(weights: torch.Tensor, kind: str) -> torch.Tensor:
    """The weights that a quantized layer computes with."""
    if not group_size(weights.shape[1]):
        return weights
    codes, scales, zero_points = quantize(weights, kind)
    if kind == "int4":
        codes = torch.stack([codes & 15, codes >> 4], -1)
    values = (codes.reshape(*scales.shape, -1).float() - zero_points[..., None]) * scales[..., None]
    return values.reshape(weights.shape).to(weights.dtype)
