"""Finds what a graph computes from its weights alone, which then need not run in every call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves

from graft._nodes import (
    dims_of,
    example,
    is_plain,
    is_pure,
    is_static,
    is_view,
    maker_of,
    name_of,
    written_by,
)


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a constant: by calling a function on arguments, which may be other recipes."""

    function: Callable[..., Any] | None
    """None if it is just the one weight."""
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    weights: frozenset[Node] = frozenset()
    """All that it depends on."""
    computes: bool = False
    """Whether it holds values of its own, and is no mere view of a weight."""

    @staticmethod
    def of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Recipe:
        parts: list[Any] = []
        map_aggregate((args, kwargs), parts.append)
        weights = [each.weights for each in parts if isinstance(each, Recipe)]
        return Recipe(function, args, kwargs, frozenset().union(*weights), computes=True)

    def with_parts(self, replace: Callable[[Recipe], Any]) -> tuple[Any, Any]:
        """The arguments and the keywords, with something else in the place of each recipe."""
        return map_aggregate(  # type: ignore[no-any-return]
            (self.args, dict(self.kwargs)), lambda x: replace(x) if isinstance(x, Recipe) else x
        )


def has_static_results(node: Node) -> bool:
    results = tree_leaves(example(node))
    return bool(results) and all(
        is_plain(each) and is_static(dims_of((*each.shape, *each.stride()))) for each in results
    )


def written_inputs(graph: Graph) -> set[Node]:
    written = set()
    for node in graph.nodes:
        for target in written_by(node):
            while is_view(target):
                target = maker_of(target).all_input_nodes[0]
            written.add(target)
    return written


def is_true_view(node: Node) -> bool:
    """Ops such as `reshape` and `to` may copy, and are those that PyTorch takes apart."""
    op = maker_of(node).target
    return is_view(node) and not op._can_decompose()  # type: ignore[union-attr]


def find_recipes(graph: Graph, weights: Collection[Node]) -> dict[Node, Recipe]:
    """A weight that the graph writes is no constant."""
    recipes: dict[Node, Recipe] = {}
    unchanged = set(weights) - written_inputs(graph)
    for node in graph.nodes:
        if node in unchanged and has_static_results(node):
            recipes[node] = Recipe(None, weights=frozenset([node]))
        elif (
            is_pure(node)
            and all(each in recipes for each in node.all_input_nodes)
            and "empty" not in name_of(node)
            and has_static_results(node)
        ):
            recipe_of: Callable[[Node], Any] = recipes.__getitem__
            args, kwargs = map_arg((node.args, node.kwargs), recipe_of)
            reads_copy = any(recipes[each].computes for each in node.all_input_nodes)
            recipe = Recipe.of(node.target, *args, **kwargs)
            recipes[node] = dataclasses.replace(
                recipe, computes=reads_copy or not is_true_view(node)
            )
    return recipes


def evaluate(recipe: Recipe, known: dict[Recipe, Any]) -> Any:
    """`known` has the weights at least, and gains all that is computed on the way."""
    if recipe not in known:
        assert recipe.function is not None
        args, kwargs = recipe.with_parts(lambda part: evaluate(part, known))
        # The graph already has the casts that autocast asked for.
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
            known[recipe] = recipe.function(*args, **kwargs)
    return known[recipe]
