"""Runs models on Graft: ``graft.compile(model)`` in PyTorch, and ``graft.onnx`` in ONNX Runtime."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graft._backend import backend
    from graft._compile import compile
    from graft._constants import invalidate_constants
    from graft._explain import Explanation, explain
    from graft._statistics import Statistics, statistics

__all__ = [
    "Explanation",
    "Statistics",
    "backend",
    "compile",
    "explain",
    "invalidate_constants",
    "statistics",
]

_MODULES = {
    "Explanation": "_explain",
    "Statistics": "_statistics",
    "backend": "_backend",
    "compile": "_compile",
    "explain": "_explain",
    "invalidate_constants": "_constants",
    "statistics": "_statistics",
}


def __getattr__(name: str) -> Any:
    """Each framework is imported on first use, since a program has seldom both."""
    if name == "onnx":
        return importlib.import_module("graft.onnx")
    if name not in _MODULES:
        raise AttributeError(f"module 'graft' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"graft.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
