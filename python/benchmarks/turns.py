"""Timing in turns, so that all sides meet the same noise."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

Call = Callable[[], Any]


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_seconds_of(call: Call) -> float:
    call()
    return statistics.median(seconds_of(call) for _ in range(3))


def in_turns(
    calls: Mapping[str, Call], timer: Callable[[Call], float], rounds: int
) -> dict[str, list[float]]:
    turns = [[timer(call) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(list, zip(*turns, strict=True)), strict=True))


def median_ratio(above: list[float], below: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(above, below, strict=True))
