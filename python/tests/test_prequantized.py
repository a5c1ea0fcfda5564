"""Models that torchao or PT2E has quantized run on the codes that they bring."""

import pytest
import torch
import transformers
from support import assert_close, compiled, growth
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torchao import quantization as ao
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import graft
from graft._options import Options
from graft._prequantized import declare_codes_in
from graft._rewrite import rewrite

pytestmark = pytest.mark.usefixtures("empty_cache")

ASYMMETRIC = ao.MappingType.ASYMMETRIC
WEIGHTS_ONLY = {
    "int8": (8, ao.Int8WeightOnlyConfig()),
    "int8 per tensor": (8, ao.Int8WeightOnlyConfig(granularity=ao.PerTensor())),
    "int8 in groups": (8, ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32))),
    "intx 8": (8, ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0), ASYMMETRIC)),
    "intx 5": (8, ao.IntxWeightOnlyConfig(torch.int5, ao.PerGroup(32))),
    "intx 4": (4, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))),
    "intx 4 asymmetric": (4, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(64), ASYMMETRIC)),
    "intx 4 per channel": (4, ao.IntxWeightOnlyConfig(torch.int4, ao.PerAxis(0))),
    "intx 2": (4, ao.IntxWeightOnlyConfig(torch.int2, ao.PerGroup(32))),
    "packed int4": (4, PrototypeInt4WeightOnlyConfig(32)),
}
DYNAMIC = {
    "dynamic": (8, ao.Int8DynamicActivationInt8WeightConfig()),
    "dynamic per tensor": (8, ao.Int8DynamicActivationInt8WeightConfig(granularity=ao.PerTensor())),
    "dynamic asymmetric": (
        8,
        ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ASYMMETRIC),
    ),
    "dynamic intx 4": (4, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32))),
}
FORMS = WEIGHTS_ONLY | DYNAMIC
MAIN_FORMS = ["int8", "intx 4", "packed int4", "dynamic", "dynamic intx 4"]
ONE_STEP = 1e-2
"""An activation next to the boundary between two codes may get either, and results differ so."""


def tolerance_of(form):
    return 1e-5 if form in WEIGHTS_ONLY else ONE_STEP


def quantized(model, form):
    ao.quantize_(model.eval(), FORMS[form][1])
    return model


def converted(model, x, **settings):
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(**settings))
    observed = prepare_pt2e(torch.export.export(model.eval(), (x,)).module(), quantizer)
    observed(x)
    return convert_pt2e(observed)


def two_layers():
    return nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128, bias=False))


TWO_LAYERS_WEIGHTS = 2 * 128 * 256


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 128}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
        config = transformers.LlamaConfig(num_hidden_layers=1, **sizes, **heads)
        self.model = transformers.LlamaForCausalLM(config)

    def forward(self, tokens):
        return self.model(tokens, use_cache=False).logits


class Residual(nn.Sequential):
    def forward(self, x):
        return (super().forward(x) + x).relu()


def assert_packed_as_codes(weights, bits):
    """The parameters of a group of 32 add at most two bits to each code."""
    assert bits <= 8 * graft.statistics().bytes / weights <= bits + 2


def dequantize_ops_in(model, x):
    """The model has to be one region."""
    explanation = graft.explain(model, x)
    assert (explanation.regions, explanation.left, explanation.graph_breaks) == (1, {}, [])
    assert explanation.flops_in_graft > 0
    products = [each for each in explanation.fused.elements() if "MatMul" in each or "Conv" in each]
    return sum(each.count("DynamicDequantize") for each in products)


@pytest.mark.parametrize("is_exported", [False, True], ids=["traced", "exported"])
@pytest.mark.parametrize("form", FORMS)
def test_torchao_layers_run_on_their_codes(form, is_exported):
    model, x = quantized(two_layers(), form), torch.randn(2, 5, 128)
    given = torch.export.export(model, (x,)) if is_exported else model
    fast = graft.compile(given)
    assert_close(fast(x), model(x), tolerance_of(form))
    assert_packed_as_codes(TWO_LAYERS_WEIGHTS, FORMS[form][0])
    assert growth("fills", fast, x) == 0
    has_integer_source = form in DYNAMIC and "intx" not in form
    assert dequantize_ops_in(given, x) == (4 if has_integer_source else 2)


@pytest.mark.parametrize("form", MAIN_FORMS)
def test_a_quantized_decoder_is_one_region(form):
    model, tokens = quantized(Decoder(), form), torch.randint(128, (1, 7))
    assert_close(graft.compile(model)(tokens), model(tokens), 2 * tolerance_of(form))
    assert dequantize_ops_in(model, tokens) >= 8


