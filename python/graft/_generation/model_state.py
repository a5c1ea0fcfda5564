"""Notices changes to a model, which a trace of it would not follow."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

type_and_shape = operator.attrgetter("dtype", "shape")


def containers_of(model: nn.Module) -> Iterator[dict[Any, Any] | list[Any] | set[Any]]:
    """The attributes of all modules and their configurations, and those that hold others."""
    modules = list(model.modules())
    configs = {id(config): config for each in modules if (config := vars(each).get("config"))}
    for owner in (*modules, *configs.values()):
        attributes = getattr(owner, "__dict__", {})
        yield attributes
        yield from (each for each in attributes.values() if isinstance(each, dict | list | set))


class ModelState:
    """It sees every assignment to an attribute, a parameter, a submodule or a hook."""

    def __init__(self, model: nn.Module) -> None:
        self._containers = list(containers_of(model))
        self._saved = [each.copy() for each in self._containers]
        self._live = [
            each.values() if isinstance(each, dict) else each for each in self._containers
        ]
        self._items = list(itertools.chain.from_iterable(self._live))
        self._tensors = [each for each in self._items if isinstance(each, torch.Tensor)]
        self._types_and_shapes = list(map(type_and_shape, self._tensors))

    def is_current(self) -> bool:
        """No Python code runs for each item, as there are thousands."""
        items = list(itertools.chain.from_iterable(self._live))
        with torch._C.DisableTorchFunctionSubclass():
            return (
                len(items) == len(self._items)
                and all(map(operator.is_, items, self._items))
                and list(map(type_and_shape, self._tensors)) == self._types_and_shapes
            )

    def restore(self) -> None:
        """Undoes all assignments since then."""
        for container, saved in zip(self._containers, self._saved, strict=True):
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(saved)


def has_hooks(model: nn.Module) -> bool:
    """On a submodule. Those of transformers only collect outputs that a call asks for."""
    everywhere = torch.nn.modules.module
    tables = [everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks]
    for module in itertools.islice(model.modules(), 1, None):
        tables += [module._forward_hooks, module._forward_pre_hooks]
    sources = (getattr(hook, "__module__", "") for table in tables for hook in table.values())
    return not all(source.startswith("transformers.") for source in sources)
