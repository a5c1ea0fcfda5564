import torch
from torch import nn

import graft


def compiled(model, **keywords):
    return torch.compile(model, backend="graft", **keywords)


def assert_close(actual, expected, tolerance=1e-4):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert (actual.double() - expected.double()).abs().max() <= tolerance * expected.abs().max()


def mlp():
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Dropout(), nn.Linear(128, 32)).eval()


def growth(field, call, *args):
    """How much a field of the statistics grows during the call."""
    before = getattr(graft.statistics(), field)
    call(*args)
    return getattr(graft.statistics(), field) - before
