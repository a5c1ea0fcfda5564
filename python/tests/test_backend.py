import copy
import gc
import os
import subprocess
import sys
import threading
import warnings

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch._dynamo.utils import counters
from torch.autograd import forward_ad

import graft
from graft import _backend, _native, _weights


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(1)
    torch.compiler.reset()
    counters.clear()
    gc.collect()
    with torch.no_grad():
        yield


def compiled(model, **keywords):
    return torch.compile(model, backend="graft", **keywords)


def assert_close(actual, expected, tolerance=1e-4):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert (actual.double() - expected.double()).abs().max() <= tolerance * expected.abs().max()


def mlp():
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Dropout(), nn.Linear(128, 32)).eval()


KEEP = torch.rand(2, 1, 9, 9, generator=torch.Generator().manual_seed(0)) > 0.3
ATTEND = F.scaled_dot_product_attention
HEADS, FEW_HEADS, IMAGE, ROWS = (2, 4, 9, 16), (2, 2, 9, 16), (2, 6, 9, 10), (3, 5, 24)
OPS = {
    "linear": (F.linear, ROWS, (40, 24), (40,)),
    "matmul": (lambda a, b: (a @ b.transpose(0, 1).t().t()).softmax(-1), ROWS, (7, 24)),
    "addmm": (torch.addmm, (8,), (5, 6), (6, 8)),
    "causal": (lambda *qkv: ATTEND(*qkv, is_causal=True), HEADS, HEADS, HEADS),
    "mask": (lambda *qkvm: ATTEND(*qkvm, scale=0.1), HEADS, HEADS, HEADS, (2, 1, 1, 9)),
    "gqa": (lambda *qkv: ATTEND(*qkv, KEEP, enable_gqa=True), HEADS, FEW_HEADS, FEW_HEADS),
    "gqa with a computed mask": (
        lambda q, k, m: ATTEND(q, k, k, m * 2, enable_gqa=True),
        HEADS,
        FEW_HEADS,
        (2, 1, 9, 9),
    ),
    "conv": (
        lambda x, w, b: F.relu6(F.conv2d(x, w, b, 2, (1, 2), groups=2)),
        IMAGE,
        (8, 3, 3, 3),
        (8,),
    ),
    "padded conv": (lambda x, w: F.conv2d(F.pad(x, (0, 1, 2, 3)), w), IMAGE, (8, 6, 3, 3)),
    "unused results": (lambda x, y: (x.exp() + 1, x.tanh().to(y + 1))[1], ROWS, ROWS),
    "conv1d": (lambda x, w: F.conv1d(x, w, padding="same", dilation=3), ROWS, (8, 5, 2)),
    "pools": (
        lambda x: F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(x, 3, 1, 1), 2, padding=1), 1),
        IMAGE,
    ),
    "batch norm": (lambda x, a, b: F.batch_norm(x, a, b.exp(), b, a), IMAGE, (6,), (6,)),
    "norms": (
        lambda x, w: F.rms_norm(F.layer_norm(x, (24,), w, w), (24,), w) + F.layer_norm(x, (24,)),
        ROWS,
        (24,),
    ),
    "spelled-out norm": (lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), ROWS),
    "activations": (
        lambda x: (
            F.silu(x)
            + F.gelu(x, approximate="tanh")
            - F.elu(-x) / 3
            + F.hardswish(x) * F.leaky_relu(x)
            + x.clamp(min=0.1)
        ),
        ROWS,
    ),
    "selects": (lambda x: torch.where(KEEP, x.masked_fill(KEEP, 2.0) + x, 1 - x), (2, 3, 9, 9)),
    "rotary halves": (
        lambda x: torch.cat((-(y := x.exp().transpose(1, 2))[..., 16:], y[..., :16]), -1) + 1,
        (2, 5, 3, 32),
    ),
    "empty cache": (lambda cache, x: torch.cat([cache, x.exp()], -2) * 2, (0,), HEADS),
    "thirds": (lambda x: (y := x.tanh())[..., 17:34] * y[..., -17:] - y[..., :17], (5, 51)),
    "views": (
        lambda x: (
            torch.cat([(x + 1).permute(2, 0, 1).flatten(1), x.exp().view(15, 24).t()], 1)
            .float()
            .tanh()
        ),
        ROWS,
    ),
}


@pytest.mark.parametrize(
    "dtype, tolerance", [(torch.float32, 1e-5), (torch.bfloat16, 3e-2), (torch.float16, 4e-3)]
)
@pytest.mark.parametrize("name", OPS)
def test_each_op_matches_eager_in_one_region(name, dtype, tolerance):
    function, *shapes = OPS[name]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    actual, expected = compiled(function)(*inputs), function(*inputs)
    assert_close(actual, expected, tolerance)
    assert actual.is_contiguous() == expected.is_contiguous()
    if dtype == torch.float32:
        explanation = graft.explain(function, *inputs)
        assert explanation.regions == 1
        assert {why for _, why in explanation.left} <= {"a view is free in PyTorch"}