@pytest.mark.parametrize("form", MAIN_FORMS)
def test_bf16_with_any_number_of_rows_and_relaxed_precision(form):
    model = quantized(two_layers().bfloat16(), form)
    fast = compiled(model, dynamic=True, options={"fpmath": "any"})
    for rows in (3, 1, 40):
        x = torch.randn(2, rows, 128).bfloat16()
        assert_close(fast(x), model(x), 4e-2)
    assert_packed_as_codes(TWO_LAYERS_WEIGHTS, FORMS[form][0])


@pytest.fixture(params=[False, True], ids=["without VNNI", "with VNNI"])
def either_cpu(request, monkeypatch):
    """torchao spells its products of codes by what the CPU has."""
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_vnni_supported", lambda: request.param)


def test_dynamic_int8_has_exact_sums(either_cpu):
    model = quantized(nn.Sequential(nn.Linear(128, 64)), "dynamic")
    # The scale is exactly one, so no code is in doubt.
    x = torch.randint(-127, 128, (4, 128)).float().index_fill(1, torch.tensor(0), 127.5)
    layer = model[0]
    expected = x.floor() @ layer.weight.dequantize().T + layer.bias
    assert_close(graft.compile(model)(x), expected, 1e-5)
    assert dequantize_ops_in(model, x) == 2


@pytest.mark.parametrize("form", DYNAMIC)
def test_a_row_of_zeros_has_codes_too(form):
    model, x = quantized(nn.Sequential(nn.Linear(128, 64)), form), torch.randn(3, 128)
    x[1] = 0
    assert_close(graft.compile(model)(x), model(x), ONE_STEP)


@pytest.mark.parametrize("cols", [1, 6, 67])
def test_four_bit_weights_of_any_width(cols):
    model, x = quantized(nn.Sequential(nn.Linear(64, cols)), "intx 4"), torch.randn(9, 64)
    assert_close(graft.compile(model)(x), model(x))


@pytest.mark.parametrize("form", ["intx 4", "dynamic"])
def test_a_trace_of_make_fx_with_open_sizes(form, either_cpu):
    model = quantized(nn.Sequential(nn.Linear(128, 64, bias=False)), form)
    x = torch.randn(2, 5, 128)
    settings = {"tracing_mode": "symbolic", "_allow_non_fake_inputs": True}
    module = make_fx(lambda x: model(x), **settings)(x)
    # As a step of generation is traced. With VNNI, torchao subtracts in place.
    module = make_fx(torch.func.functionalize(module), **settings)(x)
    declare_codes_in(module, model)
    rewritten = rewrite(module.graph, module.graph.find_nodes(op="get_attr", sort=False), Options())
    assert (len(rewritten.regions), rewritten.plan.reasons) == (1, {})
    fast = torch.fx.GraphModule(module, rewritten.graph)
    assert_close(fast(x), model(x), tolerance_of(form))
    assert_packed_as_codes(128 * 64, FORMS[form][0])


def test_new_codes_and_scales_are_seen():
    model, x = quantized(two_layers(), "intx 4"), torch.randn(3, 128)
    fast = graft.compile(model)
    fast(x)
    model[0].weight.qdata[5, 7] = -8
    model[2].weight.scale.mul_(2)
    assert_close(fast(x), model(x), 1e-5)
    model.load_state_dict(quantized(two_layers(), "intx 4").state_dict())
    assert_close(fast(x), model(x), 1e-5)


def test_models_that_differ_only_in_the_width_of_their_codes_share_no_graph():
    x = torch.randn(3, 128)
    for form in ("intx 4", "intx 5"):
        model = quantized(two_layers(), form)
        assert_close(compiled(model)(x), model(x), 1e-5)


def test_a_code_beyond_its_declared_width_is_not_cut_off():
    model = quantized(two_layers(), "intx 4")
    model[0].weight.qdata[0, 0] = 9
    with pytest.raises(RuntimeError, match=r"codes outside of \[-8, 7\]"):
        graft.compile(model)(torch.randn(3, 128))


@pytest.mark.parametrize("is_exported", [False, True], ids=["traced", "exported"])
@pytest.mark.parametrize("settings", [{}, {"reduce_range": True}], ids=["full", "reduced"])
def test_static_int8_layers_run_on_their_codes(settings, is_exported):
    x = torch.randn(2, 5, 128)
    model = converted(two_layers(), x, **settings)
    given = torch.export.export(model, (x,)) if is_exported else model
    fast = graft.compile(given)
    for inputs in (x, 3 * x):
        assert_close(fast(inputs), model(inputs), ONE_STEP)
    assert_packed_as_codes(TWO_LAYERS_WEIGHTS, 8)
    assert dequantize_ops_in(given, x) == 4


