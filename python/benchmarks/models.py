"""Whole models at batch 1, on Graft and on what it competes with, taking turns.

All outputs in f32 are compared with eager's, and the run fails if they differ.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from networks import BESIDE_ALL_PEERS, BESIDE_EAGER, MINILM, pretrained, tokens
from peers import peer_calls
from prequantized import time_forms
from turns import Call, in_turns, median_ratio, seconds_of, warm_seconds_of

import graft

TOLERANCE = 1e-4
RELAXED_TOLERANCE = 3e-2


def error_of(actual: Any, expected: Any) -> float:
    """Of the first output, as a share of its largest value."""
    first, wanted = (x if torch.is_tensor(x) else torch.as_tensor(x[0]) for x in (actual, expected))
    return float((first - wanted).abs().max() / wanted.abs().max())


def print_table(
    calls: dict[str, Call], expected: Any, rounds: int, first: dict[str, float]
) -> dict[str, float]:
    """Returns each side's error."""
    times = in_turns(calls, warm_seconds_of, rounds)
    errors = {side: error_of(call(), expected) for side, call in calls.items()}
    print(f"{'':14} {'ms':>8} {'/ Graft':>8} {'error':>8} {'first call, s':>14}")
    for side in calls:
        print(
            f"{side:14} {1e3 * statistics.median(times[side]):8.1f}",
            f"{median_ratio(times[side], times['Graft']):8.2f} {errors[side]:8.1e}",
            f"{first[side]:14.1f}" if side in first else "",
            flush=True,
        )
    return errors


def time_network(name: str, rounds: int) -> list[str]:
    """Returns the sides that are too far from eager."""
    model, inputs = (BESIDE_ALL_PEERS | BESIDE_EAGER)[name]()
    fast = graft.compile(model.eval())
    calls: dict[str, Call] = {"Graft": lambda: fast(*inputs), "eager": lambda: model(*inputs)}
    first = {"Graft": seconds_of(calls["Graft"])}
    if name in BESIDE_ALL_PEERS:
        inductor: Callable[..., Any] = torch.compile(
            copy.deepcopy(model), options={"freezing": True}
        )
        calls["Inductor"] = lambda: inductor(*inputs)
        first["Inductor"] = seconds_of(calls["Inductor"])
        calls |= peer_calls(model, inputs[0])
        relaxed = graft.compile(model, fpmath="any")
        calls["Graft, any"] = lambda: relaxed(*inputs)
        relaxed(*inputs)

    calls_before = graft.statistics().region_calls
    fast(*inputs)
    print(f"\n{name}: {graft.statistics().region_calls - calls_before} region(s)")
    errors = print_table(calls, model(*inputs), rounds, first)
    errors.pop("OpenVINO, any", None)
    return [
        f"{name} on {side}"
        for side, error in errors.items()
        if not error <= (RELAXED_TOLERANCE if side == "Graft, any" else TOLERANCE)
    ]


def time_quantized(name: str, rounds: int) -> None:
    model, inputs = BESIDE_ALL_PEERS[name]()
    fast = graft.compile(model, weights="int8", fpmath="any")
    calls: dict[str, Call] = {"Graft": lambda: fast(*inputs)}
    calls |= peer_calls(model, inputs[0], is_quantized=True)
    print(f"\n{name} with 8-bit weights and activations; errors are against eager in f32")
    print_table(calls, model(*inputs), rounds, {})


def time_cold_start() -> None:
    program = torch.export.export(pretrained(MINILM, return_dict=False), tokens())
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "minilm.pt2")
        torch.export.save(program, file)
        command = [sys.executable, str(Path(__file__).with_name("cold_start.py")), str(file)]
        seconds, regions = subprocess.check_output(command, text=True).split()
    print(
        f"\nA new process answers {float(seconds):.2f} s after loading MiniLM: {regions} region(s)"
    )


@torch.no_grad()
def main() -> None:
    names = [*BESIDE_ALL_PEERS, *BESIDE_EAGER, "minilm-int8", "bert-int8", "cold-start", "torchao"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(names):
        parser.error(f"there is no model {unknown.pop()}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    differing: list[str] = []
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cold_cache
        for name in arguments.models or names:
            torch.compiler.reset()
            torch.manual_seed(0)
            if name == "torchao":
                print("", *time_forms(rounds=arguments.rounds), sep="\n")
            elif name == "cold-start":
                time_cold_start()
            elif name.endswith("-int8"):
                time_quantized(name.removesuffix("-int8"), arguments.rounds)
            else:
                differing += time_network(name, arguments.rounds)
    if differing:
        raise SystemExit(f"too far from eager: {'; '.join(differing)}")


if __name__ == "__main__":
    main()
