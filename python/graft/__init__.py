"""Graft as a backend of torch.compile: ``torch.compile(model, backend="graft")``."""

# PyTorch has to be loaded first, so that the process has one OpenMP runtime.
import torch  # noqa: F401

from graft._backend import backend
from graft._explain import Explanation, explain
from graft._weights import invalidate_constants

__all__ = ["Explanation", "backend", "explain", "invalidate_constants"]
