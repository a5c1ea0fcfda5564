"""A run of supported ops, as one call into C++."""

from __future__ import annotations

import threading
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
from graft._weights import Stamp, quantize, stamp_of, watch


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
    """All that a region holds for the constants, shapes and threads of its last call."""

    runner: _native.Runner
    threads: int
    stamps: list[Stamp] | None = None
    constants: list[int] = field(default_factory=list)
    quantized: list[torch.Tensor] = field(default_factory=list)
    layouts: list[tuple[Sequence[int], Sequence[int]]] | None = None
    shapes: list[list[int]] = field(default_factory=list)


class Region:
    def __init__(
        self, nodes: Sequence[Node], options: Options, is_constant: Callable[[Node], bool]
    ) -> None:
        b = Builder(options, is_constant)
        for node in nodes:
            lower(b, node)
        members = set(nodes)
        self.results = [node for node in nodes if not members.issuperset(node.users)]
        orders = [memory_order(example(node)) for node in self.results]
        self._permutations = [
            (index, [order.index(axis) for axis in sorted(order)])
            for index, order in enumerate(orders)
            if order != sorted(order)
        ]
        self._dtypes = [example(node).dtype for node in self.results]
        self._output_ids: list[int] = []
        made = {tensor["id"] for op in b.ops for tensor in op["outputs"]}
        for node, order in zip(self.results, orders, strict=True):
            b.node, value = node, b.results[node]
            if order != sorted(order):
                value = b.transpose(value, order)
            elif value.id in made and value.id not in self._output_ids:
                b.op("End", [value])
            else:
                value = b.op("Reorder", [value])
            self._output_ids.append(value.id)

        variables = [each for each in b.inputs if not each.is_constant]
        constants = sorted(
            (each for each in b.inputs if each.is_constant), key=lambda each: each.is_quantized
        )
        self.arguments = [each.node for each in variables + constants]
        self._input_ids = [id for each in variables + constants for id in each.ids] + list(
            b.literals
        )
        self._variables = len(variables)
        self._views = [(index, each.view) for index, each in enumerate(variables) if each.view]
        self._plain_constants = sum(not each.is_quantized for each in constants)
        self._literals = list(b.literals.values())
        self._quantization = options.weights or ""
        self.graph, self.kinds = b.to_json(), [op["kind"] for op in b.ops]
        self._lock = threading.Lock()
        self._state: State | None = None

    def release(self) -> None:
        """The packed weights go with the runner. Garbage collection may call this at any time."""
        self._state = None

    def run(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        variables, constants = list(tensors[: self._variables]), tensors[self._variables :]
        for index, view in self._views:
            variables[index] = view(variables[index])
        layouts: list[tuple[Sequence[int], Sequence[int]]] = [
            (each.shape, each.stride()) for each in variables
        ]
        stamps = [stamp_of(each) for each in constants]
        with self._lock:
            state = self._state
            if state is None or state.threads != torch.get_num_threads():
                runner = _native.Runner(self.graph, self._input_ids, self._output_ids)
                state = self._state = State(runner, torch.get_num_threads())
            if stamps != state.stamps:
                self._adopt(state, constants)
                state.stamps, state.layouts = stamps, None
            if layouts != state.layouts:
                plain = constants[: self._plain_constants] if state.layouts is None else ()
                state.layouts = None
                state.shapes = state.runner.reshape(
                    layouts + [(each.shape, each.stride()) for each in plain]
                )
                state.layouts = layouts
            results = [
                torch.empty(shape, dtype=dtype, device="cpu")
                for shape, dtype in zip(state.shapes, self._dtypes, strict=True)
            ]
            state.runner.run(
                [each.data_ptr() for each in variables]
                + state.constants
                + [each.data_ptr() for each in results]
            )
        for index, inverse in self._permutations:
            results[index] = results[index].permute(inverse)
        return results

    def _adopt(self, state: State, constants: Sequence[torch.Tensor]) -> None:
        watched = [watch(each, self) for each in constants]
        state.quantized = []
        for tensor, entry in list(zip(constants, watched, strict=True))[self._plain_constants :]:
            if self._quantization not in entry.quantized:
                entry.quantized[self._quantization] = quantize(tensor, self._quantization)
            state.quantized += entry.quantized[self._quantization]
        passed = [*constants[: self._plain_constants], *state.quantized, *self._literals]
        state.constants = [each.data_ptr() for each in passed]
