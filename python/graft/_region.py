"""A run of supported ops, as one call into C++."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from graft import _native
from graft._builder import Builder
from graft._lowering import lower
from graft._nodes import example
from graft._options import Options
from graft._weights import Stamp, stamp_of, watch

Layout = tuple[Sequence[int], Sequence[int]]


def memory_order(fake: Any) -> list[int]:
    """Outermost first. The ops that follow in PyTorch count on the strides that were traced."""
    strides = [
        stride if isinstance(stride, int) else stride.node.hint or 0 for stride in fake.stride()
    ]
    order = sorted(range(fake.ndim), key=lambda axis: -strides[axis])
    moving = [
        axis for axis in order if not (isinstance(fake.shape[axis], int) and fake.shape[axis] == 1)
    ]
    return sorted(order) if moving == sorted(moving) else order


@dataclass
class State:
    """What one call needs, as the last call that had it left it."""

    runner: _native.Runner
    threads: int
    caches_weights: bool
    stamps: list[Stamp] | None = None
    constants: list[int] = field(default_factory=list)
    """The addresses of the weights, of those in `quantized`, and of the literals."""
    quantized: list[torch.Tensor] = field(default_factory=list)
    layouts: list[Layout] | None = None
    shapes: list[list[int]] = field(default_factory=list)
    """Of the results."""


def layouts_of(tensors: Sequence[torch.Tensor]) -> list[Layout]:
    return [(each.shape, each.stride()) for each in tensors]


def addresses_of(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [each.data_ptr() for each in tensors]


def add_output(b: Builder, node: Node, order: list[int], taken: Sequence[int]) -> int:
    """Returns the id of a new row-major tensor that has the node's axes in this order."""
    b.node, value = node, b.results[node]
    if order != sorted(order):
        return b.transpose(value, order).id
    if value.id in taken or not b.is_computed(value):
        return b.op("Reorder", [value]).id
    b.op("End", [value])
    return value.id


class Region:
    """Its arguments are the variables, then the plain weights, then those to quantize."""

    def __init__(
        self, nodes: Sequence[Node], options: Options, is_constant: Callable[[Node], bool]
    ) -> None:
        members = set(nodes)
        self.results = [node for node in nodes if not members.issuperset(node.users)]
        b = Builder(options, is_constant)
        for node in nodes:
            lower(b, node)
        self._dtypes = [example(node).dtype for node in self.results]
        self._output_ids: list[int] = []
        self._permutations = []
        for index, node in enumerate(self.results):
            order = memory_order(example(node))
            self._output_ids.append(add_output(b, node, order, self._output_ids))
            if order != sorted(order):
                self._permutations.append((index, [order.index(axis) for axis in sorted(order)]))

        b.keep_only(self._output_ids)
        inputs = sorted(b.inputs, key=lambda each: (each.is_constant, each.is_quantized))
        self.arguments = [each.node for each in inputs]
        self._input_ids = [id for each in inputs for id in each.ids] + list(b.literals)
        self._variables = sum(not each.is_constant for each in inputs)
        self._plain_weights = sum(each.is_constant and not each.is_quantized for each in inputs)
        self._views = [(index, each.view) for index, each in enumerate(inputs) if each.view]
        self._literals = list(b.literals.values())
        self._quantization = options.weights or ""
        self.graph, self.kinds = b.to_json(), {op["id"]: op["kind"] for op in b.ops}
        self._idle: list[State] = []

    def release(self) -> None:
        """The packed weights go with the runners. Garbage collection may call this at any time."""
        self._idle = []

    def run(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        variables, weights = list(tensors[: self._variables]), tensors[self._variables :]
        for index, view in self._views:
            variables[index] = view(variables[index])
        idle = self._idle
        state = self._prepare(idle, variables, weights)
        results = [
            torch.empty(shape, dtype=dtype, device="cpu")
            for shape, dtype in zip(state.shapes, self._dtypes, strict=True)
        ]
        state.runner.run(addresses_of(variables) + state.constants + addresses_of(results))
        idle.append(state)
        for index, inverse in self._permutations:
            results[index] = results[index].permute(inverse)
        return results

    def _prepare(
        self, idle: list[State], variables: list[torch.Tensor], weights: Sequence[torch.Tensor]
    ) -> State:
        """Calls that overlap get a state each. Their runners share the packed weights."""
        try:
            state = idle.pop()
        except IndexError:
            state = self._new_state(weights)
        if state.threads != torch.get_num_threads():
            state = self._new_state(weights)
        stamps, layouts = list(map(stamp_of, weights)), layouts_of(variables)
        if stamps != state.stamps:
            if state.caches_weights != self._can_cache(weights):
                state = self._new_state(weights)
            constants = self._adopt(state, weights)
            state.shapes = state.runner.reshape(layouts + layouts_of(constants))
        elif layouts != state.layouts:
            state.shapes = state.runner.reshape(layouts)
        state.stamps, state.layouts = stamps, layouts
        return state

    def _can_cache(self, weights: Sequence[torch.Tensor]) -> bool:
        """PyTorch keeps no count of the writes to a tensor that was made in inference mode."""
        return not any(each.is_inference() for each in weights[: self._plain_weights])

    def _new_state(self, weights: Sequence[torch.Tensor]) -> State:
        caches = self._can_cache(weights)
        graph = self.graph if caches else self.graph.replace('"constant"', '"variable"')
        runner = _native.Runner(graph, self._input_ids, self._output_ids)
        return State(runner, torch.get_num_threads(), caches)

    def _adopt(self, state: State, weights: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Returns the weights that are passed as they are."""
        watched = [watch(each, self) for each in weights]
        plain = weights[: self._plain_weights]
        state.quantized = [
            part
            for tensor, entry in zip(weights[len(plain) :], watched[len(plain) :], strict=True)
            for part in entry.quantized_as(self._quantization, tensor)
        ]
        state.constants = addresses_of([*plain, *state.quantized, *self._literals])
        return plain
