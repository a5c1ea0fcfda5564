"""Symbolic sizes, computed from the graph's inputs so that none waits for a tensor of a region."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from graft._nodes import Dim, dim_of, example, is_plain, shape_of


class Sizes:
    def __init__(self, graph: Graph) -> None:
        self._origins: dict[sympy.Symbol, tuple[Node, int | None]] = {}
        """An input that is the symbol, or that has it as the length of an axis."""
        for node in graph.find_nodes(op="placeholder"):
            if isinstance(example(node), torch.SymInt):
                self._origins[dim_of(node)] = (node, None)
            elif is_plain(example(node)):
                for axis, dim in enumerate(shape_of(node)):
                    self._origins.setdefault(dim, (node, axis))

    def are_known(self, *dims: Dim) -> bool:
        """False for a size that depends on the values of a tensor."""
        return all(isinstance(dim, int) or self._origins.keys() >= dim.free_symbols for dim in dims)

    def is_size(self, node: Node) -> bool:
        return isinstance(example(node), torch.SymInt) and self.are_known(dim_of(node))

    def writer(self, graph: Graph, copy_of: Callable[[Node], Node]) -> Callable[[Dim], Any]:
        """Returns a function that appends to `graph` what computes a size, once for each."""
        tracer = GraphAppendingTracer(graph)
        proxies: dict[Dim, Any] = {}

        def proxy_of(dim: Dim) -> Any:
            if dim in proxies:
                return proxies[dim]
            if isinstance(dim, sympy.Symbol):
                node, axis = self._origins[dim]
                origin = Proxy(copy_of(node), tracer)
                proxies[dim] = origin if axis is None else origin.size(axis)
            else:
                symbols = {each: proxy_of(each) for each in dim.free_symbols}  # type: ignore[union-attr]
                proxies[dim] = sympy_interp(PythonReferenceAnalysis, symbols, dim)
            return proxies[dim]

        def write(dim: Dim) -> Any:
            if isinstance(dim, int):
                return dim
            last = next(iter(reversed(graph.nodes)))
            size = proxy_of(dim).node
            for added in itertools.takewhile(lambda node: node is not last, reversed(graph.nodes)):
                added.meta["is_size"] = True
            return size

        return write