@pytest.mark.parametrize("is_exported", [False, True], ids=["traced", "exported"])
def test_static_int8_convolutions_run_on_their_codes(is_exported):
    floats = nn.Sequential(
        *(nn.Conv2d(4, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        Residual(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.ReLU(), nn.Conv2d(32, 32, 1)),
        *(nn.Conv2d(32, 64, 3, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 32)),
    )
    # The mean of the last nine pixels is never halfway between two codes.
    x = torch.randn(2, 4, 16, 16)
    model = converted(floats, x)
    given = torch.export.export(model, (x,)) if is_exported else model
    fast = graft.compile(given)
    assert_close(fast(x), model(x), ONE_STEP)
    assert graft.statistics().bytes < 1.5 * sum(each.numel() for each in floats.parameters())
    assert dequantize_ops_in(given, x) >= 10


def test_a_static_int8_decoder_is_one_region():
    tokens = torch.randint(128, (1, 7))
    model = converted(Decoder(), tokens)
    assert_close(graft.compile(model)(tokens), model(tokens), 2 * ONE_STEP)
    assert dequantize_ops_in(model, tokens) >= 16


def test_dynamic_pt2e_keeps_its_weights_as_codes():
    x = torch.randn(5, 128)
    model = converted(two_layers(), x, is_dynamic=True)
    fast = graft.compile(model)
    assert_close(fast(x), model(x), ONE_STEP)
    assert_packed_as_codes(TWO_LAYERS_WEIGHTS, 8)


class Spelled(nn.Module):
    """A function of an input, and of the codes and scales of a [64, 64] weight."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.codes = nn.Buffer(torch.randint(-128, 128, (64, 64), dtype=torch.int8))
        self.scales = nn.Buffer(torch.rand(64) + 0.5)

    def forward(self, x):
        return self.function(x, self.codes, self.scales)


def as_codes(x, low=-128, high=127):
    return x.round().clamp(low, high).to(torch.int8)


SPELLINGS = {
    "scales along K": lambda x, q, s: x @ (q * s[:, None]),
    "one zero point": lambda x, q, s: x @ ((q.float() - 3).view(64, 8, 8) * s[:8, None]).flatten(1),
    "distant zero point": lambda x, q, s: x @ ((q.float() - 300) * s),
    "clamped codes": lambda x, q, s: x @ ((q.clamp(-8, 7).float() - s) * s),
    "fractional zero points": lambda x, q, s: x @ ((q.float() - s) * s),
    "interleaved groups": lambda x, q, s: x @ (q.view(64, 8, 8).float() * s[:8]).flatten(1),
    "rows cut anew": lambda x, q, s: x[:, :32] @ (q * s[:, None]).view(32, 128),
    "crossed parameters": lambda x, q, s: x @ ((q.float() - s[:, None]) * s),
    "offset after the scale": lambda x, q, s: x @ (q * s - s),
    "two scales": lambda x, q, s: x @ (q * s * s[:, None]),
    "weighted zero points": lambda x, q, s: x @ torch.sub(q.float(), s, alpha=20),
    "batch of weights": lambda x, q, s: x.view(2, 4, 32) @ (q.view(2, 32, 64) * s[:2, None, None]),
    "product read twice": lambda x, q, s: (y := x @ q.float()) * s + y,
    "weights read twice": lambda x, q, s: x @ (w := q * s) + w[:4],
    "truncation": lambda x, q, s: x.clamp(-99, 99).to(torch.int8).float() @ q.float(),
    "fractional bound": lambda x, q, s: as_codes(x, -9.5, 9.5).float() @ q.float(),
    "wrapping sum": lambda x, q, s: (as_codes(x) + 100).float() @ q.float(),
    "wrapping cast": lambda x, q, s: as_codes(x).to(torch.uint8).float() @ q.float(),
    "large sum": lambda x, q, s: (as_codes(x).int() + 2**30 + -(2**30)).float() @ q.float(),
    "codes read as integers": lambda x, q, s: (c := as_codes(x)).float() @ q.float() + (c >> 1),
    "sums read as integers": lambda x, q, s: (torch._int_mm(as_codes(x), q) % 7 * s).sin(),
}


@pytest.mark.filterwarnings("ignore:nothing in this call")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_keep_their_meaning(spelling):
    model, x = Spelled(SPELLINGS[spelling]), 60 * torch.randn(4, 64)
    assert_close(graft.compile(model)(x), model(x), 1e-5)
