"""Runs a program of torch.export, whose ATen graph needs no tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from graft._backend import warn_about_gradients, warn_that_nothing_ran
from graft._faithful import drop_idle_dropouts, drop_type_assertions
from graft._lowering import TABLE
from graft._nodes import aten, example, is_plain, is_view, maker_of, written_by
from graft._options import Options
from graft._rewrite import Rewritten, rewrite

NARROW_RANGES = {
    bounds for count in (2, 4, 8, 16) for bounds in ((0, count - 1), (-count // 2, count // 2 - 1))
}
"""Of codes with up to four bits."""


def out_of_place(node: Node) -> Any:
    """The op that returns what an in-place op writes, if no other node can tell the difference."""
    target = node.args[0] if node.args else None
    if not isinstance(target, Node) or written_by(node) != [target] or len(target.users) > 1:
        return None
    has_own_memory = maker_of(target).target in TABLE and not is_view(target)
    name, _, overload = node.target.__name__.partition(".")  # type: ignore[union-attr]
    op = getattr(getattr(aten, name.removesuffix("_"), None), overload, None)
    # The result of the op out of place could be wider than the tensor that is written.
    dtypes = {
        example(each).dtype for each in node.all_input_nodes if torch.is_tensor(example(each))
    }
    return op if has_own_memory and op in TABLE and len(dtypes) == 1 else None


def taken_apart(op: OpOverload) -> Callable[..., Any]:
    """One of torchao's ops as ATen's, in which a clamp says that codes have only four bits."""
    names = [each.name for each in op._schema.arguments]

    def decompose(first: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names[1:], args, strict=False)) | kwargs
        bounds = (given.get("quant_min"), given.get("quant_max"))
        if op.__name__ == "dequantize_affine.default" and bounds in NARROW_RANGES:
            first = first.clamp(*bounds)
        # While it is in a table, `op.decompose` would be this very function.
        return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, first, *args, **kwargs)

    return decompose


def functional_module(program: ExportedProgram) -> GraphModule:
    """A program is traced again only if its writes may be seen elsewhere, or it has torchao's ops.

    That makes the writes explicit, and takes those ops and their tensor subclasses apart.
    """
    module = program.module()
    drop_idle_dropouts(module.graph)
    drop_type_assertions(module.graph)
    for node in module.graph.nodes:
        if written_by(node) and (op := out_of_place(node)):
            node.target = op
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    ops = {node.target for node in nodes if isinstance(node.target, OpOverload)}
    table = {op: taken_apart(op) for op in ops if op.namespace == "torchao" and op._can_decompose()}
    has_subclasses = any(op.__name__.startswith("access_subclass_inner_tensor") for op in ops)
    if table or has_subclasses or any(map(written_by, nodes)):
        module = program.run_decompositions(table).module()
        drop_type_assertions(module.graph)
    return module


def compile_exported(
    program: ExportedProgram, options: Options, report: Callable[[Rewritten], None] = lambda _: None
) -> torch.nn.Module:
    module = functional_module(program)
    module.recompile()
    weights = module.graph.find_nodes(op="get_attr", sort=False)
    rewritten = rewrite(module.graph, weights, options)
    report(rewritten)

    # The module keeps its weights, its checks of the inputs and its own graph.
    in_pytorch = module.forward
    on_graft = type(GraphModule(module, rewritten.graph)).forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if torch.is_grad_enabled() and any(
            x.requires_grad for x in (*tensors, *module.parameters())
        ):
            warn_about_gradients()
        elif torch.is_autocast_enabled("cpu"):
            warn_that_nothing_ran("an exported program has to be exported under autocast to use it")
        elif not all(
            is_plain(x) and type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors
        ):
            warn_that_nothing_ran("an input is no plain tensor on the CPU")
        elif not rewritten.regions:
            warn_that_nothing_ran(rewritten.why_no_region())
        else:
            return on_graft(module, *args, **kwargs)
        return in_pytorch(*args, **kwargs)

    module.forward = forward
    return module
