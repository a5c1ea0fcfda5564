"""The table of ops: from PyTorch's, by name, to the Graph API's.

Each entry takes the builder and then the op's own arguments. Shapes are left to compile, so that
one graph serves every batch size and length.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from graft._builder import FLOATS, Builder, Operand, UnsupportedError, Value, need, number
from graft._nodes import example, is_empty, is_plain, pure_name

Lowering = Callable[..., Value]
AnyLowering = TypeVar("AnyLowering", bound=Lowering)
TABLE: dict[str, Lowering] = {}
MAX_RANK = 12


def lowers(*names: str) -> Callable[[AnyLowering], AnyLowering]:
    def register(function: AnyLowering) -> AnyLowering:
        TABLE.update(dict.fromkeys(names, function))
        return function

    return register


def lower(b: Builder, node: Node) -> None:
    """Adds the node's ops, or raises UnsupportedError."""
    function = TABLE.get(pure_name(node))
    if function is None:
        raise UnsupportedError("Graft has no such op")
    result = example(node)
    need(isinstance(result, torch.Tensor), "its result is not one tensor")
    need(result.dtype in FLOATS, f"its result has type {result.dtype}")
    need(not is_empty(node), "its result is empty")
    for tensor in (example(each) for each in (node, *node.all_input_nodes)):
        if isinstance(tensor, torch.Tensor):
            need(is_plain(tensor), "a tensor is not a plain one on the CPU")
            need(tensor.ndim <= MAX_RANK, f"a tensor has more than {MAX_RANK} axes")
    try:
        inspect.signature(function).bind(b, *node.args, **node.kwargs)
    except TypeError as error:
        raise UnsupportedError(f"Graft lacks this form of it: {error}") from None
    b.node = node
    b.results[node] = b.floats(function(b, *node.args, **node.kwargs), b.dtype)


def whole(argument: Any) -> int:
    return int(number(argument))


def need_last_axis(x: Node, dim: Any) -> None:
    dims = dim if isinstance(dim, list | tuple) else [dim]
    rank = example(x).ndim
    need(rank > 0 and list(dims) in ([-1], [rank - 1]), "it does not run along the last axis")


# Products


@lowers("linear")
def linear(b: Builder, input: Node, weight: Node, bias: Node | None = None) -> Value:
    operands = [b.floats(input, b.dtype), b.weights(weight)]
    return b.op("MatMul", operands + ([b.floats(bias, b.dtype)] if bias else []), transpose_b=True)


@lowers("matmul", "mm", "bmm")
def matmul(b: Builder, input: Node, other: Node) -> Value:
    return b.op("MatMul", [b.floats(input, b.dtype), b.floats(other, b.dtype, as_weight=True)])


@lowers("addmm")
def addmm(b: Builder, input: Node, mat1: Node, mat2: Node) -> Value:
    return b.op("Add", [matmul(b, mat1, mat2), b.floats(input)])


def is_shared_by_heads(mask: Node) -> bool:
    return example(mask).ndim < 3 or statically_known_true(example(mask).shape[-3] == 1)


def with_group_axis(b: Builder, mask: Node) -> Value:
    """A mask for scores whose heads are split into two axes."""
    need(is_shared_by_heads(mask), "grouped heads have masks of their own")
    if example(mask).ndim < 4:
        return b.read(mask)
    if mask not in b.results:
        return b.add_input(mask, view=lambda tensor: tensor.unsqueeze(1))
    return b.transpose(b.reshape(b.read(mask), [0, 0, 0, 0, 1]), [0, 1, 4, 2, 3])


