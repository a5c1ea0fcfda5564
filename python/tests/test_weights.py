"""Weights are never stale, and never packed twice."""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from support import assert_close, compiled, growth, mlp
from torch import nn

import graft

pytestmark = pytest.mark.usefixtures("empty_cache")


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
    before, model = graft.statistics().bytes, mlp()
    compiled(model)(torch.randn(3, 64))
    assert graft.statistics().bytes == before + (64 + 32) * 128 * 4
    del model
    gc.collect()
    assert graft.statistics().bytes == before


def fused_step_on_one_row(layer):
    layer.weight.grad = torch.zeros_like(layer.weight)
    layer.weight.grad[77] = 1
    torch.optim.Adam([layer.weight], lr=3, fused=True).step()


WRITES = {
    "fused optimizer": fused_step_on_one_row,
    "data": lambda layer: layer.weight.data.add_(torch.randn(128, 2) @ torch.randn(2, 64)),
    "numpy": lambda layer: layer.weight.detach().numpy()[:80].fill(0.3),
    "new memory": lambda layer: setattr(layer.weight, "data", torch.randn(128, 64)),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(128, 64))),
}


@pytest.mark.parametrize("weights", [None, "int8", "autocast"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_seen_and_repacks_that_tensor_alone(write, weights):
    model, x = mlp(), torch.randn(3, 64)
    fast = graft.compile(model, weights="int8" if weights == "int8" else None)
    with torch.autocast("cpu", enabled=weights == "autocast", cache_enabled=False):
        assert growth("fills", lambda: fast(x)) == 2
        size = graft.statistics().bytes
        WRITES[write](model[0])
        assert growth("fills", lambda: fast(x)) == 1
        assert_close(fast(x), model(x), 3e-2 if weights else 1e-4)
    assert graft.statistics().bytes == size


def test_one_channel_of_batch_norms_statistics_is_seen():
    model = nn.Sequential(nn.Conv2d(3, 256, 1), nn.BatchNorm2d(256)).eval()
    fast, x = compiled(model), torch.randn(2, 3, 4, 4)
    fast(x)
    model[1].running_var.data[101] = 9
    assert_close(fast(x), model(x))
    model.train()(x + 3)
    assert_close(fast.eval()(x), model(x))


@pytest.mark.parametrize("weights", [None, "int8"])
def test_graphs_and_models_share_what_is_packed_and_do_not_disturb_each_other(weights):
    first, second, x = mlp(), mlp(), torch.randn(3, 64)
    fast, other = (compiled(each, options={"weights": weights}) for each in (first, second))
    assert growth("fills", lambda: (fast(x), other(x), fast(x[0]), other(x[:2]))) == 4
    second.load_state_dict(mlp().state_dict())
    assert growth("fills", lambda: (fast(x), fast(x[0]))) == 0
    assert growth("fills", lambda: (other(x), other(x[:2]))) == 2
    assert_close(other(x), second(x), 2e-2)


class Halves(nn.Module):
    def __init__(self, rows):
        super().__init__()
        whole = torch.randn(96, 64)
        self.first, self.second = nn.Buffer(whole[:rows]), nn.Buffer(whole[rows:])

    def forward(self, x):
        return torch.cat([F.linear(x, self.first), F.linear(x.relu(), self.second)], -1)


@pytest.mark.parametrize("rows", [48, 16])
def test_parts_of_one_tensor_are_quantized_apart(rows):
    model, x = Halves(rows), torch.randn(3, 64)
    assert_close(compiled(model, options={"weights": "int8"})(x), model(x), 2e-2)


def test_a_slice_of_a_weight_may_follow_a_size():
    weight = nn.Parameter(torch.randn(16, 8))
    fast = compiled(lambda x: F.linear(x, weight[: x.shape[0]]), dynamic=True)
    for x in (torch.randn(5, 8), torch.randn(7, 8)):
        assert_close(fast(x), F.linear(x, weight[: len(x)]))


class Stateful(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.layer = way, nn.Linear(32, 32)
        self.state = nn.Buffer(torch.randn(32, 32))

    def forward(self, x):
        y = F.linear(x @ self.state, self.layer.weight.detach())
        if self.way == "in place":
            self.state.mul_(0.5)
        else:
            self.state = self.state * 0.5 + x.mean()
        return y


@pytest.mark.parametrize("way, fills", [("in place", 0), ("replaced", 1)])
def test_a_buffer_that_the_model_writes_leaves_its_weights_packed(way, fills):
    model, x = Stateful(way), torch.randn(3, 32)
    fast, twin = compiled(model), copy.deepcopy(model)
    for _ in range(4):
        assert_close(fast(x), twin(x))
    assert growth("fills", lambda: fast(x)) == fills


def test_a_window_that_slides_over_a_buffer_does_not_fill_the_cache():
    model, rows, x = Halves(32), torch.randn(200, 64), torch.randn(3, 64)
    fast, sizes = compiled(model), set()
    for start in range(20):
        model.first = rows[start : start + 32]
        assert_close(fast(x), model(x))
        sizes.add(graft.statistics().bytes)
    assert len(sizes) == 1
