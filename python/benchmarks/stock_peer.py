"""Times regions through the Graph API, from C++, on stock oneDNN and on Graft."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from graft import _native

UNKNOWN = -(1 << 63)
HEADINGS = "workload\tmode\tlimit\tshare\tspeed_up\n"
ATTRIBUTE_TYPES = {bool: "bool", int: "s64", float: "f32", str: "string", list: "s64[]"}


@contextlib.contextmanager
def recorded_graphs() -> Iterator[list[dict[str, Any]]]:
    """Lists the region that is made and first run within it as a graph file, with its strides."""
    graphs: list[dict[str, Any]] = []
    with (
        mock.patch.object(_native, "Program", wraps=_native.Program) as program,
        mock.patch.object(_native, "Executable", wraps=_native.Executable) as executable,
    ):
        yield graphs
    if program.call_count != 1 or executable.call_count != 1:
        return
    declared, ops, inputs, outputs, fpmath = program.call_args.args
    tensors = [tensor_of(number, layout) for number, layout in enumerate(declared)]
    ports = [each for side in executable.call_args.args[1] for each in side.converted]
    for number, port in zip([*inputs, *outputs], ports, strict=True):
        dims, strides = port.dims[: port.rank], port.strides[: port.rank]
        tensors[number] = tensor_of(
            number, _native.Layout(port.type.decode(), dims, strides, port.is_constant)
        )
    nodes = [node_of(number, op, tensors) for number, op in enumerate(ops)]
    graphs.append({"engine_kind": "cpu", "fpmath_mode": fpmath, "graph": nodes})


def tensor_of(number: int, layout: _native.Layout) -> dict[str, Any]:
    return {
        "id": number,
        "dtype": layout.type,
        "shape": [UNKNOWN if dim < 0 else dim for dim in layout.dims or ()],
        "stride": layout.strides or [UNKNOWN] * len(layout.dims or ()),
        "layout_type": "undef" if layout.strides is None else "strided",
        "property_type": "constant" if layout.is_constant else "undef",
    }


def node_of(number: int, op: _native.Op, tensors: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "id": number,
        "name": op.name,
        "kind": op.kind,
        "attrs": {
            name: {
                "type": ATTRIBUTE_TYPES[type(value)],
                "value": int(value) if isinstance(value, bool) else value,
            }
            for name, value in op.attributes.items()
            # Stock's lacks them, and those of PyTorch's are ones.
            if (op.kind, name) != ("AvgPool", "dilations")
        },
        "inputs": [tensors[each] for each in op.inputs],
        "outputs": [tensors[op.output]],
    }


def times_beside_stock(
    graft: str, graphs: Mapping[int, dict[str, Any]], seconds: float
) -> dict[int, tuple[float, float]]:
    """Stock's seconds and its ratio to Graft's, for those of the graphs that stock can run."""
    with tempfile.TemporaryDirectory() as folder:
        for number, graph in graphs.items():
            Path(folder, f"{number}.json").write_text(json.dumps(graph))
        rows = [f"{number}\tstrict\t-\t-\t-\n" for number in graphs]
        Path(folder, "targets.tsv").write_text("".join([HEADINGS, *rows]))
        options = ["--json", "--no-check", "--rounds=2", f"--seconds={seconds}"]
        # Its status also says whether each graph ran, as the rows do.
        run = subprocess.run(
            [graft, "bench", "--workloads", folder, *options], stdout=subprocess.PIPE, check=False
        )
    return {
        int(row["name"]): (row["stock_ms"] / 1e3, row["ratio"])
        for row in json.loads(run.stdout)["graphs"]
        if row.get("ratio")
    }
