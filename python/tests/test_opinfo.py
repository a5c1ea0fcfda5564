"""PyTorch's own samples of its ops, for every row of the table of lowerings.

Each sample runs in eager mode, while a dispatch mode notes the ops of the table that it comes to.
Each of those then runs on Graft as a graph of its own, and is compared with eager's result.
"""

import collections
import contextlib
import operator

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import graft
from graft._faithful import INTERPOLATIONS
from graft._lowering import TABLE
from graft._lowering.appending import APPEND
from graft._options import Options
from graft._rewrite import rewrite

aten = torch.ops.aten

TOLERANCES = {
    torch.float32: 2e-5,
    torch.bfloat16: 1.6e-2,
    torch.float16: 2e-3,
    torch.int64: 0,
    torch.bool: 0,
}
"""As a share of the largest result, or of one."""
NAMES = {overload.overloadpacket.__name__.strip("_") for overload in TABLE}
ALSO = {
    "batch_norm", "conv1d", "instance_norm", "getitem", "rsub", "to", "float", "bfloat16", "long",
    "bool", "max_pool2d", "split_with_sizes", "vector_norm", "interpolate", "upsample_nearest",
    "upsample_bilinear", "transpose", "scaled_dot_product_attention",
}  # fmt: skip
"""OpInfos that lead to rows of another name."""
INFOS = [
    info
    for info in op_db
    if info.name.split(".")[-1].strip("_") in NAMES | ALSO and info.variant_test_name != "bicubic"
]

ran = collections.Counter()
"""How many samples of each overload have run on Graft."""


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op in TABLE:
            self.calls.append((op, args, kwargs or {}))
        result = NotImplemented
        # In inference mode an op arrives whole, as an exported program has it. Then come its parts.
        if op._can_decompose():
            with self:
                result = op.decompose(*args, **(kwargs or {}))
        return op(*args, **(kwargs or {})) if result is NotImplemented else result


class InterpolationRecorder(TorchFunctionMode):
    """The backend keeps F.interpolate whole, as an op of its own."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.interpolate and kwargs["mode"] in INTERPOLATIONS:
            size, scales = (
                [given] * (args[0].ndim - 2) if isinstance(given, int | float) else given
                for given in (kwargs["size"], kwargs["scale_factor"])
            )
            arguments = (args[0], size, scales, kwargs["mode"], kwargs["align_corners"])
            self.calls.append((torch.ops.graft.interpolate.default, arguments, {}))
        return function(*args, **(kwargs or {}))


def on_graft(op, args, kwargs, constants=()):
    """The op's results, or its first alone. None if Graft leaves it to PyTorch.

    The arguments at the positions `constants` are weights. A `range` stands for an `arange`.
    """
    graph, mode, inputs = Graph(), FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True), []

    def add(node, value):
        node.meta["val"] = value
        return node

    def placeholder(tensor):
        inputs.append(tensor)
        return add(graph.placeholder(f"input_{len(inputs)}"), mode.from_tensor(tensor))

    def call(target, args, kwargs):
        fake_args, fake_kwargs = torch.fx.map_arg((args, kwargs), lambda node: node.meta["val"])
        with mode:
            return add(graph.call_function(target, args, kwargs), target(*fake_args, **fake_kwargs))

    args, kwargs = tree_map_only(torch.Tensor, placeholder, (tuple(args), kwargs))
    args = tree_map_only(
        range, lambda r: call(aten.arange.start_step, (r.start, r.stop, r.step), {}), args
    )
    node = call(op, args, kwargs)
    results = [node]
    if not torch.is_tensor(node.meta["val"]):
        count = len(node.meta["val"]) if TABLE[op].has_all_results else 1
        results = [call(operator.getitem, (node, index), {}) for index in range(count)]
    # A view is Graft's only if it has a reader, and an op without inputs only if it is not folded.
    graph.output([call(aten.clone.default, (each,), {}) for each in results])
    with pytest.MonkeyPatch.context() as patch:
        if not constants:
            patch.setattr("graft._plan.find_recipes", lambda *_: {})
        rewritten = rewrite(graph, [node.args[each] for each in constants], Options())
    if rewritten.plan.reasons or not rewritten.regions:
        return None
    return GraphModule(torch.nn.Module(), rewritten.graph)(*inputs)


def in_float64(op, args, kwargs, expected):
    """Eager's 16-bit results are themselves too far from the truth, so they only give the type."""
    sixteen_bits = (torch.bfloat16, torch.float16)
    if not expected or expected[0].dtype not in sixteen_bits:
        return expected
    widened = tree_map_only(
        torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, (args, kwargs)
    )
    exact = tree_leaves(op(*widened[0], **widened[1]))
    return [value.to(like.dtype) for value, like in zip(exact, expected, strict=True)]


