"""A session as its users meet it: options, errors, threads, memory and the ways to register."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from support import RANDOM, Graph, assert_close, error_of, floats, ints, on_cpu, on_graft

import graft.onnx

BUILD = Path(__file__).resolve().parents[2] / "build"


def mlp(width=256):
    g = Graph()
    x = g.input(floats(1, 64), open_axes=[0], name="x")
    hidden = g.op("Gelu", g.op("Add", g.op("MatMul", x, floats(64, width) / 8), floats(width)))
    return g.model(g.op("Gemm", hidden, floats(width, width) / 8, transB=1, result="y"))


def test_the_package_loads_neither_pytorch_nor_a_threading_runtime(tmp_path):
    (tmp_path / "model.onnx").write_bytes(mlp())
    program = """
import os, sys, numpy, onnxruntime, graft.onnx
def threads_with(front):
    before = len(os.listdir("/proc/self/task"))
    session = front.InferenceSession(sys.argv[1])
    session.run(None, {"x": numpy.ones((900, 64), numpy.float32)})
    return len(os.listdir("/proc/self/task")) - before
threads_with(onnxruntime)
print(threads_with(graft.onnx) - threads_with(onnxruntime), "torch" in sys.modules)
print(any(name in open("/proc/self/maps").read() for name in ("libgomp", "libdnnl", "libtbb")))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.onnx"])
    assert printed == b"0 False\nFalse\n"


