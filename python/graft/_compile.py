"""graft.compile: a stand-in for a model, whose methods all run on Graft."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

from graft._backend import compile_graph, warn_that_nothing_ran
from graft._exported import compile_exported
from graft._options import Options
from graft._rewrite import Rewritten
from graft._statistics import counts

RECOMPILE_LIMIT = 32
"""For each model. Dynamo's own 8 is soon spent on lengths, masks and caches that come and go."""
_function_numbers = itertools.count()


def compile_apart(
    function: Callable[..., Any], backend: Callable[..., Any], dynamic: bool | None
) -> Callable[..., Any]:
    """Compiles it with a count of traces, and a memory of which sizes vary, that are its own."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # Dynamo keeps both with the code object.
    code = call.__code__.replace(co_name=f"graft_call_{next(_function_numbers)}")
    own = types.FunctionType(code, globals(), closure=call.__closure__)
    limits: dict[str, Any] = {"recompile_limit": RECOMPILE_LIMIT, "isolate_recompiles": True}
    return torch.compile(own, backend=backend, dynamic=dynamic, **limits)


@dataclass
class Outcome:
    """What became of a function's last graph. Dynamo keeps it for good, so it holds no model."""

    why_no_region: str | None = "Dynamo captured no graph"
    """None if the backend has given a warning of its own."""

    def note(self, rewritten: Rewritten) -> None:
        self.why_no_region = (
            "Dynamo ran it in eager mode" if rewritten.regions else rewritten.why_no_region()
        )


class CompiledFunction:
    def __init__(
        self, function: Callable[..., Any], options: Options, dynamic: bool | None, warns: bool
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.options = options
        self._warns = warns
        self._outcome = outcome = Outcome()

        def graft(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
            outcome.why_no_region = None
            return compile_graph(module, example_inputs, options, outcome.note)

        self._compiled = compile_apart(function, graft, dynamic)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.function(*args, **kwargs)
        calls_before = counts.region_calls + counts.fallbacks
        result = self._compiled(*args, **kwargs)
        cause = self._outcome.why_no_region
        if self._warns and cause and counts.region_calls + counts.fallbacks == calls_before:
            warn_that_nothing_ran(cause)
        return result


class StandIn:
    """Mixed into a subclass of the model's class, whose instance shares all the model's state.

    Its `forward` is compiled. So are those of the submodules that its other methods fetch, such as
    the encoder that `generate` runs first.
    """

    __slots__ = ()
    _graft: StandInState

    @property
    def forward(self) -> Callable[..., Any]:
        # Within another compiled model, this one is just a part of that graph.
        if torch.compiler.is_compiling():
            return self._graft.replacement or self._graft.model.forward
        return self._graft.forward()

    @forward.setter
    def forward(self, function: Callable[..., Any]) -> None:
        self._graft.replacement = function

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._graft.model, name)
        if torch.compiler.is_compiling():
            return value
        has_parts = isinstance(value, nn.Module) and next(value.children(), None) is not None
        is_container = isinstance(value, nn.ModuleList | nn.ModuleDict | StandIn)
        return self._graft.stand_in_for(name, value) if has_parts and not is_container else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":
            object.__setattr__(self, name, value)
        else:
            setattr(self._graft.model, name, original_of(value))

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return stand_in, (self._graft.model, self._graft.options, self._graft.dynamic)


class StandInState:
    def __init__(
        self, model: nn.Module, options: Options, dynamic: bool | None, warns: bool
    ) -> None:
        self.model = model
        self.options = options
        self.dynamic = dynamic
        self.replacement: Callable[..., Any] | None = None
        self._warns = warns
        self._compiled: Any = None
        self._children: dict[str, Any] = {}

    def forward(self) -> Callable[..., Any]:
        if self.replacement is not None:
            return self.replacement
        if self._compiled is None or self._compiled.function != self.model.forward:
            self._compiled = CompiledFunction(
                self.model.forward, self.options, self.dynamic, self._warns
            )
            if is_decoder(type(self.model)):
                from graft._generation import Steps

                self._compiled = Steps(self.model, self.options, self._compiled)
        return self._compiled  # type: ignore[no-any-return]

    def stand_in_for(self, name: str, child: nn.Module) -> nn.Module:
        if original_of(self._children.get(name)) is not child:
            self._children[name] = stand_in(child, self.options, self.dynamic, warns=False)
        return self._children[name]  # type: ignore[no-any-return]


def is_decoder(model_class: type) -> bool:
    """Whether it is a model of transformers that generates, and can do so on a static cache."""
    return hasattr(model_class, "generate") and getattr(
        model_class, "_can_compile_fullgraph", False
    )


@functools.cache
def stand_in_class(original: type) -> type:
    """It has the original's name, by which transformers looks up what a model can do."""
    bases: tuple[type, ...] = (StandIn, original)
    if is_decoder(original):
        from graft._generation import Generating

        bases = (StandIn, Generating, original)
    names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    return type(original)(original.__name__, bases, {**names, "__slots__": ("_graft",)})  # type: ignore[no-any-return]


def stand_in(model: nn.Module, options: Options, dynamic: bool | None, warns: bool = True) -> Any:
    twin: Any = object.__new__(stand_in_class(type(model)))  # type: ignore[arg-type]
    object.__setattr__(twin, "__dict__", model.__dict__)
    object.__setattr__(twin, "_graft", StandInState(model, options, dynamic, warns))
    return twin


def original_of(compiled: Any) -> Any:
    if isinstance(compiled, CompiledFunction):
        return compiled.function
    return compiled._graft.model if isinstance(compiled, StandIn) else compiled


def compile(model: Any, *, dynamic: bool | None = None, **options: Any) -> Any:
    """Returns what to call in the place of a module, a function or an exported program.

    The model itself stays as it is, and shares its weights with the result. The options are
    `fpmath`, `weights` and `release_weights`, and `dynamic` is that of `torch.compile`.
    """
    parsed = Options.parse(options)
    model = original_of(model)
    if isinstance(model, ExportedProgram):
        return compile_exported(model, parsed)
    if isinstance(model, nn.Module):
        return stand_in(model, parsed, dynamic)
    if not callable(model):
        kind = type(model).__name__
        raise TypeError(f"graft takes a module, a function or an exported program: got {kind}")
    return CompiledFunction(model, parsed, dynamic, warns=True)
