"""ONNX files at batch 1 on Graft's provider, on the CPU provider and on OpenVINO, taking turns.

Each also starts in new processes, for the time to its first answer and for its memory.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx_files import file_of, inputs_for
from turns import Call, in_turns, median_ratio, warm_seconds_of

import graft.onnx

MODELS = [
    *("minilm", "minilm-int8", "minilm-fused", "minilm-int4", "minilm-f16"),
    *("bert", "bert-int8", "vit", "vit-int8", "resnet50", "resnet50-qdq", "voice"),
]
THREADS = len(os.sched_getaffinity(0))
STARTS = 5


def open_session(side: str, file: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    # Idle threads would otherwise spin on into the next side's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    front = graft.onnx if side == "Graft" else onnxruntime
    return front.InferenceSession(file, options)


def openvino_call(file: Path, inputs: dict[str, Any]) -> Call:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(file, "CPU", settings)
    return lambda: compiled(inputs)


def mebibytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024


def start(side: str, name: str, file: Path) -> None:
    """What a new process does."""
    inputs = inputs_for(name)
    begin = time.perf_counter()
    session = open_session(side, file)
    session.run(None, inputs)
    print(json.dumps([time.perf_counter() - begin, mebibytes("VmRSS"), mebibytes("VmHWM")]))


def start_ratios(name: str) -> list[float]:
    """Graft's over the CPU provider's: the time, the memory after it, and its peak."""

    def figures(side: str) -> Any:
        command = [sys.executable, __file__, name, "--start", side, str(file_of(name))]
        return json.loads(subprocess.check_output(command))

    ratios = [np.divide(figures("Graft"), figures("CPU")) for _ in range(STARTS)]
    return list(np.median(ratios, axis=0))


def print_row(name: str, length: int, rounds: int) -> None:
    file, inputs = file_of(name), inputs_for(name, length=length)
    ours, theirs = open_session("Graft", file), open_session("CPU", file)
    calls: dict[str, Call] = {
        "Graft": lambda: ours.run(None, inputs),
        "CPU": lambda: theirs.run(None, inputs),
        "OpenVINO": openvino_call(file, inputs),
    }
    times = in_turns(calls, warm_seconds_of, rounds)
    actual, expected = calls["Graft"]()[0], calls["CPU"]()[0]
    print(
        f"{name:14} {1e3 * statistics.median(times['Graft']):9.2f}",
        *(f"{median_ratio(times[side], times['Graft']):9.2f}" for side in ("CPU", "OpenVINO")),
        f"{np.abs(actual - expected).max() / np.abs(expected).max():10.1e}",
        *(f"{ratio:7.2f}" for ratio in start_ratios(name)),
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=11, help="turns for each side")
    parser.add_argument("--length", type=int, default=128, help="tokens or phonemes")
    parser.add_argument("--start", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")
    if arguments.start:
        return start(arguments.start[0], arguments.models[0], Path(arguments.start[1]))

    print(f"ONNX Runtime {onnxruntime.__version__}, {THREADS} threads")
    print(f"{'':24} {'time over Graft':>19} {'':10} {'Graft over the CPU provider':>23}")
    print(f"{'':14} Graft, ms       CPU  OpenVINO difference   start  memory    peak")
    for name in arguments.models or MODELS:
        print_row(name, arguments.length, arguments.rounds)


if __name__ == "__main__":
    main()
