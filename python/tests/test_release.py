"""With release_weights, each matrix is held once: as the core has packed it."""

import copy
import gc
import io
import subprocess
import sys
import weakref

import pytest
import torch
from support import assert_close, compiled, growth, mlp
from test_generation import DETAILS, decoder, prompt, t5, tokens
from torch import nn

import graft

pytestmark = pytest.mark.filterwarnings("error:graft copies")


def matrices(model):
    return [each for each in model.parameters() if each.ndim == 2]


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("llama", torch.float32, {}),
        ("llama", torch.bfloat16, {"fpmath": "any"}),
        ("llama", torch.float32, {"weights": "int4", "fpmath": "any"}),
        ("qwen2", torch.bfloat16, {"weights": "int8", "fpmath": "any"}),
        ("gpt2", torch.float32, {"weights": "int4"}),
    ],
)
def test_a_decoder_generates_the_same_without_its_originals(kind, dtype, options, empty_cache):
    model = decoder(kind, tie_word_embeddings=True).to(dtype)
    first, second = prompt() | tokens(4) | DETAILS, prompt(3, 300) | tokens(2) | DETAILS
    twin = graft.compile(copy.deepcopy(model), **options)
    expected = [torch.stack(twin.generate(**each).logits) for each in (first, second)]
    packed_once = graft.statistics().bytes
    del twin
    gc.collect()

    storages = [weakref.ref(each.untyped_storage()) for each in matrices(model)]
    fast = graft.compile(model, release_weights=True, **options)
    assert torch.stack(fast.generate(**first).logits).equal(expected[0])
    graft.invalidate_constants()
    assert torch.stack(fast.generate(**second).logits).equal(expected[1])
    assert [each() for each in storages] == [None] * len(storages)
    positions = model.transformer.wpe.weight.nbytes if kind == "gpt2" else 0
    assert packed_once <= graft.statistics().bytes <= 1.01 * (packed_once + positions)
    del model, fast
    gc.collect()
    assert graft.statistics().bytes == 0


def test_an_encoder_and_its_decoder_share_a_released_table():
    model, given = t5()
    expected = model.eval().generate(**given, **tokens(4), **DETAILS)
    actual = graft.compile(model, release_weights=True).generate(**given, **tokens(4), **DETAILS)
    assert_close(torch.stack(actual.logits), torch.stack(expected.logits))
    with pytest.raises(RuntimeError, match="release_weights"):
        model.shared.weight.sum()


def test_whatever_needs_the_values_says_why_it_cannot_have_them():
    model, x = mlp(), torch.randn(3, 64)
    expected, state = model(x), copy.deepcopy(model.state_dict())
    fast = compiled(model, options={"release_weights": True})
    assert_close(fast(x), expected)
    weight = model[0].weight
    assert (weight.shape, weight.dtype, weight.device.type) == ((128, 64), torch.float32, "cpu")
    assert "Released" in repr(weight) and sum(each.numel() for each in model.parameters()) == 12448
    for use in (
        lambda: model(x),
        lambda: weight[0],
        lambda: weight.data,
        lambda: weight.tolist(),
        lambda: weight.zero_(),
        lambda: setattr(weight, "data", torch.zeros(128, 64)),
        lambda: model.state_dict(),
        lambda: model.load_state_dict(state),
        lambda: model.half(),
        lambda: copy.deepcopy(model),
        lambda: torch.save(model, io.BytesIO()),
        lambda: graft.compile(model, weights="int8")(x),
        lambda: graft.compile(lambda x: model[0](x) + model[0].weight.median())(x),
        lambda: graft.compile(lambda x: model[0].weight.index_add(0, x, model[0].weight[:2]))(
            torch.arange(2)
        ),
    ):
        with pytest.raises(RuntimeError, match="release_weights=True"):
            use()

    torch.compiler.reset()
    gc.collect()
    assert_close(fast(x[:2]), expected[:2])
    assert growth("fills", fast, x) == 0


def test_the_other_weights_may_still_change():
    model, x = mlp(), torch.randn(3, 64)
    twin, fast = copy.deepcopy(model), graft.compile(model, release_weights=True)
    fast(x)
    for each in (model, twin):
        each[0].bias.add_(1)
        each[3].weight = nn.Parameter(torch.ones(32, 128))
    assert_close(fast(x), twin(x))


def test_a_weight_that_an_op_reads_in_place_stays():
    class Both(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.weight[0]

    model, x = Both(64, 64), torch.randn(3, 64)
    assert_close(graft.compile(model, release_weights=True)(x), model(x))


def test_a_bad_token_is_named():
    fast = graft.compile(decoder(), release_weights=True)
    with pytest.raises(RuntimeError, match="the index 200"):
        fast.generate(torch.tensor([[5, 200]]), **tokens(1))


MEMORY = """
import sys, torch, graft

def mebibytes(field):
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(field)) / 1024

def run(width):
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(24)))
    program = torch.export.export(model, (torch.randn(1, width),))
    weights = None if sys.argv[1] == "None" else sys.argv[1]
    fast = graft.compile(program, weights=weights, release_weights=True)
    with torch.no_grad():
        fast(torch.randn(1, width))
    return fast

run(64)
before = mebibytes("VmRSS")
fast = run(2048)
print(mebibytes("VmRSS") - before, mebibytes("VmHWM") - before, graft.statistics().bytes / 2**20)
"""


@pytest.mark.parametrize("weights", [None, "int4"])
def test_the_process_holds_little_more_than_the_packed_weights(weights):
    printed = subprocess.check_output([sys.executable, "-c", MEMORY, str(weights)], text=True)
    now, at_most, packed = map(float, printed.split())
    originals = 24 * 16
    assert now < 1.15 * packed and at_most < 1.15 * originals
