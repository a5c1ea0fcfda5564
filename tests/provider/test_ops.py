"""What the node cases leave out: idioms, quantized files, fused ops, and corners of shapes."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from support import (
    RANDOM,
    Graph,
    assert_close,
    check,
    codes,
    floats,
    ints,
    on_cpu,
    on_cpu_without_saturation,
    on_graft,
    run_and_explain,
)

MS = "com.microsoft."


def spelled_gelu(g, x, order, curve, root=2**0.5):
    if curve == "erf":
        value = g.op("Erf", g.op("Div", x, root))
    else:
        cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, 3.0), 0.044715))
        value = g.op("Tanh", g.op("Mul", cubic, 0.7978845608 * 2**0.5 / root))
    factors = [x, g.op("Add", value, 1.0), 0.5]
    first, second, last = (factors[index] for index in order)
    return g.op("Mul", g.op("Mul", first, second), last)


@pytest.mark.parametrize("curve", ["erf", "tanh"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("root", [2**0.5, 1.41])
def test_gelu_is_recognised_in_any_order_but_not_with_other_constants(order, curve, root):
    g = Graph()
    y = spelled_gelu(g, g.input(3 * floats(5, 70)), order, curve, root)
    assert (check(g, y, tolerance=2e-6).ops == {"GELU": 1}) == (root != 1.41)


def spelled_norm(g, x, axis, is_centred, divides):
    if is_centred:
        x = g.op("Sub", x, g.op("ReduceMean", x, axes=[axis]))
    root = g.op("Sqrt", g.op("Add", g.op("ReduceMean", g.op("Pow", x, 2.0), axes=[axis]), 0.25))
    return g.op("Div", x, root) if divides else g.op("Mul", g.op("Div", 1.0, root), x)


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("divides", [False, True])
@pytest.mark.parametrize("kind", ["LayerNorm", "RMSNorm"])
def test_norms_along_rows_are_recognised(kind, divides, axis):
    g = Graph(opset=11)
    y = spelled_norm(g, g.input(floats(2, 40, 40) + 3), axis, kind == "LayerNorm", divides)
    y = g.op("Mul", floats(40), y)
    y = g.op("Add", y, floats(40)) if kind == "LayerNorm" else y
    assert (check(g, y).ops == {kind: 1}) == (axis == -1)


def test_the_parts_of_an_idiom_may_be_outputs_too():
    g = Graph(opset=11)
    y = spelled_norm(g, g.input(floats(3, 40)), -1, True, True)
    check(g, y, *(node.output[0] for node in g.nodes[:-1]))


def test_attention_as_pytorch_exports_it_is_one_kernel():
    g = Graph()
    q, k, v = (g.input(floats(2, 3, 20, 16), open_axes=[0, 2]) for _ in range(3))
    mask = np.zeros((2, 1, 20, 20), np.float32)
    mask[1, :, :, 7:] = mask[0, :, 4] = -np.inf
    keys = g.op("Mul", g.op("Transpose", k, perm=[0, 1, 3, 2]), 0.5)
    scores = g.op("Add", g.op("MatMul", g.op("Mul", q, 0.5), keys), g.input(mask))
    p = g.op("Softmax", scores, axis=-1)
    y = g.op("MatMul", g.op("Where", g.op("IsNaN", p), 0.0, p), v)
    (result,), explanation = run_and_explain(g.model(y), g.feed)
    assert explanation.kernels == {"attention": 1}

    # On Arm the CPU provider's softmax gives no NaN for a row that is all masked.
    queries, keys, values = (g.feed[name].astype(np.float64) for name in (q, k, v))
    weights = np.exp(queries @ keys.swapaxes(2, 3) / 4 + mask)
    expected = weights @ values / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    assert_close([result], [expected.astype(np.float32)])


def test_arithmetic_on_sizes_costs_no_kernel():
    g = Graph()
    x = g.input(floats(6, 10), open_axes=[0, 1])
    rows = g.op("Gather", g.op("Shape", x), ints(0))
    half, rest = g.op("Div", rows, ints(2)), g.op("Mod", g.op("Neg", rows), ints(4))
    y = g.op("Relu", g.op("Reshape", x, g.op("Concat", half, rest, ints(-1), axis=0)))
    assert check(g, y, half).kernels == {"rows": 1}


def test_a_size_that_comes_from_data_ends_a_group():
    g = Graph()
    x = g.input(floats(9, 40))
    count = g.op("Cast", g.op("ReduceMax", g.op("Abs", x), ints(0, 1)), to=TensorProto.INT64)
    y = g.op("Tanh", g.op("Slice", x, ints(0), g.op("Reshape", count, ints(1))))
    assert len(check(g, y).groups) == 2
    ours, theirs = on_graft(g.model(y)), on_cpu(g.model(y))
    for factor in (0.1, 2, 1, 50):
        feed = {x: factor * g.feed[x]}
        assert_close(ours.run(None, feed), theirs.run(None, feed))


def test_outputs_may_be_inputs_constants_and_each_other():
    g = Graph()
    x = g.input(floats(4, 100))
    y = g.op("Exp", x)
    same = [g.op("Reshape", y, g.op("Shape", y)), g.op("Sum", y), g.op("Sum", x)]
    check(g, y, *same, g.op("ConstantOfShape", g.op("Shape", x)))


@pytest.mark.parametrize("shape", [(0, 8), (8, 0), (0, 0), (1, 1)])
def test_empty_tensors(shape):
    g = Graph()
    x = g.input(floats(*shape), open_axes=[0, 1])
    y = g.op("MatMul", x, g.op("Transpose", x))
    reductions = [g.op(op, x, ints(1)) for op in ("ReduceSum", "ReduceMax", "ReduceProd")]
    check(g, y, g.op("Softmax", x), g.op("Concat", x, x, axis=1), *reductions)


def test_slices_in_both_directions():
    indices = [-(2**63), -9, -7, -3, -1, 0, 2, 6, 7, 9, 2**63 - 1]
    g = Graph()
    operands = [g.input(floats(3, 7)), *(g.input(ints(1)) for _ in range(4))]
    model = g.model(g.op("Slice", *operands))
    ours, theirs = on_graft(model), on_cpu(model)
    for start, end, step in itertools.product(indices, indices, [-9, -2, -1, 1, 3]):
        feed = g.feed | dict(zip(operands[1:], map(ints, (start, end, 1, step)), strict=True))
        assert_close(ours.run(None, feed), theirs.run(None, feed), tolerance=0)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_that_round_up(op):
    for size, kernel, stride, pad in itertools.product([4, 5, 9], [1, 2, 3], [1, 2, 3], [0, 1]):
        if pad < kernel:
            g = Graph()
            window = {"kernel_shape": [kernel], "strides": [stride], "pads": [pad, pad]}
            check(g, g.op(op, g.input(floats(2, 3, size)), ceil_mode=1, **window))


@pytest.mark.parametrize("sizes", [(1, 3, 11, 4), (1, 10, 7, 6), (2, 3, 5, 6)])
@pytest.mark.parametrize("origin", ["half_pixel", "align_corners"])
def test_resizing_any_axes(sizes, origin):
    g = Graph()
    x = g.input(floats(1, 3, 5, 6))
    if sizes[0] == 2:
        y = g.op(
            "Resize",
            x,
            None,
            np.float32([1, 1, 3, 2]),
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        )
    else:
        y = g.op(
            "Resize",
            x,
            None,
            None,
            ints(*sizes),
            mode="linear",
            coordinate_transformation_mode=origin,
        )
    check(g, y)


@pytest.mark.parametrize("zero_point", [np.uint8(3), np.int8(-5), np.uint8(0)])
def test_quantizing_breaks_ties_as_onnx_does(zero_point):
    g = Graph()
    x = g.input(np.arange(-300, 600, dtype=np.float32))
    check(g, g.op("QuantizeLinear", x, 2.0, zero_point), tolerance=0)


@pytest.mark.parametrize("x", [floats(3, 5, 70), -abs(floats(33)), np.zeros((2, 9), np.float32)])
def test_dynamic_quantization(x):
    g = Graph()
    check(g, *g.op("DynamicQuantizeLinear", g.input(x), outputs=3), tolerance=1e-7)


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(), (200,)])
@pytest.mark.parametrize("op", ["MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"])
def test_products_of_codes(op, shape, dtype, rows):
    g = Graph()
    x, weights = g.input(floats(2, rows, 96)), codes(dtype, 96, 200)
    scales, zero_points = np.float32(RANDOM.uniform(0.1, 1, shape)), codes(dtype, *shape)
    if op == "DynamicQuantizeMatMul":
        y = g.op(MS + op, x, weights, scales, zero_points, floats(200))
    else:
        source, step, zero = g.op("DynamicQuantizeLinear", x, outputs=3)
        if op == "MatMulInteger":
            y = g.op("Cast", g.op(op, source, weights, zero, zero_points), to=TensorProto.FLOAT)
        else:
            y = g.op(MS + op, source, weights, step, scales, zero, zero_points, floats(200))
    assert check(g, y, oracle=on_cpu_without_saturation).kernels["matmul"] == 1


@pytest.mark.parametrize("zero_points", [None, (), (200,)])
@pytest.mark.parametrize("shape, moves_inside", [((), True), ((200,), True), ((5, 1), False)])
def test_the_scales_of_integer_sums_move_into_their_product(shape, moves_inside, zero_points):
    g = Graph()
    source, step, zero = g.op("DynamicQuantizeLinear", g.input(floats(2, 5, 96)), outputs=3)
    points = None if zero_points is None else codes(np.uint8, *zero_points)
    sums = g.op("MatMulInteger", source, codes(np.uint8, 96, 200), zero, points)
    factor = g.op("Mul", step, np.float32(RANDOM.uniform(0.1, 1, shape)))
    y = g.op("Mul", g.op("Cast", sums, to=TensorProto.FLOAT), factor)
    # Finding the zero point of the source takes one multiplication.
    assert check(g, y).ops["Multiply"] == (1 if moves_inside else 3)


def nbits(g, x, depth, bits, block, zero_points, level=0):
    cols, blocks = 136, -(-depth // block)
    points = {
        "none": None,
        "packed": codes(np.uint8, cols, -(-blocks * bits // 8)),
        "floats": 8 + floats(cols, blocks),
    }
    weights = codes(np.uint8, cols, blocks, block * bits // 8), floats(cols, blocks)
    sizes = {"K": depth, "N": cols, "bits": bits, "block_size": block, "accuracy_level": level}
    return g.op(MS + "MatMulNBits", x, *weights, points[zero_points], None, floats(cols), **sizes)


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("depth, block", [(288, 32), (300, 64), (160, 16)])
@pytest.mark.parametrize(
    "bits, zero_points", [(4, "none"), (4, "packed"), (4, "floats"), (8, "packed"), (8, "none")]
)
def test_weights_in_blocks(bits, zero_points, depth, block, rows):
    g = Graph()
    check(g, nbits(g, g.input(floats(rows, depth)), depth, bits, block, zero_points))


def test_an_accuracy_level_rounds_the_source_of_its_own_product_alone():
    g = Graph()
    x = g.input(floats(3, 256))
    rounded = nbits(g, x, 256, 4, 32, "none", level=4)
    exact = g.op("MatMul", g.op("Relu", x), floats(256, 64))
    assert check(g, rounded, exact, tolerance=2e-2).kernels["to_integers"] == 1
    model = g.model(rounded, exact)
    assert_close(*(each(model).run([exact], g.feed) for each in (on_graft, on_cpu)))


def test_a_qdq_convolution_is_one_kernel():
    def coded(x, scale, zero_point):
        return g.op("DequantizeLinear", x, scale, zero_point, axis=0)

    g = Graph()
    scales = np.float32(RANDOM.uniform(1e-3, 2e-3, 48))
    x = coded(g.input(codes(np.uint8, 1, 48, 1, 1)), 0.02, np.uint8(7))
    weights = coded(codes(np.int8, 48, 48, 3, 3), scales, np.zeros(48, np.int8))
    bias = coded(codes(np.int16, 48).astype(np.int32), 0.02 * scales, None)
    y = g.op("QuantizeLinear", g.op("Conv", x, weights, bias, pads=[1] * 4), 0.05, np.uint8(128))
    assert check(g, y, tolerance=1 / 128).kernels == {"convolution": 1}


MASKS = {
    "none": None,
    "ends": np.int32([11, 4]),
    "ends and starts": np.int32([11, 7, 2, 0]),
    "keys": np.int32([[1] * 11, [1, 0, 1] + [0] * 8]),
    "pairs": np.int32(RANDOM.random((2, 11, 11)) > 0.5) | np.eye(11, dtype=np.int32),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(
    "form", [{}, {"unidirectional": 1}, {"scale": 0.1, "qkv_hidden_sizes": [24, 24, 48]}]
)
def test_fused_attention(mask, form):
    if mask == "ends and starts" and "unidirectional" in form:
        pytest.skip("its first queries see no key")
    g = Graph()
    given = None if MASKS[mask] is None else g.input(MASKS[mask])
    operands = g.input(floats(2, 11, 40)), floats(40, 96) / 6, floats(96), given
    y = g.op(MS + "Attention", *operands, None, g.input(floats(1, 4, 11, 11)), num_heads=4, **form)
    assert check(g, y).kernels["attention"] == 1


@pytest.mark.parametrize("mask", ["none", "ends", "keys"])
def test_multi_head_attention(mask):
    g = Graph()
    q, k, v = (g.input(floats(2, *shape)) for shape in [(5, 32), (11, 32), (11, 16)])
    given = None if MASKS[mask] is None else g.input(MASKS[mask])
    y = g.op(MS + "MultiHeadAttention", q, k, v, floats(80), given, num_heads=2)
    assert check(g, y).kernels["attention"] == 1


def test_quantized_attention():
    g = Graph()
    x, weights = g.input(codes(np.uint8, 2, 11, 32)), codes(np.int8, 32, 96)
    rest = floats(96), 0.01, 0.003, g.input(MASKS["ends"]), np.uint8(120), np.int8(0)
    check(
        g, g.op(MS + "QAttention", x, weights, *rest, num_heads=4), oracle=on_cpu_without_saturation
    )


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_norms(op):
    g = Graph()
    parameters = [floats(50) for _ in range(2 if "Simplified" in op else 3)]
    x, skip = g.input(floats(2, 7, 50)), g.input(floats(1, 7, 50))
    y, _, _, total = g.op(MS + op, x, skip, *parameters, outputs=4, epsilon=0.1)
    check(g, y, total)


def test_embedding_with_its_norm():
    g = Graph()
    ids, segments = (g.input(np.int32(RANDOM.integers(0, n, (2, 11)))) for n in (900, 2))
    tables = floats(900, 32), floats(20, 32), floats(2, 32), floats(32), floats(32)
    operands = ids, segments, *tables, g.input(MASKS["keys"])
    check(g, *g.op(MS + "EmbedLayerNormalization", *operands, outputs=3))


@pytest.mark.parametrize("op", ["Gelu", "BiasGelu", "FastGelu", "QuickGelu", "FusedMatMul"])
def test_other_fused_ops(op):
    g = Graph()
    x = g.input(2 * floats(3, 9, 40))
    if op == "FusedMatMul":
        y = g.op(MS + op, x, floats(20, 9), transA=1, transB=1, alpha=0.3)
    else:
        y = g.op(MS + op, x, *([floats(40)] if op in ("BiasGelu", "FastGelu") else []))
    check(g, y)