def test_the_convention_for_plugins(tmp_path):
    onnxruntime.register_execution_provider_library("mine", graft.onnx.get_library_path())
    name = graft.onnx.get_ep_name()
    device = next(each for each in onnxruntime.get_ep_devices() if each.ep_name == name)
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices([device], {"report": str(tmp_path / "report")})
    model, feed = mlp(), {"x": floats(3, 64)}
    session = onnxruntime.InferenceSession(model, options)
    assert_close(session.run(None, feed), on_cpu(model).run(None, feed))
    assert session.get_providers() == [name, "CPUExecutionProvider"]
    assert graft.onnx.Explanation.read(tmp_path / "report").kernels == {"matmul": 2}


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_the_examples_in_c_and_cpp(language, tmp_path):
    file = tmp_path / "model.onnx"
    file.write_bytes(mlp())
    command = [BUILD / f"bin/example_onnx_{language}", BUILD / "lib/libgraft_onnx.so", file]
    verbose = os.environ | {"GRAFT_VERBOSE": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=verbose, check=True)
    (expected,) = on_cpu(file).run(None, {"x": np.ones((1, 64), np.float32)})
    assert float(result.stdout.split()[-1]) == pytest.approx(expected[0, 0], abs=1e-4)
    assert "kernels=matmul" in result.stderr


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"fpmath": "fast"}, "fpmath is 'fast'"),
        ({"weights": "int3"}, "weights is 'int3'"),
        ({"threads": "2x"}, "threads is '2x'"),
        ({"wieghts": "int8"}, "no option 'wieghts'"),
        ({"report": "/dev/null/report"}, "cannot write the report"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(Exception, match=cause):
        graft.onnx.InferenceSession(mlp(), **options)


def test_session_options_serve_several_sessions():
    model, feed, options = mlp(), {"x": floats(40, 64)}, onnxruntime.SessionOptions()
    (exact,) = on_cpu(model).run(None, feed)
    errors = [
        error_of(graft.onnx.InferenceSession(model, options, **given).run(None, feed)[0], exact)
        for given in ({"weights": "int4"}, {"weights": "int8", "fpmath": "any"}, {})
    ]
    assert 0.2 > errors[0] > 0.02 > errors[1] > 2e-5 > errors[2]


@pytest.mark.parametrize("threads, told", [(1, 1), (1, 8), (3, 3), (4, 2), (2, 7)])
def test_several_threads_run_one_session_on_any_pool(threads, told):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = mlp(512)
    ours, theirs = graft.onnx.InferenceSession(model, options, threads=told), on_cpu(model)
    feeds = [{"x": floats(rows, 64)} for rows in RANDOM.integers(1, 300, 200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: ours.run(None, feed), feeds))
    for feed, result in zip(feeds, results, strict=True):
        assert_close(result, theirs.run(None, feed))


def test_a_wrong_input_is_named_and_the_session_goes_on():
    g = Graph()
    ids, x = g.input(ints(1, 2), open_axes=[0]), g.input(floats(2, 200), open_axes=[0, 1])
    y = g.op("Add", g.op("Gather", floats(500, 90), ids), g.op("MatMul", x, floats(200, 90)))
    session, expected = on_graft(g.model(y)), on_cpu(g.model(y)).run(None, g.feed)
    wrong = [
        ({x: floats(2, 199)}, "MatMul1.*K is 199"),
        ({ids: ints(1, 2, 3)}, "Add2.*do not broadcast"),
        ({ids: ints(1, 500)}, "500"),
        ({x: floats(2)}, "Invalid rank"),
    ]
    for changes, cause in wrong:
        with pytest.raises(InvalidArgument, match=cause):
            session.run(None, g.feed | changes)
        assert_close(session.run(None, g.feed), expected)


def test_what_is_left_is_explained():
    g = Graph()
    x = g.input(floats(4, 64))
    y = g.op("CumSum", g.op("MatMul", x, floats(64, 64)), np.int64(0))
    y = g.op("Pad", g.op("Tanh", y), ints(1, 0, 1, 0), mode="edge")
    y = g.op("Neg", g.op("Cast", y, to=TensorProto.DOUBLE))
    explanation = graft.onnx.explain(g.model(y))
    assert explanation.groups == [{"MatMul": 1}]
    assert explanation.left == {
        ("CumSum", "Graft has no kernel for this op"): ["CumSum1"],
        ("Tanh", "its island is too small to pay"): ["Tanh2"],
        ("Pad", "Graft pads only with a constant"): ["Pad3"],
        ("Cast", "Graft has no type for Cast4:0"): ["Cast4"],
        ("Neg", "Graft has no type for Cast4:0"): ["Neg5"],
    }
    assert "Graft runs 1 of 6 nodes" in str(explanation)
    session = graft.onnx.InferenceSession(g.model(y))
    assert_close(session.run(None, g.feed), on_cpu(g.model(y)).run(None, g.feed))


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_around_nodes_that_are_left(seed):
    random, g = np.random.default_rng(seed), Graph()
    values, shared = [g.input(floats(6, 150), open_axes=[0])], g.name_of(floats(150, 150) / 12)
    steps = [
        lambda a, b: g.op("MatMul", a, shared),
        lambda a, b: g.op("Add", a, b),
        lambda a, b: g.op("Tanh", a),
        lambda a, b: g.op("Softsign", a),
        lambda a, b: g.op("Reshape", g.op("Flatten", a, axis=0), g.op("Shape", b)),
        lambda a, b: g.op("Expand", g.op("ReduceMean", a, ints(0)), g.op("Shape", b)),
    ]
    for _ in range(25):
        values.append(random.choice(steps)(*map(str, random.choice(values[-6:], 2))))
    model = g.model(*values[-4:])
    explanation = graft.onnx.explain(model, g.feed, small_islands="take")
    assert {op for op, _ in explanation.left} <= {"Softsign"} and explanation.kernels
    for session in (on_graft(model), graft.onnx.InferenceSession(model)):
        assert_close(session.run(None, g.feed), on_cpu(model).run(None, g.feed), 1e-4)


def test_the_branches_of_an_if_run_on_graft():
    g = Graph()
    x, weights = g.op("Relu", g.input(floats(3, 200))), g.name_of(floats(200, 200))

    def branch(activation):
        product = helper.make_node("MatMul", [x, weights], [f"{activation}_in"])
        result = helper.make_node(activation, product.output, [activation])
        output = helper.make_tensor_value_info(activation, TensorProto.FLOAT, None)
        return helper.make_graph([product, result], activation, [], [output])

    condition = g.input(np.array(True))
    y = g.op("If", condition, then_branch=branch("Abs"), else_branch=branch("Neg"))
    model = g.model(g.op("MatMul", y, weights))
    assert len(graft.onnx.explain(model).groups) == 3
    for value in (True, False):
        feed = g.feed | {condition: np.array(value)}
        assert_close(on_graft(model).run(None, feed), on_cpu(model).run(None, feed))


def test_an_initializer_that_is_also_an_input_can_be_overridden():
    g = Graph()
    weights = g.name_of(floats(200, 200))
    y = g.op("MatMul", g.input(floats(3, 200)), g.input(floats(200, 200), name=weights))
    ours, theirs = on_graft(g.model(y)), on_cpu(g.model(y))
    for feed in (g.feed, {"input0": floats(3, 200)}, g.feed):
        assert_close(ours.run(None, feed), theirs.run(None, feed))


def test_external_data_in_a_folder_with_an_odd_name(tmp_path):
    file = tmp_path / "modèle à moi" / "my model.onnx"
    file.parent.mkdir()
    model, feed = mlp(), {"x": floats(3, 64)}
    onnx.save(onnx.load_from_string(model), file, save_as_external_data=True, size_threshold=0)
    assert_close(on_graft(file).run(None, feed), on_cpu(model).run(None, feed))


def embedder_with_external_data(file):
    g = Graph()
    rows = g.op("Gather", floats(900, 64), g.input(ints(899, 0, 5)))
    onnx.save(g.proto(g.op("MatMul", rows, floats(64, 300))), file, save_as_external_data=True)
    return g.feed


def test_external_data_may_go_once_the_session_is_open(tmp_path):
    feed = embedder_with_external_data(tmp_path / "model.onnx")
    expected = on_cpu(tmp_path / "model.onnx").run(None, feed)
    session = on_graft(tmp_path / "model.onnx")
    for file in tmp_path.iterdir():
        file.unlink()
    assert_close(session.run(None, feed), expected)


def test_external_data_that_the_session_options_replace(tmp_path):
    feed = embedder_with_external_data(tmp_path / "model.onnx")
    values = [floats(900, 64), floats(64, 300)]
    tensors = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in values]
    options = onnxruntime.SessionOptions()
    options.add_external_initializers(["c0", "c1"], tensors)
    session = graft.onnx.InferenceSession(tmp_path / "model.onnx", options)
    assert_close(session.run(None, feed), [values[0][feed["input0"]] @ values[1]])


