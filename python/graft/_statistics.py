"""What Graft has done in this process."""

from __future__ import annotations

from dataclasses import dataclass, replace

from graft import _native


@dataclass
class Statistics:
    region_calls: int = 0
    """Calls that ran on Graft."""
    seconds: float = 0
    """The time that those took."""
    fallbacks: int = 0
    """Calls of a region that the core refused, and that PyTorch ran in its place."""
    compiles: int = 0
    """How often a region has met shapes that it had not been compiled for."""
    fills: int = 0
    """How often a weight has been packed."""
    hits: int = 0
    """How often a packed weight has been used again."""
    bytes: int = 0
    """The size of the packed weights now."""


counts = Statistics()
"""Those that the regions keep."""


def statistics() -> Statistics:
    """A snapshot. All its fields but `bytes` only ever grow."""
    cache = _native.cache_statistics()
    return replace(counts, fills=cache.fills, hits=cache.hits, bytes=cache.bytes)
