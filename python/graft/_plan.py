"""Decides which nodes Graft takes, and gathers them into as few regions as the graph allows."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch._ops import OperatorBase
from torch.fx import Graph, Node

from graft._lowering import TABLE, Builder, Context, UnsupportedError, Work
from graft._nodes import (
    aten_op,
    example,
    is_pure,
    is_static,
    is_tensor,
    is_view,
    maker_of,
    shape_of,
    written_by,
)
from graft._options import Options
from graft._prequantized import find_quantized, respell
from graft._recipes import find_recipes
from graft._sizes import Sizes

NOT_WORTH_IT = "a region for so little would be slower"
FEEDS_PYTORCH = "it only prepares integers for an op in PyTorch"
FEW_ELEMENTS = 1 << 15
"""PyTorch runs one elementwise op on so many in about the time that it takes to call a region."""


@dataclass
class Plan:
    context: Context
    stages: list[list[Node]]
    """PyTorch runs the even ones, and each odd one is a region."""
    reasons: dict[Node, str]
    """Why each op that stays in PyTorch does."""


def results_of(node: Node) -> list[Node]:
    """The nodes that pick the results of an op with several, or else the node itself."""
    if is_tensor(node) or not all(user.target is operator.getitem for user in node.users):
        return [node]
    return [user for user in node.users if user.users]


def why_not(node: Node, context: Context) -> str | None:
    if node.target not in TABLE:
        return "Graft has no such op"
    try:
        for result in results_of(node):
            Builder(context, members=[result]).lower(result)
    except UnsupportedError as error:
        return str(error)
    return None


def is_barrier(node: Node) -> bool:
    """Whether it may write to memory, so that no other op can be moved across it."""
    if node.op in ("output", "call_module", "call_method") or written_by(node):
        return True
    if (op := aten_op(node)) is not None:
        return torch.Tag.maybe_aliasing_or_mutating in op.tags
    is_custom = isinstance(node.target, OperatorBase)
    return is_custom and (not node.users or not hasattr(node.target, "_schema"))


def keeps_its_order(node: Node) -> bool:
    """Random ops do among themselves, and so do custom ones, which may be collectives."""
    return isinstance(node.target, OperatorBase) and not is_pure(node)


def assign_stages(graph: Graph, context: Context, taken: Collection[Node]) -> list[list[Node]]:
    """Each node goes into the first stage of its kind that comes no earlier than what it needs."""
    ready_after: dict[Node, int] = {}
    stages: list[list[Node]] = []
    last_barrier = last_ordered = 0
    for node in graph.nodes:
        is_size = context.sizes.is_size(node)
        operands = [ready_after[each] for each in node.all_input_nodes]
        stage = 0 if is_size else max([last_barrier, *operands])
        is_free = is_size or node in context.views or node in context.recipes
        in_pytorch = not is_free and node not in taken
        if in_pytorch and is_barrier(node):
            stage = max(stage, len(stages) - 1)
        elif in_pytorch and keeps_its_order(node):
            stage = max(stage, last_ordered)

        own_stage = stage + (stage % 2 != (node in taken))
        # A region does not wait for PyTorch to make a view, but makes its own.
        ready_after[node] = stage if is_free else own_stage
        if in_pytorch and is_barrier(node):
            last_barrier = own_stage
        elif in_pytorch and keeps_its_order(node):
            last_ordered = own_stage
        stages.extend([] for _ in range(own_stage + 1 - len(stages)))
        stages[own_stage].append(node)
    return stages


def integer_preamble(graph: Graph, taken: set[Node], reasons: dict[Node, str]) -> set[Node]:
    """The ops on masks and positions that PyTorch waits for, and that would split a region."""
    after_floats: set[Node] = set()
    for node in graph.nodes:
        makes_floats = node in taken and not (
            is_tensor(node) and not example(node).is_floating_point()
        )
        if makes_floats or not after_floats.isdisjoint(node.all_input_nodes):
            after_floats.add(node)
    awaited: set[Node] = set()
    for node in reversed(graph.nodes):
        if node not in after_floats and (node in reasons or node in awaited):
            awaited.update(node.all_input_nodes)
    return awaited & taken


def pays(region: list[Node]) -> bool:
    """Whether it gains more than it costs to leave PyTorch and come back."""
    ops = [node for node in region if node.target in TABLE]
    work = [TABLE[node.target].work for node in ops]
    if Work.PRODUCT in work or work.count(Work.ARITHMETIC) > 1:
        return True
    tensors = [each for node in ops for each in (node, *node.all_input_nodes) if is_tensor(each)]
    is_large = any(
        not is_static(shape) or math.prod(shape) > FEW_ELEMENTS for shape in map(shape_of, tensors)
    )
    return is_large and Work.ARITHMETIC in work


def make_plan(graph: Graph, weights: Collection[Node], options: Options) -> Plan:
    """It respells the graph's quantized layers in place."""
    recipes = find_recipes(graph, weights)
    if respell(graph, recipes):
        recipes = find_recipes(graph, weights)
    context = Context(options, Sizes(graph), recipes, quantized=find_quantized(graph, recipes))
    calls = [
        node
        for node in graph.nodes
        if isinstance(maker_of(node).target, OperatorBase)
        and node not in context.recipes
        and not context.sizes.is_size(node)
    ]
    ops = [node for node in calls if maker_of(node) is node]
    reasons = {node: reason for node in ops if (reason := why_not(node, context))}
    lowered = {node for node in calls if maker_of(node) not in reasons}
    context = replace(context, views={node for node in lowered if is_view(node)})
    taken = lowered.difference(context.views)

    def leave(nodes: Collection[Node], reason: str) -> None:
        taken.difference_update(nodes)
        reasons.update({node: reason for node in nodes if maker_of(node) is node})

    leave(integer_preamble(graph, taken, reasons), FEEDS_PYTORCH)
    stages = assign_stages(graph, context, taken)
    # A graph that Graft can run in full is a region however small, as it is one call anyway.
    while reasons and (weak := [each for each in stages[1::2] if each and not pays(each)]):
        leave(weak[0], NOT_WORTH_IT)
        stages = assign_stages(graph, context, taken)
    return Plan(context, stages, reasons)