@lowers("scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Value:
    need(number(dropout_p) == 0, "it has dropout")
    need(isinstance(is_causal, bool), "whether it is causal depends on a size")
    q, k, v = (b.floats(each, b.dtype) for each in (query, key, value))
    size = int(example(query).shape[-1])
    is_grouped = enable_gqa and example(query).shape[-3] != example(key).shape[-3]
    if is_grouped:
        heads, kv_heads = (int(example(each).shape[-3]) for each in (query, key))
        need(
            all(example(each).ndim == 4 for each in (query, key, value))
            and example(value).shape[1] == kv_heads,
            "its heads are grouped unevenly",
        )
        value_size = int(example(value).shape[-1])
        q = b.reshape(q, [0, kv_heads, heads // kv_heads, -1, size])
        k = b.reshape(k, [0, kv_heads, 1, -1, size])
        v = b.reshape(v, [0, kv_heads, 1, -1, value_size])

    scores = b.op("MatMul", [q, k], "f32", transpose_b=True)
    scores = b.op("Multiply", [scores, b.read(size**-0.5 if scale is None else number(scale))])
    masks = (
        [with_group_axis(b, attn_mask) if is_grouped else b.read(attn_mask)] if attn_mask else []
    )
    if is_causal:
        positions = [b.op("GenIndex", [scores], "s32", axis=axis) for axis in (-2, -1)]
        masks.insert(0, b.op("GreaterEqual", positions, "boolean"))
    for mask in masks:
        if mask.dtype == "boolean":
            scores = b.op("Select", [mask, scores, b.read(-math.inf)], "f32")
        else:
            scores = b.op("Add", [scores, mask])
    result = b.op("MatMul", [b.op("SoftMax", [scores], b.dtype, axis=-1, mode="inf_as_zero"), v])
    return b.reshape(result, [0, heads, -1, value_size]) if is_grouped else result


# Windows


def per_axis(b: Builder, values: Any) -> list[int]:
    axes = b.like.ndim - 2
    need(str(axes) in pure_name(b.node) if b.node else False, "its input has no batch axis")
    listed = list(values) if isinstance(values, Sequence) else [values]
    return [whole(value) for value in listed * (axes // len(listed))]


def window(b: Builder, stride: Any, padding: Any) -> dict[str, Any]:
    modes = {"same": "SAME_UPPER", "valid": "VALID"}
    pads = per_axis(b, 0 if isinstance(padding, str) else padding)
    mode = modes[padding] if isinstance(padding, str) else "None"
    return {
        "strides": per_axis(b, stride),
        "pads_begin": pads,
        "pads_end": pads,
        "auto_pad": mode,
        "data_format": "NCX",
    }


@lowers("conv1d", "conv2d", "conv3d")
def convolution(
    b: Builder,
    input: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Value:
    operands = [b.floats(input, b.dtype), b.floats(weight, b.dtype, as_weight=True)]
    operands += [b.floats(bias, b.dtype)] if bias else []
    attrs: dict[str, Any] = {
        "dilations": per_axis(b, dilation),
        "groups": whole(groups),
        "weights_format": "OIX",
    }
    return b.op("Convolution", operands, **attrs, **window(b, stride, padding))


@lowers("max_pool1d", "max_pool2d", "max_pool3d")
def max_pool(
    b: Builder,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    need(not ceil_mode, "PyTorch and oneDNN round a last window differently")
    attrs: dict[str, Any] = {"kernel": per_axis(b, kernel_size), "dilations": per_axis(b, dilation)}
    return b.op("MaxPool", [b.floats(input)], **attrs, **window(b, stride or kernel_size, padding))


@lowers("avg_pool1d", "avg_pool2d", "avg_pool3d")
def average_pool(
    b: Builder,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Value:
    need(not ceil_mode and divisor_override is None, "oneDNN has no such average")
    attrs: dict[str, Any] = {
        "kernel": per_axis(b, kernel_size),
        "exclude_pad": not count_include_pad,
    }
    return b.op("AvgPool", [b.floats(input)], **attrs, **window(b, stride or kernel_size, padding))


@lowers("pad")
def zero_pad(b: Builder, input: Node, pad: Any, mode: str = "constant", value: Any = None) -> Value:
    """The Graph API has no padding of its own, but an average of one tap pads with zeros."""
    assert b.node is not None
    need(
        all(pure_name(user) == "conv2d" for user in b.node.users) and b.like.ndim == 4,
        "it does not lead to a convolution",
    )
    need(mode == "constant" and not value and len(pad) == 4, "it is not zeros around an image")
    need(all(isinstance(size, int) and size >= 0 for size in pad), "it crops, or is symbolic")
    left, right, top, bottom = pad
    attrs: dict[str, Any] = {
        "kernel": [1, 1],
        "strides": [1, 1],
        "pads_begin": [top, left],
        "pads_end": [bottom, right],
        "exclude_pad": False,
        "data_format": "NCX",
    }
    return b.op("AvgPool", [b.floats(input)], **attrs) if any(pad) else b.floats(input)


@lowers("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d")
def global_pool(b: Builder, input: Node, output_size: Any) -> Value:
    sizes = per_axis(b, output_size)
    need(set(sizes) == {1}, "it is not global")
    means = b.op("ReduceMean", [b.reshape(b.floats(input), [0, 0, -1])], axes=[-1], keep_dims=True)
    return b.reshape(means, [0, 0, *sizes])


# Norms and reductions


def affine(b: Builder, x: Value, weight: Node | None, bias: Node | None = None) -> Value:
    x = b.op("Multiply", [x, b.floats(weight)]) if weight else x
    return b.op("Add", [x, b.floats(bias)]) if bias else x


@lowers("layer_norm")
def layer_norm(
    b: Builder,
    input: Node,
    normalized_shape: Any,
    weight: Node | None = None,
    bias: Node | None = None,
    eps: Any = 1e-5,
) -> Value:
    need(
        isinstance(normalized_shape, Sequence) and len(normalized_shape) == 1,
        "it does not run along the last axis",
    )
    attrs: dict[str, Any] = {"epsilon": number(eps), "keep_stats": False}
    if weight and bias:
        return b.op(
            "LayerNorm", [b.floats(input), b.floats(weight, "f32"), b.floats(bias, "f32")], **attrs
        )
    return affine(b, b.op("LayerNorm", [b.floats(input)], use_affine=False, **attrs), weight, bias)


@lowers("rms_norm")
def rms_norm(
    b: Builder, input: Node, normalized_shape: Any, weight: Node | None = None, eps: Any = None
) -> Value:
    need(
        isinstance(normalized_shape, Sequence) and len(normalized_shape) == 1,
        "it does not run along the last axis",
    )
    epsilon = torch.finfo(torch.float32).eps if eps is None else number(eps)
    return affine(b, b.op("RMSNorm", [b.floats(input)], epsilon=epsilon), weight)


@lowers("batch_norm")
def batch_norm(
    b: Builder,
    input: Node,
    running_mean: Node | None,
    running_var: Node | None,
    weight: Node | None = None,
    bias: Node | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Value:
    given = [each for each in (weight, bias, running_mean, running_var) if each]
    need(not training and len(given) == 4, "it is training, or lacks a parameter")
    need(
        b.node and b.node.target is torch.nn.functional.batch_norm,
        "its arguments come in another order",
    )
    operands = [b.floats(input), *(b.floats(each, "f32", as_weight=True) for each in given)]
    return b.op("BatchNormInference", operands, epsilon=number(eps), data_format="NCX")


def softmax_as(kind: str) -> Lowering:
    def softmax(
        b: Builder, input: Node, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None
    ) -> Value:
        need_last_axis(input, dim)
        return b.op(kind, [b.floats(input, b.dtype)], axis=-1)

    return softmax


def reduction_as(kind: str) -> Lowering:
    def reduce(b: Builder, input: Node, dim: Any = None, keepdim: bool = False) -> Value:
        need_last_axis(input, dim)
        return b.op(kind, [b.floats(input)], axes=[-1], keep_dims=keepdim)

    return reduce


TABLE.update(softmax=softmax_as("SoftMax"), log_softmax=softmax_as("LogSoftmax"))
TABLE.update(
    mean=reduction_as("ReduceMean"), sum=reduction_as("ReduceSum"), amax=reduction_as("ReduceMax")
)


# Elementwise ops


def unary_as(*kinds: str, **attrs: Any) -> Lowering:
    def unary(b: Builder, input: Node, inplace: bool = False) -> Value:
        value = b.floats(input)
        for kind in kinds:
            value = b.op(kind, [value], **attrs)
        return value

    return unary


def binary_as(kind: str) -> Lowering:
    def binary(b: Builder, input: Operand, other: Operand) -> Value:
        return b.op(kind, [b.floats(input), b.floats(other)], b.dtype)

    return binary


TABLE.update(
    abs=unary_as("Abs"),
    exp=unary_as("Exp"),
    hardsigmoid=unary_as("HardSigmoid", alpha=1 / 6, beta=0.5),
    hardswish=unary_as("HardSwish"),
    log=unary_as("Log"),
    mish=unary_as("Mish"),
    reciprocal=unary_as("Reciprocal"),
    relu=unary_as("ReLU"),
    relu6=unary_as("Clamp", min=0.0, max=6.0),
    rsqrt=unary_as("Sqrt", "Reciprocal"),
    sigmoid=unary_as("Sigmoid"),
    sqrt=unary_as("Sqrt"),
    square=unary_as("Square"),
    tanh=unary_as("Tanh"),
    add=binary_as("Add"),
    div=binary_as("Divide"),
    maximum=binary_as("Maximum"),
    minimum=binary_as("Minimum"),
    mul=binary_as("Multiply"),
    sub=binary_as("Subtract"),
    truediv=binary_as("Divide"),
)


@lowers("gelu")
def gelu(b: Builder, input: Node, approximate: str = "none") -> Value:
    return b.op(
        "GELU", [b.floats(input)], mode="gelu_tanh" if approximate == "tanh" else "gelu_erf"
    )


@lowers("silu")
def silu(b: Builder, input: Node, inplace: bool = False) -> Value:
    x = b.floats(input)
    return b.op("Multiply", [x, b.op("Sigmoid", [x])])


@lowers("leaky_relu")
def leaky_relu(b: Builder, input: Node, negative_slope: Any = 0.01, inplace: bool = False) -> Value:
    return b.op("LeakyReLU", [b.floats(input)], alpha=number(negative_slope))


@lowers("elu")
def elu(b: Builder, input: Node, alpha: Any = 1.0, inplace: bool = False) -> Value:
    return b.op("Elu", [b.floats(input)], alpha=number(alpha))


@lowers("clamp", "clip")
def clamp(b: Builder, input: Node, min: Any = None, max: Any = None) -> Value:
    low, high = -math.inf if min is None else number(min), math.inf if max is None else number(max)
    need(low <= high, "its bounds are crossed")
    return b.op("Clamp", [b.floats(input)], min=low, max=high)


@lowers("hardtanh")
def hardtanh(
    b: Builder, input: Node, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False
) -> Value:
    return clamp(b, input, min_val, max_val)


@lowers("neg")
def negate(b: Builder, input: Node) -> Value:
    return b.op("Multiply", [b.floats(input), b.read(-1.0)])


@lowers("pow")
def power(b: Builder, input: Operand, exponent: Any) -> Value:
    return b.op("Pow", [b.floats(input)], beta=number(exponent))


def select(b: Builder, condition: Node, then: Operand, otherwise: Operand) -> Value:
    need(example(condition).dtype == torch.bool, "its condition is not boolean")
    shapes = [
        example(each).shape
        for each in (then, otherwise)
        if isinstance(each, Node) and isinstance(example(each), torch.Tensor)
    ]
    need(
        any(are_same(shape, b.like.shape) for shape in shapes),
        "no value has the shape of the result",
    )
    return b.op(
        "Select",
        [b.read(condition), b.floats(then, b.dtype), b.floats(otherwise, b.dtype)],
        b.dtype,
    )


@lowers("where")
def where(b: Builder, first: Node, second: Operand, other: Operand) -> Value:
    if b.node and b.node.op == "call_method" and isinstance(second, Node):
        return select(b, second, first, other)
    return select(b, first, second, other)


@lowers("masked_fill")
def masked_fill(b: Builder, input: Node, mask: Node, value: Operand) -> Value:
    return select(b, mask, value, input)


# Views and casts


def are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(
        statically_known_true(x == y) for x, y in zip(first, second, strict=True)
    )


@lowers("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
def reshape(b: Builder, input: Node, *_: Any, **__: Any) -> Value:
    before, after = example(input), b.like
    need(before.dtype == after.dtype, "it takes the bits for another type")
    need(before.ndim > 0 and after.ndim > 0, "a side has rank 0")
    shape = [
        dim if isinstance(dim, int) else 0 if are_same([dim], before.shape[axis : axis + 1]) else -1
        for axis, dim in enumerate(after.shape)
    ]
    need(shape.count(-1) <= 1, "it moves several symbolic sizes")
    return b.reshape(b.floats(input), shape)


@lowers("transpose", "t")
def transpose(b: Builder, input: Node, dim0: Any = 0, dim1: Any = -1) -> Value:
    order = list(range(b.like.ndim))
    need(order, "it has rank 0")
    order[whole(dim0)], order[whole(dim1)] = order[whole(dim1)], order[whole(dim0)]
    return b.transpose(b.floats(input), order)


@lowers("permute")
def permute(b: Builder, input: Node, *order: Any, dims: Any = None) -> Value:
    listed = dims or (order[0] if len(order) == 1 and isinstance(order[0], Sequence) else order)
    need(listed, "it has rank 0")
    return b.transpose(b.floats(input), [whole(axis) for axis in listed])


@lowers("getitem")
def last_axis_slice(b: Builder, input: Node, index: Any) -> Value:
    """One of the equal parts of the last axis, without which rotary embeddings would end a region.

    The Graph API has no slices. A pool over the parts stands in, with one tap in the padding and
    the other on the part that is wanted.
    """
    is_last = isinstance(index, tuple) and len(index) == 2 and index[0] is ...
    need(is_last and isinstance(index[1], slice), "it is no slice of the form x[..., a:b]")
    size, rank, part = example(input).shape[-1], b.like.ndim, index[1]
    bounds = (size, part.start, part.stop, part.step)
    need(all(isinstance(each, int | None) for each in bounds), "its bounds are symbolic")
    begin, end, step = part.indices(size)
    width = end - begin
    is_part = step == 1 and size % width == 0 and begin % width == 0
    need(is_part and width >= 16 and 2 <= rank <= 4, "a view is free in PyTorch")
    kept, zeros, ones = [0] * (rank - 1), [0] * (rank - 2), [1] * (rank - 2)
    attrs: dict[str, Any] = {
        "kernel": [*ones, 2],
        "dilations": [*ones, begin // width + 1],
        "strides": [*ones, size // width],
        "pads_begin": [*zeros, 1],
        "pads_end": [*zeros, 0],
        "data_format": "NXC",
    }
    parts = b.reshape(b.floats(input), [*kept, size // width, width])
    return b.reshape(b.op("MaxPool", [parts], **attrs), [*kept, width])


@lowers("cat", "concat")
def concatenate(b: Builder, tensors: Sequence[Node], dim: Any = 0) -> Value:
    need(isinstance(tensors, Sequence) and len(tensors) <= 64, "it has more than 64 parts")
    # A cache of keys and values begins as an empty tensor.
    parts = [b.floats(each, b.dtype) for each in tensors if not is_empty(each)]
    return b.op("Concat", parts, axis=whole(dim))


@lowers("contiguous", "clone", "detach", "to", "type", "type_as", "float", "half", "bfloat16")
def identity(b: Builder, input: Node, *_: Any, **__: Any) -> Value:
    """Inside a region the layout is Graft's affair, and every result is cast to its own type."""
    return b.floats(input)


@lowers("dropout")
def dropout(
    b: Builder, input: Node, p: Any = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    need(not training or number(p) == 0, "it is training")
    return b.floats(input)


REARRANGEMENTS = {reshape, transpose, permute, last_axis_slice, identity, dropout}
