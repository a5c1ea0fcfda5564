"""What Graft makes of a model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._dynamo.eval_frame import reset_code
from torch.fx import GraphModule, Node

from graft import _native
from graft._backend import rewrite
from graft._nodes import example, name_of
from graft._options import Options


@dataclass
class Explanation:
    """Print it for a report."""

    regions: int = 0
    """Calls into Graft."""
    fused: Counter[str] = field(default_factory=Counter)
    """How many partitions there are of each kind, as in "MatMul+GELU"."""
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many ops stay in PyTorch, by name and reason."""
    flops_in_graft: int = 0
    """Of linear layers, matrix products, attention and convolutions."""
    flops_in_pytorch: int = 0

    @property
    def share_of_flops(self) -> float:
        return self.flops_in_graft / max(self.flops_in_graft + self.flops_in_pytorch, 1)

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Graft runs {self.share_of_flops:.1%} of the FLOPs, in {self.regions} region(s).",
                "Fused:",
                *(f"{count:6} x {kinds}" for kinds, count in self.fused.most_common()),
                "Left in PyTorch:" if self.left else "Nothing is left in PyTorch.",
                *(f"{count:6} x {name}: {why}" for (name, why), count in self.left.most_common()),
            ]
        )


def flops_of(node: Node) -> int:
    name = name_of(node)
    shapes = [
        example(each).shape
        for each in node.all_input_nodes
        if isinstance(example(each), torch.Tensor)
    ]
    if name in ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm"):
        depth = shapes[-2 if "add" in name else 0][-1]
    elif name.startswith("conv") and len(shapes) > 1:
        depth = math.prod(shapes[1][1:])
    elif name == "scaled_dot_product_attention":
        depth = 2 * shapes[min(1, len(shapes) - 1)][-2]
    else:
        return 0
    return int(2 * example(node).numel() * depth)


def explain(
    model: Callable[..., Any],
    *inputs: Any,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Explanation:
    """Runs the model once without gradients, and says what was fused, what was not and why."""
    parsed, explanation = Options.parse(options), Explanation()

    def recording_backend(module: GraphModule, _: Any) -> Callable[..., Any]:
        rewritten, plan, regions = rewrite(module, parsed)
        explanation.regions += len(regions)
        for region in regions:
            explanation.fused.update(
                "+".join(region.kinds[op] for op in ops)
                for ops in _native.partitions_of(region.graph)
            )
        explanation.left.update((name_of(node), why) for node, why in plan.reasons.items())
        explanation.flops_in_pytorch += sum(map(flops_of, plan.reasons))
        explanation.flops_in_graft += sum(
            flops_of(node) for stage in plan.stages[1::2] for node in stage
        )
        return rewritten

    # A function of its own, so that the model's count of recompiles stays as it is.
    def call() -> Any:
        return model(*inputs, **keywords)

    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=1 << 20):
        torch.compile(call, backend=recording_backend, dynamic=False)()
    reset_code(call.__code__)
    return explanation
