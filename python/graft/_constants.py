"""Keeps constants, and what the core has packed from them, in step with a model's weights.

A `Source` stands for one weight, and a `Constant` for one tensor that is made from some. All
regions share both, so nothing is made or packed twice. A `Binding` is what one region needs of one
model.
"""

from __future__ import annotations

import itertools
import operator
import sys
import threading
import weakref
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from graft import _native
from graft._nodes import layout_of
from graft._recipes import Recipe, evaluate
from graft._released import ReleasedError, is_released, may_be_released, page_out, release

lock = threading.RLock()
"""For all that makes or drops a constant. A call whose weights are unchanged does not take it."""
_sources: weakref.WeakValueDictionary[int, Source] = weakref.WeakValueDictionary()
"""By the id of the weight."""
_constants: weakref.WeakValueDictionary[object, Constant] = weakref.WeakValueDictionary()
"""By their function and its arguments."""


def forget_packed(tensor: torch.Tensor) -> None:
    last = sum(
        (dim - 1) * stride for dim, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    if tensor.numel() > 0:
        _native.forget(tensor.data_ptr(), (last + 1) * tensor.element_size())


def stamps_of(weights: Sequence[torch.Tensor]) -> tuple[list[Any], ...]:
    """They change when PyTorch counts a write to a weight, or gives it other memory.

    This runs in every call, so no Python code runs for each weight.
    """
    if not weights:
        return ()
    counted = itertools.filterfalse(torch.Tensor.is_inference, weights)
    # A released weight would refuse.
    with torch._C.DisableTorchFunctionSubclass():
        return (
            list(map(torch.Tensor.data_ptr, weights)),
            list(map(torch.Tensor.stride, weights)),
            list(map(operator.attrgetter("_version"), counted)),
        )


def needs_whole_hash(weight: torch.Tensor) -> bool:
    """Nothing counts the writes to a tensor of inference mode, or to BatchNorm's statistics."""
    is_statistic = weight.ndim == 1 and not isinstance(weight, torch.nn.Parameter)
    return is_statistic or weight.is_inference()


class Source:
    def __init__(self, weight: torch.Tensor) -> None:
        self.key = id(weight)
        self.constants: weakref.WeakSet[Constant] = weakref.WeakSet()
        self.stores: weakref.WeakSet[ConstantStore] = weakref.WeakSet()
        self.alias: torch.Tensor | None = None
        """It keeps the memory alive, but not the weight. None while nothing is made from it."""
        self.kept: list[Constant] = []
        """Once the weight is released: what was made from it, and cannot be made again."""
        self._stamp: tuple[Any, ...] | None = None
        self._fingerprint: int | None = None
        own = weakref.WeakMethod(self._leave)
        self.weight = weakref.ref(weight, lambda _: (leave := own()) and leave())

    @staticmethod
    def of(weight: torch.Tensor) -> Source:
        source = _sources.get(id(weight))
        if source is None or source.weight() is not weight:
            source = _sources[id(weight)] = Source(weight)
        return source

    def update(self, weight: torch.Tensor, fingerprint: int | None) -> None:
        """Without a fingerprint, the caller reads the weight's memory as it is in each call."""
        stamp = (stamps_of([weight]), weight.shape, weight.dtype)
        is_rewritten = fingerprint is not None and self._fingerprint not in (None, fingerprint)
        if stamp != self._stamp or is_rewritten:
            self.invalidate()
            self.alias = weight.detach()
            self._stamp = stamp
            # Another tensor may have been packed from this memory.
            forget_packed(self.alias)
        if fingerprint is not None:
            self._fingerprint = fingerprint

    def release(self) -> None:
        """From now on the weight keeps this alive, and this its constants."""
        weight = self.weight()
        assert weight is not None
        self.kept = [each for each in self.constants if each.tensor is not None]
        self.alias = None
        self.unbind()
        release(weight)
        vars(weight)["_graft_source"] = self

    def unbind(self) -> None:
        for store in list(self.stores):
            store.unbind(self)

    def invalidate(self) -> None:
        """Drops all that was made from the weight, and nothing else."""
        with lock:
            if self.kept:
                return
            self.unbind()
            for constant in list(self.constants):
                constant.drop()
            if self.alias is not None:
                forget_packed(self.alias)
            self.alias = None
            self._stamp = None
            self._fingerprint = None

    def _leave(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, the globals of this module may be gone already.
        if is_finalizing():
            return
        with lock:
            self.kept = []
            self.invalidate()
            for store in list(self.stores):
                store.let_go_of(self)


class Constant:
    def __init__(self, sources: Iterable[Source], parts: Sequence[object]) -> None:
        self.sources = frozenset(sources)
        self.tensor: torch.Tensor | None = None
        self.handed: _native.Handed | None = None
        """If it has been handed over to the core. Its tensor then has a layout and no memory."""
        self._parts = parts  # The key of a constant has the ids of its parts.
        self._has_own_memory = False
        for source in self.sources:
            source.constants.add(self)

    def keep(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self._has_own_memory = not any(
            torch._C._is_alias_of(tensor, source.alias)  # type: ignore[attr-defined]
            for source in self.sources
        )
        if self._has_own_memory:
            forget_packed(tensor)

    def hand_over(self, handed: _native.Handed) -> None:
        assert self.tensor is not None
        page_out(self.tensor)
        shape, strides = self.tensor.shape, self.tensor.stride()
        self.tensor = torch.empty_strided(shape, strides, dtype=self.tensor.dtype, device="meta")
        self.handed = handed

    def drop(self) -> None:
        if self.tensor is not None and self._has_own_memory and self.handed is None:
            forget_packed(self.tensor)
        self.tensor = self.handed = None


@dataclass(frozen=True)
class ConstantInput:
    recipe: Recipe
    is_packed: bool = False
    """Whether the core may pack it and keep the result."""
    has_nibbles: bool = False
    """Each of its bytes is two codes of four bits."""

    def layout(self, tensor: torch.Tensor) -> _native.Layout:
        if not self.has_nibbles:
            return layout_of(tensor, self.is_packed)
        rows, row_bytes = tensor.shape
        return _native.Layout("u4", (rows, 2 * row_bytes), (2 * row_bytes, 1), self.is_packed)


@dataclass(frozen=True)
class Binding:
    """It never changes, so a call that has it is safe from other threads."""

    stamps: tuple[list[Any], ...]
    watch: _native.Watch
    fingerprints: array[int]
    tensors: list[torch.Tensor]
    """Their memory is what the addresses and the watch point to."""
    addresses: array[int]
    ports: _native.Ports
    handed: dict[int, _native.Handed]
    """By their place among the constants."""
    identity: object
    """Equal for bindings that can share a compiled region."""


class ConstantStore:
    """A region's constants, for each of the models that it is called with."""

    def __init__(self, inputs: Sequence[ConstantInput], weights: Sequence[Node]) -> None:
        self.inputs = inputs
        self._weight_nodes = weights
        copied = [each.recipe.weights for each in inputs if each.is_packed or each.recipe.computes]
        watched = frozenset().union(*copied)
        self._watched = [index for index, node in enumerate(weights) if node in watched]
        self._bindings: dict[tuple[int, ...], Binding] = {}
        self._held: set[Constant] = set()
        """They outlast a binding, so that a new weight leaves the others' constants as they are."""

    def binding_for(self, weights: Sequence[torch.Tensor]) -> Binding:
        key = tuple(map(id, weights))
        binding = self._bindings.get(key)
        if (
            binding is None
            or binding.stamps != stamps_of(weights)
            or (binding.fingerprints and binding.fingerprints != binding.watch.fingerprints())
        ):
            with lock:
                binding = self._bindings[key] = self._bind(weights)
        return binding

    def unbind(self, source: Source) -> None:
        self._bindings = {
            key: binding for key, binding in self._bindings.copy().items() if source.key not in key
        }

    def let_go_of(self, source: Source) -> None:
        self._held = {each for each in self._held.copy() if source not in each.sources}

    def release(self, weights: Sequence[torch.Tensor], releasable: Collection[Node]) -> None:
        """Makes the constants of each of those weights in turn, and frees that weight."""
        for node, weight in zip(self._weight_nodes, weights, strict=True):
            if node not in releasable or not may_be_released(weight):
                continue
            source = Source.of(weight)
            # Whatever was made from it earlier may have missed a write.
            source.invalidate()
            source.update(weight, None)
            maker = ConstantMaker({node: source})
            for each in self.inputs:
                if node in each.recipe.weights:
                    maker.constant_with_tensor(each.recipe)
            source.release()

    def to_hand_over(self, weights: Sequence[torch.Tensor]) -> list[Constant | None]:
        """For each input, its constant if that is of a released weight and still has memory."""
        maker = self._maker_for(weights)
        constants = [maker.constant_with_tensor(each.recipe) for each in self.inputs]
        return [
            each if each.handed is None and any(source.kept for source in each.sources) else None
            for each in constants
        ]

    def _maker_for(self, weights: Sequence[torch.Tensor]) -> ConstantMaker:
        return ConstantMaker(dict(zip(self._weight_nodes, map(Source.of, weights), strict=True)))

    def _bind(self, weights: Sequence[torch.Tensor]) -> Binding:
        indices = [index for index in self._watched if not is_released(weights[index])]
        watched = [weights[index] for index in indices]
        watch = _native.Watch(
            list(map(layout_of, watched)),
            [each.data_ptr() for each in watched],
            list(map(needs_whole_hash, watched)),
        )
        fingerprints = watch.fingerprints()
        by_index = dict(zip(indices, fingerprints, strict=True))
        sources = list(map(Source.of, weights))
        for index, source in enumerate(sources):
            if not source.kept:
                source.update(weights[index], by_index.get(index))
            source.stores.add(self)

        maker = self._maker_for(weights)
        constants = [maker.constant_with_tensor(each.recipe) for each in self.inputs]
        self._held.update(maker.constants.values())
        tensors = [each.tensor for each in constants if each.tensor is not None]
        layouts = list(map(ConstantInput.layout, self.inputs, tensors))
        handed = {index: each.handed for index, each in enumerate(constants) if each.handed}
        return Binding(
            stamps=stamps_of(weights),
            watch=watch,
            fingerprints=fingerprints,
            tensors=[*tensors, *(each.detach() for each in watched)],
            addresses=array("Q", map(operator.methodcaller("data_ptr"), tensors)),
            ports=_native.Ports(layouts),
            handed=handed,
            identity=object() if handed else repr(layouts),
        )


class ConstantMaker:
    """Finds or makes the constants of one binding."""

    def __init__(self, sources: dict[Node, Source]) -> None:
        self._sources = sources
        self.constants: dict[Recipe, Constant] = {}
        self._values: dict[Recipe, Any] = {}

    def constant_with_tensor(self, recipe: Recipe) -> Constant:
        constant = self._constant_of(recipe)
        if constant.tensor is None:
            if any(source.kept for source in constant.sources):
                raise ReleasedError("A graph with other options, or another use for it,")
            constant.keep(evaluate(recipe, self._values))
        return constant

    def _constant_of(self, recipe: Recipe) -> Constant:
        if recipe in self.constants:
            return self.constants[recipe]
        sources = [self._sources[node] for node in recipe.weights]
        parts: list[object] = []

        def id_of(part: Recipe) -> str:
            parts.append(self._constant_of(part))
            return f"constant {id(parts[-1])}"

        if recipe.function is None:
            self._values[recipe] = sources[0].alias
            key: object = id(sources[0])
        else:
            # As text, in which 1 differs from 1.0 and 0.0 from -0.0.
            key = (recipe.function, repr(recipe.with_parts(id_of)), torch.get_default_dtype())
        constant = _constants.get(key)
        if constant is None:
            constant = _constants[key] = Constant(sources, parts)
        self.constants[recipe] = constant
        return constant


def invalidate_constants() -> None:
    """Call this after changing a few elements of a weight through `.data` or NumPy."""
    for source in list(_sources.values()):
        source.invalidate()


def _after_optimizer_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A fused step is not counted as a write, and may change just a few rows."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None and (source := _sources.get(id(weight))) is not None:
                source.invalidate()


register_optimizer_step_post_hook(torch.compiler.disable(_after_optimizer_step))  # type: ignore[no-untyped-call]
