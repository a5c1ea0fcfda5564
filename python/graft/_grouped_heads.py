"""Finds attention on keys and values that were copied for each head, and drops the copies."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, Node

from graft._lowering import are_same, is_shared_by_heads
from graft._nodes import example, mutates, name_of


def source_of(node: Any, *names: str) -> Node | None:
    """The tensor that the node works on, if it is one of these ops."""
    is_one = isinstance(node, Node) and name_of(node) in names and node.args
    source = node.args[0] if is_one else None
    return source if isinstance(source, Node) and torch.is_tensor(example(source)) else None


def adds_third_axis(node: Node) -> bool:
    everything = slice(None)
    indices = [(everything, everything, None, *rest * (everything,)) for rest in range(3)]
    return (
        node.args[1:] in [(2,), (-3,)] if name_of(node) == "unsqueeze" else node.args[1] in indices
    )


def copying_ops(heads: Any) -> list[Node]:
    """Those of ``x[:, :, None].expand(...).reshape(...)``, last first, if that repeats heads."""
    expanded = source_of(heads, "reshape")
    widened = source_of(expanded, "expand")
    source = source_of(widened, "getitem", "unsqueeze")
    if not (expanded and widened and source and example(source).ndim == 4):
        return []
    batch, count, *matrix = example(source).shape
    copies = example(expanded).shape[2]
    repeats = (
        adds_third_axis(widened)
        and are_same(example(expanded).shape, (batch, count, copies, *matrix))
        and are_same(example(heads).shape, (batch, count * copies, *matrix))
    )
    return [heads, expanded, widened] if repeats else []


def group_heads(graph: Graph) -> None:
    """Grouped attention reads keys and values once for all the heads that share them."""
    writes_before: dict[Node, int] = {}
    writes = 0
    for node in list(graph.nodes):
        writes_before[node] = writes
        writes += mutates(node)
        if name_of(node) != "scaled_dot_product_attention" or len(node.args) != 3:
            continue
        query, key, value = node.all_input_nodes[0], *(copying_ops(x) for x in node.args[1:])
        mask = node.kwargs.get("attn_mask")
        if not (key and value) or (isinstance(mask, Node) and not is_shared_by_heads(mask)):
            continue
        is_even = are_same(example(query).shape[-3:-2], example(key[0]).shape[1:2]) and are_same(
            example(key[1]).shape[:3], example(value[1]).shape[:3]
        )
        is_unchanged = all(writes_before[each] == writes for each in key + value)
        if is_even and is_unchanged:
            node.args = (query, key[-1].args[0], value[-1].args[0])
            node.update_kwarg("enable_gqa", True)
            for each in dict.fromkeys(key + value):
                if not each.users:
                    graph.erase_node(each)
