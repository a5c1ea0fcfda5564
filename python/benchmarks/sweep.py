"""Seeded shapes, layouts and types from many families, on Graft, in eager mode and on stock.

Every result is compared with eager's. The worst ratios come last.
"""

import argparse
import statistics
import time
from typing import Any, NamedTuple

import torch
from families import FAMILIES, Case, Draw
from stock_peer import recorded_graphs, times_beside_stock
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from turns import Call

from graft._options import Options
from graft._rewrite import rewrite

LEAST_SECONDS = 50e-6
"""A shorter call is mostly Python on both sides, and is compared with stock alone."""
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 5e-2}


class Row(NamedTuple):
    ratio: float
    """The peer's time over Graft's."""
    peer: str
    peer_seconds: float
    family: str
    number: int
    description: str


def on_graft(case: Case) -> Call | None:
    """The graph as the backend would rewrite it, without the time that Dynamo takes to trace."""
    module = make_fx(case.function, tracing_mode="fake", pre_dispatch=case.is_composite)(
        *case.inputs, *case.weights
    )
    weights = module.graph.find_nodes(op="placeholder")[len(case.inputs) :]
    rewritten = rewrite(module.graph, weights, Options())
    forward = GraphModule(module, rewritten.graph).forward
    return (lambda: forward(*case.inputs, *case.weights)) if rewritten.regions else None


def fastest_seconds(call: Call, budget: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(
    family: str, number: int, seed: int, budget: float
) -> tuple[Row, list[dict[str, Any]]] | None:
    """Beside eager. It also returns the region as a graph file, if there is just one."""
    case = FAMILIES[family](Draw(f"{seed} {number}"))
    with recorded_graphs() as graphs:
        ours = on_graft(case)
        if ours is None:
            return None
        actual = ours().double()

    def eager() -> torch.Tensor:
        return case.function(*case.inputs, *case.weights)

    expected = eager().double()
    error = (actual - expected).abs().max() / expected.abs().max().clamp(min=1)
    if not error <= TOLERANCES[case.inputs[0].dtype]:
        raise SystemExit(f"number {number} is off by {error:.1e}: {case.describe()}")
    turns = [(fastest_seconds(eager, budget), fastest_seconds(ours, budget)) for _ in range(2)]
    theirs, own = map(min, zip(*turns, strict=True))
    return Row(theirs / own, "eager", theirs, family, number, case.describe()), graphs


def summary(rows: list[Row]) -> str:
    ratios = [each.ratio for each in rows]
    level = sum(ratio >= 0.9 for ratio in ratios) / len(ratios)
    mean = statistics.geometric_mean(ratios)
    return f"{len(rows):4} shapes, {level:4.0%} at 0.9x, least {min(ratios):.2f}x, mean {mean:.2f}x"


def report(rows: list[Row], worst: int) -> None:
    """A shape that was timed beside both peers counts with its lower ratio."""
    for peer in sorted({each.peer for each in rows}):
        print(f"{'beside ' + peer:16} {summary([each for each in rows if each.peer == peer])}")
    lowest = list({each.number: each for each in sorted(rows, reverse=True)}.values())
    for family in FAMILIES:
        if own := [each for each in lowest if each.family == family]:
            print(f"{family:16} {summary(own)}")
    print(f"{'all':16} {summary(lowest)}\n")
    for row in sorted(lowest)[:worst][::-1]:
        peer = f"{row.peer} {1e3 * row.peer_seconds:7.2f} ms"
        print(f"{row.ratio:5.2f}x {peer} {row.number:4} {row.description}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=500, help="over all families")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="the shapes to run")
    parser.add_argument("--seconds", type=float, default=0.01, help="for each turn of a side")
    parser.add_argument("--worst", type=int, default=30, help="how many to list")
    parser.add_argument("--graft", metavar="PROGRAM", help="the graft command, to time stock too")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"there is no family {unknown.pop()}")

    results, names = [], list(FAMILIES)
    for number in arguments.only or range(arguments.shapes):
        family = names[number % len(names)]
        if family in (arguments.families or names):
            results.append(measure(family, number, arguments.seed, arguments.seconds))
    ran = [each for each in results if each is not None]
    rows = [row for row, _ in ran if row.peer_seconds >= LEAST_SECONDS]
    print(f"{len(results) - len(ran)} stay in PyTorch, and {len(ran) - len(rows)} are too short")

    graphs = {row.number: files[0] for row, files in ran if files}
    if arguments.graft and graphs:
        stock = times_beside_stock(arguments.graft, graphs, arguments.seconds)
        print(f"{len(ran) - len(stock)} do not run on stock")
        for row, _ in ran:
            if row.number in stock:
                seconds, ratio = stock[row.number]
                rows.append(row._replace(ratio=ratio, peer="stock", peer_seconds=seconds))
    if rows:
        report(rows, arguments.worst)


if __name__ == "__main__":
    main()
