"""Small models, and their comparison with the CPU provider."""

import tempfile

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import graft.onnx

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def codes(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


class Graph:
    """Operands are names, arrays that become initializers, or None for one that is left out."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.initializers = opset, [], []
        self.inputs, self.feed = [], {}

    def input(self, array, open_axes=(), name=None):
        name = name or f"input{len(self.inputs)}"
        dims = [f"{name}_{i}" if i in open_axes else dim for i, dim in enumerate(array.shape)]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, dims))
        self.feed[name] = array
        return name

    def name_of(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.float32 if type(operand) is float else None)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def op(self, op, *operands, outputs=1, result=None, **attributes):
        domain, _, kind = op.rpartition(".")
        name = f"{kind}{len(self.nodes)}"
        results = [result] if result else [f"{name}:{index}" for index in range(outputs)]
        inputs = [self.name_of(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, inputs, results, name, None, domain, **attributes))
        return results[0] if outputs == 1 else results

    def proto(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def model(self, *outputs):
        return self.proto(*outputs).SerializeToString()


def quiet_options():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return options


def on_cpu(model):
    """Without the rewrites that round differently."""
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def on_cpu_without_saturation(model):
    """Without VNNI, its products of u8 and s8 saturate unless an extended rewrite makes both u8."""
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def on_graft(model, **options):
    """It takes all that it can."""
    return graft.onnx.InferenceSession(model, quiet_options(), small_islands="take", **options)


def run_and_explain(model, feed, **options):
    with tempfile.NamedTemporaryFile() as report:
        results = on_graft(model, report=report.name, **options).run(None, feed)
        return results, graft.onnx.Explanation.read(report.name)


def error_of(actual, expected):
    """As a share of the largest finite value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    largest = np.abs(expected[finite]).max(initial=1e-30)
    return np.abs(actual[finite] - expected[finite]).max(initial=0) / largest


def assert_close(actual, expected, tolerance=2e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        assert error_of(ours, theirs) <= tolerance


def check(graph, *outputs, tolerance=2e-5, oracle=on_cpu, **options):
    """Graft takes all nodes, and agrees with the CPU provider."""
    model = graph.model(*outputs)
    results, explanation = run_and_explain(model, graph.feed, **options)
    assert not explanation.left and explanation.groups, explanation
    assert_close(results, oracle(model).run(None, graph.feed), tolerance)
    return explanation
