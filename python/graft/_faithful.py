"""Keeps AOTAutograd from taking two ops apart in a way that eager mode does not."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Graph, GraphModule, Node

aten = torch.ops.aten

DROPOUTS = (F.dropout, torch.dropout, aten.dropout, aten.dropout.default)
INTERPOLATIONS = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear")


def interpolate(
    x: torch.Tensor,
    size: Sequence[int] | None,
    scales: Sequence[float] | None,
    mode: str,
    aligns_corners: bool | None,
) -> torch.Tensor:
    return F.interpolate(x, size, scales, mode, aligns_corners)  # type: ignore[no-any-return]


_library = torch.library.Library("graft", "DEF")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "interpolate(Tensor x, SymInt[]? size, float[]? scales, str mode, bool? aligns_corners)"
    " -> Tensor"
)
_library.impl("interpolate", interpolate, "CPU")  # type: ignore[no-untyped-call]
torch.library.register_fake("graft::interpolate", interpolate, lib=_library)


def drop_idle_dropouts(graph: Graph) -> None:
    """In eager mode such a dropout returns its very input, and a write to either shows in both."""
    for node in list(graph.nodes):
        if node.op != "call_function" or node.target not in DROPOUTS:
            continue
        given = dict(zip(("input", "p", "training"), node.args, strict=False)) | dict(node.kwargs)
        if given.get("training", given.get("train")) is False or given.get("p") == 0:
            node.replace_all_uses_with(given["input"])
            graph.erase_node(node)


def drop_type_assertions(graph: Graph) -> None:
    """They would make a region store what they look at. A region checks its own inputs."""
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        if node.all_input_nodes[0].op != "placeholder":
            graph.erase_node(node)


def keep_interpolations_whole(graph: Graph) -> None:
    """They would become arithmetic on indices and several gathers, which is slower anywhere."""
    for node in graph.find_nodes(op="call_function", target=F.interpolate):
        call = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs)
        call.apply_defaults()
        x, size, scales, mode, aligns_corners, recomputes_scales, antialias = call.args
        source, result = x.meta["example_value"], node.meta["example_value"]

        def listed(given: Any, axes: int = source.ndim - 2) -> Any:
            return given if given is None or isinstance(given, list | tuple) else [given] * axes

        is_usual = (
            mode in INTERPOLATIONS
            and not (recomputes_scales or antialias or result.requires_grad)
            and type(source) is torch._subclasses.FakeTensor
            and (source.device.type, source.dtype) == ("cpu", result.dtype)
            and all(map(is_size, listed(size) or ()))
            and all(isinstance(each, int | float) for each in listed(scales) or ())
        )
        if is_usual:
            node.target = torch.ops.graft.interpolate.default
            node.args = (x, listed(size), listed(scales), mode, aligns_corners)
            node.kwargs = {}


def is_size(argument: Any) -> bool:
    value = argument.meta.get("example_value") if isinstance(argument, Node) else argument
    return isinstance(value, int | torch.SymInt)


def make_faithful(module: GraphModule) -> None:
    """For a graph as Dynamo captures it."""
    drop_idle_dropouts(module.graph)
    drop_type_assertions(module.graph)
    keep_interpolations_whole(module.graph)
    module.recompile()
