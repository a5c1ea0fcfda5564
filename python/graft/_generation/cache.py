"""Gives the layers of a DynamicCache room to grow, so that a step appends in place."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from graft._lowering.appending import POSITIONS


class HeadShape(NamedTuple):
    """Of one layer's keys, or of its values."""

    heads: int
    size: int
    dtype: torch.dtype


def lazy_zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A page takes memory once it is written, and all go back to the system with the tensor."""
    pages = mmap.mmap(-1, torch.Size(shape).numel() * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    # Or each head would take 2 MiB for its first token.
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=dtype).view(shape)


class RoomyLayer(DynamicLayer):
    """Its keys and values are the first `length` positions of its rooms.

    The other positions hold zeros, because attention may weigh a masked value by zero. Whatever
    assigns to the keys or the values, such as `crop` or a step in eager mode, takes the layer out
    of its rooms. So a tensor that it has given out never changes.
    """

    def __init__(self, rooms: list[torch.Tensor], length: int) -> None:
        self.rooms: list[torch.Tensor] | None = rooms
        self.length = length
        self.dtype, self.device = rooms[0].dtype, rooms[0].device
        self.is_initialized = True
        self._given_out: list[Any] | None = None

    def _contents(self) -> list[Any]:
        if self.rooms is not None:
            self._given_out = [room.narrow(POSITIONS, 0, self.length) for room in self.rooms]
        assert self._given_out is not None
        return self._given_out

    def _assign(self, which: int, tensor: Any) -> None:
        self._contents()[which] = tensor
        self.rooms = None

    keys = property(lambda self: self._contents()[0], lambda self, new: self._assign(0, new))
    values = property(lambda self: self._contents()[1], lambda self, new: self._assign(1, new))

    def get_seq_length(self) -> int:
        return super().get_seq_length() if self.rooms is None else self.length

    def reorder_cache(self, beam_idx: Any) -> None:
        if self.rooms is None or self._given_out is not None or len(beam_idx) != len(self.rooms[0]):
            super().reorder_cache(beam_idx)
            return
        for room in self.rooms:
            filled = room.narrow(POSITIONS, 0, self.length)
            filled.copy_(filled.index_select(0, beam_idx))

    def as_plain(self) -> DynamicLayer:
        plain = DynamicLayer()
        if self.keys is not None:
            plain.update(self.keys, self.values)
        return plain

    def __reduce_ex__(self, _protocol: Any) -> Any:
        """A copy has just the contents, so that two caches never append to the same rooms."""
        return DynamicLayer, (), vars(self.as_plain())


def can_have_rooms(cache: Any) -> bool:
    return (
        type(cache) is DynamicCache
        and not cache.offloading
        and {DynamicLayer, RoomyLayer}.issuperset(map(type, cache.layers))
    )


def rooms_of(cache: DynamicCache, capacity: int) -> list[torch.Tensor] | None:
    """Keys and values of each layer in turn, if all layers have so much room."""
    rooms: list[torch.Tensor] = []
    for layer in cache.layers:
        own = getattr(layer, "rooms", None)
        if own is None or own[0].shape[POSITIONS] < capacity:
            return None
        rooms += own
    return rooms or None


def move_to_rooms(
    cache: DynamicCache, shapes: Sequence[HeadShape], batch: int, capacity: int
) -> list[torch.Tensor]:
    """Returns the rooms. `shapes` are those of the keys and the values of each layer in turn."""
    length = cache.get_seq_length()
    rooms = [lazy_zeros((batch, each.heads, capacity, each.size), each.dtype) for each in shapes]
    pairs = [rooms[first : first + 2] for first in range(0, len(rooms), 2)]
    if length > 0:
        for (keys, values), layer in zip(pairs, cache.layers, strict=True):
            keys.narrow(POSITIONS, 0, length).copy_(layer.keys)
            values.narrow(POSITIONS, 0, length).copy_(layer.values)
    cache.layers[:] = [RoomyLayer(pair, length) for pair in pairs]
    return rooms


def holds(cache: DynamicCache, shapes: Sequence[HeadShape], batch: int) -> bool:
    """Whether the cache is empty, or has equally many positions of these shapes in all layers."""
    length = cache.get_seq_length()
    if length == 0:
        return not any(layer.get_seq_length() for layer in cache.layers)
    actual = []
    for layer in cache.layers:
        rooms = getattr(layer, "rooms", None)
        if layer.get_seq_length() != length:
            return False
        for each in rooms or (layer.keys, layer.values):
            actual.append((len(each), HeadShape(each.shape[1], each.shape[3], each.dtype)))
    return actual == [(batch, each) for each in shapes]


def make_plain(cache: Any) -> None:
    """For Dynamo, which traces the code of the layers."""
    layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", [])
    for index, layer in enumerate(layers):
        if type(layer) is RoomyLayer:
            layers[index] = layer.as_plain()
