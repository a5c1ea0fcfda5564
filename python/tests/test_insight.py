"""What a user can learn: the explanation, the profiler and the warnings."""

import warnings

import pytest
import torch
from support import assert_close, compiled, mlp

import graft


def test_other_ops_stay_in_pytorch_and_explain_says_why():
    def function(x):
        return (torch.cumsum(x.relu() * 2, 0) ** 0.3).softmax(0).tanh()

    x = torch.rand(4, 5)
    assert_close(compiled(function)(x), function(x))
    report = str(graft.explain(function, x))
    assert "2 region(s)" in report and "ReLU+Multiply" in report
    assert "cumsum: Graft has no such op" in report
    assert "pow: PyTorch is faster at such a power" in report


def test_explain_reports_time_and_graph_breaks_and_writes_once():
    model = mlp()

    def function(x):
        y = model(x.add_(1))
        print(end="")
        return y.sort()

    x = torch.zeros(300, 64)
    explanation = graft.explain(function, x)
    assert x.eq(1).all()
    assert explanation.share_of_flops == 1 and 0 < explanation.share_of_time < 1
    (place,) = explanation.graph_breaks
    assert place.startswith(f"{__file__}:{function.__code__.co_firstlineno + 2}: ")
    assert place in str(explanation)


def test_regions_and_their_kernels_are_in_the_profile():
    fast, x = graft.compile(mlp()), torch.randn(300, 64)
    fast(x)
    with torch.profiler.profile() as profile:
        fast(x)
    (region,) = (each for each in profile.events() if each.name == "graft::region")
    assert [each.name for each in region.cpu_children] == ["graft::matmul"] * 2


@pytest.mark.parametrize("make", [graft.compile, compiled])
def test_a_call_in_which_nothing_ran_warns_once_with_the_reason(make):
    fast = make(mlp().double())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            fast(torch.randn(3, 64, dtype=torch.float64))
    (message,) = (str(each.message) for each in caught if "graft" in str(each.message))
    assert "nothing in this call ran on graft" in message and "torch.float64" in message
