"""Runs ONNX models on Graft: ``session = graft.onnx.InferenceSession("model.onnx")``."""

from __future__ import annotations

import json
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnxruntime

__all__ = ["Explanation", "InferenceSession", "explain", "get_ep_name", "get_library_path"]

Model = str | bytes | os.PathLike[str]

_registering = threading.Lock()


def get_library_path() -> str:
    """For ``onnxruntime.register_execution_provider_library``."""
    library = Path(__file__).with_name("libgraft_onnx.so")
    if not library.exists():
        raise FileNotFoundError(f"{library}: Graft was built without the headers of ONNX Runtime")
    return str(library)


def get_ep_name() -> str:
    return "GraftExecutionProvider"


def _register() -> None:
    with _registering:
        if all(device.ep_name != get_ep_name() for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())


def InferenceSession(
    path: Model, sess_options: onnxruntime.SessionOptions | None = None, **options: Any
) -> onnxruntime.InferenceSession:
    """A session in which Graft comes first, and the CPU provider runs what it leaves.

    The options are those of the provider, such as ``fpmath="any"`` and ``weights="int8"``.
    """
    _register()
    if sess_options is not None and sess_options.intra_op_num_threads > 0:
        options.setdefault("threads", sess_options.intra_op_num_threads)
    words = {name: str(value) for name, value in options.items() if value is not None}
    providers = [(get_ep_name(), words), "CPUExecutionProvider"]
    # ONNX Runtime would otherwise answer a wrong option by running without Graft.
    return onnxruntime.InferenceSession(path, sess_options, providers, enable_fallback=False)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


@dataclass
class Explanation:
    """Print it for a report. It counts the nodes that ONNX Runtime's basic optimisations leave."""

    groups: list[Counter[str]] = field(default_factory=list)
    """For each call into Graft, how many nodes it has of each op."""
    left: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The names of the nodes that stay in ONNX Runtime, by op and reason."""
    ops: Counter[str] = field(default_factory=Counter)
    """Graft's own ops that the nodes have become. Empty unless inputs were given."""
    kernels: Counter[str] = field(default_factory=Counter)
    """The kernels that run those ops, likewise."""

    def __str__(self) -> str:
        taken = sum(group.total() for group in self.groups)
        total = taken + sum(map(len, self.left.values()))
        lines = [f"Graft runs {taken} of {total} nodes, in {len(self.groups)} group(s)."]
        lines += (f"{number:6}: {_listed(group)}" for number, group in enumerate(self.groups, 1))
        if self.kernels:
            lines += [
                f"As Graft's ops: {_listed(self.ops)}",
                f"In kernels: {_listed(self.kernels)}",
            ]
        lines.append("Left in ONNX Runtime:" if self.left else "Nothing is left in ONNX Runtime.")
        for (op, reason), names in self.left.items():
            lines.append(f"{len(names):6} x {op}, such as {names[0]!r}: {reason}")
        return "\n".join(lines)

    @staticmethod
    def read(report: str | os.PathLike[str]) -> Explanation:
        """From the file that the option ``report`` names."""
        result = Explanation()
        # ONNX Runtime may show a node to Graft several times, and the last time counts.
        reasons: dict[tuple[str, str], str] = {}
        for line in Path(report).read_text().splitlines():
            entry = json.loads(line)
            if node := entry.get("left"):
                reasons[node["op"], node["name"]] = node["reason"]
            if nodes := entry.get("group"):
                result.groups.append(Counter(node["op"] for node in nodes))
                for node in nodes:
                    reasons.pop((node["op"], node["name"]), None)
            result.ops.update(entry.get("ops", ()))
            result.kernels.update(entry.get("kernels", ()))
        for (op, name), reason in reasons.items():
            result.left.setdefault((op, reason), []).append(name)
        return result


def explain(
    path: Model,
    inputs: Mapping[str, Any] | None = None,
    sess_options: onnxruntime.SessionOptions | None = None,
    **options: Any,
) -> Explanation:
    """What Graft takes, what it leaves and why. With inputs it runs the model, to name kernels."""
    with tempfile.NamedTemporaryFile() as report:
        session = InferenceSession(path, sess_options, **options, report=report.name)
        if inputs is not None:
            session.run(None, inputs)
        return Explanation.read(report.name)
