import gc

import pytest
import torch
from torch._dynamo.utils import counters

import graft
from graft import _backend
from graft._generation import steps


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(1)
    torch.compiler.reset()
    counters.clear()
    _backend.warn_about_gradients.cache_clear()
    _backend.warn_that_nothing_ran.cache_clear()
    steps.warn_of_slow_steps.cache_clear()
    with torch.no_grad():
        yield


@pytest.fixture
def empty_cache():
    gc.collect()
    graft.invalidate_constants()
    assert graft.statistics().bytes == 0


def pytest_configure(config):
    """No test may pass because the core refused a region and PyTorch ran it."""
    config.addinivalue_line("filterwarnings", "error:graft leaves a region")
