"""What Graft makes of a model."""

from __future__ import annotations

import copy
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from graft._backend import compile_graph
from graft._compile import CompiledFunction, StandIn, compile_apart, original_of
from graft._exported import compile_exported
from graft._nodes import aten, example, is_tensor, name_of
from graft._options import Options
from graft._rewrite import Rewritten
from graft._statistics import counts


@dataclass
class Explanation:
    """Print it for a report."""

    regions: int = 0
    """Calls into Graft."""
    fused: Counter[str] = field(default_factory=Counter)
    """How many fused groups there are of each kind, as in "MatMul+GELU"."""
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many ops stay in PyTorch, by name and reason."""
    flops_in_graft: int = 0
    """Of linear layers, matrix products, attention and convolutions."""
    flops_in_pytorch: int = 0
    seconds_in_graft: float = 0
    """Of one warm call."""
    seconds_in_pytorch: float = 0
    """The rest of that call, Python included."""
    graph_breaks: list[str] = field(default_factory=list)
    """Where Dynamo had to end a graph, and why."""

    @property
    def share_of_flops(self) -> float:
        return self.flops_in_graft / max(self.flops_in_graft + self.flops_in_pytorch, 1)

    @property
    def share_of_time(self) -> float:
        seconds = self.seconds_in_graft + self.seconds_in_pytorch
        return self.seconds_in_graft / seconds if seconds else 0

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Graft runs {self.share_of_flops:.1%} of the FLOPs, in {self.regions} region(s).",
                f"It takes {self.share_of_time:.1%} of the time of a call.",
                "Fused:",
                *(f"{count:6} x {kinds}" for kinds, count in self.fused.most_common()),
                "Left in PyTorch:" if self.left else "Nothing is left in PyTorch.",
                *(f"{count:6} x {name}: {why}" for (name, why), count in self.left.most_common()),
                "Graph breaks:" if self.graph_breaks else "There is no graph break.",
                *(f"    {each}" for each in self.graph_breaks),
            ]
        )

    def _add(self, rewritten: Rewritten) -> None:
        self.regions += len(rewritten.regions)
        for region in rewritten.regions:
            self.fused.update(region.program.fusions())
        plan = rewritten.plan
        self.left.update((name_of(node), why) for node, why in plan.reasons.items())
        self.flops_in_pytorch += sum(map(flops_of, plan.reasons))
        self.flops_in_graft += sum(flops_of(node) for stage in plan.stages[1::2] for node in stage)


def concrete_shape(tensor: torch.Tensor) -> list[int]:
    """A symbolic size counts as what it was in the trace."""
    return [dim if isinstance(dim, int) else dim.node.hint or 0 for dim in tensor.shape]


def flops_of(node: Node) -> int:
    name = name_of(node)
    operands = [
        concrete_shape(example(x)) for x in node.args if isinstance(x, Node) and is_tensor(x)
    ]
    if name in ("linear", "matmul", "mm", "mv", "bmm", "addmm", "baddbmm"):
        depth = operands[1 if "add" in name else 0][-1]
    elif name in ("_int_mm", "_weight_int4pack_mm_for_cpu"):
        depth = operands[0][-1]
    elif "conv_transpose" in name or (node.target is aten.convolution.default and node.args[6]):
        return 2 * math.prod(operands[0]) * math.prod(operands[1][1:])
    elif name in ("convolution", "conv1d", "conv2d", "conv3d"):
        depth = math.prod(operands[1][1:])
    elif "scaled_dot_product" in name:
        depth = 2 * operands[1][-2]
    elif name in ("_native_multi_head_attention", "_transformer_encoder_layer_fwd"):
        *_, length, width = operands[0]
        matrices = [each for each in operands[1:] if len(each) == 2 and width in each]
        depth = 2 * length + sum(map(math.prod, matrices)) // width
    else:
        return 0
    return 2 * math.prod(concrete_shape(tree_leaves(example(node))[0])) * depth


def graph_break_of(module: GraphModule) -> list[str]:
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason is None or not reason.graph_break:
        return []
    frame = reason.user_stack[-1]
    return [f"{frame.filename}:{frame.lineno}: {reason.reason.strip().splitlines()[0]}"]


def time_warm_call(
    call: Callable[..., Any], model: Any, inputs: Any, explanation: Explanation
) -> None:
    """It runs on copies of the inputs, and leaves the buffers and the random state as they were."""
    buffers = list(model.buffers()) if isinstance(model, torch.nn.Module) else []
    saved = [each.clone() for each in buffers]
    args, kwargs = inputs
    with torch.random.fork_rng(devices=[]):
        seconds_before, start = counts.seconds, time.perf_counter()
        call(*args, **kwargs)
        seconds = time.perf_counter() - start
    explanation.seconds_in_graft = counts.seconds - seconds_before
    explanation.seconds_in_pytorch = seconds - explanation.seconds_in_graft
    for buffer, before in zip(buffers, saved, strict=True):
        if not buffer.equal(before):
            buffer.copy_(before)


def options_of(model: Any, given: Mapping[str, Any] | None) -> Options:
    if given is None and isinstance(model, StandIn):
        return model._graft.options
    if given is None and isinstance(model, CompiledFunction):
        return model.options
    return Options.parse(given)


@torch.no_grad()
def explain(
    model: Any, *inputs: Any, options: Mapping[str, Any] | None = None, **keywords: Any
) -> Explanation:
    """Runs the model without gradients, and says what was fused, what was not and why.

    A second call, on copies of the inputs, is the one that is timed.
    """
    parsed, explanation = options_of(model, options), Explanation()
    model = original_of(model)
    # A tensor that has a history cannot be deep-copied.
    detached = tree_map_only(torch.Tensor, torch.Tensor.detach, (inputs, keywords))
    copies = copy.deepcopy(detached)

    def recording_backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        explanation.graph_breaks += graph_break_of(module)
        return compile_graph(module, example_inputs, parsed, explanation._add)

    call: Callable[..., Any]
    if isinstance(model, ExportedProgram):
        model = call = compile_exported(model, parsed, explanation._add)
    else:
        call = compile_apart(model, recording_backend, dynamic=False)
    call(*inputs, **keywords)
    time_warm_call(call, model, copies, explanation)
    return explanation
