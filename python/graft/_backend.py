"""Rewrites Dynamo's graph so that each region is one call."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node

from graft import _native
from graft._grouped_heads import group_heads
from graft._options import Options
from graft._plan import NEEDS_GRADIENTS, Plan, make_plan
from graft._region import Region


@functools.cache
def warn_about_gradients() -> None:
    warnings.warn(
        "graft runs inference only, so ops that need gradients stay in PyTorch. "
        "Call the model under torch.no_grad() or torch.inference_mode().",
        stacklevel=1,
    )


def call_of(region: Region) -> Callable[..., Any]:
    """A graph can call a plain function, but not a bound method."""

    def graft_region(*tensors: Any) -> Any:
        return region.run(*tensors)

    return graft_region


def rewrite(module: GraphModule, options: Options) -> tuple[GraphModule, Plan, list[Region]]:
    _native.enable_constant_cache()
    group_heads(module.graph)
    plan = make_plan(module.graph, options)
    if NEEDS_GRADIENTS in plan.reasons.values():
        warn_about_gradients()

    graph = Graph()
    copies: dict[Node, Node] = {}
    regions = []
    for index, nodes in enumerate(plan.stages):
        if index % 2 == 0:
            for node in nodes:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            continue
        region = Region(nodes, options, plan.constants.__contains__)
        if not region.results:
            continue
        regions.append(region)
        call = graph.call_function(
            call_of(region), tuple(copies[node] for node in region.arguments)
        )
        for position, node in enumerate(region.results):
            copies[node] = graph.call_function(operator.getitem, (call, position))
    return GraphModule(module, graph), plan, regions


def backend(
    module: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What ``torch.compile(model, backend="graft", options=...)`` calls.

    Options: ``"fpmath": "any"`` relaxes precision, and ``"weights": "int4"`` or ``"int8"``
    quantizes the weights of linear layers.
    """
    forward: Callable[..., Any] = rewrite(module, Options.parse(options))[0].forward
    return forward
