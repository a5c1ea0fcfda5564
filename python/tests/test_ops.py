"""Small graphs through torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_close, compiled
from torch._dynamo.utils import counters

import graft

KEEP = torch.rand(2, 1, 9, 9, generator=torch.Generator().manual_seed(0)) > 0.3
ATTEND = F.scaled_dot_product_attention
HEADS, FEW_HEADS, IMAGE, ROWS = (2, 4, 9, 16), (2, 2, 9, 16), (2, 6, 9, 10), (3, 5, 24)


def assign_rows(target, source):
    target[:, 1:3] = source[:, :2]
    return target * 2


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
    "any slice": (lambda x: x.exp()[1:, ::2, 3:-4].roll((1, -5), (0, 2)) + 1, ROWS),
    "assignment": (lambda x: assign_rows(x.exp(), x.tanh()), ROWS),
    "other axes": (lambda x: (x.softmax(1) * 2).mean((0, 2)).log_softmax(0).erf(), IMAGE),
    "group norm": (lambda x, w: F.silu(F.group_norm(x.sin(), 3, w, w)), IMAGE, (6,)),
    "upsampling": (
        lambda x, w: F.conv_transpose2d(F.interpolate(x, scale_factor=2), w, stride=2),
        IMAGE,
        (6, 5, 3, 3),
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
        assert not explanation.left


def test_a_slice_keeps_extreme_values_to_itself():
    def function(x):
        return (x * 1)[..., 16:32] * 1

    x = torch.tensor([torch.inf, -torch.inf, torch.nan, 3e38, 1.0]).repeat(2, 3, 10)[..., :48]
    assert not graft.explain(function, x).left
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=0, atol=0, equal_nan=True)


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
    copies = [kinds for kinds in graft.explain(function, *inputs).fused if "Expand" in kinds]
    assert bool(copies) == (form == "tiled")


def with_sizes(x, ids):
    length = x.shape[1]
    positions = torch.arange(length) + length
    keeps = torch.ones(length, length, dtype=torch.bool).tril(1) & (ids[:, None, :] > positions)
    scores = (x @ x.transpose(1, 2)).masked_fill(~keeps, -3) / length
    picked = scores[torch.arange(x.shape[0])[:, None], ids % 2 - 2].roll(3, -1)
    return F.pad(picked[:, length // 2 :].flatten(0, 1), (1, length)).var(0)


def test_symbolic_sizes_need_one_trace():
    fast = compiled(with_sizes, dynamic=True)
    for batch, length in ((2, 7), (3, 12), (5, 9)):
        x, ids = torch.randn(batch, length, 8), torch.randint(30, (batch, length))
        assert_close(fast(x, ids), with_sizes(x, ids))
    assert counters["stats"]["unique_graphs"] == 1


def test_a_float_argument_stays_an_argument():
    fast, x = compiled(lambda x, alpha: (x * alpha).tanh() + alpha), torch.randn(4, 5)
    for alpha in (0.5, 1.5, 2.5, 3.5, 4.5):
        calls = graft.statistics().region_calls
        assert_close(fast(x, alpha), (x * alpha).tanh() + alpha)
        assert graft.statistics().region_calls == calls + 1
    assert counters["stats"]["unique_graphs"] <= 2


@pytest.mark.parametrize("index", [10, -1])
def test_a_bad_index_raises_pytorchs_error(index):
    fast, table = compiled(lambda ids, table: F.embedding(ids, table).tanh()), torch.randn(10, 4)
    with pytest.raises(IndexError):
        fast(torch.tensor([3, index]), table)
    assert_close(fast(torch.tensor([3, 9]), table), table[[3, 9]].tanh())


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_of_one_size_run_on_graft_and_others_are_still_right(mode):
    table, ids = torch.randn(50, 19), torch.randint(50, (33, 3))

    def even(ids, table):
        return F.embedding_bag(ids, table, mode=mode).tanh()

    def uneven(ids, table):
        ragged = F.embedding_bag(ids.flatten(), table, torch.arange(0, 99, 4), mode=mode)
        return torch.cat([ragged, F.embedding_bag(ids, table, mode=mode, padding_idx=-1)]).tanh()

    assert "embedding_bag" not in str(graft.explain(even, ids, table))
    assert "its bags may differ in size" in str(graft.explain(uneven, ids, table))
    for function in (even, uneven):
        assert_close(compiled(function)(ids, table), function(ids, table))


def test_too_little_between_two_ops_of_pytorch_stays_there():
    def function(x):
        return x.cumsum(0).relu().cumsum(1)

    with pytest.warns(UserWarning, match="nothing in this call ran on graft: cumsum"):
        compiled(function)(torch.randn(4, 5))
    assert graft.explain(function, torch.randn(4, 5)).regions == 0
    assert graft.explain(function, torch.randn(400, 500)).regions == 1