def test_a_slice_keeps_extreme_values_to_itself():
    def function(x):
        return (x * 1)[..., 16:32] * 1

    x = torch.tensor([torch.inf, -torch.inf, torch.nan, 3e38, 1.0]).repeat(2, 3, 10)[..., :48]
    assert not graft.explain(function, x).left
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("part", [slice(8, 40), slice(0, 48, 2), slice(0, 8), slice(20, 20)])
def test_other_slices_stay_in_pytorch(part):
    def function(x):
        return x.exp()[..., part] + 1

    x = torch.randn(3, 48)
    assert graft.explain(function, x).left
    torch.testing.assert_close(compiled(function)(x), function(x))


def test_the_backend_needs_no_import_and_shares_one_openmp():
    program = """
import torch
with torch.no_grad():
    print(torch.compile(lambda x: x.relu() + 1, backend="graft")(torch.ones(2)).tolist())
mapped = {line.split()[-1] for line in open("/proc/self/maps")}
print(sum("omp.so" in name or "omp5.so" in name for name in mapped))
"""
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        env=os.environ | {"GRAFT_VERBOSE": "1"},
        check=True,
    )
    assert result.stdout == "[2.0, 2.0]\n1\n"
    assert "kernels=rows" in result.stderr


def test_other_ops_stay_in_pytorch_and_explain_says_why():
    def function(x):
        return torch.cumsum(x.relu() * 2, 0).softmax(0).tanh()

    x = torch.randn(4, 5)
    assert_close(compiled(function)(x), function(x))
    report = str(graft.explain(function, x))
    assert "2 region(s)" in report and "ReLU+Multiply" in report
    assert "cumsum: Graft has no such op" in report
    assert "softmax: it does not run along the last axis" in report


def test_writes_in_place_are_seen_where_eager_sees_them():
    def function(x, state):
        y = x * 2
        alias, before = y.view(-1), y + state
        y.relu_()
        state += 1
        y[0] = 5
        z = y + state
        z += alias.view_as(z)
        return before, z, alias

    x, states = torch.randn(3, 4), torch.zeros(2, 3, 4)
    for actual, expected in zip(
        compiled(function)(x, states[0]), function(x, states[1]), strict=True
    ):
        assert_close(actual, expected)
    assert states.eq(1).all()


def forward_derivative(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, x).tanh()).tangent


@pytest.mark.parametrize(
    "function, x",
    [
        (torch.vmap(lambda x: (x @ x).relu()), torch.randn(2, 3, 3)),
        (torch.func.grad(lambda x: (x * x).tanh().sum()), torch.randn(3)),
        (forward_derivative, torch.randn(3)),
        (lambda x: x.conj().imag.relu() + 1, torch.randn(9, dtype=torch.cfloat)),
        (lambda x: x.tanh(), torch.randn([2] * 13)),
        (lambda x: x.exp().sum(-1) + 1, torch.randn(3, 0)),
    ],
)
def test_unusual_tensors_stay_in_pytorch(function, x):
    assert_close(compiled(function)(x), function(x))


def test_nan_is_passed_on():
    x = torch.randn(IMAGE)
    x[0, 0, 0, 0], x[1, 1] = torch.nan, -torch.inf

    def function(x):
        return F.max_pool2d(x, 2), x.relu().amax(-1)

    torch.testing.assert_close(compiled(function)(x), function(x), equal_nan=True)


@pytest.mark.parametrize("form", ["grouped", "tiled", "overwritten"])
def test_heads_that_are_copies_are_grouped(form):
    def copied(x):
        wide = x[:, None] if form == "tiled" else x[:, :, None]
        return wide.expand(2, 2, 2, 9, 16).reshape(HEADS)

    def function(q, k, v):
        k, v = k + 1, v + 1
        keys, values = copied(k), copied(v)
        if form == "overwritten":
            k[0] = 0
        return ATTEND(q, keys, values, attn_mask=KEEP)

    inputs = torch.randn(HEADS), torch.randn(FEW_HEADS), torch.randn(FEW_HEADS)
    assert_close(compiled(function)(*inputs), function(*inputs))
    assert (graft.explain(function, *inputs).regions == 1) == (form == "grouped")


def test_gradients_stay_in_pytorch_with_one_warning():
    _backend.warn_about_gradients.cache_clear()
    model, x = mlp(), torch.randn(3, 64)
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in (x, x[0]):
            compiled(model)(rows).sum().backward()
    assert sum("graft runs inference only" in str(each.message) for each in caught) == 1
    assert_close(model[3].bias.grad, torch.full((32,), 4.0))


