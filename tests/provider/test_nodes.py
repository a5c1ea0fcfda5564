"""The node cases of ONNX's own backend test."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from support import quiet_options, run_and_explain

LEAST_ON_GRAFT = 700
"""So that a provider which takes nothing does not pass."""


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if np.isscalar(value) else value


def test_every_case_that_passes_on_the_cpu_provider_passes_with_graft_in_front(capsys):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passing, on_graft, wholly, failures = 0, 0, 0, []
    for case in cases:
        model = case.model.SerializeToString()
        inputs, outputs = ([as_array(each) for each in part] for part in case.data_sets[0])
        feed = {port.name: x for port, x in zip(case.model.graph.input, inputs, strict=False)}
        try:
            session = onnxruntime.InferenceSession(model, quiet_options())
            Runner.assert_similar_outputs(outputs, session.run(None, feed), case.rtol, case.atol)
        except Exception:
            continue
        passing += 1
        try:
            results, explanation = run_and_explain(model, feed)
            Runner.assert_similar_outputs(outputs, results, case.rtol, case.atol)
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
            continue
        on_graft += bool(explanation.groups)
        wholly += bool(explanation.groups) and not explanation.left

    with capsys.disabled():
        print(f"\nOf {len(cases)} node cases, the CPU provider passes {passing}.", end=" ")
        print(f"Graft ran in {on_graft} of those, and alone in {wholly}.")
    assert not failures, "\n".join(failures)
    assert on_graft >= LEAST_ON_GRAFT
