"""The families of the sweep. Each draws one op with its shapes, layouts and type."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

MOST_PRODUCTS = 1 << 30
"""Multiply-adds of one case, which take about 10 ms."""
MOST_ELEMENTS = 1 << 23


class Case(NamedTuple):
    name: str
    function: Callable[..., torch.Tensor]
    inputs: Sequence[torch.Tensor]
    weights: Sequence[torch.Tensor] = ()
    """The function's last arguments, which are constant."""
    is_composite: bool = False
    """Whether tracing would take it apart, where the backend keeps it whole."""

    def describe(self) -> str:
        def shape_of(x: torch.Tensor) -> str:
            order = sorted(range(x.ndim), key=x.stride().__getitem__, reverse=True)
            layout = "" if x.is_contiguous() else "/" + "".join(map(str, order))
            return "x".join(map(str, x.shape)) + layout

        shapes = " ".join(map(shape_of, (*self.inputs, *self.weights)))
        return f"{self.name} {shapes}" + (" bf16" if self.inputs[0].dtype == torch.bfloat16 else "")


class Draw(random.Random):
    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        torch.manual_seed(self.getrandbits(32))
        self.dtype = torch.bfloat16 if self.random() < 0.1 else torch.float32

    def size(self, least: int, most: int) -> int:
        """Evenly in the logarithm. Half are round, as those of real models are."""
        size = math.exp(self.uniform(math.log(least), math.log(max(most, least))))
        unit = 2 ** max(int(math.log2(size)) - 1, 0) if self.random() < 0.5 else 1
        return max(int(size / unit) * unit, least)

    def count(self, each: int, most: int = MOST_ELEMENTS) -> int:
        """How many items of that size to take, for between a 128th of the most and all of it."""
        return self.size(max(most // 128 // each, 1), most // each)

    def tensor(self, *shape: int, order: Sequence[int] | None = None) -> torch.Tensor:
        """`order` is that of its axes in memory."""
        dense = torch.empty_permuted(shape, list(order or range(len(shape))), dtype=self.dtype)
        return dense.uniform_(-1, 1)

    def permuted(self, *shape: int) -> torch.Tensor:
        """Half are contiguous."""
        order = self.sample(range(len(shape)), len(shape)) if self.random() < 0.5 else None
        return self.tensor(*shape, order=order)

    def matrices(self, *shape: int) -> torch.Tensor:
        """A third are transposed."""
        *batch, rows, cols = shape
        is_transposed = self.random() < 1 / 3
        return self.tensor(*batch, cols, rows).mT if is_transposed else self.tensor(*shape)

    def shape(self) -> list[int]:
        dims = [self.size(2, 128) for _ in range(self.randint(1, 3))]
        dims.insert(self.randint(0, len(dims)), self.count(math.prod(dims)))
        return dims

    def image(self, channels: int, axes: int, most_pixels: int, least_side: int) -> torch.Tensor:
        """Channels first or last."""
        pixels = self.count(1, max(min(most_pixels, MOST_ELEMENTS // channels), 1))
        batch = self.choice([1, 1, 2, 8, 32])
        side = max(round((pixels / batch) ** (1 / axes)), least_side)
        channels_last = [0, *range(2, axes + 2), 1] if self.random() < 0.5 else None
        return self.tensor(batch, channels, *[side] * axes, order=channels_last)


def elementwise(draw: Draw) -> Case:
    shape = draw.shape()
    other = [dim if draw.random() < 0.6 else 1 for dim in shape]
    functions: dict[str, Any] = {
        "add": torch.add,
        "relu(x*y+y)": lambda x, y: (x * y + y).relu(),
        "gelu(x)*y": lambda x, y: F.gelu(x) * y,
    }
    name = draw.choice(list(functions))
    return Case(name, functions[name], [draw.permuted(*shape), draw.permuted(*other)])


def copy(draw: Draw) -> Case:
    shape = draw.shape()
    if draw.random() < 0.7:
        order = draw.sample(range(len(shape)), len(shape))
        x = draw.tensor(*shape, order=order)
        return Case("copy", lambda x: x.clone(memory_format=torch.contiguous_format), [x])
    axis = draw.randrange(len(shape))
    parts = [draw.tensor(*shape), draw.tensor(*shape)]
    return Case(f"cat({axis})", lambda *each: torch.cat(each, axis), parts)


def reduction(draw: Draw) -> Case:
    x = draw.permuted(*draw.shape())
    axes = sorted(draw.sample(range(x.ndim), draw.randint(1, min(2, x.ndim - 1))))
    name = draw.choice(["sum", "mean", "amax"])
    return Case(f"{name}{axes}", lambda x: getattr(x, name)(axes), [x])


def row(draw: Draw) -> Case:
    x = draw.permuted(*draw.shape())
    if draw.random() < 0.5:
        axis = draw.randrange(x.ndim)
        return Case(f"softmax({axis})", lambda x: x.softmax(axis), [x])
    width = x.shape[-1]
    affine = [draw.tensor(width), draw.tensor(width)]
    return Case("layer_norm", lambda x, *each: F.layer_norm(x, [width], *each), [x], affine)


def pooling(draw: Draw) -> Case:
    axes, kernel = draw.choice([1, 2, 2, 2, 3]), draw.choice([2, 2, 3, 5])
    stride, padding = draw.choice([1, 2, kernel]), draw.choice([0, kernel // 2])
    draw.dtype = torch.float32
    x = draw.image(draw.size(1, 2048), axes, 1 << 20, kernel)
    name = draw.choice(["max", "avg", "adaptive_avg"])
    function = getattr(F, f"{name}_pool{axes}d")
    window = [1] if name == "adaptive_avg" else [kernel, stride, padding]
    return Case(f"{name}_pool{window}", lambda x: function(x, *window), [x])


def product(draw: Draw) -> Case:
    """Any of its three sizes may be tiny, and any huge."""
    first, second = (draw.size(1, 16) if draw.random() < 0.4 else draw.size(16, 2048) for _ in "ab")
    widest = max(first, second)
    sizes = [
        first,
        second,
        draw.count(widest, min(MOST_ELEMENTS, MOST_PRODUCTS // first * widest // second)),
    ]
    rows, cols, depth = draw.sample(sizes, 3)
    x = draw.matrices(rows, depth)
    if draw.random() < 0.5:
        return Case("linear", F.linear, [x], [draw.tensor(cols, depth), draw.tensor(cols)])
    return Case("mm", torch.mm, [x, draw.matrices(depth, cols)])


def batched_product(draw: Draw) -> Case:
    most = draw.choice([8, 32, 128])
    rows, cols, depth = (draw.size(1, most) for _ in range(3))
    batch = draw.count(rows * cols + (rows + cols) * depth, MOST_ELEMENTS // 2)
    operands = [draw.matrices(batch, rows, depth), draw.matrices(batch, depth, cols)]
    return Case("bmm", torch.bmm, operands)


def attention(draw: Draw) -> Case:
    size, keys, heads = draw.size(4, 1024), draw.size(4, 1024), draw.choice([1, 4, 12])
    queries = draw.choice([1, keys, keys, draw.size(1, 1024)])
    cost = heads * max(queries * keys * max(size, 32), 64 * (keys + queries) * size)
    batch = draw.count(cost, MOST_PRODUCTS // 4)
    order = draw.choice([None, [0, 2, 1, 3]])
    operands = [draw.tensor(batch, heads, n, size, order=order) for n in (queries, keys, keys)]
    is_causal = queries == keys and draw.random() < 0.3

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal)

    return Case("causal attention" if is_causal else "attention", attend, operands)


def convolved(draw: Draw, groups: int, inputs: int, outputs: int, kernels: list[int]) -> Case:
    """The numbers of channels are those of one group."""
    axes = draw.choice([1, 2, 2, 2, 3])
    kernel = draw.choice([each for each in kernels if each**axes <= 125] or [3])
    stride = draw.choice([1, 1, 1, 2])
    per_pixel = groups * max(inputs * outputs * kernel**axes, 64 * outputs)
    x = draw.image(groups * inputs, axes, MOST_PRODUCTS // 2 // per_pixel, 1)
    weights = draw.tensor(groups * outputs, inputs, *[kernel] * axes) / math.sqrt(inputs)

    def convolve(*operands: torch.Tensor) -> torch.Tensor:
        function: Callable[..., torch.Tensor] = getattr(F, f"conv{axes}d")
        return function(*operands, stride, kernel // 2, 1, groups).relu()

    return Case(f"conv/{stride}", convolve, [x], [weights, draw.tensor(groups * outputs)])


def convolution(draw: Draw) -> Case:
    return convolved(draw, 1, draw.size(8, 512), draw.size(8, 512), [1, 1, 3, 3, 5])


def thin_convolution(draw: Draw) -> Case:
    inputs, outputs = draw.sample([draw.randint(1, 4), draw.size(1, 256)], 2)
    return convolved(draw, 1, inputs, outputs, [1, 3, 5, 7])


def grouped(draw: Draw) -> Case:
    width = draw.choice([1, 1, 1, 2, 4, 8, 16])
    return convolved(draw, draw.size(2, 1024 // width), width, width, [3, 3, 5, 7, 11, 31])


def decoder(draw: Draw) -> Case:
    """The ops of a UNet's or a vocoder's way up."""
    axes, channels = draw.choice([1, 2, 2]), 8 * draw.size(1, 64)
    kind = draw.choice(["norm", "resize", "transposed"])
    if kind == "resize":
        mode = draw.choice(["nearest", "linear" if axes == 1 else "bilinear"])
        scale = draw.choice([2.0, 2.0, 4.0, 0.5])
        channels = draw.choice([3, channels, channels])
        x = draw.image(channels, axes, int(MOST_ELEMENTS / channels / scale**axes), 2)
        resize = getattr(torch.ops.aten, f"upsample_{mode}{axes}d").vec
        corners = [] if mode == "nearest" else [False]
        return Case(
            f"{mode}*{scale}",
            lambda x: resize(x, None, *corners, [scale] * axes),
            [x],
            is_composite=True,
        )
    if kind == "norm":
        x, affine = draw.image(channels, axes, 1 << 20, 2), [draw.tensor(channels) for _ in "gb"]
        return Case("group_norm", lambda x, *each: F.silu(F.group_norm(x, 8, *each)), [x], affine)
    stride, outputs = draw.choice([2, 2, 4, 8] if axes == 1 else [2]), draw.size(1, channels)
    kernel = draw.choice([stride, 2 * stride])
    per_pixel = max(channels, 256) * outputs * kernel**axes
    x = draw.image(channels, axes, MOST_PRODUCTS // per_pixel, 1)
    weights = [draw.tensor(channels, outputs, *[kernel] * axes) / 8, draw.tensor(outputs)]
    function = getattr(F, f"conv_transpose{axes}d")
    padding = (kernel - stride) // 2
    return Case(
        f"transposed/{stride}", lambda *each: function(*each, stride, padding), [x], weights
    )


FAMILIES: dict[str, Callable[[Draw], Case]] = {
    each.__name__: each
    for each in (
        *(elementwise, copy, reduction, row, pooling, product, batched_product, attention),
        *(convolution, thin_convolution, grouped, decoder),
    )
}
