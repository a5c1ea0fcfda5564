"""The arguments of a step, sorted by what becomes of them in its graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from graft._generation.cache import can_have_rooms

PER_TOKEN = ("input_ids", "inputs_embeds", "position_ids", "token_type_ids")
"""The tensors that a step may have beside its mask. All begin with [batch, tokens]."""
LEAST_WINDOW = 256
"""Windows double from here, so a conversation meets few. Masked keys cost next to nothing."""


class UntraceableError(Exception):
    """Why a call with a cache goes through Dynamo, and is no step."""


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise UntraceableError(otherwise)


def window_for(length: int) -> int:
    return max(LEAST_WINDOW, 1 << (length - 1).bit_length())


def is_batch_on_cpu(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_cpu and tensor.ndim >= 2


@dataclass(frozen=True)
class Extent:
    batch: int
    tokens: int
    """New ones, in each sequence."""
    window: int
    """The positions that attention sees, masked or not."""
    encoded: int = 0
    """The positions of the encoder's output."""


@dataclass(frozen=True)
class Encoded:
    """What an encoder has left for the steps of its decoder."""

    states: torch.Tensor
    mask: torch.Tensor | None
    heads: Sequence[torch.Tensor]
    """The keys and the values of each layer's cross-attention, in turn."""

    @staticmethod
    def taken_from(settings: dict[str, Any], cache: EncoderDecoderCache) -> Encoded:
        output, mask = settings.pop("encoder_outputs", None), settings.pop("attention_mask", None)
        has_states_alone = isinstance(output, Mapping) and list(output) == ["last_hidden_state"]
        need(has_states_alone, "its encoder gives more than its last states")
        layers: Any = cache.cross_attention_cache.layers
        is_filled = layers and all(map(cache.is_updated.get, range(len(layers))))
        need(is_filled, "it has yet to project the encoder's output")
        encoded = Encoded(output[0], mask, [x for each in layers for x in (each.keys, each.values)])
        need(all(map(is_batch_on_cpu, encoded.tensors())), "its encoder's output is not on the CPU")
        batch_and_length = output[0].shape[:2]
        fits = all((len(each), each.shape[2]) == batch_and_length for each in encoded.heads)
        need(
            fits and (mask is None or mask.shape == batch_and_length), "its inputs differ in shape"
        )
        return encoded

    def tensors(self) -> list[torch.Tensor]:
        return [*self.heads, self.states, *([] if self.mask is None else [self.mask])]

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> Encoded:
        states, *mask = tensors[len(self.heads) :]
        return Encoded(states, mask[0] if mask else None, tensors[: len(self.heads)])

    def shapes_for(self, extent: Extent) -> list[tuple[int, ...]]:
        """Those of `tensors`."""
        batch, length = extent.batch, extent.encoded
        heads = [(batch, each.shape[1], length, each.shape[3]) for each in self.heads]
        others = self.tensors()[len(heads) :]
        return [*heads, *((batch, length, *each.shape[2:]) for each in others)]

    def arguments(self, own_cache: Cache) -> dict[str, Any]:
        layers: list[Any] = []
        for keys, values in zip(self.heads[::2], self.heads[1::2], strict=True):
            layers.append(DynamicLayer())
            vars(layers[-1]).update(keys=keys, values=values, is_initialized=True)
        return {
            "encoder_outputs": BaseModelOutput(self.states),  # type: ignore[arg-type]
            "attention_mask": self.mask,
            "past_key_values": EncoderDecoderCache(own_cache, Cache(layers=layers)),
        }


@dataclass(frozen=True)
class Call:
    tensors: dict[str, torch.Tensor]
    """Those of `PER_TOKEN`, by the name of their argument."""
    settings: dict[str, Any]
    mask: torch.Tensor | None
    encoded: Encoded | None
    given_cache: Cache
    cache: DynamicCache
    """The part of that which the step appends to."""
    start: int
    extent: Extent

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> Call:
        settings = dict(arguments)
        cache = given_cache = settings.pop("past_key_values")
        encoded, prefix = None, ""
        if type(cache) is EncoderDecoderCache:
            encoded, prefix = Encoded.taken_from(settings, cache), "decoder_"
            cache = cache.self_attention_cache
        need(can_have_rooms(cache), "its cache is no DynamicCache with full attention throughout")

        mask = settings.pop(prefix + "attention_mask", None)
        given = {prefix + name: settings.pop(prefix + name, None) for name in PER_TOKEN}
        tensors = {name: each for name, each in given.items() if each is not None}
        for name, value in settings.items():
            if not isinstance(value, int | str | None) or (value and name.startswith("output_")):
                raise UntraceableError(f"it is called with {name}")
        need(tensors and all(map(is_batch_on_cpu, tensors.values())), "it has no batch on the CPU")

        batch, tokens = next(iter(tensors.values())).shape[:2]
        start = cache.get_seq_length()
        agree = all(x.shape[:2] in ((batch, tokens), (1, tokens)) for x in tensors.values())
        need(agree and batch * tokens > 0, "its inputs differ in shape, or are empty")
        is_padding = mask is None or (
            is_batch_on_cpu(mask) and mask.shape == (batch, start + tokens)
        )
        need(is_padding, "its mask is not one number for each token")
        extent = Extent(batch, tokens, window_for(start + tokens))
        if encoded is not None:
            need(len(encoded.states) == batch, "its inputs differ in shape")
            extent = replace(extent, encoded=encoded.states.shape[1])
        return Call(tensors, settings, mask, encoded, given_cache, cache, start, extent)

    def encoded_tensors(self) -> list[torch.Tensor]:
        return [] if self.encoded is None else self.encoded.tensors()

    def kind(self) -> tuple[Any, ...]:
        """All that a trace depends on, but for the extent and the model."""
        batch = self.extent.batch
        tensors = [
            (name, x.dtype, len(x) == batch, x.shape[2:]) for name, x in self.tensors.items()
        ]
        encoded = [each.dtype for each in self.encoded_tensors()]
        return (*tensors, *encoded, repr(self.settings), torch.get_default_dtype())