def test_external_data_that_is_cut_short_is_an_error(tmp_path):
    embedder_with_external_data(tmp_path / "model.onnx")
    (data,) = (file for file in tmp_path.iterdir() if file.suffix != ".onnx")
    os.truncate(data, 1000)
    with pytest.raises(Exception, match="out of bounds"):
        on_graft(tmp_path / "model.onnx")


@pytest.mark.parametrize("fpmath", ["strict", "any"])
@pytest.mark.parametrize("seed", range(40))
def test_weights_that_were_handed_over_serve_every_later_shape(seed, fpmath):
    random, g = np.random.default_rng(seed), Graph()
    inputs, outputs = [(3, 700), (700, 3), (2100, 1), (64, 64), (128, 160), (40, 500)][seed % 6]
    x = g.input(floats(1, inputs, 1, 1), open_axes=[0, 2, 3])
    taps, groups = (
        int(random.choice([1, 3, 3, 5])),
        int(random.choice([1, np.gcd(inputs, outputs)])),
    )
    op = "ConvTranspose" if seed % 5 == 0 else "Conv"
    ends = (inputs, outputs // groups) if op == "ConvTranspose" else (outputs, inputs // groups)
    window = {"pads": [taps // 2] * 4, "group": groups}
    y = g.op("Relu", g.op(op, x, floats(*ends, taps, taps), floats(outputs), **window))
    cols = int(random.choice([1, 4, 12, 40, 300]))
    z = g.op("MatMul", g.op("Transpose", x, perm=[0, 2, 3, 1]), floats(inputs, cols))
    ours, theirs = on_graft(g.model(y, z), fpmath=fpmath), on_cpu(g.model(y, z))
    for _ in range(8):
        height, width = random.choice([1, 2, 7, 30], 2)
        feed = {x: floats(random.choice([0, 1, 1, 1, 3]), inputs, height, width)}
        tolerance = 2e-5 if fpmath == "strict" else 2e-2
        assert_close(ours.run(None, feed), theirs.run(None, feed), tolerance)


def resident_mebibytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def test_weights_are_held_once_and_go_with_their_session(tmp_path):
    file, feed, weights = tmp_path / "model.onnx", {"x": floats(3, 64)}, 64
    file.write_bytes(mlp(4096))
    levels = []
    for _ in range(50):
        before = resident_mebibytes()
        session = graft.onnx.InferenceSession(file)
        session.run(None, feed)
        assert resident_mebibytes() - before < 1.2 * weights
        del session
        levels.append(resident_mebibytes())
    assert levels[-1] - levels[4] < 8
