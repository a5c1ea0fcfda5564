"""The installed package: its entry point, its options and its threads."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from support import assert_close, compiled, mlp

import graft


def test_the_backend_needs_no_import_and_shares_one_openmp():
    program = """
import os, torch
with torch.no_grad():
    print(torch.compile(lambda x: x.relu() + 1, backend="graft")(torch.ones(2)).tolist())
mapped = {line.split()[-1] for line in open("/proc/self/maps")}
print(sum(os.path.basename(name).startswith(("libgomp", "libomp", "libiomp")) for name in mapped))
print(any("libdnnl" in name or "libhwy" in name for name in mapped))
"""
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        env=os.environ | {"GRAFT_VERBOSE": "1"},
        check=True,
    )
    assert result.stdout == "[2.0, 2.0]\n1\nFalse\n"
    assert "kernels=rows" in result.stderr


def test_a_wrong_option_is_named():
    with pytest.raises(Exception, match="'weights' is 'int3'"):
        compiled(mlp(), options={"weights": "int3"})(torch.randn(1, 64))


def test_inductors_modes_are_accepted():
    model, x = mlp(), torch.randn(3, 64)
    assert_close(compiled(model, mode="max-autotune")(x), model(x))
    with pytest.raises(Exception, match="no mode 'quick'"):
        compiled(model, mode="quick")(x)
    with pytest.raises(ValueError, match="no option 'wieghts'"):
        graft.compile(model, wieghts="int8")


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


def test_the_chat_example_answers_and_reports():
    example = Path(__file__).parent.parent / "examples" / "chat.py"
    printed = subprocess.check_output(
        [sys.executable, example, "--tokens", "12"],
        input="What is the capital of France?\n",
        text=True,
    )
    assert "Paris" in printed and re.search(r"\[\d+ tokens/s, \d+ MiB\]", printed)


SHARDS = """
import sys, torch, torch.distributed as dist, graft
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)).eval()
x = torch.randn(5, 64)
with torch.no_grad():
    expected = model(x)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    fast = graft.compile(parallelize_module(model, init_device_mesh("cpu", (2,)), plan))
    for _ in range(3):
        torch.testing.assert_close(fast(x), expected)
statistics = graft.statistics()
print(statistics.fills, statistics.bytes, statistics.fallbacks)
dist.destroy_process_group()
"""


def test_two_processes_run_their_shards_of_an_mlp(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", SHARDS, str(rank), tmp_path / "store"],
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for rank in range(2)
    ]
    try:
        # Each packs its half of both matrices, once.
        assert [each.communicate(timeout=300)[0] for each in ranks] == [f"2 {64 * 256 * 4} 0\n"] * 2
    finally:
        for each in ranks:
            each.kill()
