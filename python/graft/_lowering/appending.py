"""Appending to a cache of keys or values, in place."""

from __future__ import annotations

import torch
from torch.fx import Node

from graft._lowering.builder import Builder, Value
from graft._lowering.table import Work, lowers

POSITIONS = 2
"""The axis, in [batch, heads, positions, size]."""


def append_in_pytorch(cache: torch.Tensor, new: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
    cache.narrow(POSITIONS, int(start), new.shape[POSITIONS]).copy_(new)
    return cache


_library = torch.library.Library("graft", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("append(Tensor cache, Tensor new, Tensor start) -> Tensor")  # type: ignore[no-untyped-call]
_library.impl("append", append_in_pytorch, "CPU")  # type: ignore[no-untyped-call]
torch.library.register_fake(
    "graft::append", lambda cache, *_: torch.empty_like(cache), lib=_library
)

APPEND = torch.ops.graft.append.default
"""Its result is in the memory of the cache, which has to be an input that no other node reads.

No node can then see the write, so the op may pass for a functional one.
"""


@lowers(APPEND, work=Work.COPY)
def append(b: Builder, cache: Node, new: Node, start: Node) -> Value:
    operands = [b.read(cache), b.read(new), b.read(start)]
    return b.op("SliceUpdate", operands, None, b.shape, axis=POSITIONS)
