"""From ATen's ops, by overload, to the core's. Each module adds its rows to the table."""

from graft._lowering import (  # noqa: F401
    appending,
    attention,
    elementwise,
    images,
    indexing,
    movement,
    norms,
    products,
    quantized,
    transformer,
)
from graft._lowering.builder import Builder, Context
from graft._lowering.table import TABLE, UnsupportedError, Work

__all__ = ["TABLE", "Builder", "Context", "UnsupportedError", "Work"]
