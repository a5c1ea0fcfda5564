"""A PyTorch model, exported to ONNX, on ONNX Runtime and on OpenVINO."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import openvino
import torch
from onnxruntime.quantization import quantize_dynamic


def quantize(file: Path) -> None:
    """Dynamically, as ONNX Runtime's guide has it: the products with constant weights."""
    model = onnx.load(file)
    # The quantizer infers the shapes anew, and stumbles over those that the exporter left.
    del model.graph.value_info[:]
    quantize_dynamic(model, file, op_types_to_quantize=["MatMul"], per_channel=True)


def peer_calls(
    model: torch.nn.Module, x: torch.Tensor, is_quantized: bool = False
) -> dict[str, Callable[[], Any]]:
    """Each call returns a sequence that begins with the model's first output."""
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        torch.onnx.export(model, (x,), file, external_data=False, verbose=False)
        if is_quantized:
            quantize(file)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Idle threads would otherwise spin on into the next side's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(file, options)
        core = openvino.Core()
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        compiled = core.compile_model(file, "CPU", settings | {"INFERENCE_PRECISION_HINT": "f32"})
        # By default it computes in bf16, on a CPU that has the instructions.
        relaxed = core.compile_model(file, "CPU", settings)
    feed = {session.get_inputs()[0].name: x.numpy()}
    return {
        "ONNX Runtime": lambda: session.run(None, feed),
        "OpenVINO": lambda: compiled(feed),
        "OpenVINO, any": lambda: relaxed(feed),
    }
