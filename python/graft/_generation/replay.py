"""Runs a trace again and again on inputs that stay where they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from graft._generation.tracing import Trace


def call_of(node: Node) -> Callable[..., Any]:
    if callable(node.target):
        return node.target
    return lambda owner, *args, **kwargs: getattr(owner, str(node.target))(*args, **kwargs)


class Replay:
    """The caller writes new values into the inputs, and promises that the weights do not change.

    Sizes are computed once, and a region that reads only inputs and weights is prepared once.
    """

    def __init__(self, trace: Trace, inputs: Sequence[torch.Tensor]) -> None:
        graph, result_count = trace.graph, trace.result_count
        self._results: list[Node] = list(graph.output_node().args[0])[:result_count]  # type: ignore[arg-type]
        self._fixed: dict[Node, Any] = dict(
            zip(graph.find_nodes(op="placeholder"), inputs, strict=True)
        )
        self._steps: list[tuple[Node, Callable[..., Any], Any]] = []
        for node in graph.nodes:
            if node.op == "get_attr":
                self._fixed[node] = trace.weights[node.target]
            elif node.op.startswith("call") and not self._is_unwanted_result(node):
                self._add(node)

    def _is_unwanted_result(self, node: Node) -> bool:
        picks = any("region" in each.meta for each in node.all_input_nodes)
        return picks and node not in self._results and all(x.op == "output" for x in node.users)

    def _add(self, node: Node) -> None:
        if all(each in self._fixed for each in node.all_input_nodes):
            args, kwargs = map_arg((node.args, node.kwargs), self._fixed.__getitem__)
            if "region" in node.meta:
                self._steps.append((node, node.meta["region"].prepare(*args), ((), {})))
                return
            if node.meta.get("is_size"):
                self._fixed[node] = call_of(node)(*args, **kwargs)
                return
        self._steps.append((node, call_of(node), (node.args, node.kwargs)))

    def __call__(self) -> list[torch.Tensor]:
        values: dict[Node, Any] = {}

        def value_of(node: Node) -> Any:
            return values[node] if node in values else self._fixed[node]

        for node, function, arguments in self._steps:
            args, kwargs = map_arg(arguments, value_of)
            values[node] = function(*args, **kwargs)
        return list(map(value_of, self._results))
