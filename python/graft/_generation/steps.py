"""The calls of a decoder that come with a cache. Each runs as one graph, and appends in place."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import gc
import inspect
import operator
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from transformers.cache_utils import DynamicCache, DynamicLayer

from graft._generation import cache as caches
from graft._generation.calls import Call, UntraceableError, need, window_for
from graft._generation.model_state import ModelState, has_hooks
from graft._generation.replay import Replay
from graft._generation.tracing import Trace
from graft._lowering.appending import POSITIONS
from graft._options import Options
from graft._released import return_free_memory

MOST_TRACES = 32
"""For one state of a model. Code that branches on a length could ask for one in every step."""
MOST_ROOM = 1 << 15
"""That is reserved in advance. Callers who wait for the end of the text may give any limit."""


class Prepared:
    """A trace on one cache, for calls of one kind and extent."""

    def __init__(self, trace: Trace, call: Call, rooms: list[torch.Tensor]) -> None:
        self._trace = trace
        self._key = (call.kind(), call.extent)
        self._layers = list(call.cache.layers)
        self._tensors = [
            torch.empty(each.shape, dtype=each.dtype) for each in call.tensors.values()
        ]
        self._padding = torch.zeros(call.extent.batch, call.extent.window, dtype=torch.bool)
        self._start = torch.zeros((), dtype=torch.int64)
        windows = [room.narrow(POSITIONS, 0, call.extent.window) for room in rooms]
        self._encoded = call.encoded_tensors()
        encoded = [each.contiguous() for each in self._encoded]
        inputs = [self._padding, self._start, *self._tensors, *encoded, *windows]
        self._replay = Replay(trace, inputs)

    def serves(self, call: Call) -> bool:
        return (
            self._layers == call.cache.layers
            and all(layer.rooms for layer in self._layers)
            and self._key == (call.kind(), call.extent)
            and all(map(operator.is_, self._encoded, call.encoded_tensors()))
        )

    def run(self, call: Call) -> Any:
        end = call.start + call.extent.tokens
        for own, given in zip(self._tensors, call.tensors.values(), strict=True):
            own.copy_(given)
        self._padding[:, :end] = True if call.mask is None else call.mask
        self._start.fill_(call.start)
        results = self._replay()
        for layer in self._layers:
            layer.length = end
        return self._trace.output_of(results, call.given_cache)


@dataclass
class Generation:
    """One call of `generate`. The model and its weights are taken not to change during it."""

    longest: int = 0
    """How many positions it may reach."""
    prepared: dict[Steps, Prepared] = field(default_factory=dict)
    """What ran each model's last step."""
    refusals: list[str] = field(default_factory=list)
    """Why its latest calls were no steps."""


_generation: contextvars.ContextVar[Generation | None] = contextvars.ContextVar(
    "generation", default=None
)


@contextlib.contextmanager
def one_generation() -> Iterator[None]:
    generation = Generation()
    token = _generation.set(generation)
    try:
        yield
    finally:
        _generation.reset(token)
    # The first call may differ, as when it brings an image or the output of an encoder.
    if len(generation.refusals) > 1:
        warn_of_slow_steps(generation.refusals[-1])


@functools.cache
def warn_of_slow_steps(cause: str) -> None:
    warnings.warn(f"graft copies this model's cache for each token, as {cause}", stacklevel=1)


class Generating:
    """Mixed into the stand-in for a decoder, to tell its steps of the `generate` around them."""

    __slots__ = ()

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        with one_generation():
            return super().generate(*args, **kwargs)  # type: ignore[misc]

    def _prepare_cache_for_generation(self, config: Any, *args: Any, **kwargs: Any) -> Any:
        if (generation := _generation.get()) is not None:
            generation.longest = config.max_length or 0
        return super()._prepare_cache_for_generation(config, *args, **kwargs)  # type: ignore[misc]


class Steps:
    """A model's `forward`. Calls that are no steps, or cannot be traced as such, go `otherwise`."""

    def __init__(self, model: Any, options: Options, otherwise: Callable[..., Any]) -> None:
        self.__wrapped__ = self.function = model.forward
        self._model = model
        self._options = options
        self._otherwise = otherwise
        self._positional = list(inspect.signature(self.function).parameters)
        self._lock = threading.Lock()
        self._state: ModelState | None = None
        self._traces: dict[object, list[Trace]] = {}
        self._refusals: dict[object, str] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(self._positional, args, strict=False)) | kwargs
        cache = arguments.get("past_key_values")
        if cache is None or torch.compiler.is_compiling():
            return self._otherwise(*args, **kwargs)
        generation = _generation.get() or Generation()
        try:
            call = Call.of(arguments)
            prepared = self._prepared_for(call, generation)
        except UntraceableError as error:
            generation.refusals.append(str(error))
        else:
            generation.refusals.clear()
            return prepared.run(call)
        caches.make_plain(cache)
        return self._otherwise(*args, **kwargs)

    def _prepared_for(self, call: Call, generation: Generation) -> Prepared:
        need(not torch.is_grad_enabled(), "it is called with gradients")
        need(not torch.is_autocast_enabled("cpu"), "it is called under autocast")
        prepared = generation.prepared.get(self)
        if prepared is not None and prepared.serves(call):
            return prepared

        trace = self._trace_for(call)
        batch, window = call.extent.batch, call.extent.window
        need(caches.holds(call.cache, trace.head_shapes, batch), "its cache is of another shape")
        capacity = max(window, window_for(min(generation.longest, MOST_ROOM)))
        rooms = caches.rooms_of(call.cache, window) or caches.move_to_rooms(
            call.cache, trace.head_shapes, batch, capacity
        )
        prepared = generation.prepared[self] = Prepared(trace, call, rooms)
        return prepared

    def _trace_for(self, call: Call) -> Trace:
        kind = call.kind()
        with self._lock:
            if self._state is None or not self._state.is_current():
                self._state, self._traces, self._refusals = ModelState(self._model), {}, {}
            if kind in self._refusals:
                raise UntraceableError(self._refusals[kind])
            traces = self._traces.setdefault(kind, [])
            for trace in traces:
                if trace.serves(call.extent):
                    return trace
            try:
                traces.append(self._trace(call, self._state))
            except UntraceableError as error:
                self._refusals[kind] = str(error)
                raise
            return traces[-1]

    def _trace(self, call: Call, state: ModelState) -> Trace:
        model = self._model
        layers = DynamicCache(config=model.config.get_text_config(decoder=True)).layers
        need(sum(map(len, self._traces.values())) < MOST_TRACES, "it has been traced too often")
        need({DynamicLayer} == set(map(type, layers)), "not all its layers have full attention")
        need(not has_hooks(model), "it has hooks")
        try:
            # `make_fx` patches `nn.Module` for the whole process, so only one trace may run.
            with compile_lock:
                trace = Trace(model, len(layers), call, self._options)
        except UntraceableError:
            raise
        # The model's own code may raise anything on fake tensors. On real ones it then can again.
        except Exception as error:
            raise UntraceableError(f"tracing it fails: {error}".splitlines()[0]) from error
        finally:
            is_unchanged = state.is_current()
            if not is_unchanged:
                state.restore()
        need(is_unchanged, "it assigns to its attributes as it runs")
        if self._options.release_weights:
            gc.collect()
            return_free_memory()
        return trace
