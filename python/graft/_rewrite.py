"""Rewrites a functional ATen graph so that each region is one call."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from graft._nodes import aten, dim_of, example, is_tensor, name_of, shape_of
from graft._options import Options
from graft._plan import Plan, make_plan
from graft._region import Region, reach_of
from graft._released import require_values


@dataclass
class Rewritten:
    graph: Graph
    plan: Plan
    regions: list[Region]

    def why_no_region(self) -> str:
        causes = Counter(f"{name_of(node)}: {why}" for node, why in self.plan.reasons.items())
        if not causes:
            return "it computes nothing from its inputs"
        return "; ".join(cause for cause, _ in causes.most_common(3))


def call_of(region: Region) -> Callable[..., Any]:
    """A graph can call a plain function, but not a bound method."""

    def graft_region(*arguments: Any) -> Any:
        return region.run(*arguments)

    return graft_region


def use_eager_casts(graph: Graph) -> None:
    """PyTorch casts each float argument with a primitive that takes ten times as long as `to`."""
    primitive = torch.ops.prims.convert_element_type.default
    for node in graph.find_nodes(op="call_function", target=primitive):
        with graph.inserting_before(node):
            cast = graph.call_method("to", node.args, {"copy": True})
        node.replace_all_uses_with(cast)
        graph.erase_node(node)


def drop_empty_slices(graph: Graph) -> None:
    """A concatenation would wait for PyTorch to make one, as in Phi-3's rotary embedding."""
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        parts: Any = node.args[0]
        empty = [x for x in parts if x.target is aten.slice.Tensor and 0 in shape_of(x)]
        if len(empty) < len(parts) and len({example(each).dtype for each in parts}) == 1:
            node.update_arg(0, [each for each in parts if each not in empty])
            for each in {each for each in empty if not each.users}:
                graph.erase_node(each)


def needed_in_pytorch(plan: Plan) -> set[Node]:
    """The nodes whose values exist as the rewritten graph runs."""
    context = plan.context
    needed: set[Node] = set()
    for index, nodes in reversed(list(enumerate(plan.stages))):
        if index % 2 == 1:
            if not needed.isdisjoint(nodes):
                needed.update(reach_of(nodes, context)[1])
            continue
        for node in reversed(nodes):
            is_optional = node in context.views or node in context.recipes
            if context.sizes.is_size(node) and node.op != "placeholder":
                continue
            if node in needed or not is_optional or node.op == "placeholder":
                needed.update([node, *node.all_input_nodes])
    return needed


def can_do_without(weight: Node, regions: list[Region]) -> bool:
    """Whether the regions all need the same constants of it alone, and none reads it in place."""
    uses = [each for region in regions if (each := region.constants_of(weight))]
    if not uses or any(each != uses[0] for each in uses):
        return False
    return any(each.is_packed for each in uses[0]) and all(
        each.recipe.weights == {weight} and (each.is_packed or each.recipe.computes)
        for each in uses[0]
    )


def provide_for_release(
    copies: dict[Node, Node], matrices: list[Node], regions: list[Region], options: Options
) -> None:
    """Any graph may meet a released matrix, and with the option this one releases some."""
    releasable = set()
    for matrix in matrices:
        readers = [user for user in copies[matrix].users if "region" not in user.meta]
        if readers:
            with readers[0].graph.inserting_before(min(readers)):
                readers[0].graph.call_function(require_values, (copies[matrix],))
        elif options.release_weights and can_do_without(matrix, regions):
            releasable.add(matrix)
    for region in regions:
        region.releasable = {each for each in releasable if region.constants_of(each)}


def rewrite(original: Graph, weights: Collection[Node], options: Options) -> Rewritten:
    drop_empty_slices(original)
    plan = make_plan(original, weights, options)
    needed = needed_in_pytorch(plan)
    graph = Graph()
    graph.set_codegen(original._codegen)
    copies = {node: graph.node_copy(node) for node in original.find_nodes(op="placeholder")}
    write_size = plan.context.sizes.writer(graph, copies.__getitem__)

    def copy_of(argument: Any) -> Any:
        is_copied = isinstance(argument, Node) and argument in copies
        return copies[argument] if is_copied else write_size(dim_of(argument))

    regions = []
    for index, nodes in enumerate(plan.stages):
        kept = [node for node in nodes if node in needed and node not in copies]
        if index % 2 == 0:
            for node in kept:
                if not plan.context.sizes.is_size(node):
                    copies[node] = graph.node_copy(node, copy_of)
        elif kept:
            assert all(map(is_tensor, kept))
            regions.append(Region(nodes, kept, plan.context))
            arguments = tuple(map(copy_of, regions[-1].arguments))
            call = graph.call_function(call_of(regions[-1]), arguments)
            call.meta["region"] = regions[-1]
            for position, node in enumerate(regions[-1].results):
                copies[node] = graph.call_function(operator.getitem, (call, position))
    matrices = [x for x in weights if x in copies and is_tensor(x) and example(x).ndim == 2]
    provide_for_release(copies, matrices, regions, options)
    use_eager_casts(graph)
    return Rewritten(graph, plan, regions)
