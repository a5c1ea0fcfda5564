"""Decides which nodes Graft takes, and gathers them into as few regions as the graph allows."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from graft._builder import Builder, UnsupportedError, need
from graft._lowering import REARRANGEMENTS, TABLE, lower
from graft._nodes import (
    example,
    is_weight,
    keeps_its_place,
    mutates,
    name_of,
    pure_name,
    storage_of,
)
from graft._options import Options

NEEDS_GRADIENTS = "it needs gradients"


@dataclass
class Plan:
    stages: list[list[Node]]
    """PyTorch runs the even ones, and each odd one is a region."""
    reasons: dict[Node, str]
    """Why each op that stays in PyTorch does."""
    constants: set[Node]


class Memory:
    """Which nodes share their storage."""

    def __init__(self, graph: Graph) -> None:
        self._position = {node: index for index, node in enumerate(graph.nodes)}
        self._sharers: dict[object, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            self._sharers[storage_of(node) or node].append(node)

    def sharers(self, node: Node) -> list[Node]:
        return self._sharers[storage_of(node) or node]

    def is_view(self, node: Node) -> bool:
        source = node.args[0] if node.args else None
        return TABLE.get(pure_name(node)) in REARRANGEMENTS and source in self.sharers(node)

    def is_private(self, writer: Node) -> bool:
        """Whether all that sees the effect of an in-place op gets it through the op's result."""
        target, now = writer.args[0], self._position[writer]
        if not isinstance(target, Node) or "out" in writer.kwargs:
            return False
        earlier = [node for node in self.sharers(target) if self._position[node] < now]
        return all(
            node.op.startswith("call") and all(self._position[user] <= now for user in node.users)
            for node in earlier
        )


def why_not(node: Node, options: Options, memory: Memory) -> str | None:
    try:
        lower(Builder(options, is_weight), node)
        need(
            not (example(node).requires_grad and example(node).grad_fn is not None), NEEDS_GRADIENTS
        )
        is_inert = pure_name(node) == "dropout"
        need(
            is_inert or not mutates(node) or memory.is_private(node),
            "it writes to a tensor that is seen elsewhere",
        )
    except UnsupportedError as error:
        return str(error)
    return None


def leave_free_views(calls: list[Node], reasons: dict[Node, str], memory: Memory) -> None:
    """A view at the edge of a region costs nothing in PyTorch, where it also stays an alias."""

    def is_view(node: Node) -> bool:
        return node not in reasons and memory.is_view(node)

    def is_taken(node: object) -> bool:
        return isinstance(node, Node) and node.op.startswith("call") and node not in reasons

    written = {
        sharer
        for writer in reasons
        if mutates(writer)
        for operand in writer.all_input_nodes
        for sharer in memory.sharers(operand)
    }
    for node in calls:
        if is_view(node) and (node in written or not is_taken(node.args[0])):
            reasons[node] = "a view is free in PyTorch"
    for node in reversed(calls):
        readers = [
            user for user in node.users if not isinstance(example(user), torch.SymInt | torch.Size)
        ]
        if is_view(node) and not all(map(is_taken, readers)):
            reasons[node] = "a view is free in PyTorch"


def assign_stages(graph: Graph, taken: set[Node], memory: Memory) -> list[list[Node]]:
    """Each node goes into the first stage of its kind that comes no earlier than what it needs."""
    stage_of: dict[Node, int] = {}
    earliest = last = 0
    for node in graph.nodes:
        is_fixed = node.op == "output" or (node not in taken and keeps_its_place(node))
        stage = max(
            [last if is_fixed else earliest, *map(stage_of.__getitem__, node.all_input_nodes)]
        )
        stage_of[node] = stage = stage + (stage % 2 != (node in taken))
        earliest, last = stage if is_fixed else earliest, max(last, stage)
    # A view waits for its readers, since as the result of a region it would be a copy.
    for node in reversed(graph.nodes):
        if node in taken and memory.is_view(node) and node.users and taken.issuperset(node.users):
            stage_of[node] = min(stage_of[user] for user in node.users)

    stages: list[list[Node]] = [[] for _ in range(last + 1)]
    for node, stage in stage_of.items():
        stages[stage].append(node)
    return stages


def make_plan(graph: Graph, options: Options) -> Plan:
    memory = Memory(graph)
    calls = [node for node in graph.nodes if node.op.startswith("call")]
    reasons = {node: reason for node in calls if (reason := why_not(node, options, memory))}
    if any(name_of(node) == "_make_dual" for node in calls):
        reasons = dict.fromkeys(calls, NEEDS_GRADIENTS)
    leave_free_views(calls, reasons, memory)
    constants = {
        sharer for node in graph.nodes if is_weight(node) for sharer in memory.sharers(node)
    }
    return Plan(assign_stages(graph, set(calls) - set(reasons), memory), reasons, constants)
