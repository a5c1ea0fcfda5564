"""Eager's values, strides, aliasing and effects, where a compiler could easily lose them."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from support import assert_close, compiled, mlp
from torch import nn
from torch.autograd import forward_ad

import graft

IDLE_DROPOUT = nn.Sequential(nn.Dropout(), nn.ReLU(inplace=True)).eval()


def write_by_overload(x):
    y = x + 1
    flat = y.view(-1)
    before = flat + 1
    torch.ops.aten.mul_.Scalar(y, 2)
    return before, flat + 1


def write_to_a_view_of_the_input(x):
    old = x * 2 + 1
    x[0].mul_(3)
    return old, x.t(), x.exp()


def uneven_groups(x):
    heads = x.expand(1, 8, 2, 3)
    return F.scaled_dot_product_attention(
        heads, heads[:, :4] + 1, heads[:, :2] * 2, enable_gqa=True
    )


PROGRAMS = {
    "a write through a dropout": lambda x: IDLE_DROPOUT(x) + x,
    "a write by overload": write_by_overload,
    "a write to a view of the input": write_to_a_view_of_the_input,
    "a transpose in place": lambda x: (x * 2).reshape(3, 2).transpose_(0, 1) + 1,
    "the order of draws": lambda x: (torch.poisson(x.exp() * 20), torch.poisson(x * x)),
    "outputs that are views of one": lambda x: ((y := x.exp() + 1)[0], y.t(), y.expand(2, 2, 3)),
    "outputs that are equal": lambda x: (x.clone(), x.exp(), x.exp()),
    "transposed results": lambda x: (x.t().exp() + 1, x.t().contiguous()),
    "uneven groups of heads": uneven_groups,
    "mixed floats": lambda x: torch.maximum(x, x.flip(0).bfloat16()) + 1,
    "a power of NaN": lambda x: (x * 2) ** float("nan"),
    "a product over nothing": lambda x: x[:, :0] @ x.t()[:0] + 1,
    "a window of padding": lambda x: F.max_pool1d(x[None, :, :1] * 2, 2, 1, 1, 2),
    "a shape from data": lambda x: (x.exp() * 2)[x > 0].tanh() + 1,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_what_it_does_in_eager_mode(name):
    def outcome(function):
        torch.manual_seed(2)
        x = torch.tensor([[-1.0, 2, -3], [4, -5, 0.5]])
        results = function(x)
        tensors = [x, *(results if isinstance(results, tuple) else [results])]
        memory = [each.untyped_storage().data_ptr() for each in tensors]
        strides = [[s for n, s in zip(t.shape, t.stride(), strict=True) if n > 1] for t in tensors]
        return tensors, strides, [memory.index(each) for each in memory]

    actual, expected = outcome(compiled(PROGRAMS[name])), outcome(PROGRAMS[name])
    torch.testing.assert_close(actual[0], expected[0], equal_nan=True)
    assert actual[1:] == expected[1:]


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


def test_gradients_stay_in_pytorch_with_one_warning():
    model, x = mlp(), torch.randn(3, 64)
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in (x, x[0]):
            compiled(model)(rows).sum().backward()
    assert sum("graft runs inference only" in str(each.message) for each in caught) == 1
    assert_close(model[3].bias.grad, torch.full((32,), 4.0))


def test_a_frozen_model_runs_on_graft_with_gradients_on():
    model, x = mlp().requires_grad_(False), torch.randn(3, 64)
    with torch.enable_grad():
        calls = graft.statistics().region_calls
        assert_close(compiled(model)(x), model(x))
    assert graft.statistics().region_calls == calls + 1
