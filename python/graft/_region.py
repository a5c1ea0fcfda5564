"""A run of supported ops, as one call into the core."""

from __future__ import annotations

import contextlib
import functools
import time
import warnings
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._autograd import _profiler_enabled
from torch.fx import Node
from torch.fx.node import map_arg

from graft import _native
from graft._constants import Binding, Constant, ConstantInput, ConstantStore, Source, lock
from graft._lowering import Builder, Context
from graft._lowering.appending import APPEND
from graft._nodes import TYPES, Dim, Shape, dims_of, example, is_tensor, layout_of, shape_of
from graft._released import is_released, may_be_released, require_values, return_free_memory
from graft._statistics import counts

KEPT_EXECUTABLES = 64
"""For the shapes that came last. Compiling another is quick, as the core caches its plans."""


@dataclass(frozen=True)
class Result:
    """It gets the strides that were traced, which the ops after it in PyTorch count on."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Compiled:
    """The region for one set of shapes."""

    executable: _native.Executable
    results: list[Result]
    numbers: list[torch.Tensor]
    """The inputs that hold sizes."""


def reach_of(members: Sequence[Node], context: Context) -> tuple[list[Node], list[Node]]:
    """The members with the views and constants that they read, in order, and the inputs of all."""
    inner: set[Node] = set(members)
    inputs: dict[Node, None] = {}
    waiting = list(members)
    while waiting:
        for node in waiting.pop().all_input_nodes:
            is_made_here = node in context.views or (
                node in context.recipes and node.op == "call_function"
            )
            if node not in inner and is_made_here:
                inner.add(node)
                waiting.append(node)
            elif node not in inner:
                inputs[node] = None
    return sorted(inner), list(inputs)


def run_profiled(executable: _native.Executable, addresses: array[int]) -> None:
    with torch.profiler.record_function("graft::region"), contextlib.ExitStack() as kernel:

        def observe(name: bytes | None) -> None:
            kernel.close()
            if name is not None:
                kernel.enter_context(torch.profiler.record_function(f"graft::{name.decode()}"))

        executable.run(addresses, observe)


def hand_over(executable: _native.Executable, by_port: dict[int, Constant | None]) -> None:
    """All of a group or none, as a kernel uses all its packed tensors or none."""
    addresses = {}
    for port, constant in by_port.items():
        if constant is None or constant.tensor is None or constant.handed is not None:
            return
        addresses[port] = constant.tensor.data_ptr()
    handover = _native.Handover(executable, addresses)
    for member, constant in enumerate(filter(None, by_port.values())):
        constant.hand_over(_native.Handed(handover, member))


class Region:
    """Its arguments are its variables, its sizes, its weights, and what only PyTorch would read."""

    def __init__(self, members: Sequence[Node], results: Sequence[Node], context: Context) -> None:
        appends = [node for node in results if node.target is APPEND]
        fresh = [node for node in results if node.target is not APPEND]
        self.results = [*appends, *fresh]
        self._nodes, inputs = reach_of(members, context)
        b = Builder(context, set(members))
        for node in members:
            if is_tensor(node) and node.users:
                b.read(node)
        outputs = self._add_outputs(b)
        b.keep_only(outputs)
        ports = [*b.variables, *b.numbers, *b.constants]
        self.program = _native.Program(b.tensors, b.ops, ports, outputs, context.options.fpmath)

        self._traced_results = [
            Result(shape_of(node), dims_of(example(node).stride()), example(node).dtype)
            for node in fresh
        ]
        self._numbers = list(b.numbers.values())
        self._first_constant = len(b.variables) + len(b.numbers)
        self._open_sizes = len(b.sizes)
        dims = [
            *b.sizes,
            *(dim for dim, _ in self._numbers),
            *(dim for each in self._traced_results for dim in (*each.shape, *each.strides)),
        ]
        self._sizes: list[Dim] = [dim for dim in dict.fromkeys(dims) if not isinstance(dim, int)]

        variables = list(b.variables.values())
        self._appended = [variables.index(node.all_input_nodes[0]) for node in appends]
        """The variables that are results too."""
        weights = [node for node in inputs if node in context.recipes]
        others = [node for node in inputs if node not in context.recipes and node not in variables]
        self.arguments: list[Node | Dim] = [*variables, *self._sizes, *weights, *others]
        self._traced_types = [
            (position, node, example(node).dtype)
            for position, node in enumerate(self.arguments)
            if isinstance(node, Node) and is_tensor(node)
        ]
        self._variables = slice(len(variables))
        self._size_values = slice(len(variables), len(variables) + len(self._sizes))
        self._weights = slice(self._size_values.stop, self._size_values.stop + len(weights))
        self._store = ConstantStore(list(b.constants.values()), weights)
        self._compiled: dict[object, Compiled | _native.CoreError] = {}
        self._has_warned = False
        self.releasable: set[Node] = set()
        """The weights that it releases as soon as it meets them."""

    def constants_of(self, weight: Node) -> set[ConstantInput]:
        return {each for each in self._store.inputs if weight in each.recipe.weights}

    def _add_outputs(self, b: Builder) -> list[int]:
        """Each is a tensor of its own, even where its values are those of an input."""
        outputs: list[int] = []
        inputs = {*b.variables, *b.numbers, *b.constants}
        for node in self.results:
            value = b.stored(b.read(node))
            if value.id in outputs or value.id in inputs:
                value = b.op("Reorder", [value])
            outputs.append(value.id)
        return outputs

    def run(self, *arguments: Any) -> Sequence[torch.Tensor]:
        start = time.perf_counter()
        prepared = self.prepare(*arguments)
        counts.seconds += time.perf_counter() - start
        return prepared()

    def prepare(self, *arguments: Any) -> Callable[[], Sequence[torch.Tensor]]:
        """Returns what runs it on the values that these variables then have, and these weights."""
        variables = arguments[self._variables]
        if self.releasable:
            self._release(arguments)
        binding = self._store.binding_for(arguments[self._weights])
        key = (
            binding.identity,
            torch.get_num_threads(),
            arguments[self._size_values],
            *[(each.dtype, each.shape, each.stride()) for each in variables],
        )
        compiled = self._compiled.get(key) or self._compile(key, arguments, binding)
        if isinstance(compiled, _native.CoreError):
            self._warn(compiled)
            return functools.partial(self._run_in_pytorch, arguments)

        appended = [variables[position] for position in self._appended]
        addresses = array("Q", map(torch.Tensor.data_ptr, (*variables, *compiled.numbers)))
        addresses += binding.addresses
        addresses.extend(map(torch.Tensor.data_ptr, appended))
        return functools.partial(self._execute, compiled, addresses, appended, arguments, binding)

    def _release(self, arguments: Sequence[Any]) -> None:
        """Replaces each weight by its constants, and then each of those by its packed form."""
        weights = arguments[self._weights]
        pairs = zip(self.arguments[self._weights], weights, strict=True)
        if not any(node in self.releasable and may_be_released(each) for node, each in pairs):
            return
        with lock:
            self._store.release(weights, self.releasable)
            variables, sizes = arguments[self._variables], arguments[self._size_values]
            compiled = self._compile_for(variables, sizes, self._store.binding_for(weights))
            constants = dict(enumerate(self._store.to_hand_over(weights), self._first_constant))
            # The binding holds the memory too.
            for each in filter(is_released, weights):
                Source.of(each).unbind()
            for ports in compiled.executable.handover_groups():
                hand_over(compiled.executable, {port: constants.get(port) for port in ports})
                return_free_memory()

    def _execute(
        self,
        compiled: Compiled,
        known_addresses: array[int],
        appended: list[torch.Tensor],
        arguments: Sequence[Any],
        binding: Binding,
    ) -> Sequence[torch.Tensor]:
        start = time.perf_counter()
        results = [
            torch.empty_strided(each.shape, each.strides, dtype=each.dtype, device="cpu")
            for each in compiled.results
        ]
        addresses = known_addresses + array("Q", map(torch.Tensor.data_ptr, results))
        try:
            if _profiler_enabled():
                run_profiled(compiled.executable, addresses)
            else:
                compiled.executable.run(addresses)
        except _native.CoreError as error:
            if binding.handed:
                raise
            # For an index that is out of range, PyTorch raises the error that programs expect.
            in_pytorch = self._run_in_pytorch(arguments)
            self._warn(error)
            return in_pytorch
        counts.region_calls += 1
        counts.seconds += time.perf_counter() - start
        return appended + results

    def _compile(
        self, key: object, arguments: Sequence[Any], binding: Binding
    ) -> Compiled | _native.CoreError:
        """A refusal is kept too, so that the core is not asked again in each call."""
        counts.compiles += 1
        compiled: Compiled | _native.CoreError
        try:
            self._check_types(arguments)
            compiled = self._compile_for(
                arguments[self._variables], arguments[self._size_values], binding
            )
        except _native.CoreError as error:
            # Its traceback would keep the arguments alive.
            compiled = error.with_traceback(None)
        # A new dictionary, since other threads may be reading the old one.
        kept = list(self._compiled.items())[1 - KEPT_EXECUTABLES :]
        self._compiled = dict([*kept, (key, compiled)])
        return compiled

    def _check_types(self, arguments: Sequence[Any]) -> None:
        """Nothing else holds an exported program to the types that it was traced with."""
        for position, node, traced in self._traced_types:
            given = arguments[position].dtype
            if given != traced:
                raise _native.CoreError(f"{node} has type {given}, and was traced as {traced}")

    def _compile_for(
        self, variables: Sequence[torch.Tensor], sizes: Sequence[int], binding: Binding
    ) -> Compiled:
        values = dict(zip(self._sizes, sizes, strict=True))

        @functools.cache
        def known(dims: Shape) -> Shape:
            return tuple(dim if isinstance(dim, int) else values[dim] for dim in dims)

        numbers = [
            torch.tensor(values[dim], dtype=dtype, device="cpu") for dim, dtype in self._numbers
        ]
        results = [
            Result(known(each.shape), known(each.strides), each.dtype)
            for each in self._traced_results
        ]
        inputs = _native.Ports([layout_of(each) for each in (*variables, *numbers)])
        outputs = _native.Ports(
            [layout_of(variables[position]) for position in self._appended]
            + [_native.Layout(TYPES[each.dtype], each.shape, each.strides) for each in results]
        )
        handed = {self._first_constant + index: each for index, each in binding.handed.items()}
        executable = _native.Executable(
            self.program,
            [inputs, binding.ports, outputs],
            sizes[: self._open_sizes],
            torch.get_num_threads(),
            _native.Owner(self.program, handed) if handed else None,
        )
        return Compiled(executable, results, numbers)

    def _run_in_pytorch(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        counts.fallbacks += 1
        for weight in arguments[self._weights]:
            require_values(weight)
        values = dict(zip(self.arguments, arguments, strict=True))
        for node in self._nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        return [values[node] for node in self.results]

    def _warn(self, cause: _native.CoreError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"graft leaves a region to PyTorch, as {cause}", stacklevel=1)
