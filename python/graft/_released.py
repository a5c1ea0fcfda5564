"""What is left of a weight that has been released."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._guards import active_fake_mode
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

_libc = ctypes.CDLL(None)
METADATA = {
    *("__hash__", "__len__", "_version", "device", "dim", "dtype", "element_size", "grad"),
    *("grad_fn", "is_contiguous", "is_complex", "is_floating_point", "is_inference", "is_leaf"),
    *("is_cpu", "is_cuda", "is_meta", "is_nested", "is_quantized", "is_sparse", "itemsize"),
    *("layout", "nbytes", "ndim", "numel", "requires_grad", "requires_grad_", "shape", "size"),
}
"""What can still be asked of it."""


class ReleasedError(RuntimeError):
    def __init__(self, use: str) -> None:
        super().__init__(
            f"{use} needs a weight whose values are gone: with release_weights=True, graft keeps "
            "only its packed form. Load the model again, or compile it without that option."
        )


class ReleasedParameter(torch.nn.Parameter):
    """It can be traced, and refuses all that would read or write its values."""

    placeholder: torch.Tensor
    """What fake tensors meet in its place, since they know no subclass."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        _types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_compiling():
            pass
        elif active_fake_mode() is not None:
            args, kwargs = tree_map_only(cls, lambda each: each.placeholder, (args, kwargs))
        else:
            is_property = function.__name__ in ("__get__", "__set__")
            name = function.__self__.__name__ if is_property else function.__name__  # type: ignore[attr-defined]
            if name not in METADATA:
                raise ReleasedError(f"`{name}`")
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ReleasedParameter(size={tuple(self.shape)}, dtype={self.dtype})"

    def __reduce_ex__(self, _protocol: Any) -> Any:
        raise ReleasedError("Saving the model")

    def __deepcopy__(self, _memo: Any) -> Any:
        raise ReleasedError("Copying the model")


def is_released(weight: Any) -> bool:
    return type(weight) is ReleasedParameter


def may_be_released(weight: Any) -> bool:
    return type(weight) is torch.nn.Parameter and weight.is_floating_point()


def page_out(tensor: torch.Tensor) -> None:
    """The weights of a checkpoint share one mapping of its file, which any of them keeps alive."""
    # Linux drops such pages, and would read them again if it had to.
    madv_pageout = 21
    if tensor.is_contiguous() and not tensor.untyped_storage().resizable():
        lead = tensor.data_ptr() % mmap.PAGESIZE
        first, length = tensor.data_ptr() - lead, lead + tensor.nbytes
        _libc.madvise(ctypes.c_void_p(first), ctypes.c_size_t(length), madv_pageout)


def release(weight: torch.Tensor) -> None:
    """Its memory goes with the last view of it.

    A graph that another compiler makes does not ask a tensor's class, and would read NaN.
    """
    page_out(weight)
    with torch.inference_mode(weight.is_inference()):
        nan = torch.full((), math.nan, dtype=weight.dtype, device="cpu")
        weight.data = placeholder = nan.expand(weight.shape)
    vars(weight)["placeholder"] = placeholder
    weight.__class__ = ReleasedParameter


def restore_released(module: GraphModule, model: torch.nn.Module) -> None:
    """A trace of `make_fx` holds the placeholders of the model's released weights."""
    owners = {id(each.placeholder): each for each in filter(is_released, model.parameters())}  # type: ignore[attr-defined]
    for node in module.graph.find_nodes(op="get_attr", sort=False):
        name = str(node.target)
        if (owner := owners.get(id(getattr(module, name)))) is not None:
            delattr(module, name)
            setattr(module, name, owner)


def require_values(weight: Any) -> None:
    """A compiled graph does not ask a tensor's class either, so it calls this."""
    if is_released(weight):
        raise ReleasedError("An op that stays in PyTorch")


def return_free_memory() -> None:
    """glibc keeps freed blocks of up to 32 MiB for itself."""
    _libc.malloc_trim(0)
