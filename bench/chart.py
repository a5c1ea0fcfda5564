#!/usr/bin/env python3
"""Draws what `./dev bench --json` writes: chart.py < results.json > chart.svg."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from html import escape
from typing import Any, NamedTuple

LEFT, TOP, ROW = 260, 46, 15
DOUBLING = 60  # The width of a factor of two in speed.
LOWEST, HIGHEST = 0.5, 32  # Speed-ups beyond these are drawn at the edge.
SHARES_LEFT, SHARES_WIDTH = 670, 240
MET, MISSED = "#3a8f5c", "#e0932f"


class Panel(NamedTuple):
    title: str
    key: str
    target_key: str
    x_of: Callable[[float], float]
    origin: float
    ticks: dict[float, str]


def x_of_ratio(ratio: float) -> float:
    return LEFT + DOUBLING * math.log2(min(max(ratio, LOWEST), HIGHEST) / LOWEST)


def x_of_share(share: float) -> float:
    return SHARES_LEFT + SHARES_WIDTH * share


PANELS = [
    Panel(
        title="Speed-up over stock oneDNN",
        key="ratio",
        target_key="target",
        x_of=x_of_ratio,
        origin=1,
        ticks={ratio: f"{ratio}x" for ratio in (0.5, 1, 2, 4, 8, 16, 32)},
    ),
    Panel(
        title="Share of the machine's limit",
        key="share_of_limit",
        target_key="share_target",
        x_of=x_of_share,
        origin=0,
        ticks={share: f"{share:.0%}" for share in (0, 0.25, 0.5, 0.75, 1)},
    ),
]


def draw(panel: Panel, rows: list[dict[str, Any]], with_targets: bool) -> None:
    bottom = TOP + ROW * len(rows)
    print(f'<text x="{panel.x_of(min(panel.ticks)):.0f}" y="16">{panel.title}</text>')
    for tick, label in panel.ticks.items():
        print(f'<path d="M{panel.x_of(tick):.0f} {TOP - 4}V{bottom}" stroke="#ddd"/>')
        print(f'<text x="{panel.x_of(tick):.0f}" y="{TOP - 8}" text-anchor="middle">{label}</text>')
    for index, row in enumerate(rows):
        y = TOP + ROW * index
        value = row.get(panel.key)
        target = row.get(panel.target_key) if with_targets else None
        if value is None:
            continue
        colour = MET if value >= (target or 0) else MISSED
        bar = f"M{panel.x_of(panel.origin):.0f} {y + 6}H{panel.x_of(value):.0f}"
        print(f'<path d="{bar}" stroke="{colour}" stroke-width="10"/>')
        if target:
            print(f'<path d="M{panel.x_of(target):.0f} {y}v12" stroke="black" stroke-width="2"/>')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-targets", action="store_true", help="leave out their black ticks")
    with_targets = not parser.parse_args().no_targets
    rows = [row for row in json.load(sys.stdin)["graphs"] if "problem" not in row]
    size = f'width="{x_of_share(1) + 30:.0f}" height="{TOP + ROW * len(rows) + 10}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    print(f'<rect {size} fill="white"/>')
    for index, row in enumerate(rows):
        name = escape(f"{row['name']}, {row['mode']}")
        print(f'<text x="{LEFT - 8}" y="{TOP + ROW * index + 10}" text-anchor="end">{name}</text>')
    for panel in PANELS:
        draw(panel, rows, with_targets)
    print("</svg>")


if __name__ == "__main__":
    main()
