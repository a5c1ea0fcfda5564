"""Builds a graph layer by layer, in f32, bf16 or int8, and saves it as a oneDNN dump file."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Tensor = dict[str, Any]
Shape = Sequence[int]
Range = tuple[float, float]

# What calibration finds for the activations of the int8 graphs, given the inputs that `graft bench`
# fills in. Each range clips fewer than one value in a hundred.
IMAGE: Range = (-1, 1)
RECTIFIED: Range = (0, 6)
SIGNED: Range = (-4, 4)
BRANCH: Range = (-8, 8)  # A bottleneck's projected shortcut.
TRUNK: Range = (0, 10)  # The sum of a stage's bottlenecks.
AFTER_GELU: Range = (-0.2, 4)
PROBABILITY: Range = (0, 0.125)


def encode(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {"type": encode(value[0])["type"] + "[]", "value": value}
    kind = {bool: "bool", int: "s64", float: "f32", str: "string"}[type(value)]
    return {"type": kind, "value": int(value) if kind == "bool" else value}


def u8_attributes(bounds: Range) -> dict[str, Any]:
    low, high = bounds
    scale = (high - low) / 255
    return {"qtype": "per_tensor", "scales": [scale], "zps": [round(-low / scale)]}


class Graph:
    """A graph in f32, bf16 or int8.

    int8 is spelled as frameworks spell static quantization. Activations travel as u8, each reader
    has a Dequantize of its own, weights are s8 with a scale per channel, and biases are f32.
    """

    def __init__(self, precision: str = "f32") -> None:
        self.precision = precision
        self.float_type = "bf16" if precision == "bf16" else "f32"
        self.ranges: dict[int, Range] = {}  # Of the u8 activations, by id.
        self.ops: list[dict[str, Any]] = []
        self.count = 0
        self.integer_weights = False

    def tensor(self, shape: Shape, dtype: str = "f32", role: str = "undef") -> Tensor:
        self.count += 1
        stride = [math.prod(shape[i + 1 :]) for i in range(len(shape))]
        return {
            "id": self.count,
            "dtype": dtype,
            "shape": list(shape),
            "stride": stride,
            "layout_type": "strided",
            "property_type": role,
        }

    def constant(self, shape: Shape, dtype: str = "f32") -> Tensor:
        return self.tensor(shape, dtype, "constant")

    def op(
        self,
        kind: str,
        inputs: list[Tensor],
        out: Shape | None = None,
        dtype: str | None = None,
        **attrs: Any,
    ) -> Tensor:
        result = self.tensor(out or inputs[0]["shape"], dtype or inputs[0]["dtype"])
        self.ops.append(
            {
                "id": len(self.ops),
                "name": f"{kind.lower()}_{len(self.ops)}",
                "kind": kind,
                "attrs": {k: encode(v) for k, v in attrs.items()},
                "inputs": inputs,
                "outputs": [result],
            }
        )
        return result

    def save(self, path: Path, fpmath: str = "strict") -> None:
        made = [t["id"] for op in self.ops for t in op["outputs"]]
        used = [t["id"] for op in self.ops for t in op["inputs"]]
        head = {
            "version": "3.13.0",
            "engine_kind": "cpu",
            "fpmath_mode": fpmath,
            "fpmath_mode_apply_to_int": str(self.integer_weights).lower(),
            "input_ports": [i for i in used if i not in made],
            "output_ports": [i for i in made if i not in used],
        }
        ops = ",\n".join(json.dumps(op) for op in self.ops)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'{json.dumps(head)[:-1]}, "graph": [\n{ops}\n]}}\n')

    def activation(self, shape: Shape, bounds: Range) -> Tensor:
        """An input that an earlier layer would have made."""
        if self.precision != "int8":
            return self.tensor(shape, self.float_type)
        x = self.tensor(shape, "u8")
        self.ranges[x["id"]] = bounds
        return x

    def quantize(self, x: Tensor, bounds: Range | None) -> Tensor:
        if self.precision != "int8" or bounds is None:
            return x
        y = self.op("Quantize", [x], dtype="u8", **u8_attributes(bounds))
        self.ranges[y["id"]] = bounds
        return y

    def dequantize(self, x: Tensor) -> Tensor:
        if x["id"] not in self.ranges:
            return x
        return self.op("Dequantize", [x], dtype="f32", **u8_attributes(self.ranges[x["id"]]))

    def weights(self, shape: Shape, dtype: str) -> Tensor:
        """Output channels come first."""
        if self.precision != "int8":
            return self.constant(shape, dtype)
        # As large as float weights are, and up to an eighth apart, so that a wrong channel shows.
        scale = math.sqrt(3 / math.prod(shape[1:])) / 128
        scales = [float(f"{scale * (1 + (i % 7 - 3) / 48):.4g}") for i in range(shape[0])]
        attrs = {"qtype": "per_channel", "axis": 0, "scales": scales, "zps": [0] * shape[0]}
        return self.op("Dequantize", [self.constant(shape, "s8")], None, "f32", **attrs)

    def linear(
        self, x: Tensor, n: int, bias: bool = True, weights: str | None = None, group: int = 128
    ) -> Tensor:
        x = self.dequantize(x)
        k, dtype = x["shape"][-1], x["dtype"]
        if weights == "u4":
            groups = [n, k // group]
            parts = [
                self.constant([n, k], "u4"),
                self.constant(groups, dtype),
                self.constant(groups, "u4"),
            ]
            w = self.op(
                "DynamicDequantize", parts, dtype=dtype, qtype="per_group", group_shape=[1, group]
            )
        elif weights == "s8":
            parts = [self.constant([n, k], "s8"), self.constant([n], dtype)]
            w = self.op("DynamicDequantize", parts, dtype=dtype, qtype="per_channel", axis=0)
        else:
            w = self.weights([n, k], dtype)
        self.integer_weights |= weights is not None
        inputs = [x, w, self.constant([n], dtype)] if bias else [x, w]
        return self.op("MatMul", inputs, [*x["shape"][:-1], n], transpose_b=True)

    def gated_mlp(self, x: Tensor, hidden: int, **linear: Any) -> Tensor:
        gate = self.linear(x, hidden, bias=False, **linear)
        silu = self.op("Multiply", [gate, self.op("Sigmoid", [gate])])
        mixed = self.op("Multiply", [silu, self.linear(x, hidden, bias=False, **linear)])
        return self.linear(mixed, x["shape"][-1], bias=False, **linear)

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | str | None = None
    ) -> Tensor:
        q, k, v = self.dequantize(q), self.dequantize(k), self.dequantize(v)
        shape = [*q["shape"][:-1], k["shape"][-2]]
        scores = self.op("MatMul", [q, k], shape, "f32", transpose_b=True)
        scores = self.op("Multiply", [scores, self.constant([1])])
        if mask == "causal":
            row = self.op("GenIndex", [scores], dtype="s32", axis=len(shape) - 2)
            col = self.op("GenIndex", [scores], dtype="s32", axis=len(shape) - 1)
            keep = self.op("GreaterEqual", [row, col], dtype="boolean")
            scores = self.op("Select", [keep, scores, self.tensor([1])], dtype="f32")
        elif isinstance(mask, dict):
            scores = self.op("Add", [scores, mask])
        probs = self.op("SoftMax", [scores], dtype=q["dtype"], axis=-1, mode="inf_as_zero")
        probs = self.dequantize(self.quantize(probs, PROBABILITY))
        return self.op("MatMul", [probs, v], q["shape"])

    def layer_norm(self, x: Tensor) -> Tensor:
        affine = [self.constant(x["shape"][-1:]) for _ in range(2)]
        return self.op(
            "LayerNorm", [x, *affine], keep_stats=False, begin_norm_axis=-1, epsilon=1e-5
        )

    def rms_norm(self, x: Tensor) -> Tensor:
        return self.op(
            "RMSNorm", [x, self.constant(x["shape"][-1:])], begin_norm_axis=-1, epsilon=1e-5
        )

    def reshape(self, x: Tensor, shape: list[int]) -> Tensor:
        return self.op("StaticReshape", [x], shape, shape=shape, special_zero=False)

    def transpose(self, x: Tensor, order: list[int]) -> Tensor:
        return self.op("StaticTranspose", [x], [x["shape"][i] for i in order], order=order)

    def conv(
        self,
        x: Tensor,
        channels: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        act: str | None = "ReLU",
    ) -> Tensor:
        """In int8, a result without an activation is left for the caller to quantize."""
        x = self.dequantize(x)
        n, h, w, c = x["shape"]
        pad = size // 2
        out = [n, *[(d + 2 * pad - size) // stride + 1 for d in (h, w)], channels]
        weights = self.weights([channels, c // groups, size, size], x["dtype"])
        y = self.op(
            "Convolution",
            [x, weights, self.constant([channels], x["dtype"])],
            out,
            strides=[stride] * 2,
            pads_begin=[pad] * 2,
            pads_end=[pad] * 2,
            dilations=[1, 1],
            groups=groups,
            data_format="NXC",
            weights_format="OIX",
        )
        if act == "ReLU6":
            return self.quantize(self.op("Clamp", [y], min=0.0, max=6.0), (0, 6))
        return self.quantize(self.op(act, [y]), RECTIFIED) if act else y

    def pool(self, kind: str, x: Tensor, size: int, stride: int, pad: int, **attrs: Any) -> Tensor:
        n, h, w, c = x["shape"]
        out = [n, *[(d + 2 * pad - size) // stride + 1 for d in (h, w)], c]
        y = self.op(
            kind,
            [self.dequantize(x)],
            out,
            kernel=[size] * 2,
            strides=[stride] * 2,
            pads_begin=[pad] * 2,
            pads_end=[pad] * 2,
            data_format="NXC",
            **attrs,
        )
        return self.quantize(y, self.ranges.get(x["id"]))

    def classifier(self, x: Tensor) -> Tensor:
        x = self.pool("AvgPool", x, x["shape"][1], 1, 0, exclude_pad=True)
        flat = self.reshape(self.dequantize(x), [x["shape"][0], x["shape"][-1]])
        return self.linear(self.quantize(flat, self.ranges.get(x["id"])), 1000)

    def bottleneck(self, x: Tensor, width: int, stride: int = 1) -> Tensor:
        same = x["shape"][-1] == 4 * width
        skip = x if same else self.quantize(self.conv(x, 4 * width, 1, stride, act=None), BRANCH)
        y = self.conv(self.conv(self.conv(x, width, 1), width, 3, stride), 4 * width, 1, act=None)
        return self.quantize(self.op("ReLU", [self.op("Add", [y, self.dequantize(skip)])]), TRUNK)

    def inverted_residual(
        self, x: Tensor, channels: int, expand: int = 6, stride: int = 1
    ) -> Tensor:
        wide = x["shape"][-1] * expand
        y = self.conv(x, wide, 1, act="ReLU6") if expand > 1 else x
        y = self.conv(self.conv(y, wide, 3, stride, wide, "ReLU6"), channels, 1, act=None)
        return self.op("Add", [y, x]) if y["shape"] == x["shape"] else y