@pytest.mark.parametrize("weights", [None, "int8"])
def test_changed_parameters_give_the_new_result(weights):
    model, x = mlp(), torch.randn(3, 64)
    fast, tolerance = compiled(model, options={"weights": weights}), 2e-2 if weights else 1e-4
    fast(x)
    model[0].weight[77, 5] = 9
    assert_close(fast(x), model(x), tolerance)
    model.load_state_dict(mlp().state_dict())
    assert_close(fast(x), model(x), tolerance)
    model[3].weight.data[3, 77] = 1
    graft.invalidate_constants()
    assert_close(fast(x), model(x), tolerance)


@torch.inference_mode()
def test_so_do_parameters_that_were_made_in_inference_mode():
    model, x = mlp(), torch.randn(3, 64)
    fast, quantized = compiled(model), compiled(model, options={"weights": "int8"})
    fast(x), quantized(x)
    model[0].weight[77, 5] = 9
    assert_close(fast(x), model(x))
    model.load_state_dict(mlp().state_dict())
    assert_close(quantized(x), model(x), 2e-2)


def test_deleting_the_model_frees_its_packed_weights():
    before, model = _native.cached_bytes(), mlp()
    compiled(model)(torch.randn(3, 64))
    assert _native.cached_bytes() == before + (64 + 32) * 128 * 4
    del model
    gc.collect()
    assert _native.cached_bytes() == before


@pytest.mark.parametrize("kind, bits", [("int4", 4), ("int8", 8)])
def test_quantized_weights_match_eager_on_the_dequantized_ones(kind, bits):
    before, model, x = _native.cached_bytes(), mlp(), torch.randn(7, 64)
    rounded = copy.deepcopy(model)
    for layer in (rounded[0], rounded[3]):
        values = _weights.dequantized(layer.weight, kind)
        assert_close(values, layer.weight, 1.1 / (2**bits - 1))
        layer.weight.copy_(values)
    assert_close(compiled(model, options={"weights": kind})(x), rounded(x))
    # The scales and zero points are packed beside the codes.
    codes = (64 + 32) * 128 * bits // 8
    assert codes < _native.cached_bytes() - before < 1.1 * codes
    assert_close(compiled(model, options={"weights": kind, "fpmath": "any"})(x), rounded(x), 3e-2)


def test_a_wrong_option_is_named():
    with pytest.raises(Exception, match="'weights' is 'int3'"):
        compiled(mlp(), options={"weights": "int3"})(torch.randn(1, 64))


def test_the_thread_count_follows_pytorch(monkeypatch, capfd):
    monkeypatch.setenv("GRAFT_VERBOSE", "1")
    fast, before = compiled(lambda x: x.tanh()), torch.get_num_threads()
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        fast(torch.ones(512, 4096))
        assert f"/{threads} scratch" in capfd.readouterr().err


def test_threads_may_share_a_model():
    model, errors = mlp(), []
    fast = compiled(model, dynamic=True)
    fast(torch.randn(2, 64))

    @torch.no_grad()
    def serve(rows):
        x = torch.randn(rows, 64)
        errors.extend((fast(x) - model(x)).abs().max() for _ in range(50))

    threads = [threading.Thread(target=serve, args=(rows,)) for rows in (3, 9, 20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 150 and max(errors) < 1e-5


SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "vocab_size": 256,
}


def test_bert_takes_new_shapes_with_one_trace_and_one_copy_of_its_weights():
    model = transformers.BertModel(transformers.BertConfig(**SMALL)).eval()
    fast, sizes = compiled(model, dynamic=True), set()
    for batch, length in ((3, 11), (2, 30), (5, 7)):
        tokens, mask = (
            torch.randint(256, (batch, length)),
            torch.ones(batch, length, dtype=torch.long),
        )
        mask[0, 4:] = 0
        assert_close(fast(tokens, mask).last_hidden_state, model(tokens, mask).last_hidden_state)
        sizes.add((counters["stats"]["unique_graphs"], _native.cached_bytes()))
    assert len(sizes) == 1 and min(sizes.pop()) > 0
    assert graft.explain(model, tokens, mask).share_of_flops == 1


def test_resnet_is_one_region():
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 1])
    model, image = (
        transformers.ResNetForImageClassification(config).eval(),
        torch.randn(1, 3, 40, 40),
    )
    assert_close(compiled(model)(image).logits, model(image).logits)
    explanation = graft.explain(model, image)
    assert (explanation.regions, explanation.share_of_flops) == (1, 1)


def test_llama_generates_the_same_logits_and_tokens():
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(num_key_value_heads=2, **SMALL)
    ).eval()
    prompt = torch.randint(3, 256, (1, 6))
    settings = {
        "max_new_tokens": 12,
        "min_new_tokens": 12,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    expected = model.generate(prompt, **settings)
    model.forward = compiled(model.forward, dynamic=True)
    actual = model.generate(prompt, **settings)
    assert actual.sequences.equal(expected.sequences)
    wanted = torch.stack(expected.logits)
    limit = 2e-5 * wanted.abs().max().item()
    torch.testing.assert_close(torch.stack(actual.logits), wanted, rtol=0, atol=limit)
    assert _native.cached_bytes() > 0
