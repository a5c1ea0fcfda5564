"""The backend of torch.compile: AOTAutograd makes a graph functional, and Graft rewrites it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.resume_execution import TORCH_DYNAMO_RESUME_IN_PREFIX
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, SubclassGetAttrAOTInput
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from graft._faithful import make_faithful
from graft._options import Options
from graft._prequantized import declare_codes
from graft._rewrite import Rewritten, rewrite

MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
"""Inductor's. They trade its compile time for speed, and Graft has nothing to trade."""
DIFFERENTIATING_OPS = {"_make_dual", "_grad_increment_nesting", "_jvp_increment_nesting"}


@functools.cache
def warn_about_gradients() -> None:
    warnings.warn(
        "graft runs inference only, so ops that need gradients stay in PyTorch. "
        "Call the model under torch.no_grad() or torch.inference_mode().",
        stacklevel=1,
    )


@functools.cache
def warn_that_nothing_ran(reason: str) -> None:
    warnings.warn(f"nothing in this call ran on graft: {reason}", stacklevel=1)


def needs_gradients(module: GraphModule) -> bool:
    for node in module.graph.nodes:
        value = node.meta.get("example_value")
        is_recorded = isinstance(value, torch.Tensor) and value.grad_fn is not None
        if is_recorded and node.op.startswith("call"):
            return True
        if getattr(node.target, "__name__", None) in DIFFERENTIATING_OPS:
            return True
    return False


def describe_inner_tensor(node: Node, inputs: Sequence[Any]) -> None:
    """AOTAutograd takes an input that is a tensor subclass apart, and notes where each part was."""
    origin = node.meta.get("desc")
    if isinstance(origin, SubclassGetAttrAOTInput) and isinstance(origin.base, PlainAOTInput):
        declare_codes(node, inputs[origin.base.idx], origin.attr)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Options,
    report: Callable[[Rewritten], None],
) -> Callable[..., Any]:
    """`report` learns what became of the graph, unless that needs gradients."""
    if needs_gradients(module):
        warn_about_gradients()
        return module.forward  # type: ignore[no-any-return]

    placeholders = module.graph.find_nodes(op="placeholder")
    fake_inputs = [node.meta.get("example_value") for node in placeholders]

    def for_inference(functional: GraphModule, _: Any) -> Any:
        inputs = functional.graph.find_nodes(op="placeholder")
        metadata = TracingContext.get().fw_metadata
        weights = [inputs[index] for index in metadata.static_input_indices] if metadata else []
        weights += functional.graph.find_nodes(op="get_attr", sort=False)
        for node in inputs:
            describe_inner_tensor(node, fake_inputs)
        rewritten = rewrite(functional.graph, weights, options)
        report(rewritten)
        return make_boxed_func(GraphModule(functional, rewritten.graph).forward)

    def for_training(functional: GraphModule, _: Any) -> Any:
        warn_about_gradients()
        return make_boxed_func(functional.forward)

    make_faithful(module)
    compiler = aot_autograd(
        fw_compiler=for_training,
        inference_compiler=for_inference,
        keep_inference_input_mutations=True,
    )
    return compiler(module, example_inputs)


def is_whole_call(module: GraphModule) -> bool:
    """False for a piece between graph breaks, beside which other pieces may run on Graft."""
    reason = getattr(module, "compile_subgraph_reason", None)
    traced = TracingContext.get_traced_code() or []
    is_resumed = any(code.co_name.startswith(TORCH_DYNAMO_RESUME_IN_PREFIX) for code in traced)
    return not (is_resumed or (reason is not None and reason.graph_break))


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What ``torch.compile(model, backend="graft", options=...)`` calls.

    Options: ``"fpmath": "any"`` relaxes precision, ``"weights": "int4"`` or ``"int8"`` quantizes
    the matrices, and ``"release_weights": True`` frees each once it is packed. Inductor's modes
    are accepted, and change nothing.
    """
    if mode not in MODES:
        raise ValueError(f"graft has no mode {mode!r}, only {', '.join(map(str, MODES[1:]))}")

    def report(rewritten: Rewritten) -> None:
        if not rewritten.regions and is_whole_call(module):
            warn_that_nothing_ran(rewritten.why_no_region())

    return compile_graph(module, example_inputs, Options.parse(options), report)
