"""Runs PyTorch models on Graft: ``fast = graft.compile(model)``."""

# PyTorch has to be loaded first, so that the process has one OpenMP runtime.
import torch  # noqa: F401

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
