"""Which weights are quantized, to which format, and how well."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from support import assert_close, compiled, growth, mlp
from torch import nn

import graft
from graft import _native, _weights
from graft._weights import Format, Role, dequantized

pytestmark = pytest.mark.usefixtures("empty_cache")
KINDS = ["int4", "int8"]


@pytest.fixture
def formats(monkeypatch):
    """The bits and the group of each call of the quantizer, by the address of the weights."""
    calls = {}
    quantize = _native.quantize

    def record(layout, bits, group, addresses):
        calls.setdefault(addresses["weights"], []).append((bits, group))
        quantize(layout, bits, group, addresses)

    monkeypatch.setattr(_native, "quantize", record)
    return calls


@pytest.mark.parametrize("kind, bits", [("int4", 4), ("int8", 8)])
def test_quantized_weights_match_eager_on_the_dequantized_ones(kind, bits):
    before, model, x = graft.statistics().bytes, mlp(), torch.randn(7, 64)
    rounded = copy.deepcopy(model)
    for layer in (rounded[0], rounded[3]):
        values = dequantized(layer.weight, kind)
        # The weights are uniform, so this is about the error of a grid over their range.
        assert (values - layer.weight).std() < layer.weight.std() / (2**bits - 1)
        layer.weight.copy_(values)
    assert_close(compiled(model, options={"weights": kind})(x), rounded(x))
    # Scales and zero points are packed beside the codes, unless a row has only one of each.
    codes = (64 + 32) * 128 * bits // 8
    assert codes <= graft.statistics().bytes - before < 1.1 * codes
    assert_close(compiled(model, options={"weights": kind, "fpmath": "any"})(x), rounded(x), 3e-2)


PRODUCTS = {
    "linear": lambda x, w: F.linear(x, w.t()),
    "addmm": lambda x, w: torch.addmm(x[1, 0, : w.shape[1]], x[0], w),
    "matmul": lambda x, w: x @ w,
    "repeated": lambda x, w: x.transpose(0, 1) @ w,
    "strided": lambda x, w: x @ w[:, ::2],
}


@pytest.mark.parametrize("depth", [256, 96, 75])
@pytest.mark.parametrize("product", PRODUCTS)
def test_every_product_with_a_constant_matrix_is_quantized(product, depth):
    weights, x = nn.Parameter(torch.randn(depth, 38)), torch.randn(2, 3, depth)
    actual = graft.compile(lambda x: PRODUCTS[product](x, weights), weights="int4")(x)
    expected = PRODUCTS[product](x, dequantized(weights.t(), "int4").t())
    assert_close(actual, expected)


def test_weights_with_less_than_a_block_of_inputs_stay_as_they_are():
    layer, x = nn.Linear(31, 64), torch.randn(3, 31)
    assert_close(graft.compile(layer, weights="int4")(x), layer(x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_are_quantized_where_they_lie(dtype, kind, formats):
    layer, x = nn.Linear(256, 40, dtype=dtype), torch.randn(3, 256, dtype=dtype)
    actual = graft.compile(layer, weights=kind)(x)
    assert list(formats) == [layer.weight.data_ptr()]
    expected = F.linear(x.float(), dequantized(layer.weight.float(), kind), layer.bias.float())
    assert_close(actual.float(), expected, 1e-2)


def test_weights_that_come_quantized_keep_their_codes(formats):
    codes = nn.Parameter(torch.randint(-128, 128, (40, 64), dtype=torch.int8), requires_grad=False)
    scales, x = nn.Parameter(torch.rand(40, 1)), torch.randn(3, 64)

    def layer(x):
        return F.linear(x, codes.float() * scales)

    assert_close(graft.compile(layer, weights="int4")(x), layer(x))
    assert not formats


def test_autocast_quantizes_the_original(formats):
    layer = nn.Linear(64, 40)
    with torch.autocast("cpu"):
        graft.compile(layer, weights="int8")(torch.randn(3, 64))
    assert list(formats) == [layer.weight.data_ptr()]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fpmath", ["strict", "any"])
def test_extreme_weights_affect_their_own_channel_alone(fpmath, kind):
    layer, x = nn.Linear(256, 20, bias=False), torch.randn(3, 256)
    layer.weight[0] = 0
    layer.weight[1] *= 1e30
    layer.weight[2] *= 1e-25
    layer.weight[3, 200], layer.weight[4, 7] = math.nan, math.inf
    actual, expected = graft.compile(layer, weights=kind, fpmath=fpmath)(x), layer(x)
    assert actual[:, 3:5].isnan().all()
    bounds = 0.02 * (x.abs() @ layer.weight.abs().t())
    is_close = (actual - expected).abs() <= bounds
    assert is_close[:, :3].all()
    assert is_close[:, 5:].all()


def llama():
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=500, tie_word_embeddings=True, **shape, **heads)
    # The values, and all of the MLP before the head, keep 8 bits.
    expected = {"embed": (8, 128), "v_proj": (8, 128), "1.mlp.down": (8, 256), "1.mlp": (8, 128)}
    expected |= dict.fromkeys(["k_proj", "up_proj", "down_proj"], (4, 32))
    expected |= {"gate_proj": (4, 64), "proj": (4, 128)}
    return transformers.LlamaForCausalLM(config).eval(), expected


def gpt2():
    config = transformers.GPT2Config(vocab_size=500, n_embd=128, n_layer=2, n_head=4)
    expected = {"wte": (8, 128), "wpe": None, "c_proj": (4, 128), "c_": (4, 64)}
    return transformers.GPT2LMHeadModel(config).eval(), expected


@pytest.mark.parametrize("decoder", [llama, gpt2])
def test_all_graphs_of_a_decoder_share_one_format_for_each_matrix(decoder, formats):
    (model, expected), tokens = decoder(), torch.randint(500, (2, 9))
    fast = graft.compile(model, weights="int4")
    prompt = fast(tokens, logits_to_keep=1)
    assert_close(prompt.logits, model(tokens).logits[:, -1:], 0.2)
    assert growth("fills", lambda: fast(tokens[:, :1], past_key_values=prompt.past_key_values)) == 0
    program = torch.export.export(model, (tokens,), {"use_cache": False})
    exported = graft.compile(program, weights="int4")
    assert growth("fills", lambda: exported(tokens, use_cache=False)) == 0

    for name, weights in model.named_parameters():
        if weights.ndim == 2:
            form = next(form for part, form in expected.items() if part in name)
            assert formats.get(weights.data_ptr()) == (form and [form]), name


def test_a_large_model_has_longer_groups():
    groups = {role: Format.of("int4", role, _weights.LARGE).group for role in Role}
    assert [groups[role] for role in (Role.SENSITIVE, Role.WIDENING, Role.PLAIN)] == [64, 128, 128]


def table_with_constant_columns(rows):
    """As GPT-2 has them. Returns it, and inputs for a head that are huge in those columns."""
    table, x = 0.1 * torch.randn(rows, 256), torch.randn(5, 256)
    for column in (36, 130):
        table[:, column] = 0.25 + 1e-3 * torch.randn(rows)
        x[:, column] = 200
    return nn.Parameter(table), x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tied_table_is_quantized_once_for_both_its_readers(dtype, formats):
    table, x = table_with_constant_columns(300)
    table, x, tokens = nn.Parameter(table.to(dtype)), x.to(dtype), torch.tensor([[0, 299, 7]])
    fast = graft.compile(lambda x: (F.embedding(tokens, table), F.linear(x, table)), weights="int4")
    rows, logits = fast(x)
    assert formats == {table.data_ptr(): [(8, 256)]}
    values = dequantized(table, "int4", Role.TABLE)
    assert rows.equal(values[tokens])
    assert_close(logits, F.linear(x, values), 1e-5 if dtype == torch.float32 else 1e-2)


def test_a_vocabulary_has_the_same_codes_in_graphs_that_have_only_one_reader(formats):
    table = nn.Parameter(torch.randn(_weights.VOCABULARY, 32))
    embed = graft.compile(lambda tokens: F.embedding(tokens, table), weights="int4")
    head = graft.compile(lambda x: F.linear(x, table), weights="int4")
    rows = embed(torch.tensor([3, 29_999]))
    assert_close(head(rows), F.linear(table[[3, 29_999]], table), 1e-2)
    assert formats == {table.data_ptr(): [(8, 32)]}
    with pytest.raises(IndexError):
        embed(torch.tensor([3, 30_000]))


def test_a_head_is_most_exact_where_its_inputs_are_huge():
    table, x = table_with_constant_columns(300)
    plain, balanced = (
        F.linear(x, dequantized(table, "int8", role) - table).std()
        for role in (Role.PLAIN, Role.TABLE)
    )
    assert balanced < plain / 3


@pytest.mark.parametrize("value", [0, 1, math.nan])
def test_a_table_may_have_columns_without_any_spread(value):
    table = torch.randn(50, 64)
    table[:, 9] = value
    for given in (table, table[:1], torch.full((50, 64), value, dtype=torch.float32)):
        values = dequantized(given, "int8", Role.TABLE)
        assert values.isnan().all() if math.isnan(value) else (values - given).abs().max() < 0.03
