"""The calls of a decoder that come with a cache. Each runs as one graph, and appends in place."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from graft._generation import cache as caches
from graft._generation.model_state import ModelState, has_hooks
from graft._generation.replay import Replay
from graft._generation.tracing import Extent, Trace, UntraceableError
from graft._lowering.appending import POSITIONS
from graft._options import Options

PER_TOKEN = ("input_ids", "inputs_embeds", "position_ids", "token_type_ids")
"""The tensors that a step may have beside its mask. All begin with [batch, tokens]."""
LEAST_WINDOW = 256
"""Windows double from here, so a conversation meets few. Masked keys cost next to nothing."""
MOST_TRACES = 32
"""For one state of a model. Code that branches on a length could ask for one in every step."""


def window_for(length: int) -> int:
    return max(LEAST_WINDOW, 1 << (length - 1).bit_length())


@dataclass(frozen=True)
class Call:
    """The arguments of one step."""

    tensors: dict[str, torch.Tensor]
    settings: dict[str, Any]
    mask: torch.Tensor | None
    cache: DynamicCache
    start: int
    extent: Extent

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> Call:
        settings = dict(arguments)
        cache, mask = settings.pop("past_key_values"), settings.pop("attention_mask", None)
        if not caches.can_have_rooms(cache):
            raise UntraceableError("its cache is no DynamicCache with full attention in all layers")
        given = {name: settings.pop(name, None) for name in PER_TOKEN}
        tensors = {name: each for name, each in given.items() if each is not None}
        for name, value in settings.items():
            if not isinstance(value, int | str | None) or (value and name.startswith("output_")):
                raise UntraceableError(f"it is called with {name}")
        if not tensors or not all(map(is_matrix_on_cpu, tensors.values())):
            raise UntraceableError("its tokens are no batch on the CPU")

        batch, tokens = next(iter(tensors.values())).shape[:2]
        start = cache.get_seq_length()
        if any(x.shape[:2] not in ((batch, tokens), (1, tokens)) for x in tensors.values()):
            raise UntraceableError("its inputs differ in shape")
        if batch * tokens == 0 or not (mask is None or mask.shape == (batch, start + tokens)):
            raise UntraceableError("its mask is not one number for each token")
        extent = Extent(batch, tokens, window_for(start + tokens))
        return Call(tensors, settings, mask, cache, start, extent)

    def kind(self) -> tuple[Any, ...]:
        """All that a trace depends on, but for the extent."""
        batch = self.extent.batch
        tensors = [(name, x.dtype, len(x) == batch, x.shape[2:]) for name, x in self.tensors.items()]
        return (*tensors, repr(self.settings), torch.get_default_dtype())


def is_matrix_on_cpu(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_cpu and tensor.ndim >= 2


class Prepared:
    """A trace on one cache, for calls of one kind and extent."""

    def __init__(self, trace: Trace, call: Call, rooms: list[torch.Tensor]) -> None:
        self._trace = trace
        self._key = (call.kind(), call.extent)
        self._layers = list(call.cache.layers)
        self._tensors = [torch.empty(each.shape, dtype=each.dtype) for each in call.tensors.values()]
        self._padding = torch.zeros(call.extent.batch, call.extent.window, dtype=torch.bool)
        self._start = torch.zeros((), dtype=torch.int64)
        windows = [room.narrow(POSITIONS, 0, call.extent.window) for room in rooms]
        inputs = [*self._tensors, self._padding, self._start, *windows]
        self._replay = Replay(trace.rewritten, inputs, trace.attribute, trace.result_count)

    def serves(self, call: Call) -> bool:
        return (
            self._layers == call.cache.layers
            and all(layer.rooms for layer in self._layers)  # type: ignore[union-attr]
            and self._key == (call.kind(), call.extent)
        )

    def run(self, call: Call) -> Any:
        end = call.start + call.extent.tokens
        for own, given in zip(self._tensors, call.tensors.values(), strict=True):
            own.copy_(given)
        self._padding[:, :end] = True if call.mask is None else call.mask
        self._start.fill_(call.start)
        results = self._replay()
        for layer in self._layers:
            layer.length = end  # type: ignore[union-attr]
        return self._trace.output_of(results, call.cache)


@dataclass
class Generation:
    """One call of `generate`. The model and its weights are taken not to change during it."""

    longest: int = 0
    """How many positions it may reach."""
    prepared: dict[Steps, Prepared] = field(default_factory=dict)
    """What ran each model's last step."""


_generation: contextvars.ContextVar[Generation | None] = contextvars.ContextVar(
    "generation", default=None
)


@contextlib.contextmanager
def one_generation() -> Iterator[None]:
    token = _generation.set(Generation())
    try:
        yield
    finally:
        _generation.reset(token)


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
        self.why_not: str | None = None
        """Why the last call with a cache did not run as a step."""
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
        try:
            call = Call.of(arguments)
            prepared = self._prepared_for(call)
        except UntraceableError as error:
            self.why_not = str(error)
        else:
            self.why_not = None
            return prepared.run(call)
        caches.make_plain(cache)
        return self._otherwise(*args, **kwargs)

    def _prepared_for(self, call: Call) -> Prepared:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            raise UntraceableError("it is called with gradients or under autocast")
        generation = _generation.get() or Generation()
        prepared = generation.prepared.get(self)
        if prepared is not None and prepared.serves(call):
            return prepared

        trace = self.trace_for(call)
        batch, window = call.extent.batch, call.extent.window
        if not caches.holds(call.cache, trace.head_shapes, batch):
            raise UntraceableError("its cache was filled for another batch or model")
        rooms = caches.rooms_of(call.cache, window) or caches.move_to_rooms(
            call.cache, trace.head_shapes, batch, max(window, self._room_for(generation))
        )
        prepared = generation.prepared[self] = Prepared(trace, call, rooms)
        return prepared

    def _room_for(self, generation: Generation) -> int:
        """Callers who wait for the end of the text may give any limit at all."""
        most = 1 << 15
        return window_for(min(generation.longest, most))

    def trace_for(self, call: Call) -> Trace:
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
        layers = DynamicCache(config=model.config).layers
        if sum(map(len, self._traces.values())) == MOST_TRACES:
            raise UntraceableError(f"it has been traced {MOST_TRACES} times")
        if any(type(layer) is not DynamicLayer for layer in layers):
            raise UntraceableError("not all its layers have full attention")
        if has_hooks(model):
            raise UntraceableError("it has hooks")
        try:
            trace = Trace(model, len(layers), call.tensors, call.settings, call.extent, self._options)
        except UntraceableError:
            raise
        # The model's own code may raise anything on fake tensors. On real ones it then can again.
        except Exception as error:
            raise UntraceableError(f"tracing it fails: {error}".splitlines()[0]) from error
        finally:
            is_unchanged = state.is_current()
            if not is_unchanged:
                state.restore()
        if not is_unchanged:
            raise UntraceableError("it assigns to its attributes as it runs")
        return trace
