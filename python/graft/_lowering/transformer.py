"""The fused ops behind nn.MultiheadAttention and nn.TransformerEncoderLayer."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from graft._lowering.attention import probabilities, weigh
from graft._lowering.builder import Builder, Value
from graft._lowering.elementwise import gelu
from graft._lowering.norms import layer_norm, reduce
from graft._lowering.products import linear
from graft._lowering.table import Work, lowers, need
from graft._nodes import aten

PADDING_MASK = 1
"""The mask type of [batch, keys]. The others broadcast against the scores as they are."""


class Heads(NamedTuple):
    """The arguments that both ops have, in their order."""

    width: int
    number: int
    qkv_weights: Node
    qkv_bias: Node
    out_weights: Node
    out_bias: Node


def attend(
    b: Builder, sources: list[Value], heads: Heads, mask: Node | None, mask_type: int | None
) -> tuple[Value, Value]:
    """Returns the result and the probabilities. The sources are for queries, keys and values."""
    need(len(sources[0].shape) == 3, "its input has no batch axis")
    size = heads.width // heads.number

    def projected(which: int) -> Value:
        joint = linear(b, sources[which], heads.qkv_weights, heads.qkv_bias)
        own = b.slice(joint, -1, which * heads.width, heads.width)
        return b.transpose(b.reshape(own, (*own.shape[:2], heads.number, size)), [0, 2, 1, 3])

    masks = []
    if mask is not None:
        # These ops hide a key wherever the mask is not zero, even if it holds floats.
        keeps = b.op("LogicalNot", [b.operand(mask, torch.bool)])
        is_padding = mask_type == PADDING_MASK and len(keeps.shape) == 2
        masks = [b.reshape(keeps, (keeps.shape[0], 1, 1, keeps.shape[1])) if is_padding else keeps]
    weights = probabilities(b, projected(0), projected(1), masks, False, size**-0.5)
    joined = b.transpose(weigh(b, weights, projected(2)), [0, 2, 1, 3])
    result = linear(b, b.reshape(joined, sources[0].shape), heads.out_weights, heads.out_bias)
    return result, weights


@lowers(aten._native_multi_head_attention.default, work=Work.PRODUCT, has_all_results=True)
def multi_head_attention(b: Builder, query: Node, key: Node, value: Node, *rest: Any) -> Value:
    *heads, mask, _needs_weights, averages, mask_type = rest
    sources = [b.floats(each) for each in (query, key, value)]
    result, weights = attend(b, sources, Heads(*heads), mask, mask_type)
    if b.result_index == 0:
        return result
    return reduce(b, "ReduceMean", weights, [1], keeps_axes=False) if averages else weights


@lowers(aten._transformer_encoder_layer_fwd.default, work=Work.PRODUCT)
def encoder_layer(b: Builder, source: Node, *rest: Any) -> Value:
    heads = Heads(*rest[: len(Heads._fields)])
    uses_gelu, norms_first, epsilon, *parameters, mask, mask_type = rest[len(heads) :]
    first_norm, second_norm, up, down = zip(parameters[::2], parameters[1::2], strict=True)

    def self_attention(x: Value) -> Value:
        return attend(b, [x, x, x], heads, mask, mask_type)[0]

    def feed_forward(x: Value) -> Value:
        hidden = linear(b, x, *up)
        return linear(b, gelu(b, hidden, "none") if uses_gelu else b.op("ReLU", [hidden]), *down)

    x = b.floats(source, b.dtype)
    for block, (gain, bias) in ((self_attention, first_norm), (feed_forward, second_norm)):
        if norms_first:
            x = b.op("Add", [x, block(layer_norm(b, x, [heads.width], gain, bias, epsilon))])
        else:
            x = layer_norm(b, b.op("Add", [x, block(x)]), [heads.width], gain, bias, epsilon)
    return x
