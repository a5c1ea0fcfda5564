#!/usr/bin/env python3
"""Times the 4-bit workloads on Graft and on ONNX Runtime's MatMulNBits, taking turns.

Accuracy level 1 keeps the activations in f32, as fpmath strict does. Level 4 rounds them to
8 bits, as fpmath any does.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

WORKLOADS = ["quantized/w4_one_row", "quantized/w4_prefill", "quantized/w4_gated_mlp_decode"]
LEVELS = {"strict": 1, "any": 4}
ELEMENTWISE = {"Multiply": "Mul", "Sigmoid": "Sigmoid"}


def packed_weights(dequantize: dict[str, Any], random: np.random.Generator) -> list[Any]:
    """Codes, scales and zero points, as MatMulNBits takes them."""
    (n, k), (_, groups) = (tensor["shape"] for tensor in dequantize["inputs"][:2])
    return [
        random.integers(0, 256, (n, groups, k // groups // 2), np.uint8),
        random.uniform(2e-3, 4e-3, n * groups).astype(np.float32),
        random.integers(0, 256, n * ((groups + 1) // 2), np.uint8),
    ]


def to_onnx(ops: list[dict[str, Any]], level: int) -> tuple[bytes, dict[str, Any]]:
    """The model, and a value for its input."""
    random = np.random.default_rng(1)
    makers = {op["outputs"][0]["id"]: op for op in ops}
    nodes = []
    constants: list[Any] = []
    for op in ops:
        inputs, outputs = ([str(t["id"]) for t in op[side]] for side in ("inputs", "outputs"))
        if op["kind"] == "MatMul":
            dequantize = makers[op["inputs"][1]["id"]]
            names = [str(tensor["id"]) for tensor in dequantize["inputs"]]
            constants += map(numpy_helper.from_array, packed_weights(dequantize, random), names)
            n, k = op["inputs"][1]["shape"]
            group = dequantize["attrs"]["group_shape"]["value"][1]
            sizes = {"K": k, "N": n, "bits": 4, "block_size": group, "accuracy_level": level}
            operands = [inputs[0], *names]
            nodes.append(
                helper.make_node("MatMulNBits", operands, outputs, domain="com.microsoft", **sizes)
            )
        elif op["kind"] != "DynamicDequantize":
            nodes.append(helper.make_node(ELEMENTWISE[op["kind"]], inputs, outputs))

    source = next(op for op in ops if op["kind"] == "MatMul")["inputs"][0]
    ports = [
        [helper.make_tensor_value_info(str(port["id"]), onnx.TensorProto.FLOAT, port["shape"])]
        for port in (source, ops[-1]["outputs"][0])
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "workload", ports[0], ports[1], constants),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
    )
    values = random.uniform(-1, 1, source["shape"]).astype(np.float32)
    return model.SerializeToString(), {str(source["id"]): values}


def time_onnx_runtime(model: bytes, feed: dict[str, Any], seconds: float) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options)
    samples: list[float] = []
    while sum(samples) < 1.25 * seconds:
        start = time.perf_counter()
        session.run(None, feed)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[len(samples) // 5 :])


def time_graft(build: Path, file: Path, mode: str, seconds: float) -> float:
    job = json.dumps({"file": str(file), "mode": mode, "seconds": seconds})
    preload = {"LD_PRELOAD": str(build / "lib/libgraft.so"), "GRAFT_BACKENDS": "graft"}
    output = subprocess.check_output(
        [build / "bin/graft", "job", "measure", job], env=os.environ | preload
    )
    return float(json.loads(output.splitlines()[-1])["whole"]["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timed runs in each turn")
    arguments = parser.parse_args()
    build, seconds = arguments.build.resolve(), arguments.seconds

    print(f"ONNX Runtime {onnxruntime.__version__}")
    print(f"{'workload':30} {'mode':7} level {'ORT ms':>8} {'Graft ms':>9} {'ratio':>6}")
    for name in WORKLOADS:
        file = build / "workloads" / f"{name}.json"
        for mode, level in LEVELS.items():
            model, feed = to_onnx(json.loads(file.read_text())["graph"], level)
            turns = [
                (time_onnx_runtime(model, feed, seconds), time_graft(build, file, mode, seconds))
                for _ in range(arguments.rounds)
            ]
            peer, graft = (1e3 * statistics.median(side) for side in zip(*turns, strict=True))
            ratio = statistics.median(theirs / ours for theirs, ours in turns)
            print(f"{name:30} {mode:7} {level:5} {peer:8.3f} {graft:9.3f} {ratio:6.2f}", flush=True)


if __name__ == "__main__":
    main()
