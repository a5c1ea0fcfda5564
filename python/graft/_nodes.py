"""What a node of Dynamo's graph does, and what is known of its result."""

from __future__ import annotations

from typing import Any

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef

IN_PLACE_OPERATORS = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "truediv"}
OTHER_MUTATORS = {
    "setitem",
    "iand",
    "ior",
    "ixor",
    "ipow",
    "imod",
    "ifloordiv",
    "ilshift",
    "irshift",
    "imatmul",
}
STATEFUL_WORDS = (
    "rand",
    "dropout",
    "bernoulli",
    "normal",
    "multinomial",
    "batch_norm",
    "instance_norm",
    "embedding_bag",
)


def example(node: Node) -> Any:
    """A fake tensor or a symbolic number."""
    return node.meta.get("example_value")


def name_of(node: Node) -> str:
    """Of the method, or of the function if it is PyTorch's or Python's own."""
    if node.op == "call_method":
        return str(node.target)
    module = (getattr(node.target, "__module__", None) or "torch").split(".")
    if (
        node.op == "call_function"
        and module[0] in ("torch", "_operator", "builtins")
        and "_ops" not in module
    ):
        return str(getattr(node.target, "__name__", node.target))
    return f"<{node.target}>"


def pure_name(node: Node) -> str:
    """The name of the op's form that is not in place."""
    return IN_PLACE_OPERATORS.get(name_of(node), name_of(node).removesuffix("_"))


def mutates(node: Node) -> bool:
    name = name_of(node)
    flag = node.kwargs.get("inplace") or _has_positional_inplace(node)
    return (
        bool(flag)
        or "out" in node.kwargs
        or name in OTHER_MUTATORS
        or (pure_name(node) != name and name not in ("and_", "or_", "not_", "is_"))
    )


def _has_positional_inplace(node: Node) -> bool:
    code = getattr(node.target, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    return dict(zip(names, node.args, strict=False)).get("inplace") is True


def keeps_its_place(node: Node) -> bool:
    """Whether other ops may not be moved across it, if it runs in PyTorch."""
    name = name_of(node)
    is_unknown = name.startswith("<") or example(node) is None
    is_idle = not node.users and isinstance(example(node), torch.Tensor)
    return node.op.startswith("call") and (
        mutates(node) or is_unknown or is_idle or any(word in name for word in STATEFUL_WORDS)
    )


def has_storage(value: Any) -> bool:
    """Sparse tensors have none, and nor have those of vmap and its like."""
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not is_functorch_wrapped_tensor(value)
    )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values are just what lies at its address."""
    is_wrapper = hasattr(tensor, "__tensor_flatten__")
    return (
        has_storage(tensor) and tensor.device.type == "cpu" and not (is_wrapper or tensor.is_neg())
    )


def is_empty(node: Node) -> bool:
    return any(statically_known_true(dim == 0) for dim in example(node).shape)


def storage_of(node: Node) -> StorageWeakRef | None:
    if not has_storage(example(node)):
        return None
    return StorageWeakRef(example(node).untyped_storage())  # type: ignore[no-untyped-call]


def is_weight(node: Node) -> bool:
    """Whether it is a parameter or a buffer of a module."""
    is_held = isinstance(example(node), torch.nn.Parameter) or "_buffers_" in node.name
    return node.op == "placeholder" and is_held
