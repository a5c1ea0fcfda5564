"""Watches the tensors that Graft takes for constants, and quantizes those of linear layers."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Protocol

import torch

from graft import _native

Stamp = tuple[int, int]


class User(Protocol):
    def release(self) -> None:
        """Forgets all that it made from its constants."""


@dataclass
class Watched:
    stamp: Stamp
    users: weakref.WeakSet[User] = field(default_factory=weakref.WeakSet)
    quantized: dict[str, tuple[torch.Tensor, ...]] = field(default_factory=dict)

    def quantized_as(self, kind: str, tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if kind not in self.quantized:
            self.quantized[kind] = quantize(tensor, kind)
        return self.quantized[kind]

    def release(self) -> None:
        self.quantized.clear()
        for user in list(self.users):
            user.release()


_watched: dict[int, Watched] = {}
"""By the id of the tensor."""


def stamp_of(tensor: torch.Tensor) -> Stamp:
    """Changes when PyTorch writes to the tensor, or gives it other memory."""
    if not tensor.is_inference():
        return tensor.data_ptr(), tensor._version
    # It has no count of writes. A sample shows at least that it was loaded anew.
    return tensor.data_ptr(), hash(tuple(tensor.flatten()[:: tensor.numel() // 8 + 1].tolist()))


def _forget(key: int) -> None:
    _watched.pop(key).release()


def watch(tensor: torch.Tensor, user: User) -> Watched:
    """The user is released when the tensor goes. If it has changed, the caches are emptied now."""
    base = (
        tensor if tensor._base is None or isinstance(tensor, torch.nn.Parameter) else tensor._base
    )
    stamp = stamp_of(base)
    if id(base) not in _watched:
        _watched[id(base)] = Watched(stamp)
        weakref.finalize(base, _forget, id(base))
    watched = _watched[id(base)]
    if watched.stamp != stamp:
        watched.stamp = stamp
        watched.quantized.clear()
        _native.invalidate_constants()
    watched.users.add(user)
    return watched


def invalidate_constants() -> None:
    """Call this after writing to weights behind PyTorch's back, as through `.data` or NumPy."""
    for watched in list(_watched.values()):
        watched.release()
    _native.invalidate_constants()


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
    return codes.contiguous(), scales.contiguous(), zero_points.to(torch.uint8).contiguous()


def dequantized(weights: torch.Tensor, kind: str) -> torch.Tensor:
    """The weights that a quantized layer computes with."""
    if not group_size(weights.shape[1]):
        return weights
    codes, scales, zero_points = quantize(weights, kind)
    if kind == "int4":
        codes = torch.stack([codes & 15, codes >> 4], -1)
    values = (codes.reshape(*scales.shape[:2], -1).float() - zero_points) * scales
    return values.reshape(weights.shape).to(weights.dtype)
