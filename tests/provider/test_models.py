"""Files that people really have, against the CPU provider."""

import numpy as np
import onnxruntime
import pytest
from onnx_files import file_of, inputs_for
from support import assert_close, error_of, quiet_options
from test_sessions import resident_mebibytes

import graft.onnx

SHAPES = [(1, 128), (3, 17), (2, 1)]


def cpu_session(name):
    return onnxruntime.InferenceSession(file_of(name), quiet_options())


def graft_session(name, folder, **options):
    report = folder / "report"
    session = graft.onnx.InferenceSession(file_of(name), quiet_options(), report=report, **options)
    return session, lambda: graft.onnx.Explanation.read(report)


@pytest.mark.parametrize("name", ["minilm", "minilm-fused", "bert", "vit", "resnet50"])
def test_a_model_in_f32_is_one_group_and_matches(name, tmp_path):
    (ours, explain), theirs = graft_session(name, tmp_path), cpu_session(name)
    for batch, length in SHAPES:
        inputs = inputs_for(name, batch, length)
        assert_close(ours.run(None, inputs), theirs.run(None, inputs), 1e-4)
        if (batch, length) == SHAPES[0]:
            explanation = explain()
    assert len(explanation.groups) == 1 and not explanation.left, explanation
    layers = {"minilm": 6, "minilm-fused": 6, "bert": 12, "vit": 12, "resnet50": 0}[name]
    assert explanation.kernels["attention"] == explanation.ops["GELU"] == layers
    assert explanation.ops["LayerNorm"] == (layers and 2 * layers + 1)


def test_the_voice_matches(tmp_path):
    (ours, explain), theirs = graft_session("voice", tmp_path), cpu_session("voice")
    for length in (40, 3, 21):
        inputs = inputs_for("voice", length=length)
        # Sound has a full scale of one.
        (actual,), (expected,) = ours.run(None, inputs), theirs.run(None, inputs)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)
    assert not [op for op, _ in explain().left if op.startswith("Conv")]


def distance(session, exact, name):
    """The root mean square of the difference from f32, over several inputs."""
    squares = []
    for seed, (batch, length) in enumerate([*SHAPES[:2], (4, 64)] * 4):
        inputs = inputs_for(name, batch, length, seed)
        squares.append(np.square(session.run(None, inputs)[0] - exact.run(None, inputs)[0]).mean())
    return np.sqrt(np.mean(squares))


@pytest.mark.parametrize(
    "name", ["minilm-int8", "minilm-int4", "minilm-f16", "minilm-fused-int8", "resnet50-qdq"]
)
def test_a_narrower_model_is_no_further_from_f32(name, tmp_path, capsys):
    exact = cpu_session(name.partition("-")[0])
    session, explain = graft_session(name, tmp_path)
    ours, theirs = distance(session, exact, name), distance(cpu_session(name), exact, name)
    with capsys.disabled():
        print(f"\n{name} is {ours:.3g} from f32 on Graft, and {theirs:.3g} on the CPU provider")
    assert len(explain().groups) == 1 and not explain().left, explain()
    # One code that rounds the other way changes many, so two right results differ by this much.
    assert ours <= 1.05 * theirs


@pytest.mark.parametrize("weights, tolerance", [("int8", 0.05), ("int4", 0.3)])
def test_the_option_weights(weights, tolerance, tmp_path):
    session, _ = graft_session("minilm", tmp_path, weights=weights, fpmath="any")
    inputs = inputs_for("minilm", 2, 30)
    error = error_of(session.run(None, inputs)[0], cpu_session("minilm").run(None, inputs)[0])
    assert 1e-4 < error < tolerance


def test_memory_is_flat_over_a_thousand_shapes():
    session = graft.onnx.InferenceSession(file_of("minilm"))
    shapes = [(batch, length) for batch in range(1, 21) for length in range(1, 51)]
    # The largest comes first, so that scratch does not grow later.
    shapes[:-1] = np.random.default_rng(0).permutation(shapes[:-1])
    levels = []
    for batch, length in reversed(shapes):
        session.run(None, inputs_for("minilm", batch, length))
        levels.append(resident_mebibytes() if len(levels) in (299, 999) else None)
    assert levels[999] - levels[299] < 8