def check(op, args, kwargs, constants=()):
    calls = graft.statistics().region_calls
    actual = on_graft(op, args, kwargs, constants)
    if actual is None:
        return
    assert graft.statistics().region_calls == calls + 1
    ran[op] += 1
    args = tree_map_only(range, torch.tensor, args)
    expected = in_float64(op, args, kwargs, tree_leaves(op(*args, **kwargs)))
    for value, wanted in zip(actual, expected, strict=False):
        finite = wanted.double().nan_to_num(0, 0, 0).abs().max().clamp(min=1).item()
        limit = TOLERANCES.get(wanted.dtype, 0) * finite
        torch.testing.assert_close(
            value,
            wanted,
            rtol=0,
            atol=limit,
            equal_nan=True,
            msg=lambda m: f"{op}{args}{kwargs}\n{m}",
        )


def calls_of(function, *args, **kwargs):
    recorder = Recorder()
    # Under any function mode, a transformer layer would leave its fused path.
    is_layer = isinstance(function, torch.nn.Module)
    interpolations = contextlib.nullcontext() if is_layer else InterpolationRecorder(recorder.calls)
    with torch.inference_mode(), recorder, interpolations:
        function(*args, **kwargs)
    return tree_map_only(torch.Tensor, same_outside_inference, recorder.calls)


def same_outside_inference(tensor):
    if tensor.layout != torch.strided or not tensor.is_inference():
        return tensor
    like = torch.empty(0, dtype=tensor.dtype)
    return like.set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_samples_match_eager(info):
    for dtype in TOLERANCES.keys() & info.supported_dtypes("cpu"):
        samples = list(info.sample_inputs("cpu", dtype))
        # All of those in f32, and an even spread of the others.
        step = 1 if dtype == torch.float32 else len(samples) // 6 + 1
        for sample in samples[::step]:
            for call in calls_of(info.op, sample.input, *sample.args, **sample.kwargs):
                check(*call)


def encoder_calls():
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    for norm_first in (False, True):
        layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=norm_first)
        layer.eval().requires_grad_(False)
        for masks in ((None, None), (future, None), (None, padding), (future, padding)):
            yield from calls_of(layer, x, *masks)
            yield from calls_of(layer.self_attn, x, x, x, masks[1], True, masks[0], norm_first)


def test_overloads_that_no_sample_reaches_match_eager():
    x, ids = torch.randn(3, 1, 7).mul(2).round(), torch.randint(-3, 4, (3, 7))
    calls = [
        (aten.__and__.Tensor, x > 0, ids < 1),
        (aten.__or__.Tensor, x > 0, ids < 1),
        (aten.as_strided.default, x, [3, 1, 7], [7, 21, 1]),
        (aten.clip.default, ids, -1, 2),
        (aten.concat.default, [x, ids[:, None]], 1),
        (aten.copy.default, x, ids[0]),
        (aten.rsub.Scalar, x, 1.5, 2),
        (aten.softplus.default, x * 20, 0.5),
        (aten.to.device, ids, torch.device("cpu"), torch.float16),
        (aten.where.Scalar, x > 0, 1.5, -2),
        (aten.where.ScalarOther, x > 0, ids, 9),
        (torch.ops.prims.convert_element_type.default, x, torch.bfloat16),
    ]
    for mode in (0, 1):
        bags = (x[:, 0], torch.randint(3, (12,)), range(0, 12, 4), False, mode, False, None, False)
        calls += [
            (aten._embedding_bag.default, *bags),
            (aten._embedding_bag_forward_only.default, *bags),
            (aten.embedding_bag.padding_idx, *bags, None),
        ]
    packets = (aten.add, aten.sub, aten.div, aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
    for op in (*(each.Scalar for each in packets), aten.clamp_min.default, aten.clamp_max.default):
        calls += [(op, tensor, number) for tensor in (x, x.bfloat16(), ids) for number in (1, 0.5)]
    for op, *args in calls:
        check(op, args, {})
    for call in encoder_calls():
        check(*call)
    assert ran[aten._transformer_encoder_layer_fwd.default] >= 8
    assert ran[aten._native_multi_head_attention.default] >= 8


def test_quantized_ops_match_eager():
    # No value lies halfway between two codes, where either would be right.
    x = (torch.arange(-300, 300) + 0.25).view(3, 200) / 8
    for codes in ((0, 0, 255), (101, 0, 255), (-7, -128, 127), (3, 0, 127), (0, -8, 7)):
        check(aten.fake_quantize_per_tensor_affine.default, (x, 0.125, *codes), {})
    assert ran[aten.fake_quantize_per_tensor_affine.default] == 5

    # Less than one block of interleaved rows, whole ones, and both.
    for cols, group in ((16, 32), (128, 128), (176, 64)):
        codes = torch.randint(16, (cols, 128), dtype=torch.int32)
        packed = aten._convert_weight_to_int4pack_for_cpu(codes, 1)
        parameters = torch.randn(128 // group, cols, 2)
        parameters[0, :3] = torch.tensor([[0, 0], [0, 1.5], [0.5, 0]])
        arguments = (torch.randn(3, 128), packed, group, parameters)
        check(aten._weight_int4pack_mm_for_cpu.default, arguments, {}, constants=(1, 3))


def test_every_row_of_the_table_has_run(request):
    """But for the one that only a step of generation has, which its tests run."""
    if sum(item.path == request.path for item in request.session.items) < len(INFOS) + 3:
        pytest.skip("only some of the samples were selected")
    assert not " ".join(sorted(str(op) for op in TABLE if not ran[op] and op is not APPEND))
