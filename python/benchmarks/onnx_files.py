"""The ONNX files that are tested and timed, and inputs for them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

FOLDER = Path(__file__).resolve().parents[2] / "build" / "onnx-models"
"""onnx_export.py fills it."""
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

Inputs = dict[str, Any]


def made_once(name: str, make: Callable[[Path], Any]) -> Path:
    file = FOLDER / f"{name}.onnx"
    if not file.exists():
        unfinished = file.with_suffix(".part.onnx")
        make(unfinished)
        unfinished.rename(file)
    return file


def without_inferred_shapes(name: str) -> Any:
    """The quantizer infers the shapes anew, and stumbles over those that the exporter left."""
    import onnx

    model = onnx.load(file_of(name))
    del model.graph.value_info[:]
    return model


def quantize_dynamically(name: str, file: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = without_inferred_shapes(name)
    # It cannot infer the types behind fused ops.
    extras = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(model, file, ["MatMul", "Attention"], per_channel=True, extra_options=extras)


def quantize_statically(name: str, file: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    samples = (inputs_for(name, seed=seed) for seed in range(4))

    class Reader(CalibrationDataReader):
        def get_next(self) -> Inputs | None:
            return next(samples, None)

    model = without_inferred_shapes(name)
    # Without VNNI, ONNX Runtime's products saturate on weights of all eight bits.
    quantize_static(
        model, file, Reader(), per_channel=True, reduce_range=True, activation_type=QuantType.QUInt8
    )


def quantize_to_nibbles(name: str, file: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(without_inferred_shapes(name), block_size=32, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


def fuse(name: str, file: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(file_of(name)), opt_level=0).save_model_to_file(str(file))


def halve(name: str, file: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(file_of(name)), keep_io_types=True), file)


FORMS = {
    "int8": quantize_dynamically,
    "qdq": quantize_statically,
    "int4": quantize_to_nibbles,
    "fused": fuse,
    "f16": halve,
}
"""What ONNX Runtime's own tools make of a model."""


def file_of(name: str) -> Path:
    """Of minilm, bert, vit, resnet50 or voice. Forms may follow, as in minilm-fused-int8."""
    if name in ("minilm", "minilm-int8"):
        stem = "model" if name == "minilm" else "model_quantized"
        return Path(hf_hub_download(MINILM, f"onnx/{stem}.onnx"))
    if name == "voice":
        return Path(hf_hub_download(*VOICE))
    base, _, form = name.rpartition("-")
    if not base:
        return FOLDER / f"{name}.onnx"
    return made_once(name, lambda file: FORMS[form](base, file))


def inputs_for(name: str, batch: int = 1, length: int = 128, seed: int = 0) -> Inputs:
    """Later sequences of a batch are shorter, and padded."""
    random = np.random.default_rng(seed)
    if name.startswith(("vit", "resnet50")):
        return {"pixels": random.standard_normal((batch, 3, 224, 224), np.float32)}
    lengths = np.maximum(length - 3 * np.arange(batch), 1)
    if name == "voice":
        # Without noise, the voice says the same in each run.
        noise, pace, noise_of_durations = 0, 1, 0
        return {
            "input": random.integers(14, 120, (batch, length)),
            "input_lengths": lengths,
            "scales": np.array([noise, pace, noise_of_durations], np.float32),
        }
    ids = random.integers(1000, 9000, (batch, length))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask}
    return inputs if name.startswith("bert") else inputs | {"token_type_ids": np.zeros_like(ids)}
