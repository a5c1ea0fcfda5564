"""Models that come quantized, on Graft and in eager mode: python benchmarks/prequantized.py"""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn
from torchao import quantization as ao
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from turns import in_turns, median_ratio, warm_seconds_of

import graft

Quantizer = Callable[[nn.Module, torch.Tensor], nn.Module]

INT4 = torch.int4  # type: ignore[attr-defined]
ROWS = (1, 128)
"""A step of decoding, and a prompt."""


def with_config(config: object) -> Quantizer:
    def quantize(model: nn.Module, _: torch.Tensor) -> nn.Module:
        ao.quantize_(model, config)
        return model

    return quantize


def with_pt2e(model: nn.Module, x: torch.Tensor) -> nn.Module:
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    observed = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    observed(x)
    converted: nn.Module = convert_pt2e(observed)
    return converted


FORMS = {
    "int8 weights": with_config(ao.Int8WeightOnlyConfig()),
    "int4 weights": with_config(ao.IntxWeightOnlyConfig(INT4, ao.PerGroup(32))),
    "packed int4 weights": with_config(PrototypeInt4WeightOnlyConfig(32)),
    "dynamic int8": with_config(ao.Int8DynamicActivationInt8WeightConfig()),
    "dynamic int8, int4 weights": with_config(ao.Int8DynamicActivationIntxWeightConfig()),
    "static int8": with_pt2e,
}


def cases(width: int) -> Iterator[tuple[str, nn.Module, torch.Tensor]]:
    for form, quantize in FORMS.items():
        for rows in ROWS:
            mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            x = torch.randn(1, rows, width)
            yield f"{form}, MLP, {rows} rows", quantize(mlp.eval(), x), x
    layers = [each for _ in range(4) for each in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())]
    image = torch.randn(1, 64, 56, 56)
    yield "static int8, convolutions", with_pt2e(nn.Sequential(*layers).eval(), image), image


@torch.no_grad()
def time_forms(width: int = 2048, rounds: int = 7) -> Iterator[str]:
    """The lines of a table, with eager's time and how many times as fast Graft is."""
    yield "| Form | Eager, ms | Graft | Graft, `any` |"
    yield "|---|---|---|---|"
    for name, model, x in cases(width):
        sides = {mode: graft.compile(model, fpmath=mode) for mode in ("strict", "any")}
        calls = {side: partial(call, x) for side, call in {"eager": model, **sides}.items()}
        seconds = in_turns(calls, warm_seconds_of, rounds)
        ratios = [f"{median_ratio(seconds['eager'], seconds[side]):.2f}x" for side in sides]
        yield f"| {name} | {1e3 * statistics.median(seconds['eager']):.2f} | {' | '.join(ratios)} |"
